"""Records each write of a slot: it is prepared in the outbox, sent to the store, then marked."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import anyio

from cotal.errors import CotalError
from cotal_keeper.outbox import EntryState, Fields, Outbox, OutboxEntry
from cotal_manager.features.history import entries
from cotal_manager.lifecycle.rows import Asked, Slot, Unreadable
from cotal_manager.store.bucket import Conflict, Overtaken
from cotal_manager.store.table import NoLease, Table, new_write_id

LATE_S = 10.0
"""How long a write that went unanswered is given to land, or to be replaced by a retry."""


@dataclass(frozen=True)
class _UnsettledWrite:
    entry: OutboxEntry
    fields: Fields
    given_up_at: float | None
    """When the manager stopped waiting for an answer. None if the write can no longer land."""


class RecordingSlotWriter:
    def __init__(
        self,
        slots: Table[Slot],
        outbox: Outbox,
        store_lost_since: Callable[[float], bool],
        *,
        one_server: bool,
    ) -> None:
        self._slots = slots
        self._outbox = outbox
        self._store_lost_since = store_lost_since
        self._in_flight: dict[OutboxEntry, str] = {}
        """The alias of each entry whose write is under way."""
        self._unsettled = defaultdict[str, dict[OutboxEntry, _UnsettledWrite]](dict)
        """Each alias's writes of unknown outcome. Its next write would destroy their proof."""
        self.on_entry: Callable[[], None] = lambda: None
        self.writes = 0
        # A lone server has read all that a dead manager sent before it gives the next its lease.
        # In a cluster, such a write may still be waiting in a server that is frozen.
        since = None if one_server else anyio.current_time()
        with contextlib.suppress(OSError):
            for entry in outbox.unsent():
                if entry.state is EntryState.PREPARED and (fields := entry.fields()):
                    write = _UnsettledWrite(entry, fields, since)
                    self._unsettled[fields.get("alias", "")][entry] = write

    async def write(
        self, before: Slot | None, after: Slot, revision: int, asked: Asked | None
    ) -> tuple[Slot, int]:
        alias, mark = after.alias, entries.mark_of(before, revision)
        self.writes += 1
        self._commit_proven(alias, mark)
        if entries.changes_nothing(before, after):
            after = after.model_copy(update={"write_id": entries.carrying(mark, new_write_id())})
            revision = await self._slots.put(alias, after, revision)
        else:
            after = after.model_copy(update={"write_id": new_write_id()})
            with self._prepared(entries.transition(before, after, revision, asked)) as entry:
                revision = await self._slots.put(alias, after, revision)
            self._mark(entry, EntryState.COMMITTED, revision)
        # Only one write can follow a row, and it was this one.
        for write in list(self._unsettled.get(alias, {}).values()):
            if write.fields.get("follows") == mark:
                self._resolve(write, EntryState.ABANDONED)
        return after, revision

    async def delete(
        self, alias: str, before: Slot | Unreadable | None, revision: int, asked: Asked | None
    ) -> None:
        if before is None:
            await self._slots.delete(alias, revision)
            return
        self._commit_proven(alias, entries.mark_of(before, revision))
        fields = entries.pruning(alias, before, revision, asked)
        with self._prepared(fields) as entry:
            await self._slots.delete(alias, revision)
        if entry is not None:
            # A delete does not say whether it found the row as it was.
            self._add_unsettled(entry, fields)
            with contextlib.suppress(CotalError):
                await self.settle(entry)

    @contextlib.contextmanager
    def _prepared(self, fields: Fields) -> Iterator[OutboxEntry | None]:
        entry = self._outbox.append(fields, EntryState.PREPARED)
        self.on_entry()
        if entry is None:
            yield None
            return
        self._in_flight[entry] = fields["alias"]
        try:
            yield entry
        except BaseException as error:
            if isinstance(error, Conflict | NoLease) and not isinstance(error, Overtaken):
                self._mark(entry, EntryState.ABANDONED)
            else:
                self._add_unsettled(entry, fields)
            raise
        finally:
            self._in_flight.pop(entry, None)

    def _add_unsettled(self, entry: OutboxEntry, fields: Fields) -> _UnsettledWrite:
        write = _UnsettledWrite(entry, fields, anyio.current_time())
        return self._unsettled[fields.get("alias", "")].setdefault(entry, write)

    async def settle(self, entry: OutboxEntry) -> None:
        """Read back the row of a prepared entry, and mark the entry if the outcome is now known."""
        if entry in self._in_flight or (fields := entry.fields()) is None:
            return
        write, began = self._add_unsettled(entry, fields), anyio.current_time()
        found = entries.mark_of(*await self._slots.read(fields.get("alias", "")))
        if fields.get("alias") in self._in_flight.values():
            return  # The write that is under way will settle this entry.
        state, revision = entries.judge(fields, found)
        if state is not EntryState.PREPARED:
            self._resolve(write, state, revision)
        elif write.given_up_at is None:
            self._resolve(write, EntryState.ABANDONED)
        elif began - write.given_up_at > LATE_S:
            self._resolve(write, EntryState.UNPROVED)

    def _commit_proven(self, alias: str, mark: str | None) -> None:
        """Commit the writes that this mark proves. It may predate them, so it disproves none."""
        for write in list(self._unsettled.get(alias, {}).values()):
            state, revision = entries.judge(write.fields, mark)
            if state is EntryState.COMMITTED:
                self._resolve(write, state, revision)

    def _resolve(self, write: _UnsettledWrite, state: EntryState, revision: int = 0) -> None:
        if state is EntryState.ABANDONED and self._store_lost_since(write.fields["at"]):
            state = EntryState.UNPROVED
        self._mark(write.entry, state, revision)
        alias = write.fields.get("alias", "")
        self._unsettled[alias].pop(write.entry, None)
        if not self._unsettled[alias]:
            del self._unsettled[alias]

    def _mark(self, entry: OutboxEntry | None, state: EntryState, revision: int = 0) -> None:
        """Mark the entry. If that fails, it stays prepared, and a drain settles it."""
        if entry is not None:
            with contextlib.suppress(OSError):
                self._outbox.settle(entry, state, revision)
