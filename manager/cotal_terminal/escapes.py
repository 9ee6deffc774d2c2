"""Splitting a terminal's output into text and sequences."""

import re
from collections.abc import Iterator

MAX_SEQUENCE_BYTES = 128 * 1024
"""A string that is still open after this many bytes is given up, so that the screen moves on."""

MOUSE_MODES = frozenset({9, 1000, 1002, 1003})
INPUT_MODES = MOUSE_MODES | {1, 1004, 1005, 1006, 1007, 1015, 1016, 2004}
"""Private modes that change what keys and the mouse send. They are off in a new terminal."""
ALTERNATE_SCREEN_MODES = frozenset({47, 1047, 1049})
INSERT = 4
ORIGIN, AUTOWRAP, CURSOR_SHOWN, SAVED_CURSOR = 6, 7, 25, 1048
PASTE_MARKS, SYNCHRONIZED = 2004, 2026

_TOKEN = re.compile(
    r"(?P<text>[^\x1b]{1,8192})"
    r"|\x1b\[(?P<marker>[<-?]?)(?P<numbers>[0-;]{0,256})(?P<action>[ -/]{0,4}[@-~])"
    r"|\x1b(?P<string>[]P^_Xk][^\x07\x18\x1a\x1b]*)\x07?"
    r"|\x1b\[[ -?]*[@-~]?"
    r"|\x1b(?P<escape>[ -/]{0,4}[0-~])?"
)
_UNFINISHED = re.compile(
    rb"\x1b(?:\[[ -?]{0,300}|[]P^_Xk][^\x07\x18\x1a\x1b]*|[ -/]{0,4})\Z"
    rb"|(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z"
)
_UNSAFE_CONTROLS = re.compile(r"[\x00-\x06\x10-\x1f\x7f-\x9f]")
_UNDECODABLE = re.compile("[\udc80-\udcff]")

Token = re.Match[str]
"""Its `lastgroup` is "text", "action", "string" or "escape", or None if it is malformed."""


def finished(data: bytes) -> bytes:
    """Return the data without any incomplete sequence or character at its end."""
    last_escape = data.rfind(b"\x1b", -MAX_SEQUENCE_BYTES)
    unfinished = _UNFINISHED.match(data, last_escape) if last_escape >= 0 else None
    unfinished = unfinished or _UNFINISHED.search(data, max(0, len(data) - 3))
    return data[: unfinished.start()] if unfinished else data


def tokens(data: bytes) -> Iterator[Token]:
    return _TOKEN.finditer(data.decode(errors="surrogateescape"))


def byte_length(token: Token) -> int:
    return len(token[0].encode(errors="surrogateescape"))


def text_of(token: Token) -> str:
    text = token["text"]
    if text.isprintable():
        return text
    return _UNDECODABLE.sub("\ufffd", _UNSAFE_CONTROLS.sub("", text))


def numbers_of(token: Token) -> list[int]:
    fields = token["numbers"].split(";")
    return [min(int(field.partition(":")[0] or 0), 9999) for field in fields]
