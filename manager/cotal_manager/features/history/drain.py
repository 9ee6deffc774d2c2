"""Delivers the outbox to the history, in order and exactly once.

A batch is delivered, then the cursor is saved, and a file is removed last. Each batch must follow
this host's last one in the stream, and holds the cursor that comes after it. So a repeat is refused
however late it comes, and a cursor that was not saved is read back.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio

from cotal.models.history import Kind
from cotal_keeper import outbox
from cotal_keeper.outbox import EntryState, Fields, Outbox, OutboxEntry
from cotal_manager import retries
from cotal_manager.features.history.bookmark import Bookmark
from cotal_manager.features.history.entries import cut_to_fit
from cotal_manager.features.history.slot_writer import RecordingSlotWriter
from cotal_manager.features.history.stream import Batch, Cursor, Delivery, HistoryStream

_MAX_POLLS = 100
_POLL_S = 0.02
"""The pause while waiting for a write that is under way."""


@dataclass
class Drain:
    outbox: Outbox
    bookmark: Bookmark
    slot_writer: RecordingSlotWriter
    history: HistoryStream
    instance: str
    host: str
    check_room: Callable[[], None]
    most: float = math.inf
    delivered: int = 0
    replayed: int = 0
    _receipt: int = 0
    """The sequence of this host's last delivery."""

    async def run(self, last: Delivery | None) -> bool:
        """Go on from this host's last delivery. Return True if the whole outbox has gone out."""
        self._receipt = last.sequence if last else 0
        if last and last.batch and last.batch.cursor.is_past(self.bookmark.position.cursor):
            self.replayed += len(last.batch.events)
            self.bookmark.move(cursor=last.batch.cursor, receipt=last.sequence)
        for sealed in self.outbox.sealed():
            if not await self._deliver_file(sealed):
                return False
        newest = self.outbox.seal(self.bookmark.position.cursor.file + 1)
        return newest is None or await self._deliver_file(newest)

    async def _deliver_file(self, sealed: Path) -> bool:
        number, cursor = int(sealed.stem), self.bookmark.position.cursor
        if number >= cursor.file:
            if not await self._close(sealed):
                return False
            offset = cursor.offset if number == cursor.file else 0
            polls = 0
            while True:
                room = await self.history.room()
                events, end, stopped_at = self._next_batch(sealed, offset, room)
                if end > offset:
                    await self._deliver(events, number, end)
                    offset, polls = end, 0
                if stopped_at is None:
                    break
                if self.delivered >= self.most or polls == _MAX_POLLS:
                    return False
                if stopped_at.state is EntryState.PREPARED:
                    await self._await_verdict(sealed, stopped_at, polls)
                    polls += 1
        sealed.unlink(missing_ok=True)
        return True

    async def _close(self, sealed: Path) -> bool:
        close = partial(anyio.to_thread.run_sync, outbox.close, sealed, abandon_on_cancel=True)
        return bool(await retries.every(_POLL_S).at_most(_MAX_POLLS).until(close))

    def _next_batch(
        self, sealed: Path, start: int, room: int
    ) -> tuple[list[Fields], int, OutboxEntry | None]:
        """Return the next batch's events, their end offset, and the entry that it stopped at."""
        events, end, largest = list[Fields](), start, room
        for entry in outbox.entries(sealed, start):
            if (state := entry.state) is not EntryState.ABANDONED:
                fields = entry.fields()
                event, size = cut_to_fit(fields or _damage(), largest)
                room -= size + len(b",")
                full = (events and room < 0) or self.delivered + len(events) >= self.most
                if full or (fields is not None and state is EntryState.PREPARED):
                    return events, end, entry
                events.append(event)
            end = entry.end
        return events, end, None

    async def _await_verdict(self, sealed: Path, entry: OutboxEntry, polls: int) -> None:
        await anyio.sleep(_POLL_S * bool(polls))
        # The entry may have been marked meanwhile, and its row written again.
        if next(outbox.entries(sealed, entry.offset), None) == entry:
            await self.slot_writer.settle(entry)

    async def _deliver(self, events: list[Fields], number: int, end: int) -> None:
        position = self.bookmark.position
        lineage = position.lineage or ""
        cursor = Cursor(file=number, offset=end, entries=position.cursor.entries + len(events))
        if events:
            self.check_room()
            batch = Batch(host=self.host, lineage=lineage, cursor=cursor, events=events)
            self._receipt = await self.history.deliver(self.instance, batch, self._receipt)
            self.delivered += len(events)
        self.bookmark.move(cursor=cursor, receipt=self._receipt)


def _damage() -> Fields:
    return outbox.event(Kind.GAP, cause="damaged", detail="an entry in the outbox was damaged")
