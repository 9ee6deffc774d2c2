"""Prompts and answers with the stand-ins. `smoke/agents/` runs the same with the real tools."""

import pytest

from cotal.prompt_text import MAX_PROMPT_LINES
from smoke.rig.coding.model import PATIENCE_S
from smoke.rig.coding.tool import TRUST_DIALOGS
from smoke.rig.processes import kill, until

PATIENTLY = ("--timeout", str(PATIENCE_S))


def question_of(site):
    return site.json("wait", "a", "--until", "blocked", *PATIENTLY)["activity"]["id"]


def prompts(tool):
    return [prompt for conversation in tool.model.conversations() for prompt in conversation]


@pytest.mark.slow_except(tool="codex")
def test_a_prompt_does_not_answer_and_an_answer_counts_once(tool):
    site, folder = tool.site, tool.spawn("a", "--trust-folder")
    text = "ASK{{touch one}} ASK{{touch two}} go"
    assert "blocked on" in site.cotal("prompt", "a", "--wait", text, *PATIENTLY, code=1).stderr
    first = question_of(site)
    assert "touch one" in site.cotal("prompt", "a", "No", code=1).stderr
    assert not (folder / "one").exists()

    assert "touch one" in site.cotal("answer", "a", "allow", "--question", first).stdout
    assert question_of(site) != first
    assert (folder / "one").exists()
    stale = site.cotal("answer", "a", "allow", "--question", first, code=1).stderr
    assert "no longer open" in stale
    assert "touch two" in site.cotal("answer", "a", "deny").stdout
    site.cotal("prompt", "a", "--wait", "next", *PATIENTLY)
    assert "no open question" in site.cotal("answer", "a", "allow", code=1).stderr
    assert not (folder / "two").exists()
    assert prompts(tool) == [text, "next"]


@pytest.mark.slow_except(tool="claude")
@pytest.mark.parametrize("tool", ["claude", "gemini"], indirect=True)
def test_a_prompt_that_the_tool_put_back_is_not_merged_into_the_next(tool):
    site = tool.site
    tool.spawn("a", "--trust-folder")
    site.cotal("prompt", "a", "HOLD\nthis", *PATIENTLY)
    tool.model.await_hold()
    tool.press("a", "\x1b")
    said = site.cotal("prompt", "a", "next", *PATIENTLY).stderr
    assert tool.model.await_prompt("next").turns[-1] == "next"
    assert tool.name != "claude" or "now discarded" in said


@pytest.mark.slow_except(tool="codex")
def test_a_persons_draft_or_menu_is_left_alone(tool):
    site = tool.site
    tool.spawn("a", "--trust-folder")
    site.cotal("prompt", "a", "--wait", "first", *PATIENTLY)
    tool.press("a", "my draft")
    tool.sees("a", "my draft")
    assert "not sent" in site.cotal("prompt", "a", "second", "--timeout", "0.1", code=3).stderr
    tool.press("a", "\r")
    tool.model.await_prompt("my draft")
    site.cotal("prompt", "a", "--wait", "third", *PATIENTLY)
    assert prompts(tool) == ["first", "my draft", "third"]

    site.cotal("input", "a", "/model")
    refused = site.cotal("prompt", "a", "fourth", "--timeout", "0.1", code=None)
    assert refused.returncode in (1, 3)
    assert "not sent" in refused.stderr
    tool.press("a", "\x1b")
    site.cotal("wait", "a", "--until", "idle", *PATIENTLY)
    site.cotal("prompt", "a", "--wait", "fifth", *PATIENTLY)
    assert prompts(tool) == ["first", "my draft", "third", "fifth"]


@pytest.mark.slow
def test_the_first_prompt_outlasts_the_trust_dialog_and_is_not_repeated(tool):
    site = tool.site
    tool.spawn("a", "--prompt", "Begin here")
    if tool.name in TRUST_DIALOGS:
        question_of(site)
        until(lambda: "first prompt waits" in site.agent("a").get("note", ""))
        kill(site.agent("a")["pid"])
        site.await_agent("a", restarts=1, state="running")
        # Claude exits next, as it has no session to resume, and `answer` may report that.
        code = None if tool.name == "claude" else 0
        site.cotal("answer", "a", "allow", "--question", question_of(site), code=code)
    site.cotal("prompt", "a", "--wait", "second", *PATIENTLY)
    before = until(lambda: "sessionId" in (agent := site.agent("a")) and agent)
    kill(before["pid"])
    site.await_agent("a", restarts=before["restarts"] + 1, state="running")
    site.cotal("prompt", "a", "--wait", "third", *PATIENTLY)
    assert tool.model.conversations() == [["Begin here", "second", "third"]]
    assert "note" not in site.agent("a")


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["claude", "gemini"], indirect=True)
def test_a_prompt_of_more_lines_than_the_tool_can_take_is_refused(tool):
    site, text = tool.site, "x\n" * MAX_PROMPT_LINES + "x"
    tool.spawn("a", "--trust-folder")
    assert "4096 lines" in site.cotal("prompt", "a", text, *PATIENTLY, code=1).stderr
    site.cotal("prompt", "a", "--wait", "x\nx", *PATIENTLY)
    assert prompts(tool) == ["x\nx"]
