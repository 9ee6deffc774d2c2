"""Extended keys in the user's own terminal: asking for them, and finding Ctrl-] among them."""

import re

from cotal.models.terminals import ExtendedKeys
from cotal_cli.commands.terminals import rawmode

_KEY = rb"(?:93|53)"  # A terminal without extended keys sends the same for Ctrl-5 as for Ctrl-].
_CONTROL = rb"(?:5|69|133|197)"  # Caps Lock and Num Lock may be on too.
_DETACH = re.compile(
    rb"\x1d"
    rb"|\x1b\[(?:%(key)s(?::[0-9]*){0,2}|[0-9]+:[0-9]*:93);%(control)s(?::[12])?u"
    rb"|\x1b\[27;5;%(key)s~" % {b"key": _KEY, b"control": _CONTROL}
)
"""Ctrl-] as usual; in kitty's protocol, by its symbol or its place; and with modifyOtherKeys."""
_MODIFIED_KEY = re.compile(rb"\x1b\[27;([0-9]+);([0-9]+)~")
_CHANGES_SCREEN = re.compile(rb"\x1b(?:c|\[\?(?:47|104[79])[hl])")


def split_at_detach(data: bytes) -> tuple[bytes, bool]:
    """Return the keys before any Ctrl-], and whether there is one."""
    found = _DETACH.search(data)
    return (data[: found.start()], True) if found else (data, False)


class KeyModes:
    """Keeps the terminal's keys as the agent wants them. If it wants none, nothing is sent.

    Each of a terminal's two screens has its own stack of kitty's flags. Ours is one entry on the
    screen that shows, so one pop brings back whatever the user's shell had.

    A program that is told of kitty's protocol asks for no other, but tmux and xterm lack it. So
    modifyOtherKeys is always asked for with it. A terminal that has both goes by kitty's.
    """

    def __init__(self) -> None:
        self._asked: ExtendedKeys | None = None

    async def write(self, output: bytes, wanted: ExtendedKeys | None) -> None:
        """Write a frame's output, and leave the terminal with the `wanted` keys."""
        if wanted == self._asked and not (wanted and _CHANGES_SCREEN.search(output)):
            await rawmode.write(output)
            return
        await rawmode.write(self.undo())
        self._asked = None
        await rawmode.write(output + _request(wanted))
        self._asked = wanted

    def translate(self, keys: bytes) -> bytes:
        """Put keys into kitty's form, if that is the only one that the program has asked for."""
        if self._asked is None or self._asked.modify_other_keys:
            return keys
        return _MODIFIED_KEY.sub(rb"\033[\2;\1u", keys)

    def undo(self) -> bytes:
        if self._asked is None:
            return b""
        return b"\x1b[<u" * bool(self._asked.kitty_flags) + b"\x1b[>4m"


def _request(keys: ExtendedKeys | None) -> bytes:
    if keys is None:
        return b""
    push = b"\x1b[>%du" % keys.kitty_flags if keys.kitty_flags else b""
    return push + b"\x1b[>4;%dm" % (keys.modify_other_keys or 1)
