"""Buffer a terminal's recent output, from which the manager renders its screen.

Rendering is too slow for the keeper, and the manager may die. So the manager regularly sends back a
keyframe: bytes that draw the screen as it was at some offset. A keyframe and the later output give
the screen. If output outruns the keyframes, its middle is skipped, so the agent never waits.
"""

import base64
import re
from collections import deque
from itertools import pairwise
from typing import Any

from cotal_keeper.protocol import Frame

KEYFRAME_EVERY_BYTES = 64 * 1024
MAX_BYTES = 512 * 1024

_KEPT_BYTES = 64 * 1024
"""This much output is kept even if a keyframe covers it, for viewers that lag a little."""
_HEAD_BYTES = 32 * 1024
_MAX_RESIZES = 64
_MAX_MODES = 64
_MODE = re.compile(rb"\x1b\[\?([0-9;]{1,40})([hl])")
_KEY_REQUEST = re.compile(rb"\x1b\[(?:[<=>][0-9;]{0,8}[mu]|\?1049[hl])")
"""Each screen has its own stack of these, so their order among changes of screen matters."""

Size = tuple[int, int]


class TerminalBuffer:
    def __init__(self, size: Size) -> None:
        self._data = bytearray()
        self._start = 0
        self._sizes = deque([(0, size)], _MAX_RESIZES)
        """Each size is paired with the offset from which it applies."""
        self._keyframe, self._keyframe_size = b"", size
        self.keyframe_at = 0
        self._head = b""
        """The start of the skipped output is kept, because a program draws its layout first."""
        self._modes: dict[bytes, bytes] = {}
        """These are the terminal's modes as the skipped output left them."""
        self._key_requests: list[bytes] = []
        """The last requests for extended keys in the skipped output, after its head."""
        self._skipped_bytes = 0

    def snapshot(self) -> dict[str, Any]:
        """Return the attributes for the keeper's state, which makes their names a format."""
        return vars(self) | {"_sizes": list(self._sizes)}

    def restore(self, snapshot: dict[str, Any]) -> None:
        vars(self).update(snapshot)
        self._data = bytearray(self._data)
        self._sizes = deque(self._sizes, _MAX_RESIZES)

    @property
    def end(self) -> int:
        return self._start + len(self._data)

    @property
    def size(self) -> Size:
        return self._sizes[-1][1]

    def write(self, data: bytes) -> None:
        self._data += data
        if len(self._data) > MAX_BYTES:
            self._drop_before(self.end - _KEPT_BYTES)

    def resize(self, size: Size) -> None:
        self._sizes.append((self.end, size))

    def keep(self, keyframe: bytes, size: Size, offset: int) -> None:
        if self.keyframe_at <= offset <= self.end:
            self._keyframe, self._keyframe_size, self.keyframe_at = keyframe, size, offset
            self._head = b""
            if offset >= self._start:
                self._modes.clear()
                self._key_requests = []
                self._drop_before(min(offset, self.end - _KEPT_BYTES))

    def read(self, since: int | None) -> Frame:
        """Return the output after `since` or, if that is gone, a `prelude` and what follows it."""
        frame: Frame = {"skipped_bytes": self._skipped_bytes, "keyframe_at": self.keyframe_at}
        if since is None or not self._start <= since <= self.end:
            since = max(self._start, self.keyframe_at)
            modes = b"".join(b"\x1b[?" + mode + state for mode, state in self._modes.items())
            # The head may stop in the middle of an escape sequence, which CAN (0x18) cancels.
            prelude = self._keyframe + self._head + b"\x18" + b"".join(self._key_requests) + modes
            frame["prelude"] = _piece(prelude, self._keyframe_size)
        earlier = sum(offset < since for offset, _ in self._sizes)
        sizes = list(self._sizes)[max(0, earlier - 1) :]
        bounds = [since, *(offset for offset, _ in sizes[1:]), self.end]
        pieces = [
            _piece(self._data[first - self._start : last - self._start], size)
            for (first, last), (_, size) in zip(pairwise(bounds), sizes, strict=True)
            if first < last or last == self.end
        ]
        return frame | {"offset": since, "pieces": pieces}

    def _drop_before(self, offset: int) -> None:
        count = max(0, offset - self._start)
        if skipped := bytes(self._data[max(0, self.keyframe_at - self._start) : count]):
            self._skipped_bytes += len(skipped)
            starts_skip = self.keyframe_at >= self._start
            if starts_skip:
                self._head = skipped[:_HEAD_BYTES]
            requests = _KEY_REQUEST.findall(skipped, _HEAD_BYTES if starts_skip else 0)
            self._key_requests = [*self._key_requests, *requests][-_MAX_MODES:]
            for mode, state in _MODE.findall(skipped):
                self._modes.pop(mode, None)
                self._modes[mode] = state
            self._modes = dict(list(self._modes.items())[-_MAX_MODES:])
        del self._data[:count]
        self._start += count


def _piece(data: bytes | bytearray, size: Size) -> Frame:
    return {"base64": base64.b64encode(data).decode(), "size": size}
