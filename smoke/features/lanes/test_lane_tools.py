"""Lanes that prompt a coding tool, which here is a stand-in."""

import os
import signal
from pathlib import Path

import pytest

from smoke.rig.coding.lanes import CHECK, CUT_SHORT, FAILED, UNCHECKED, ToolLanes, commits
from smoke.rig.ladder import Row
from smoke.rig.processes import until
from smoke.rig.release import Release
from smoke.rig.repos import GIT, commit
from smoke.rig.site import BIN
from smoke.rig.terminal import Terminal
from smoke.rig.webhook import report_as

pytestmark = pytest.mark.parametrize("tool", ["claude"], indirect=True)


@pytest.fixture
def lanes(tool):
    return ToolLanes(tool)


def kill_tool(lanes, name):
    os.kill(lanes.site.agent(name)["pid"], signal.SIGKILL)


def test_a_failed_check_goes_back_to_the_tool_and_is_no_verdict(lanes):
    lanes.model.script(FAILED, f"HOLD {commits('fixed')}")
    lanes.give("x", f"/do this\r\n{commits('a')}", "--check", CHECK)
    lanes.begin("next", f"test -e fixed; {commit('b')}", after=["x"])
    waiting = lanes.site.begin(lanes.site.client.await_lane("x"))
    until(lambda: lanes.model.holding or waiting.done())
    assert not waiting.done()
    board = lanes.lane("board").splitlines()
    assert board[1].split()[2:5] == ["working", "-", "2/4"] and "failed (code 7)" in board[1]
    assert "which has not passed" in board[2] and "waiting" in board[2]
    assert "when its tool's turn ends" in lanes.lane("signal", "x")
    assert "no verdict" in lanes.why_not_land("x")

    lanes.model.release()
    assert (waiting.result(60).verdict, waiting.result().attempt) == ("passed", 2)
    first, second = lanes.prompts()
    assert first.endswith(f"/do this\n{commits('a')}")
    assert "```\nthe file is missing\n```" in second and "/do this" not in second
    assert lanes.wait("next")["verdict"] == "passed"


def test_the_retries_end_and_a_person_can_take_over(lanes):
    lanes.model.script(FAILED, commits("b"), commits("fixed"))
    lanes.give("x", commits("a"), "--check", CHECK, "--retries", "1")
    lane = lanes.wait("x")
    assert (lane.get("verdict"), lane["attempt"], len(lanes.prompts())) == ("failed", 2, 2)

    lanes.site.cotal("prompt", "x", f"HOLD {commits('fixed')}")
    assert lanes.site.call("await-lane", name="x", timeout_s=1)["state"] == "working"
    lanes.model.release()
    assert lanes.wait("x")["verdict"] == "passed"


def test_work_that_is_not_committed_never_passes(lanes):
    empty = f"RUN{{{{{GIT} commit -q --allow-empty -m done}}}}"
    lanes.model.script(UNCHECKED, f"{commits('a')} RUN{{{{touch draft}}}}", "SAY{{Done.}}")
    lanes.give("x", empty, "--retries", "2")
    lane = lanes.wait("x")
    assert (lane["state"], lane.get("verdict")) == ("stuck", None)
    assert "uncommitted changes (draft)" in lane["blocker"]
    (stuck,) = (event for event in lanes.site.history("x") if event["kind"] == "stuck")
    assert (stuck["cause"], "uncommitted changes (draft)" in stuck["detail"]) == ("lane", True)
    _, second, third = lanes.prompts()
    assert "no commit with changes" in second and "uncommitted changes (draft)" in third
    lanes.lane("signal", "x")
    assert "passed" in lanes.lane("wait", "x")


@pytest.mark.slow
def test_the_event_of_a_stuck_lane_has_no_variable_that_its_tool_quoted(lanes):
    lanes.give("x", "HOLD", "--env", "TOKEN=hunter2")
    lanes.model.await_hold()
    report_as(lanes.site.agent("x")["pid"], state="error", kind="auth", msg="hunter2 has expired")
    assert lanes.wait("x")["state"] == "stuck"
    (stuck,) = (event for event in lanes.site.history("x") if event["kind"] == "stuck")
    assert "([$TOKEN] has expired)" in stuck["detail"]


def test_a_tool_that_is_killed_in_its_turn_has_not_finished(lanes):
    lanes.model.script(CUT_SHORT, commits("second"))
    lanes.give("x", f"Do both halves. {commits('first')} HOLD", "--retries", "0")
    lanes.model.await_hold()
    kill_tool(lanes, "x")
    assert lanes.wait("x")["verdict"] == "passed"
    assert lanes.files("lane/x") == ["first", "readme", "second"]
    assert "".join(lanes.prompts()).count("Do both halves.") == 1


def test_a_turn_that_a_denial_has_ended_is_not_taken_for_finished(lanes):
    half, rest = (f"ASK{{{{{commit(name)}}}}}" for name in ("half", "rest"))
    lanes.give("x", f"{half} {rest}", args=lanes.tool.asking)
    lanes.answer("x", "half", "allow")
    lanes.answer("x", "rest", "deny")
    lane = lanes.wait("x")
    assert (lane["state"], lane.get("verdict"), lane["attempt"]) == ("stuck", None, 1)
    assert "was interrupted" in lane["blocker"] and len(lanes.model.conversations()[0]) == 1

    lanes.site.cotal("prompt", "x", "That will do.")
    assert lanes.wait("x").get("verdict") == "passed"


@pytest.mark.slow
def test_the_board_says_that_a_tool_has_stopped_reporting(lanes):
    lanes.give("x", "HOLD")
    lanes.model.await_hold()
    lanes.site.cotal("signal", "x", "SIGSTOP")
    lanes.shows("x", "has stopped reporting its activity")
    lanes.site.cotal("signal", "x", "SIGCONT")
    until(lambda: "blocker" not in lanes.row("x"))


@pytest.mark.slow
def test_a_tool_that_exits_in_a_turn_that_no_manager_saw_has_not_finished(lanes):
    lanes.site.kill_manager()
    row = Row(lanes.site)
    lanes.site.start(command=row.wired("type-brief", "after", "manager"))
    row.arm()
    lanes.site.home.connectors_file.write_text("[own]\ncommand = 'sh -ec'\n")
    script = rf"printf '\033[?2004h\033]7501;state=idle\a'; read line; {commit('half')}"
    script += f"; touch {lanes.site.flag('over')}"
    launch = lanes.site.launch([script], connector="own", tty=True, restart="never")
    lanes.site.send("add-lane", name="x", launch=launch, repo=str(lanes.path), brief="Do both.")
    row.await_kill("manager")
    until(lanes.site.flag("over").exists)
    lanes.site.start()
    assert "exited before it had finished" in lanes.wait("x").get("blocker", "")


@pytest.mark.slow
def test_work_still_counts_once_a_lost_checkout_has_been_made_again(lanes):
    lanes.give("x", commits("a"), "--retries", "0")
    checkout = Path(lanes.wait("x")["checkout"])
    lanes.site.cotal("stop", "x")
    checkout.rename(lanes.site.flag("lost"))
    until(checkout.exists)
    lanes.site.cotal("start", "x")
    assert lanes.wait("x").get("verdict") == "passed"


@pytest.mark.slow
def test_a_turn_that_a_reboot_cut_short_is_taken_up_again(lanes):
    lanes.model.script(CUT_SHORT, commits("second"))
    lanes.give("x", f"Do both halves. {commits('first')} HOLD")
    until(lambda: "first" in lanes.files("lane/x"))
    lanes.model.await_hold()
    lanes.site.lose_seats()
    lanes.site.start()
    assert lanes.wait("x")["verdict"] == "passed"
    assert lanes.files("lane/x") == ["first", "readme", "second"]
    assert "".join(lanes.prompts()).count("Do both halves.") == 1


@pytest.mark.slow
def test_after_its_verdict_a_lane_types_nothing_until_it_is_restarted(lanes):
    lanes.model.script("An earlier session", commits("fixed"))
    lanes.give("x", f"The brief. {commits('fixed')}", "--check", CHECK)
    lanes.wait("x")
    lanes.site.cotal("prompt", "x", "--wait", f"RUN{{{{git rm -q fixed; {commit('a')}}}}}")
    assert (lanes.wait("x")["verdict"], len(lanes.prompts())) == ("failed", 2)

    lanes.site.cotal("restart", "x")
    assert "attempt 2 of 4" in lanes.lane("wait", "x")
    (again,) = lanes.model.conversations()[1]
    assert "The brief." in again and "the file is missing" in again


@pytest.mark.slow
def test_a_question_shows_on_the_board_and_in_wait_which_goes_on(lanes):
    lanes.give("x", "HOLD ASK{{touch a; git add a; git commit -m a}}", args=lanes.tool.asking)
    lanes.model.await_hold()
    waiting = Terminal.cotal(lanes.site, "lane", "wait", "x", columns=400)
    lanes.model.release()
    waiting.sees("answer with `cotal answer x allow|deny")
    lane = lanes.shows("x", "touch a")
    assert lane["question"]["kind"] == "permission"
    assert "asks for permission" in lanes.lane("wait", "x", "--timeout", "1", code=3)
    lanes.site.cotal(*lane["blocker"].split("`")[-2].replace("|deny", "").split()[1:])
    waiting.sees("x: passed")
    assert "question" not in lanes.row("x")


@pytest.mark.slow
def test_a_turn_that_ends_in_an_error_is_taken_up_again_and_costs_no_attempt(lanes):
    lanes.model.script(CUT_SHORT, commits("second"))
    lanes.give("x", f"{commits('first')} FAIL{{{{400}}}}", "--retries", "0")
    assert lanes.shows("x", "ended in an error")["state"] == "working"
    assert lanes.wait("x")["verdict"] == "passed"
    assert lanes.files("lane/x") == ["first", "readme", "second"]


@pytest.mark.slow
def test_a_check_that_was_not_measured_is_not_the_tools_fault(lanes):
    go = lanes.site.flag("go")
    lanes.model.script(FAILED, commits("fixed"))
    check = f"test -e {go} || sleep 3600; {CHECK}"
    lanes.give("x", commits("a"), "--check", check, "--check-timeout", "2s")
    assert (lanes.wait("x")["verdict"], len(lanes.prompts())) == ("not-measured", 1)
    go.touch()
    lanes.lane("signal", "x")
    assert "attempt 2 of 4" in lanes.lane("wait", "x")


@pytest.mark.slow
def test_a_tool_that_leaves_a_merge_unfinished_or_waits_for_its_own_lane_is_told(lanes):
    conflict = (
        f"git branch other; {commit('readme', 1)}; git checkout -q other; {commit('readme', 2)};"
        f"git checkout -q lane/x; {GIT} merge other; {BIN}/cotal lane wait x"
    )
    lanes.model.script(UNCHECKED, "RUN{{git merge --abort}}")
    lanes.give("x", f"RUN{{{{{conflict}}}}}")
    assert lanes.wait("x")["verdict"] == "passed"
    assert "a merge is unfinished" in lanes.prompts()[1]
    assert "run when this turn ends" in lanes.model.await_prompt("brief", results=1).results[0]


@pytest.mark.slow
def test_a_connector_that_reports_nothing_is_checked_when_it_exits(lanes):
    script = f"read line; {commit('said', '$line')}"
    lanes.site.home.connectors_file.write_text("[quiet]\ncommand = 'sh -ec'\n")
    lanes.site.flag("brief").write_text("The brief.")
    options = "--repo", str(lanes.path), "--connector", "quiet", "--brief", "brief"
    assert "once it reports that it is idle" in lanes.lane("add", "x", *options, "--", script)
    lanes.shows("x", "has not had the brief")
    lanes.site.type("x", "hello")
    assert lanes.wait("x")["verdict"] == "passed"
    assert lanes.sh("git show lane/x:said", lanes.path) == "hello"


@pytest.mark.slow
def test_without_trust_the_brief_waits_for_a_person_to_answer_the_dialog(lanes):
    lanes.give("x", commits("a"), trust=False)
    lanes.shows("x", "cotal answer x")
    assert not lanes.model.requests
    lanes.site.cotal("answer", "x", "allow")
    assert (lanes.wait("x")["verdict"], len(lanes.prompts())) == ("passed", 1)


@pytest.mark.slow
def test_the_board_says_that_an_older_keeper_cannot_give_the_brief(lanes):
    site = lanes.site
    site.lose_seats()
    site.start(command=Release(site.folder / "release").manager)
    site.kill_manager()
    site.start()
    lanes.give("x", commits("a"))
    assert lanes.shows("x", "keeper is too old")["state"] == "working"
    site.lose_seats()
    site.start()
    assert lanes.wait("x")["verdict"] == "passed"


@pytest.mark.slow_except(step="type-brief", when="after", victim="manager")
@pytest.mark.parametrize("victim", ["manager", "keeper"])
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("step", ["type-brief", "write-briefed", "write-attempt", "type-failure"])
def test_after_a_crash_each_prompt_arrives_once(lanes, step, when, victim):
    lanes.site.kill_manager()
    row = Row(lanes.site)
    lanes.site.start(command=row.wired(step, when, victim))
    row.arm()
    lanes.model.script(FAILED, commits("fixed"))
    launch = lanes.site.launch(lanes.tool.allowing, connector="claude", tty=True, trust_folder=True)
    lane = {"repo": str(lanes.path), "brief": commits("a"), "checks": [CHECK]}
    lanes.site.send("add-lane", name="x", launch=launch, **lane)
    row.await_kill(victim)
    if victim == "manager":
        lanes.site.start()
    lane = lanes.wait("x")
    assert (lane.get("verdict"), lane["attempt"]) == ("passed", 2)
    assert [FAILED in prompt for prompt in lanes.prompts()] == [False, True]
    assert lanes.site.agent("x")["restarts"] == 0


def test_an_empty_brief_is_refused(lanes):
    lanes.site.flag("brief.md").write_text("\n")
    options = "--repo", str(lanes.path), "--connector", "claude", "--brief", "brief.md"
    assert "brief.md is empty" in lanes.site.cotal("lane", "add", "x", *options, code=2).stderr
