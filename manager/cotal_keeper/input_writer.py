"""Write to one process's input in order, without blocking, and count what was written."""

import fcntl
import math
import os
import sys
import termios
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from cotal_keeper.loop import Loop, Timer, guarded
from cotal_keeper.protocol import Refusal, Refused

MAX_QUEUED = 64

_RETRY_S = 0.01
_CHUNK_BYTES = 1024
_LINE_BYTES = 4000
_PASTE_END = b"\x1b[201~"
_STARTING_UP_S = 10.0
_CONTROLS = bytes([*range(0x20), 0x7F])
_ENTER_PAUSE_S = 0.2
"""Full-screen programs treat an Enter that arrives with the text as part of a paste."""
_MAX_ENTER_PAUSE_S = 2.0


@dataclass(eq=False)
class QueuedInput:
    data: bytes
    """The bytes are dropped when the input finishes, because its result is remembered."""
    enter: bool
    deadline: float
    wait_for_startup: bool = False
    """Wait while a full-screen program starts, because it discards what was typed ahead."""
    written: int = 0
    finished: bool = False
    problem: str | None = None
    """This says why the rest was not written. It will never be written later."""
    waiters: list[Callable[[], None]] = field(default_factory=list)

    def finish(self, problem: str | None) -> None:
        self.data, self.finished, self.problem = b"", True, problem
        while self.waiters:
            guarded(self.waiters.pop())


class InputWriter:
    def __init__(self, loop: Loop, fd: int, terminal: int | None) -> None:
        """`terminal` is the agent's side of the terminal, or None if `fd` is a pipe."""
        self._loop = loop
        self._fd = fd
        self._terminal = terminal
        self._queue: deque[QueuedInput] = deque()
        self._next: Timer | None = None
        self._wrote_at = self._unread_at = 0.0
        self._line_bytes = 0
        self._starting_until = time.monotonic() + _STARTING_UP_S

    def add(self, queued: QueuedInput) -> None:
        if len(self._queue) >= MAX_QUEUED:
            raise Refused(Refusal.BUSY, f"{MAX_QUEUED} earlier inputs are still unread")
        self._queue.append(queued)
        if self._next is None:
            self._drain()

    def cancel(self) -> None:
        if self._next is not None:
            self._next.cancel()
        while self._queue:
            self._queue.popleft().finish("its process ended")

    def _drain(self) -> None:
        self._next = None
        while self._queue:
            try:
                self._write(self._queue[0])
            except BlockingIOError:
                break
            except OSError:
                self._queue.popleft().finish("it has closed its input")
            else:
                self._queue.popleft().finish(None)
        for late in [waiting for waiting in self._queue if time.monotonic() > waiting.deadline]:
            self._queue.remove(late)
            if late.data.endswith(_PASTE_END) and 0 < late.written < len(late.data):
                # Otherwise the program would take all later keys for part of this paste.
                rest = late.data[max(late.written, len(late.data) - len(_PASTE_END)) :]
                self._queue.appendleft(QueuedInput(rest, False, math.inf))
            late.finish("it is not reading its input")
        if self._queue:
            self._next = self._loop.after(_RETRY_S, self._drain)

    def _write(self, queued: QueuedInput) -> None:
        """Write as much as possible, and raise `BlockingIOError` if some must wait."""
        now = time.monotonic()
        if queued.wait_for_startup and not queued.written and now < self._starting_until:
            if self._line_mode_end_of_file() is None:
                self._starting_until = min(self._starting_until, now + _ENTER_PAUSE_S)
            raise BlockingIOError
        while chunk := queued.data[queued.written : queued.written + _CHUNK_BYTES]:
            queued.written += self._put(chunk)
        if queued.enter:
            if queued.data and self._must_pause(queued.deadline):
                raise BlockingIOError
            queued.written += self._put(b"\n" if self._terminal is None else b"\r")

    def _put(self, chunk: bytes) -> int:
        # In line mode the kernel drops what passes 4,095 bytes. End-of-file in the middle of a line
        # hands that part to the reader instead. At a line's start it would end the reader's input.
        if self._line_bytes >= _LINE_BYTES and (end_of_file := self._line_mode_end_of_file()):
            if chunk[0] in _CONTROLS:
                return self._put_plain(chunk[:1])
            written = os.write(self._fd, chunk[:1] + end_of_file)
            self._line_bytes = 0 if written == 2 else self._line_bytes + 1
            return 1
        room = _LINE_BYTES - self._line_bytes
        return self._put_plain(chunk[:room] if room > 0 else chunk)

    def _put_plain(self, chunk: bytes) -> int:
        written = os.write(self._fd, chunk)
        line_end = max(chunk.rfind(b"\r", 0, written), chunk.rfind(b"\n", 0, written))
        self._line_bytes = written - 1 - line_end + (self._line_bytes if line_end < 0 else 0)
        self._wrote_at = self._unread_at = time.monotonic()
        return written

    def _line_mode_end_of_file(self) -> bytes | None:
        if self._terminal is None:
            return None
        *_, local_modes, _, _, characters = termios.tcgetattr(self._fd)
        return characters[termios.VEOF].strip(b"\0") if local_modes & termios.ICANON else None

    def _must_pause(self, deadline: float) -> bool:
        if self._terminal is None or self._line_mode_end_of_file() is not None:
            return False
        now = time.monotonic()
        if int.from_bytes(fcntl.ioctl(self._terminal, termios.FIONREAD, bytes(4)), sys.byteorder):
            self._unread_at = now
        latest = min(self._wrote_at + _MAX_ENTER_PAUSE_S, deadline - 2 * _RETRY_S)
        return now < min(self._unread_at + _ENTER_PAUSE_S, latest)
