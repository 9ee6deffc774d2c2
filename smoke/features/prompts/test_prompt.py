"""`cotal prompt`, with a program whose status the test decides."""

import json
import subprocess

import pytest

from smoke.features.prompts.puppet import Puppet, error_of, sent
from smoke.rig.hosts import fleet_of
from smoke.rig.keepers import kill_one
from smoke.rig.ladder import Row
from smoke.rig.processes import frozen, kill, until
from smoke.rig.site import BIN


def test_a_prompt_waits_until_idle_and_succeeds_only_once_a_turn_has_begun(fleet):
    agent = Puppet(fleet)
    sending = agent.prompt("\ufeff two\r\nlines\n")
    agent.await_waiting("reported no activity")
    agent.reports("working")
    agent.await_waiting("it is working")
    assert agent.got() == ""
    agent.reports("done")
    agent.await_enter()
    assert not sending.done()
    agent.reports("working", "done")
    assert (sending.result().turn, agent.all_keys()) == (2, sent("two\nlines"))


@pytest.mark.parametrize(
    ("key", "last", "interrupted"),
    [("\x1b", "idle", True), ("\x1b", "done", False), (None, "idle", False)],
    ids=["interrupted", "done-in-spite-of-a-key", "never-says-done"],
)
def test_waiting_fails_only_for_a_turn_that_a_key_has_ended(fleet, key, last, interrupted):
    agent = Puppet(fleet)
    agent.reports("idle")
    sending = agent.prompt("go", wait=True)
    agent.await_enter()
    agent.reports("working")
    if key:
        fleet.cotal("input", "a", "--no-enter", key)
    agent.reports(last)
    said = str(sending.exception(60) or "no error")
    assert ("its turn was interrupted" if interrupted else "no error") in said


def test_a_prompt_types_nothing_at_a_question_and_quotes_it(fleet):
    agent = Puppet(fleet)
    agent.reports("blocked", kind="permission", msg="Delete \x1b[2Jall?")
    question = fleet.json("wait", "a", "--until", "blocked")["activity"]["id"]
    said = fleet.cotal("prompt", "a", "No", "--timeout", "5", code=1).stderr
    assert "Delete \\x1b[2Jall?" in said
    assert f"cotal answer a allow|deny --question {question}" in said
    assert agent.all_keys() == ""

    assert "Delete \\x1b[2Jall?" in fleet.cotal("input", "a", "No").stderr
    assert agent.all_keys() == "No\r"
    agent.reports("idle")
    fleet.cotal("wait", "a", "--until", "idle")
    assert fleet.cotal("input", "a", "No").stderr == ""


def test_a_piped_file_is_one_prompt_however_it_was_saved(fleet):
    agent = Puppet(fleet)
    agent.reports("idle")
    argv = [BIN / "cotal", "prompt", "a", "--json"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, env=fleet.env, **pipes) as command:
        command.stdin.write("né\r\nlines\r\n".encode("utf-16"))
        command.stdin.close()
        agent.await_enter()
        agent.reports("working")
        assert json.load(command.stdout)["stage"] == "begun"
    assert (command.returncode, agent.all_keys()) == (0, sent("né\nlines"))
    assert "slash command" in fleet.cotal("prompt", "a", "/clear", code=2).stderr


@pytest.mark.parametrize(("text", "typed"), [("-", "a diff"), ("Review", "Review")])
def test_a_pipe_is_sent_for_a_dash_and_is_never_dropped_in_silence(fleet, text, typed):
    agent = Puppet(fleet)
    agent.reports("idle")
    argv = [BIN / "cotal", "prompt", "a", text]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(argv, env=fleet.env, text=True, **pipes) as command:
        command.stdin.write("a diff")
        command.stdin.close()
        agent.await_enter()
        agent.reports("working")
        assert ("not standard input" in command.stderr.read()) == (text != "-")
    assert (command.returncode, agent.all_keys()) == (0, sent(typed))


@pytest.mark.slow
def test_two_prompts_at_once_do_not_merge_though_the_tool_is_slow_to_report(fleet):
    agent = Puppet(fleet)
    agent.reports("idle")
    first = agent.prompt("one")
    agent.await_enter()
    second = agent.prompt("two")
    agent.await_waiting("another prompt")
    agent.reports("working", "idle")
    agent.await_enter(2)
    agent.reports("working")
    assert (first.result().turn, second.result().turn) == (1, 2)
    assert agent.all_keys() == sent("one") + sent("two")


@pytest.mark.slow_except(ending="error")
@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("error", "its turn ended in an error: Why"),
        ("blocked", "got the prompt, and is blocked on question"),
        ("killed", "its turn was cut short: its process ended"),
        ("lost", "its turn was cut short: its process was lost"),
    ],
)
def test_waiting_for_the_turn_says_how_it_went_wrong(fleet, ending, words):
    agent, stages = Puppet(fleet), []
    agent.reports("error", msg="An earlier turn has failed")
    sending = agent.prompt("go", wait=True, on_progress=lambda p: stages.append(p.stage))
    agent.await_enter()
    agent.reports("working")
    until(lambda: "begun" in stages)
    if ending == "killed":
        kill(agent.pid)
    elif ending == "lost":
        fleet.lose_keeper()
    else:
        agent.reports(ending, msg="Why")
    error = error_of(sending)
    assert (error.code, words in error.message) == ("failed", True), error.message
    assert agent.got() == sent("go")


@pytest.mark.slow
def test_a_prompt_follows_a_restart_but_is_not_repeated_after_its_enter(fleet):
    agent = Puppet(fleet)
    agent.reports("idle")
    with frozen(agent.pid):
        sending = agent.prompt("go")
        kill(agent.pid)
    agent.await_process(restarts=1)
    agent.reports("idle")
    agent.await_enter()
    kill(agent.pid)
    assert "was typed into a, but its process ended" in error_of(sending).message
    assert agent.got() == sent("go")


def test_a_prompt_is_not_typed_into_a_process_that_is_being_ended(fleet):
    agent = Puppet(fleet, stop_signal="SIGUSR1", grace_ms=60_000)
    agent.reports("idle")
    restarting = fleet.send("restart", names=["a"])
    fleet.await_agent("a", state="stopping")
    sending = agent.prompt("go")
    until(lambda: agent.got() or any("being ended" in why for why in agent.waits))
    assert agent.got() == ""
    kill(agent.pid)
    restarting.result(60)
    agent.pid = fleet.agent("a")["pid"]
    until(lambda: f"is {agent.pid}" in fleet.output("a"))
    agent.reports("idle")
    agent.await_enter()
    agent.reports("working")
    assert (sending.result().stage, agent.all_keys()) == ("begun", sent("go"))


def test_a_prompt_fails_at_once_for_an_agent_that_cannot_take_it(fleet):
    agent = Puppet(fleet)
    sending = agent.prompt("go")
    agent.await_waiting("reported no activity")
    fleet.call("stop", names=["a"])
    assert "not sent, because a has ended" in error_of(sending).message
    fleet.spawn("piped")
    assert "has no terminal" in error_of(fleet.begin(fleet.client.prompt("piped", "go"))).message
    assert error_of(fleet.begin(fleet.client.prompt("nobody", "go"))).code == "not-found"


@pytest.mark.slow
def test_a_program_that_reports_nothing_gets_no_prompt(fleet):
    agent = Puppet(fleet)
    said = fleet.cotal("prompt", "a", "go", "--timeout", "1", code=3).stderr
    assert "not sent to a after 1s: it has reported no activity" in said
    assert "a reports no activity" in fleet.cotal("prompt", "a", "go", code=1).stderr
    assert agent.all_keys() == ""


@pytest.mark.slow
def test_a_prompt_is_not_added_to_a_line_that_someone_has_begun(fleet):
    agent = Puppet(fleet)
    agent.reports("idle")
    fleet.cotal("wait", "a", "--until", "idle")
    fleet.type("a", "mine", enter=False)
    sending = agent.prompt("go")
    until(lambda: "\r" in agent.got() or any("not sent" in why for why in agent.waits))
    assert agent.got() == "mine"
    fleet.type("a", "\x15", enter=False)
    agent.await_enter()
    agent.reports("working")
    assert sending.result().stage == "begun"


@pytest.mark.slow_except(when="after", victim="manager")
@pytest.mark.parametrize("victim", ["manager", "keeper"])
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_prompt_arrives_once_across_a_crash(site, when, victim):
    row = Row(site)
    site.start(command=row.wired("type", when, victim))
    agent = Puppet(site)
    agent.reports("idle")
    row.arm()
    sending = agent.prompt("once", wait=True)
    row.await_kill(victim)
    if (when, victim) == ("before", "manager"):
        site.start()
    agent.await_enter()
    agent.reports("working", "idle")
    kill_one(site.home, "keeper")
    if (when, victim) == ("after", "manager"):
        site.start()
    until(lambda: sending.done() or agent.got() != sent("once"))
    assert agent.all_keys() == sent("once")
    assert sending.result().stage == "ended"


@pytest.mark.slow_except(restart="always")
@pytest.mark.parametrize("restart", ["always", "never"])
def test_a_prompt_that_a_lost_keeper_may_have_typed_is_not_typed_again(site, restart):
    row = Row(site)
    site.start(command=row.wired("type", "after"))
    agent = Puppet(site, restart=restart)
    agent.reports("idle")
    row.arm()
    sending = agent.prompt("once", timeout_s=20)
    agent.await_enter()
    site.lose_seats()
    site.start()
    error = error_of(sending)
    assert (error.code, "may have got the prompt" in error.message) == ("unreachable", True)


@pytest.mark.slow
def test_a_prompt_is_sent_from_any_host(sites):
    here, there = fleet_of(sites, "here", "there")
    agent = Puppet(there, on="there")
    agent.reports("idle")
    sending = here.begin(here.client.prompt("a", "go", wait=True))
    agent.await_enter()
    agent.reports("working", "idle")
    assert (sending.result(60).stage, agent.all_keys()) == ("ended", sent("go"))


@pytest.mark.slow
def test_a_keeper_of_the_last_release_gets_no_prompt(site, release):
    agent = Puppet(site.start(command=release.manager))
    site.kill_manager()
    site.start()
    assert "keeper is of an earlier release" in site.cotal("prompt", "a", "go", code=1).stderr
    assert agent.all_keys() == ""
