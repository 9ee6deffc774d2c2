"""Splitting a terminal's output into text and sequences, and which of them a viewer may get."""

import re
from collections.abc import Iterator

MAX_SEQUENCE_BYTES = 32 * 1024

INPUT_MODES = frozenset({1, 9, 1000, 1002, 1003, 1004, 1005, 1006, 1007, 1015, 1016, 2004})
"""Private modes that change what keys and the mouse send. They are off in a new terminal."""
ALTERNATE_SCREEN_MODES = frozenset({47, 1047, 1049})
ORIGIN, AUTOWRAP, CURSOR_SHOWN, PASTE_MARKS = 6, 7, 25, 2004
_PASSED_MODES = INPUT_MODES | ALTERNATE_SCREEN_MODES | {ORIGIN, AUTOWRAP, CURSOR_SHOWN, 1048, 2026}

_TOKEN = re.compile(
    r"(?P<text>[^\x1b]{1,8192})"
    r"|\x1b\[(?P<marker>[<-?]?)(?P<numbers>[0-;]{0,256})(?P<action>[ -/]{0,4}[@-~])"
    r"|\x1b(?P<string>[]P^_Xk][^\x07\x18\x1a\x1b]{0,32768})\x07?"
    r"|\x1b\[[ -?]*[@-~]?"
    r"|\x1b(?P<escape>[ -/]{0,4}[0-~])?"
)
_UNFINISHED = re.compile(
    rb"\x1b(?:\[[ -?]{0,300}|[]P^_Xk][^\x07\x18\x1a\x1b]{0,32768}|[ -/]{0,4})\Z"
    rb"|(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z"
)
_UNSAFE_CONTROLS = re.compile(r"[\x00-\x06\x10-\x1f\x7f-\x9f]")
_UNDECODABLE = re.compile("[\udc80-\udcff]")
_PASSED_ACTIONS = frozenset([*"@ABCDEFGHIJKLMPSTXZ`abdefgmrsu", " q"])
_PASSED_ESCAPES = frozenset([*"78=>DEHMc", "(0", "(B", ")0", ")B"])
_HYPERLINK = re.compile(r"\]8;[ -~]{1,2048}")

Token = re.Match[str]


def finished(data: bytes) -> bytes:
    """Return the data without any incomplete sequence or character at its end."""
    last_escape = data.rfind(b"\x1b", -MAX_SEQUENCE_BYTES)
    unfinished = _UNFINISHED.match(data, max(0, last_escape))
    unfinished = unfinished or _UNFINISHED.search(data, max(0, len(data) - 3))
    return data[: unfinished.start()] if unfinished else data


def tokens(data: bytes) -> Iterator[Token]:
    return _TOKEN.finditer(data.decode(errors="surrogateescape"))


def byte_length(token: Token) -> int:
    return len(token[0].encode(errors="surrogateescape"))


def text_of(token: Token) -> str:
    return _UNDECODABLE.sub("\ufffd", _UNSAFE_CONTROLS.sub("", token["text"]))


def numbers_of(token: Token) -> list[int]:
    fields = token["numbers"].split(";")
    return [min(int(field.partition(":")[0] or 0), 9999) for field in fields]


def for_viewer(data: bytes) -> bytes:
    """Return only the output that draws: nothing for the clipboard, title or window, and no query.

    Every viewer would answer a query, so the manager answers it instead.
    """
    return "".join(map(_passed, tokens(data))).encode()


def _passed(token: Token) -> str:
    if token["text"]:
        return text_of(token)
    if token["action"] in ("h", "l"):
        known = _PASSED_MODES if token["marker"] == "?" else () if token["marker"] else {4}
        modes = (mode for mode in numbers_of(token) if mode in known)
        return "".join(f"\x1b[{token['marker']}{mode}{token['action']}" for mode in modes)
    if token["string"]:
        return f"\x1b{token['string']}\x1b\\" if _HYPERLINK.fullmatch(token["string"]) else ""
    draws = token["action"] in _PASSED_ACTIONS and not token["marker"]
    return token[0] if draws or token["escape"] in _PASSED_ESCAPES else ""
