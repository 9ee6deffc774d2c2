"""The manager's handle on the outbox, which keeps `current` open from one seal to the next."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from cotal_keeper.outbox import Outbox, OutboxEntry, overwrite


class _Held(NamedTuple):
    identity: os.stat_result
    appending: int
    overwriting: int
    """A second descriptor, since one that appends ignores the offset of a write."""


class OpenOutbox(Outbox):
    """Only the manager moves `current`, so it knows when to let go of the file and its lock."""

    _held: _Held | None = None

    def seal(self, number: int) -> Path | None:
        self._let_go()
        return super().seal(number)

    def archive(self, to: Path) -> None:
        self._let_go()
        super().archive(to)

    def _open(self) -> tuple[int, int]:
        if self._held is not None:
            with contextlib.suppress(OSError):  # Somebody may have deleted or replaced the file.
                found = os.stat(self._current)
                if os.path.samestat(found, self._held.identity):
                    return self._held.appending, found.st_size
            self._let_go()
        fd, size = super()._open()
        try:
            self._held = _Held(os.fstat(fd), fd, os.open(self._current, os.O_RDWR))
        except OSError:
            os.close(fd)
            raise
        return fd, size

    def _release(self, fd: int) -> None:
        """Keep the file open for the next entry."""

    def _overwrite_in_current(self, entry: OutboxEntry, header: bytes) -> bool:
        if self._held is None:
            return super()._overwrite_in_current(entry, header)
        return overwrite(self._held.overwriting, entry, header)

    def _let_go(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            os.close(held.appending)
            os.close(held.overwriting)
