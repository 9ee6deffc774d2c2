"""The key `prompt`: each new session gets it once."""

import pytest

from smoke.features.prompts.puppet import Puppet, sent
from smoke.rig.ladder import Row
from smoke.rig.processes import kill, until


def is_settled(site):
    return site.rows().get("first-prompt.a")["settled"]


def prompt_again(tool, text):
    tool.site.cotal("prompt", "a", "--wait", text, "--timeout", "60")


def test_the_first_prompt_comes_first_and_outlasts_a_process_that_dies_with_it(fleet):
    agent = Puppet(fleet, prompt="first")
    until(lambda: "reported no activity" in fleet.agent("a").get("note", ""))
    agent.reports("idle")
    agent.await_enter()
    kill(agent.pid)
    agent.await_process(restarts=1)
    second = agent.prompt("second")
    agent.await_waiting("reported no activity")
    agent.reports("idle")
    agent.await_enter(2)
    agent.reports("working", "idle")
    agent.await_enter(3)
    agent.reports("working")
    second.result()
    assert agent.all_keys() == sent("first") * 2 + sent("second")
    assert "note" not in fleet.agent("a")


@pytest.mark.slow
def test_ps_says_why_a_first_prompt_began_no_turn_and_its_row_goes_with_the_name(site):
    site.configure(retention="0s")
    agent = Puppet(site.start(), prompt="first")
    agent.reports("idle")
    agent.await_enter()
    agent.reports("error", msg="No credit")
    until(lambda: is_settled(site) or agent.got() != sent("first"))
    assert agent.all_keys() == sent("first")
    until(lambda: "was typed, but it reported an error" in site.cotal("ps").stdout)
    site.call("rm", names=["a"])
    until(lambda: site.call("reconcile") and "first-prompt.a" not in site.rows().names())


@pytest.mark.parametrize("tool", ["claude"], indirect=True)
def test_a_kept_session_does_not_get_it_again_and_a_new_one_does(tool):
    tool.spawn("a", "--trust-folder", "--keep-session", "--prompt", "first")
    prompt_again(tool, "second")
    tool.site.cotal("restart", "a")
    prompt_again(tool, "third")
    assert tool.model.conversations() == [["first", "second", "third"]]
    tool.site.cotal("restart", "a", "--new-session")
    prompt_again(tool, "fourth")
    assert tool.model.requests[-1].turns == ["first", "fourth"]


def test_a_refused_try_to_begin_the_same_session_earns_no_second_first_prompt(fleet):
    # The script is idle once it has started, and each line that it reads is a turn.
    script = r"""
    report() { printf '\033]7501;state=%s\007' $1; }
    [ $1 = resume ] && [ -e broken ] && exit 1
    [ $1 = begin ] && [ -e turns ] && { until [ ! -e broken ]; do sleep 0.01; done; exit 1; }
    report idle
    while read -r line; do echo $line >> turns; report working; report idle; done
    """
    recipe = {"command": ["sh", "-c", script, "tool"], "start": ["begin", "{session}"]}
    recipe["resume"] = ["resume", "{session}"]
    fleet.spawn("a", [], connector="tool", recipe=recipe, tty=True, prompt="first")
    fleet.cotal("prompt", "a", "second", "--wait")
    fleet.flag("broken").touch()
    kill(fleet.agent("a")["pid"])
    until(lambda: (a := fleet.agent("a"))["restarts"] == 4 and "waits" in a.get("note", ""))
    fleet.flag("broken").unlink()
    fleet.cotal("prompt", "a", "third", "--wait")
    assert fleet.flag("turns").read_text().split() == ["first", "second", "third"]


@pytest.mark.slow_except(step="type", when="after")
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("step", ["owe-prompt", "note-typing", "type", "settle-prompt"])
def test_the_first_prompt_arrives_once_across_a_crash(site, step, when):
    row = Row(site)
    site.start(command=row.wired(step, when))
    row.arm()
    agent = Puppet(site, prompt="first", manager_dies=True)
    agent.reports("idle")
    if step == "settle-prompt":
        agent.await_enter()
        agent.reports("working", "idle")
    row.await_kill()
    site.start()
    agent.await_enter()
    agent.reports("working", "idle")
    until(lambda: is_settled(site) or agent.got() != sent("first"))
    assert agent.all_keys() == sent("first")


@pytest.mark.parametrize("tool", ["claude"], indirect=True)
def test_a_first_prompt_whose_receipt_was_lost_in_a_reboot_is_not_repeated(tool):
    site = tool.site
    row = Row(site)
    site.kill_manager()
    site.start(command=row.wired("settle-prompt", "before"))
    row.arm()
    tool.spawn("a", "--trust-folder", "--prompt", "first")
    row.await_kill()
    tool.model.await_prompt("first")
    site.lose_seats()
    site.start()
    prompt_again(tool, "second")
    assert tool.model.conversations() == [["first", "second"]]
    assert "is not repeated" in site.agent("a")["note"]


@pytest.mark.slow
def test_a_first_prompt_that_would_be_a_command_is_refused(fleet):
    said = fleet.cotal("spawn", "a", "--tty", "--prompt", "!rm x", "--", "cat", code=2).stderr
    assert "shell command" in said
