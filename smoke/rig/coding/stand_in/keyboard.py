"""Read keys and pastes from the terminal."""

import codecs
import os
import re
import select

ENTER, ESCAPE, DOWN = "\r", "\x1b", "\x1b[B"
CTRL_C, CTRL_U, CTRL_Z = "\x03", "\x15", "\x1a"

_PASTE_START, _PASTE_END = "\x1b[200~", "\x1b[201~"
_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]P][^\x07\x1b]*(?:\x07|\x1b\\))")
_PENDING_S = 0.05
"""An escape is a key of its own if nothing follows it for this long."""


class Paste(str):
    """Text that came between the marks of a bracketed paste."""


class Keyboard:
    def __init__(self, on_read):
        self._on_read = on_read
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unread = ""

    def next(self, other=None):
        """Return the next key, sequence or paste. Return None once `other` can be read."""
        while not self._unread:
            ready = select.select([0] if other is None else [0, other], [], [])[0]
            if 0 not in ready:
                return None
            self._read()
        while self._is_cut_short() and select.select([0], [], [], _PENDING_S)[0]:
            self._read()
        if self._unread.startswith(_PASTE_START):
            while _PASTE_END not in self._unread:
                self._read()
            text, _, self._unread = self._unread.removeprefix(_PASTE_START).partition(_PASTE_END)
            return Paste(text)
        sequence = _SEQUENCE.match(self._unread)
        length = sequence.end() if sequence else 1
        key, self._unread = self._unread[:length], self._unread[length:]
        return key

    def _is_cut_short(self):
        return self._unread.startswith(ESCAPE) and not _SEQUENCE.match(self._unread)

    def _read(self):
        data = os.read(0, 65536)
        if not data:
            raise SystemExit(0)
        text = self._decoder.decode(data)
        self._on_read(text)
        self._unread += text
