"""Telling a real loss of data from the unsynced writes that any power cut takes.

How it works. Before each sync, the manager raises a count in its own row, `mark.<instance>`. After
the sync, and before anything is acknowledged, it saves that count in its home. The store is a log,
so one that still has the saved count has every write that came before it. If such a store has gone
back, the loss is harmless: the hosts rebuild their rows as after any loss, but no alarm is raised.

Why it is safe.

- A mark is written only under the lease, and the count is compared before the lease is taken. So a
  new mark cannot cover up a store that has gone back.
- A home that could not write or save a mark forgets its count. With no count, every loss is real.
- The host that runs the only server makes a mark for each sync that another host asks for.
- A store with a hole is no log. `repair.py` reports that apart, and it is always a real loss.
"""

import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import anyio
from pydantic import ValidationError

from cotal import files
from cotal.errors import CotalError
from cotal_manager.lifecycle.rows import Unreadable
from cotal_manager.store.rows import Mark
from cotal_manager.store.table import Table

_FILE_BYTES = 64


class FoundLoss(NamedTuple):
    what: str
    harmless: bool = False
    """True if nothing is lost that this host has acknowledged."""


WIPED = FoundLoss("the store was wiped")
WENT_BACK = FoundLoss("the store went back to an older copy")
TORN = FoundLoss("the store was torn, and has been repaired")
UNSYNCED = FoundLoss("the store kept all that was acknowledged, but not its last writes", True)


@dataclass(eq=False)
class SyncMarks:
    table: Table[Mark]
    instance: str
    file: Path

    def __post_init__(self) -> None:
        self.saved: int | None = None
        """The count that covers all that this host has acknowledged, or None if there is none."""
        with contextlib.suppress(OSError, ValidationError):
            self.saved = Mark.model_validate_json(self.file.read_bytes()).count

    @contextlib.asynccontextmanager
    async def around_sync(self) -> AsyncIterator[None]:
        """Mark the sync that the body makes. A mark that fails does not fail the sync."""
        mark = None
        with contextlib.suppress(CotalError):
            _, mark = await self.table.update(self.instance, self._next)
        yield
        if mark is None:
            self.forget()
        else:
            await self._save(mark)

    def _next(self, row: Mark | Unreadable | None) -> Mark:
        last = row if isinstance(row, Mark) else Mark(count=self.saved or 0)
        return last.model_copy(update={"count": last.count + 1})

    async def _save(self, mark: Mark) -> None:
        try:
            await anyio.to_thread.run_sync(self._write, Mark(count=mark.count).encode())
        except OSError:
            self.forget()
        else:
            self.saved = mark.count

    def _write(self, text: bytes) -> None:
        """Overwrite the file in place, at one size, which spares the file system a commit."""
        padded = text.ljust(_FILE_BYTES)
        if self.saved is None:
            files.replace(self.file, padded, durable=True)
            return
        with self.file.open("r+b", buffering=0) as file:
            file.write(padded)
            os.fdatasync(file.fileno())

    def forget(self) -> None:
        self.saved = None
        with contextlib.suppress(OSError):
            self.file.unlink()

    async def store_has_last(self) -> bool | None:
        """Return whether the store has the mark that was saved last, or None if nobody can tell."""
        if (saved := self.saved) is None:
            return None
        row = (await self.table.read(self.instance)).row
        return None if isinstance(row, Unreadable) else row is not None and row.count >= saved


@dataclass(eq=False)
class LossCheck:
    marks: SyncMarks
    torn_end: Path
    """The marker of a repair that cut off the end of the bucket."""
    tell_fleet: Callable[[str, bool], Awaitable[None]]
    """Is told what was lost, and whether that is harmless."""

    async def weigh(self, shown_by_lease: FoundLoss | None) -> FoundLoss | None:
        """Return the loss to declare, if any, given what this host's lease has shown."""
        if shown_by_lease == WIPED:
            return WIPED
        suspected = TORN if self.torn_end.exists() else shown_by_lease
        has_last_mark = await self.marks.store_has_last()
        if has_last_mark is None:
            return suspected
        if has_last_mark:
            return suspected and UNSYNCED
        return suspected or WENT_BACK

    async def declare(self, loss: FoundLoss) -> None:
        await self.tell_fleet(loss.what, loss.harmless)
        self.torn_end.unlink(missing_ok=True)
        if not loss.harmless:
            self.marks.forget()  # Or the same missing mark would be declared again.
