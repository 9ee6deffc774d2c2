"""The user's own terminal in raw mode, and putting it back."""

import asyncio
import contextlib
import os
import select
import termios
import tty
from collections.abc import Iterator

from cotal.models.terminals import MAX_COLUMNS, MAX_ROWS, Size

_OFF = (1, 6, 9, 1000, 1002, 1003, 1004, 1005, 1006, 1007, 1015, 1016, 1049, 2004, 2026)
_NEUTRAL = (
    "\x18\x1b]8;;\x1b\\"  # Out of any sequence or link that the output broke off in.
    + "".join(f"\x1b[?{mode}l" for mode in _OFF)
    + "\x1b[?7h\x1b[?25h\x1b[4l\x1b>\x1b(B\x0f\x1b[m\x1b[0 q\x1b[r\x1b[999H\r\n"
)
_LAST_WRITE_S = 1.0


def size() -> Size:
    columns, rows = os.get_terminal_size(1)
    return Size(
        rows=min(max(rows or 24, 2), MAX_ROWS), columns=min(max(columns or 80, 2), MAX_COLUMNS)
    )


@contextlib.contextmanager
def raw() -> Iterator[None]:
    before = termios.tcgetattr(0)
    try:
        tty.setraw(0, termios.TCSANOW)
        # A terminal that takes nothing must not keep signals and the detach key from being heard.
        os.set_blocking(1, False)
        yield
    finally:
        with contextlib.suppress(OSError):
            if select.select([], [1], [], _LAST_WRITE_S)[1]:
                os.write(1, _NEUTRAL.encode())
        with contextlib.suppress(OSError, termios.error):
            os.set_blocking(1, True)
            termios.tcflush(0, termios.TCIFLUSH)
            termios.tcsetattr(0, termios.TCSANOW, before)


async def write(data: bytes) -> None:
    loop, rest = asyncio.get_running_loop(), memoryview(data)
    while rest:
        try:
            rest = rest[os.write(1, rest) :]
        except BlockingIOError:
            writable = asyncio.Event()
            loop.add_writer(1, writable.set)
            try:
                await writable.wait()
            finally:
                loop.remove_writer(1)
