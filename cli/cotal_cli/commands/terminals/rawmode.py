"""Reads and writes the user's own terminal in raw mode, and restores it afterwards."""

import contextlib
import os
import select
import termios
import tty
from collections.abc import Iterator

import anyio

from cotal.models.terminals import MAX_COLUMNS, MAX_ROWS, Size

_OFF = (1, 6, 9, 1000, 1002, 1003, 1004, 1005, 1006, 1007, 1015, 1016, 1049, 2004, 2026)
_NEUTRAL = (
    "\x18\x1b]8;;\x1b\\"  # This ends any sequence or link that the output left open.
    + "".join(f"\x1b[?{mode}l" for mode in _OFF)
    + "\x1b[?7h\x1b[?25h\x1b[4l\x1b>\x1b(B\x0f\x1b[m\x1b[0 q\x1b[r\x1b[999H\r\n"
)
_LAST_WRITE_S = 1.0


def size() -> Size:
    try:
        columns, rows = os.get_terminal_size(1)
    except OSError:
        columns = rows = 0  # The terminal has hung up.
    return Size(
        rows=min(max(rows or 24, 2), MAX_ROWS), columns=min(max(columns or 80, 2), MAX_COLUMNS)
    )


@contextlib.contextmanager
def raw() -> Iterator[bytearray]:
    """Put the terminal in raw mode. Bytes added to the yielded buffer are written on leaving."""
    before, last_output = termios.tcgetattr(0), bytearray(_NEUTRAL.encode())
    try:
        tty.setraw(0, termios.TCSANOW)
        # Writes must not block, or a stalled terminal would hold up signals and the detach key.
        os.set_blocking(1, False)
        yield last_output
    finally:
        with contextlib.suppress(OSError):
            while last_output and select.select([], [1], [], _LAST_WRITE_S)[1]:
                del last_output[: os.write(1, last_output)]
        with contextlib.suppress(OSError, termios.error):
            os.set_blocking(1, True)
            termios.tcsetattr(0, termios.TCSANOW, before)


async def read() -> bytes:
    """Read the next keys, or return no bytes if the terminal has hung up."""
    while True:
        await anyio.wait_readable(0)
        try:
            return os.read(0, 65536)
        except BlockingIOError:
            pass
        except OSError:
            return b""


async def write(data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        await anyio.wait_writable(1)
        try:
            rest = rest[os.write(1, rest) :]
        except BlockingIOError:
            pass
        except OSError:
            return  # The terminal has hung up, which `read` reports.
