"""Reading standard input in a command, so that Ctrl-C still ends it."""

import contextlib
import signal
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl-C end a call that blocks.

    asyncio's own handler only cancels the command's task, which notices at its next `await`.
    """
    previous = signal.getsignal(signal.SIGINT)
    if callable(previous):  # A signal that is ignored stays ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def read(most_bytes: int) -> bytes:
    with interruptible():
        return sys.stdin.buffer.read(most_bytes) if sys.stdin else b""
