"""Reading the history, newest first or from a position on."""

import contextlib
import zlib
from array import array
from collections.abc import AsyncIterator, Collection, Iterable
from datetime import datetime, timedelta
from functools import partial, reduce
from itertools import islice
from operator import or_

from pydantic import ValidationError

from cotal.chronicle import events_in, is_about, names_of
from cotal.models.history import Event, Kind
from cotal_keeper.outbox import Fields
from cotal_manager.bus import MAX_IN_FLIGHT
from cotal_manager.concurrency import side_by_side
from cotal_manager.features.history.stream import Delivery, Extent, HistoryStream

MAX_PAGE_EVENTS = 2000

_CLOCK_MARGIN = timedelta(minutes=1)
_MAX_FILTERED_NAMES = 8
_ANY = 2**64 - 1


class _AliasFilter:
    """For each batch that has been read, a 64-bit Bloom filter of its aliases.

    A batch can be about any number of aliases, so the broker cannot select batches by alias.
    """

    def __init__(self, key: object, first: int) -> None:
        self.key = key
        self._first = first
        self._words = array("Q")

    def fit(self, extent: Extent) -> None:
        if extent.first > self._first:
            del self._words[: extent.first - self._first]
            self._first = extent.first
        self._words.extend([_ANY] * (extent.last + 1 - self._first - len(self._words)))

    def note(self, delivery: Delivery) -> None:
        if delivery.batch is not None and delivery.sequence >= self._first:
            aliases = {fields.get("alias") for fields in delivery.batch.events}
            aliases |= {n for a in aliases if isinstance(a, str) for n in names_of(a)}
            self._words[delivery.sequence - self._first] = reduce(or_, map(_bits, aliases), 0)

    def may_hold(self, wanted: list[int], sequence: int) -> bool:
        if sequence < self._first:
            return False
        word = self._words[sequence - self._first]
        return any(word & bits == bits for bits in wanted)


def _bits(alias: object) -> int:
    if not isinstance(alias, str):
        return _ANY
    code = zlib.crc32(alias.encode(errors="replace"))
    return 1 << (code & 63) | 1 << (code >> 6 & 63) | 1 << (code >> 12 & 63)


class HistoryReader:
    def __init__(self, history: HistoryStream) -> None:
        self._history = history
        self._filter = _AliasFilter(None, 0)

    async def deliveries(
        self, extent: Extent, sequences: Iterable[int], names: Collection[str] | None
    ) -> AsyncIterator[Delivery]:
        """Yield the delivery at each sequence, but skip those known to be about none of `names`."""
        # A broker that comes back may have an older copy, and use its sequences again.
        key = extent.id, self._history.losses
        if self._filter.key != key:
            self._filter = _AliasFilter(key, extent.first)
        alias_filter = self._filter
        alias_filter.fit(extent)
        if names is not None and len(names) <= _MAX_FILTERED_NAMES:
            sequences = filter(partial(alias_filter.may_hold, list(map(_bits, names))), sequences)
        rest, count = iter(sequences), 2
        while window := list(islice(rest, count)):
            found = await side_by_side(window, lambda number: self._history.delivery(seq=number))
            for delivery in filter(None, found.values()):
                alias_filter.note(delivery)
                yield delivery
            count = min(2 * count, MAX_IN_FLIGHT // 2)

    async def page(
        self,
        extent: Extent,
        sequences: range,
        names: set[str] | None,
        since: datetime | None = None,
        limit: int = MAX_PAGE_EVENTS,
    ) -> tuple[list[Event], int | None]:
        """Return whole batches' events in stream order, and the last sequence read if cut short."""
        batches, times, stopped_at = list[list[Event]](), list[datetime](), None
        async for delivery in self.deliveries(extent, sequences, names):
            if since and sequences.step < 0 and delivery.stored_at < since - _CLOCK_MARGIN:
                break
            # A host that catches up delivers old events last, so the newest may be further back.
            if len(times) >= limit and sum(at > delivery.stored_at for at in times) >= limit:
                stopped_at = delivery.sequence - sequences.step
                break
            batches.append([e for e in _events(delivery, names) if not since or e.at >= since])
            times += [event.at for event in batches[-1]]
            if len(times) >= MAX_PAGE_EVENTS:
                stopped_at = delivery.sequence
                break
        return [event for batch in batches[:: sequences.step] for event in batch], stopped_at

    async def page_after(
        self, extent: Extent, cursor: str, names: set[str] | None = None
    ) -> tuple[list[Event], str]:
        """Return the next page of events after a cursor, and the cursor that follows them."""
        stream, _, sequence = cursor.partition(":")
        # A stream that has gone back will use its sequences again.
        seen = min(int(sequence), extent.last) if stream == extent.id else 0
        fresh = range(max(seen + 1, extent.first), extent.last + 1)
        events, stopped_at = await self.page(extent, fresh, names)
        return events, f"{extent.id}:{stopped_at or extent.last}"


def _events(delivery: Delivery, names: set[str] | None) -> list[Event]:
    if (batch := delivery.batch) is None:
        return [_unreadable(delivery)]
    return [
        _event(delivery, each)
        for fields in batch.events
        if is_about(fields, names)
        for each in events_in(fields, batch.host)
    ]


def _event(delivery: Delivery, fields: Fields) -> Event:
    with contextlib.suppress(ValidationError):
        return Event.model_validate(fields, extra="ignore")
    return _unreadable(delivery)


def _unreadable(delivery: Delivery) -> Event:
    host = delivery.batch.host if delivery.batch else "unknown"
    what = f"message {delivery.sequence} of the history cannot be read"
    return Event(at=delivery.stored_at, kind=Kind.GAP, host=host, cause="damaged", detail=what)
