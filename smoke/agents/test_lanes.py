"""Lanes of each real tool, with nobody there."""

import os
import signal

import pytest

from smoke.rig.coding.lanes import CHECK, CUT_SHORT, FAILED, ToolLanes, commits
from smoke.rig.coding.model import PATIENCE_S
from smoke.rig.processes import until

HEADLESS = {"claude": ["-p"], "codex": ["exec"], "gemini": ["-p"], "opencode": ["run"]}


def test_a_lane_repairs_a_failed_check_and_lands(tool):
    lanes = ToolLanes(tool)
    points = "".join(f"- Mind point {n}, as @alice has asked.\n" for n in range(600))
    brief = f"# Greeting\n\n{points}\nThen: {commits('greeting')}"
    noisy = rf"seq 3000 | sed 's/^/\t@pytest.fixture $HOME !/'; {CHECK}"
    tool.model.script(FAILED, commits("fixed"))
    lanes.give("x", brief, "--check", noisy)
    said = tool.site.cotal("lane", "wait", "x").stdout
    assert said.startswith("x: passed") and "attempt 2 of 4" in said
    first, second = lanes.prompts()
    assert brief in first and "# Greeting" not in second
    assert "@pytest.fixture $HOME !3000\nthe file is missing" in second
    assert "+++ b/fixed" in lanes.lane("diff", "x")
    lanes.lane("land", "x")
    assert lanes.files() == ["fixed", "greeting", "readme"]
    lanes.lane("rm", "x")


def test_a_checks_output_attaches_no_file_from_outside_the_checkout(tool):
    lanes, private = ToolLanes(tool), tool.home / "private.txt"
    private.write_text("Not for the model.")
    tool.model.script(FAILED, commits("fixed"))
    trace = f"echo 'in run@{private}, from @{private} and @~/private.txt too'"
    tool.site.flag("trace.sh").write_text(trace)
    lanes.give("x", commits("a"), "--check", f"sh {tool.site.flag('trace.sh')}; {CHECK}")
    until(lambda: {"verdict", "question"} & set(lanes.row("x")), patience_s=PATIENCE_S)
    assert lanes.row("x").get("verdict") == "passed", lanes.row("x")["blocker"]
    assert not any("Not for the model." in str(request.body) for request in tool.model.requests)


def test_a_tool_that_is_killed_in_its_turn_is_told_to_carry_on(tool):
    lanes = ToolLanes(tool)
    tool.model.script(CUT_SHORT, commits("second"))
    lanes.give("x", f"Do both halves. {commits('first')} HOLD")
    tool.model.await_hold()
    os.kill(tool.site.agent("x")["pid"], signal.SIGKILL)
    assert "attempt 1 of 4" in lanes.lane("wait", "x")
    assert lanes.files("lane/x") == ["first", "readme", "second"]
    assert "".join(lanes.prompts()).count("Do both halves.") == 1


def test_a_turn_that_ends_in_an_error_is_not_taken_for_finished(tool):
    lanes = ToolLanes(tool)
    tool.model.script(CUT_SHORT, commits("second"))
    lanes.give("x", f"{commits('first')} FAIL{{{{400}}}}")
    assert "attempt 1 of 4" in lanes.lane("wait", "x")
    assert lanes.files("lane/x") == ["first", "readme", "second"]


def test_a_question_is_on_the_board_with_the_command_that_answers_it(tool):
    lanes = ToolLanes(tool)
    lanes.give("x", "ASK{{touch made && git add made && git commit -m made}}", args=tool.asking)
    blocker = lanes.shows("x", "asks for permission")["blocker"]
    tool.site.cotal(*blocker.split("`")[-2].replace("allow|deny", "allow").split()[1:])
    lanes.lane("wait", "x")
    assert lanes.files("lane/x") == ["made", "readme"]


def test_a_turn_that_is_denied_or_interrupted_is_not_taken_for_finished(tool):
    def is_interrupted():
        lane = lanes.wait("x")
        return (lane["state"], lane["attempt"]) == ("stuck", 1) and "interrupted" in lane["blocker"]

    lanes = ToolLanes(tool)
    half = "ASK{{touch half && git add half && git commit -m half}}"
    lanes.give("x", half + " ASK{{rm readme}}", args=tool.asking)
    lanes.answer("x", "touch half", "allow")
    lanes.answer("x", "rm readme", "deny")
    assert is_interrupted()

    tool.site.cotal("prompt", "x", "SAY{{Going on.}} HOLD")
    tool.model.await_hold()
    tool.press("x", "\x1b")
    if tool.name == "opencode":
        tool.sees("x", "again to interrupt")
        tool.press("x", "\x1b")
    assert is_interrupted()

    tool.site.cotal("prompt", "x", "That will do.")
    assert lanes.wait("x").get("verdict") == "passed"


@pytest.mark.parametrize("as_connector", [True, False], ids=["connector", "on-pipes"])
def test_a_headless_tool_gets_only_its_own_prompt(tool, as_connector):
    lanes, prompt = ToolLanes(tool), commits("a")
    arguments = [*tool.allowing, *HEADLESS[tool.name], prompt]
    if tool.name == "opencode":
        arguments = ["run", *tool.allowing, prompt]
    if as_connector:
        lanes.give("x", "The brief.", args=arguments)
    else:
        secrets = [f"--env={name}" for name in tool.site.env if name.endswith(("_KEY", "_URL"))]
        trust = ["--skip-trust"] * (tool.name == "gemini")
        command = tool.name, *trust, *arguments
        lanes.lane("add", "x", "--repo", str(lanes.path), *secrets, "--", *command)
    assert "attempt" not in lanes.lane("wait", "x")
    assert lanes.files("lane/x") == ["a", "readme"], tool.site.output("x")
    assert len(lanes.prompts()) == 1 and "The brief." not in lanes.prompts()[0]
