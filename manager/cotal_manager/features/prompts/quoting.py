"""Put somebody else's words into a prompt, so that no tool acts on them and no model is misled."""

import re

from cotal.prompt_text import MAX_PROMPT_BYTES, MAX_PROMPT_LINES

MARGIN = "| "

_SEQUENCE = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])"
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_NAMES_A_PATH = re.compile(r'(?<!\\)@(?=[~."]|\S*/)')
_NAMES_ANYTHING = re.compile(r"(?<!\\)@(?=\S)")


def quote(text: str) -> str:
    """Return the text with `MARGIN` before each line. Only the product writes lines without it.

    The result may be three times as long. It must follow a line that says whose words these are.
    """
    lines = _NAMES_ANYTHING.sub(r"\\@", plain(text)).splitlines()
    return "\n".join(f"{MARGIN}{line}".rstrip() for line in lines)


def shortened(text: str, most_bytes: int, *, keep_end: bool = False) -> str:
    """Cut the text to this share of a prompt's bytes, and to the same share of its lines."""
    most_lines, data = most_bytes * MAX_PROMPT_LINES // MAX_PROMPT_BYTES, text.encode()
    if keep_end:
        lines = data[-most_bytes:].split(b"\n")[-most_lines:]
    else:
        lines = data[:most_bytes].split(b"\n")[:most_lines]
    return b"\n".join(lines).decode(errors="ignore")


def without_paths(text: str) -> str:
    """Escape each `@` before a path. A tool would send that file to its model, or stop to ask.

    Unlike `quote`, this leaves `@name` as it is, which at most names a file in the tool's folder.
    """
    return _NAMES_A_PATH.sub(r"\\@", text)


def plain(text: str) -> str:
    """Drop colours and other controls. Of a line that was redrawn, keep the last version."""
    lines = _SEQUENCE.sub("", text).split("\n")
    return _CONTROL.sub("", "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))
