"""Which of a program's output may be passed on to a viewer's terminal."""

import re

from cotal_terminal import escapes
from cotal_terminal.escapes import Token

MAX_CLIPBOARD_BYTES = 72 * 1024

_MODES = {
    *escapes.INPUT_MODES,
    *escapes.ALTERNATE_SCREEN_MODES,
    *(escapes.ORIGIN, escapes.AUTOWRAP, escapes.CURSOR_SHOWN),
    *(escapes.SAVED_CURSOR, escapes.SYNCHRONIZED),
}
_ACTIONS = frozenset([*"@ABCDEFGHJKLMPSTXZ`abdefgmrsu", " q"])
_ESCAPES = frozenset([*"78=>DEHMc", "(0", "(B", ")0", ")B"])
_HYPERLINK = re.compile(r"\]8;[ -~]{1,2048}")
_NOT_UNIVERSAL = re.compile(rb"\x1b\[(?:!p|\?[0-9]*[JK]|[0-9]*I)")
_CLIPBOARD_WRITE = re.compile(
    rb"\x1b\]52;([cpqs0-7]{0,12};[A-Za-z0-9+/]{1,%d}={0,2})[\x07\x1b]"
    % (MAX_CLIPBOARD_BYTES // 3 * 4)
)


def drawing(data: bytes) -> bytes:
    """Return only the output that draws: nothing for the clipboard, title or window, and no query.

    Every viewer would answer a query, so the manager answers it instead.
    """
    return "".join(map(_passed, escapes.tokens(data))).encode()


def needs_redraw(data: bytes) -> bool:
    """True for a soft reset, a selective erase or a forward tab, which some terminals lack."""
    return _NOT_UNIVERSAL.search(data) is not None


def clipboard_write(data: bytes) -> bytes:
    """Return the output's last write to the clipboard, if any. A request to read it is not one."""
    writes = _CLIPBOARD_WRITE.findall(data)
    return b"\x1b]52;%s\x07" % writes[-1] if writes else b""


def _passed(token: Token) -> str:
    if token["text"]:
        return escapes.text_of(token)
    if token["action"] in ("h", "l"):
        known = {"?": _MODES, "": {escapes.INSERT}}.get(token["marker"], set())
        modes = (mode for mode in escapes.numbers_of(token) if mode in known)
        return "".join(f"\x1b[{token['marker']}{mode}{token['action']}" for mode in modes)
    if token["string"]:
        return f"\x1b{token['string']}\x1b\\" if _HYPERLINK.fullmatch(token["string"]) else ""
    draws = token["action"] in _ACTIONS and not token["marker"]
    return token[0] if draws or token["escape"] in _ESCAPES else ""
