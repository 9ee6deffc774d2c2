"""The lock on the files that a home's broker, keeper and manager share."""

import contextlib
import os
from collections.abc import Iterator

from cotal import files
from cotal.errors import Code, CotalError
from cotal.home import Home
from cotal_manager import retries

_SET_UP_S = 30.0


@contextlib.contextmanager
def setting_up(home: Home) -> Iterator[None]:
    """Hold the lock. All three processes may start at once, and only one at a time may write."""
    path = home.run / "setup.lock"
    lock = retries.every(0.005).within(_SET_UP_S).until_blocking(lambda: files.try_lock(path))
    if lock is None:
        what = f"another process (pid {files.lock_holder(path)}) is stuck setting up {home.root}"
        raise CotalError(Code.FAILED, what, "end it, and try again")
    try:
        yield
    finally:
        os.close(lock)
