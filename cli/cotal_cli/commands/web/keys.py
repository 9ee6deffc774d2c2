"""The bytes that a terminal would send for the keys that a browser names."""

import base64

from cotal.client import Client
from cotal.errors import Code, CotalError
from cotal.models.terminals import Size
from cotal.text import quoted

_CURSOR_KEYS = {
    "ArrowUp": "A", "ArrowDown": "B", "ArrowRight": "C", "ArrowLeft": "D", "Home": "H", "End": "F",
}  # fmt: skip
_OTHER_KEYS = {
    "Enter": "\r", "Escape": "\x1b", "Tab": "\t", "Shift+Tab": "\x1b[Z", "Backspace": "\x7f",
    "Delete": "\x1b[3~", "PageUp": "\x1b[5~", "PageDown": "\x1b[6~",
    **{f"Control+{chr(ord('a') + n)}": chr(n + 1) for n in range(26)},
}  # fmt: skip
_APPLICATION_CURSOR_KEYS = b"\x1b[?1h"


async def encode(client: Client, agent: str, names: list[str]) -> bytes:
    known = dict(_OTHER_KEYS)
    if not _CURSOR_KEYS.keys().isdisjoint(names):
        # Programs such as less know the arrows only in the form that they have asked for.
        frame = await client.watch(agent, Size(rows=2, columns=2))
        start = "\x1bO" if _APPLICATION_CURSOR_KEYS in base64.b64decode(frame.base64) else "\x1b["
        known |= {name: start + letter for name, letter in _CURSOR_KEYS.items()}
    if unknown := [name for name in names if name not in known and len(name) != 1]:
        what = f"{quoted(unknown[0])} is not a key that the console can press"
        raise CotalError(Code.INVALID_INPUT, what, f"use `cotal attach {agent}`")
    return "".join(known.get(name, name) for name in names).encode()
