"""Which texts can be typed into a coding tool as a prompt, with no other effect."""

import re
import unicodedata
from itertools import dropwhile
from typing import Annotated

from cotal.models.library import AfterValidator
from cotal.text import quoted

MAX_PROMPT_BYTES = 64 * 1024
MAX_PROMPT_LINES = 4096
"""Claude Code and Gemini CLI take time for each line, and with many more begin no turn in time."""

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SLASH_COMMAND = re.compile(r"/[\w:.?-]*(?!\S)")
_QUITS = ("exit", "quit", ":q", ":q!", ":wq", ":wq!")


def check_prompt(text: str) -> str:
    """Return the text with plain line ends and without blanks at its ends, which tools drop."""
    text = re.sub(r"\r\n?", "\n", text).removeprefix("\ufeff").strip()
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise ValueError("the prompt is not UTF-8") from None
    if size > MAX_PROMPT_BYTES:
        raise ValueError(f"the prompt is longer than the limit of {MAX_PROMPT_BYTES // 1024} KiB")
    if control := _CONTROL.search(text):
        raise ValueError(f"the prompt has the control character {quoted(control[0])}")
    visible = "".join(dropwhile(_is_invisible, text))
    if not visible:
        raise ValueError("the prompt is empty")
    if effect := _effect(visible):
        raise ValueError(
            f"{effect}, which begins no turn: put a word before it to make it a prompt, "
            "or type it with `cotal input`"
        )
    return text


def _is_invisible(character: str) -> bool:
    """A tool may drop such characters before it looks at how the text begins."""
    return character.isspace() or unicodedata.category(character) in ("Cf", "Mn")


def _effect(text: str) -> str | None:
    if command := _SLASH_COMMAND.match(text):
        return f"a tool takes {quoted(command[0])} for a slash command"
    if text.startswith("!"):
        return "a tool takes a leading '!' for a shell command"
    if text.lower() in _QUITS:
        return f"a tool takes {quoted(text)} for a command to exit"
    return None


Prompt = Annotated[str, AfterValidator(check_prompt)]
