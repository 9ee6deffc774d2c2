"""Which texts are prompts, which keys type them, and what a tool's screen allows."""

import pytest

from cotal.errors import CotalError
from cotal.prompt_text import MAX_PROMPT_BYTES, check_prompt
from cotal_manager.connectors.catalog import BUILT_IN
from cotal_manager.features.prompts.delivery import keys_for
from cotal_manager.features.prompts.screen import Box, Screen, box_on, dialog_on

POINTER, ANGLE = "\u276f", "\u203a"


def problem_with(text):
    try:
        check_prompt(text)
    except ValueError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (" \n", "empty"),
        ("é" * (MAX_PROMPT_BYTES // 2 + 1), "limit of 64 KiB"),
        ("a\x1b[201~\rb", "control character '\\x1b'"),
        ("a\x9b201~", "control character"),
        ("a\x03", "control character"),
        ("\udcff", "not UTF-8"),
        ("/clear", "'/clear' for a slash command"),
        ("\n /plugin:review this", "slash command"),
        ("!rm -r build", "shell command"),
        ("\u200b \ufeff!rm -r build", "shell command"),
        (" Exit\n", "command to exit"),
    ],
    ids=range(11),
)
def test_a_text_that_would_do_more_than_prompt_is_refused(text, words):
    assert words in problem_with(text)


@pytest.mark.parametrize("text", ["/etc/hosts is wrong", "// why?", "exit early", "a\n!b\n/c\td"])
def test_a_text_that_only_resembles_a_command_is_a_prompt(text):
    assert check_prompt(text) == text


@pytest.mark.parametrize(
    ("tool", "text", "pastes"),
    [
        ("codex", "a\nb @c d", ["a\nb @c d"]),
        ("codex", "see @README", ["see @README "]),
        ("codex", "end\\", ["end\\ "]),
        ("claude", "a\n\nb", ["a\n", "\n", "b"]),
        ("gemini", "/etc/hosts", ["/et", "c/hosts "]),
    ],
)
def test_a_prompt_is_pasted_so_that_enter_sends_it_unchanged(tool, text, pastes):
    expected = "".join(f"\x1b[200~{paste}\x1b[201~" for paste in pastes).encode()
    assert keys_for(text, BUILT_IN[tool].keys, takes_pastes=True) == expected


def test_a_program_that_takes_no_pastes_gets_one_plain_line_or_nothing():
    assert keys_for("see @README", None, takes_pastes=False) == b"see @README"
    with pytest.raises(CotalError, match="a prompt of its own"):
        keys_for("a\nb", None, takes_pastes=False)


def screen_of(text):
    """The cursor is at `^`, or at `~` if the text there is dim."""
    lines = text.replace("~", "^").split("\n")
    row = next((row for row, line in enumerate(lines) if "^" in line), 0)
    column = max(0, lines[row].find("^"))
    return Screen(
        [line.replace("^", "").rstrip() for line in lines], row, column, "~" in text, True
    )


@pytest.mark.parametrize(
    ("tool", "text", "expected"),
    [
        ("claude", f"{POINTER} earlier\n───\n{POINTER}\u00a0^\n───", Box.EMPTY),
        ("claude", f"───\n{POINTER}\u00a0~run the tests", Box.EMPTY),
        ("claude", f"───\n{POINTER}\u00a0^a draft", Box.FILLED),
        ("claude", f"───\n{POINTER}\u00a0one\n\n  ^", Box.FILLED),
        ("claude", "───\n! ^", Box.ABSENT),
        ("claude", f"{POINTER} /model\n▔▔▔\n  Select model\n  ^{POINTER} 1. Default", Box.ABSENT),
        ("codex", f"{ANGLE} earlier\n\n{ANGLE} ~Ask Codex to do anything", Box.EMPTY),
        ("codex", f"{ANGLE} 1. One model\n  2. Another\n  esc back  ^", Box.ABSENT),
        ("gemini", " * ^  Type your message or @path/to/file", Box.EMPTY),
        ("gemini", " > ^  Press 'Esc' for NORMAL mode.", Box.EMPTY),
        ("gemini", " ! ^  Type your shell command", Box.ABSENT),
        ("opencode", f"  ┃{' ' * 60}a side panel\n  ┃  ^{' ' * 60}more of it", Box.EMPTY),
        ("opencode", "  ┃\n  ┃  one\n  ┃  ^", Box.FILLED),
    ],
)
def test_the_input_box_is_read_from_the_screen(tool, text, expected):
    assert box_on(screen_of(text), BUILT_IN[tool].keys.box) is expected


@pytest.mark.parametrize(
    ("tool", "text"),
    [
        ("claude", f" {POINTER} 1. Yes, and auto-accept edits\n   2. No"),
        ("codex", f"{ANGLE} 1. Yes, and don't ask again (y)\n  2. No, and say why (esc)"),
        ("gemini", "│ ● 1. Allow for this session │\n│   2. No, suggest changes (esc) │"),
    ],
)
def test_a_dialog_whose_first_choice_lasts_can_only_be_denied(tool, text):
    dialog = dialog_on(screen_of(text), BUILT_IN[tool].keys)
    assert (dialog.allow, dialog.deny.keys) == (None, b"\x1b")
