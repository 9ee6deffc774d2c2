"""Move bytes in and out of a process so that a kill of the keeper neither loses nor repeats any.

Bytes that had been read into the keeper's memory would die with it. So they pass through a pipe
that the standby also holds. The kernel moves them with `splice`, in one step, and whatever is in
that pipe tells the next keeper how far the last one got.
"""

import fcntl
import os
import sys
import termios

from cotal_keeper import libc
from cotal_keeper.standby_link import StandbyLink

MAX_BYTES = 65536


class StagingPipe:
    def __init__(self, link: StandbyLink, name: str) -> None:
        self._out, self._in, self._copy_out, self._copy_in = link.keep(name, _two_pipes)

    def __len__(self) -> int:
        return unread_bytes(self._out)

    def take_from(self, source: int, most: int) -> int:
        return os.splice(source, self._in, most, flags=os.SPLICE_F_NONBLOCK)

    def peek(self) -> bytes:
        libc.tee(self._out, self._copy_in, MAX_BYTES)
        return os.read(self._copy_out, MAX_BYTES)

    def fill(self, data: bytes) -> None:
        os.write(self._in, data)

    def send_to(self, target: int) -> int:
        return os.splice(self._out, target, MAX_BYTES, flags=os.SPLICE_F_NONBLOCK)

    def clear(self) -> None:
        _discard(self._out)

    def clear_copy(self) -> None:
        """Drop what a keeper that was killed in `peek` has left."""
        _discard(self._copy_out)


def unread_bytes(fd: int) -> int:
    return int.from_bytes(fcntl.ioctl(fd, termios.FIONREAD, bytes(4)), sys.byteorder)


def _discard(pipe: int) -> None:
    try:
        os.read(pipe, MAX_BYTES)
    except BlockingIOError:
        return


def _two_pipes() -> list[int]:
    """Return pipes of one size, so that the second can hold a copy of the first.

    Linux makes new pipes small for a user who has many, so each keeper must not make its own.
    """
    ends = [*os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC), *os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)]
    size = min(MAX_BYTES, *(fcntl.fcntl(end, fcntl.F_GETPIPE_SZ) for end in ends))
    for end in ends:
        fcntl.fcntl(end, fcntl.F_SETPIPE_SZ, size)
    return ends
