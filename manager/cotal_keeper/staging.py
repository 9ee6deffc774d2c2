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
        self._out, self._in = link.keep(name, _pipe)
        self._copy_out, self._copy_in = _pipe()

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
        try:
            os.read(self._out, MAX_BYTES)
        except BlockingIOError:
            return


def unread_bytes(fd: int) -> int:
    return int.from_bytes(fcntl.ioctl(fd, termios.FIONREAD, bytes(4)), sys.byteorder)


def _pipe() -> tuple[int, int]:
    return os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
