"""Prompts and answers, with each real tool."""

import json
import unicodedata

import pytest

from cotal.models.prompts import MAX_PROMPT_BYTES
from cotal.prompt_text import MAX_PROMPT_LINES
from smoke.features.prompts.test_tools import (  # noqa: F401
    question_of,
    test_a_persons_draft_or_menu_is_left_alone,
    test_a_prompt_does_not_answer_and_an_answer_counts_once,
    test_a_prompt_that_the_tool_put_back_is_not_merged_into_the_next,
    test_the_first_prompt_outlasts_the_trust_dialog_and_is_not_repeated,
)
from smoke.rig.coding import steering
from smoke.rig.coding.steering import WIDE_LINE

_LONGEST = "".join(f"line {n:04} {'z' * 53}\n" for n in range(1024)).strip() + "."

TEXTS = [
    "one line",
    "several\nlines\n\n  and an indented one\n!not a command\n/nor this",
    "see @README",
    "see @README.md and go on",
    "@README",
    "# a heading",
    "?",
    "-x is an option",
    "/etc/hosts is wrong",
    "/etc/hosts",
    "// a comment",
    "exit the loop early",
    "a trailing backslash\\",
    "use $sk",
    "smile :smi",
    WIDE_LINE,
    "long " * 400 + "line",
    _LONGEST,
    "x\n" * (MAX_PROMPT_LINES - 1) + "x",
]


def arrivals(tool, since):
    """Return the texts of the newest request that the one before `since` did not have."""
    before = tool.model.requests[since - 1].turns if since else []
    return tool.model.requests[-1].turns[len(before) :]


def test_each_text_arrives_once_and_unchanged(tool):
    assert len(_LONGEST.encode()) == MAX_PROMPT_BYTES
    (tool.folder("a") / "README.md").write_text("The file's own text.\n")
    tool.spawn("a", "--trust-folder")
    tabs = "a\ttab" if tool.name != "claude" else "a    tab"
    changed = {"\ufeff  saved\r\nfile \r\n\r\n": "saved\nfile", "a\ttab": tabs}
    for given, wanted in ({text: text for text in TEXTS} | changed).items():
        since = len(tool.model.requests)
        said = tool.site.cotal("prompt", "a", "--wait", "--timeout", "100", "--", given).stderr
        first, *attached = arrivals(tool, since)
        if tool.name == "opencode":  # It keeps a blank after a long paste, or a completion's word.
            first = first.removesuffix(" ")
        if tool.name == "gemini" and "@" in given:  # It names the file that it has found.
            first = first.replace("@README.md", "@README", "@README.md" not in given)
        # Claude joins a letter and its accent into one character.
        assert first == (unicodedata.normalize("NFC", wanted) if tool.name == "claude" else wanted)
        assert not attached or "@" in given
        assert ("each tab" in said) == (tool.name == "claude" and "\t" in given)


@pytest.mark.parametrize("tool", ["claude"], indirect=True)
def test_the_trust_dialog_is_allowed_and_no_quick_turn_is_missed(tool):
    site = tool.site
    tool.spawn("a")
    question_of(site)
    assert "no known way to deny" in site.cotal("answer", "a", "deny", code=1).stderr
    site.cotal("answer", "a", "allow")
    for number in range(1, 26):
        sending = site.begin(site.client.prompt("a", f"prompt {number}", wait=True))
        assert sending.result(200).stage == "ended"
    assert len(tool.model.conversations()[0]) == 25


def test_prompts_sent_at_once_each_get_a_turn(tool):
    tool.spawn("a", "--trust-folder")
    site, texts = tool.site, [f"prompt {number}" for number in range(4)]
    site.call("resize", name="a", size={"rows": 50, "columns": 200})  # This opens side panels.
    sending = [site.begin(site.client.prompt("a", text, wait=True)) for text in texts]
    assert len({each.result(200).turn for each in sending}) == len(texts)
    assert [sorted(prompts) for prompts in tool.model.conversations()] == [texts]


def test_waiting_fails_after_escape_and_not_after_a_harmless_key(tool):
    site = tool.site
    tool.spawn("a", "--trust-folder")
    sending = site.begin(site.client.prompt("a", "SAY{{One.}} HOLD{{one}}", wait=True))
    tool.model.await_hold("one")
    tool.press("a", "\x1b[C")
    tool.model.release("one")
    assert sending.result(200).stage == "ended"

    sending = site.begin(site.client.prompt("a", "SAY{{Two.}} HOLD", wait=True))
    tool.model.await_hold()
    tool.press("a", "\x1b")
    if tool.name == "opencode":
        tool.sees("a", "again to interrupt")
        tool.press("a", "\x1b")
    assert "its turn was interrupted" in str(sending.exception(200))


@pytest.mark.parametrize("tool", ["codex", "gemini", "opencode"], indirect=True)
def test_a_turn_that_fails_says_so_and_the_next_prompt_is_taken(tool):
    tool.spawn("a", "--trust-folder")
    assert "error" in tool.site.cotal("prompt", "a", "--wait", "FAIL{{401}}", code=1).stderr
    tool.model.release()
    assert tool.site.cotal("prompt", "a", "--wait", "--timeout", "100", "again").stderr == ""
    assert tool.model.requests[-1].turns[-1] == "again"


@pytest.mark.parametrize("tool", ["codex"], indirect=True)
def test_a_long_prompt_goes_on_past_the_error_that_its_first_key_dismisses(tool):
    site = tool.site
    tool.spawn("a", "--trust-folder")
    for size in (100, 8_000, 60_000):
        site.cotal("prompt", "a", "--wait", f"{size} FAIL{{{{400}}}}", code=1)
        assert site.agent("a")["activity"]["state"] == "error"
        since, text = len(tool.model.requests), _LONGEST[:size] + "."
        # A prompt that was cut short is cleared and typed again, with a warning.
        assert site.cotal("prompt", "a", "--wait", "--timeout", "100", text).stderr == ""
        assert (arrivals(tool, since), len(tool.model.requests)) == ([text], since + 1)


@pytest.mark.parametrize("tool", ["claude", "gemini"], indirect=True)
def test_a_long_edit_is_allowed_once(tool):
    site, folder = tool.site, tool.spawn("a", "--trust-folder")
    function = {"claude": "Write", "gemini": "write_file"}[tool.name]
    files = [{"file_path": str(folder / name), "content": "line\n" * 80} for name in ("one", "two")]
    calls = [f"CALL{{{{{function} {json.dumps(file)}}}}}" for file in files]
    site.cotal("prompt", "a", " ".join(calls))
    for choice in ("allow", "deny"):
        site.cotal("answer", "a", choice, "--question", question_of(site))
    site.cotal("wait", "a", "--until", "idle", "--timeout", "100")
    assert ((folder / "one").exists(), (folder / "two").exists()) == (True, False)


@pytest.mark.parametrize("tool", ["claude", "gemini", "opencode"], indirect=True)
def test_each_question_of_one_reply_takes_its_own_answer_even_if_two_are_alike(tool, monkeypatch):
    calls = [steering.Run(f"touch {name}", escalated=True) for name in ("one", "two", "two")]
    monkeypatch.setattr(steering, "replies", lambda *_: [calls, [steering.Say("Done.")]])
    folder, site = tool.spawn("a", "--trust-folder"), tool.site
    site.cotal("prompt", "a", "Do three things at once")
    for _ in calls:
        question = site.json("wait", "a", "--until", "blocked,idle")["activity"]["id"]
        site.cotal("answer", "a", "allow", "--question", question)
    assert site.json("wait", "a", "--until", "blocked,idle")["activity"]["state"] == "idle"
    assert (folder / "one").exists() and (folder / "two").exists()
