"""Every write of a slot: prepared in the outbox, written to the store, then marked."""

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
    """None if it can no longer land."""


class RecordingSlotWriter:
    def __init__(
        self,
        slots: Table[Slot],
        outbox: Outbox,
        store_lost_since: Callable[[float], bool],
        *,
        one_server: bool,
    ) -> None:
        """A lone server has read all that a dead manager sent before it gives the next its lease.

        In a cluster, such a write may be waiting in a server that is frozen.
        """
        self._slots = slots
        self._outbox = outbox
        self._store_lost_since = store_lost_since
        self._in_flight: dict[OutboxEntry, str] = {}
        """With its alias."""
        self._doubts = defaultdict[str, dict[OutboxEntry, _UnsettledWrite]](dict)
        """By alias. They are settled before its next write, which would destroy the proof."""
        self.on_entry: Callable[[], None] = lambda: None
        since = None if one_server else anyio.current_time()
        with contextlib.suppress(OSError):
            for entry in outbox.unsent():
                if entry.state is EntryState.PREPARED and (fields := entry.fields()):
                    self._doubts[fields.get("alias", "")][entry] = _UnsettledWrite(
                        entry, fields, since
                    )

    async def write(
        self, before: Slot | None, after: Slot, revision: int, asked: Asked | None
    ) -> tuple[Slot, int]:
        alias, mark, entry = after.alias, entries.mark_of(before, revision), None
        self._learn(alias, mark)
        if entries.changes_nothing(before, after):
            after = after.model_copy(update={"write_id": entries.carrying(mark, new_write_id())})
            revision = await self._slots.put(alias, after, revision)
        else:
            after = after.model_copy(update={"write_id": new_write_id()})
            with self._prepared(entries.transition(before, after, revision, asked)) as entry:
                revision = await self._slots.put(alias, after, revision)
        self._mark(entry, EntryState.COMMITTED, revision)
        # Only one write can follow a row, and it was this one.
        for doubt in list(self._doubts.get(alias, {}).values()):
            if doubt.fields.get("follows") == mark:
                self._resolve(doubt, EntryState.ABANDONED)
        return after, revision

    async def delete(
        self, alias: str, before: Slot | Unreadable | None, revision: int, asked: Asked | None
    ) -> None:
        if before is None:
            await self._slots.delete(alias, revision)
            return
        self._learn(alias, entries.mark_of(before, revision))
        with self._prepared(fields := entries.pruning(alias, before, revision, asked)) as entry:
            await self._slots.delete(alias, revision)
        if entry is not None:
            # A delete does not say whether it found the row as it was.
            self._doubt(entry, fields)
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
                self._doubt(entry, fields)
            raise
        finally:
            self._in_flight.pop(entry, None)

    def _doubt(self, entry: OutboxEntry, fields: Fields) -> _UnsettledWrite:
        doubt = _UnsettledWrite(entry, fields, anyio.current_time())
        return self._doubts[fields.get("alias", "")].setdefault(entry, doubt)

    async def settle(self, entry: OutboxEntry) -> None:
        """Read back the row of an entry that is only prepared. It may have to stay so for now."""
        if entry in self._in_flight or (fields := entry.fields()) is None:
            return
        doubt, began = self._doubt(entry, fields), anyio.current_time()
        found = entries.mark_of(*await self._slots.read(fields.get("alias", "")))
        if fields.get("alias") in self._in_flight.values():
            return  # That write will tell.
        state, revision = entries.judge(fields, found)
        if state is not EntryState.PREPARED:
            self._resolve(doubt, state, revision)
        elif doubt.given_up_at is None:
            self._resolve(doubt, EntryState.ABANDONED)
        elif began - doubt.given_up_at > LATE_S:
            self._resolve(doubt, EntryState.UNPROVED)

    def _learn(self, alias: str, mark: str | None) -> None:
        """From a read that may be older than a doubt, and so can only show that it landed."""
        for doubt in list(self._doubts.get(alias, {}).values()):
            state, revision = entries.judge(doubt.fields, mark)
            if state is EntryState.COMMITTED:
                self._resolve(doubt, state, revision)

    def _resolve(self, doubt: _UnsettledWrite, state: EntryState, revision: int = 0) -> None:
        if state is EntryState.ABANDONED and self._store_lost_since(doubt.fields["at"]):
            state = EntryState.UNPROVED
        self._mark(doubt.entry, state, revision)
        alias = doubt.fields.get("alias", "")
        self._doubts[alias].pop(doubt.entry, None)
        if not self._doubts[alias]:
            del self._doubts[alias]

    def _mark(self, entry: OutboxEntry | None, state: EntryState, revision: int = 0) -> None:
        """If this fails, the entry stays prepared, and a drain settles it."""
        if entry is not None:
            with contextlib.suppress(OSError):
                self._outbox.settle(entry, state, revision)
