"""Signal the process that holds one of a home's locks, and never one that reused its pid."""

import contextlib
import os
import select
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cotal import files
from cotal_keeper import libc


class LockHolder(NamedTuple):
    pid: int
    handle: int

    def send(self, *signals: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            for number in signals:
                libc.pidfd_send_signal(self.handle, number)

    def exits_within(self, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self.handle, select.POLLIN)
        return bool(poll.poll(max(0, seconds) * 1000))


@contextlib.contextmanager
def holder_of(lock: Path) -> Iterator[LockHolder | None]:
    """Yield the lock's holder, or None if it is free or held from another pid namespace."""
    with contextlib.ExitStack() as stack:
        holder = None
        if pid := files.lock_holder(lock):
            with contextlib.suppress(ProcessLookupError):
                handle = libc.pidfd_open(pid)
                stack.callback(os.close, handle)
                # If that pid still holds the lock, the handle is not for a process that reused it.
                if files.lock_holder(lock) == pid:
                    holder = LockHolder(pid, handle)
        yield holder
