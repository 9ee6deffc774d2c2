"""Following the history from a cursor, for other features.

A manager sends a notice once the stream has stored its delivery. A follower subscribes to those
before it looks at the stream, so each delivery is either seen or announced. A notice can still be
missing, if its manager was killed just then or is of an earlier release. So a follower that has
heard nothing for a while looks anyway.

A history that was deleted, or has gone back, gets a `gap` event from each host that lost events in
it. A follower goes back with the stream, so that it does not skip that event.
"""

import contextlib
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import NamedTuple

import anyio
from nats.aio.msg import Msg
from pydantic import AwareDatetime

from cotal import subjects
from cotal.models.base import Count
from cotal.models.history import Event
from cotal_manager.bus import BrokerConnection, Link, Unreachable
from cotal_manager.concurrency import Broadcast
from cotal_manager.features.history.reader import HistoryReader
from cotal_manager.features.history.stream import Extent, HistoryStream
from cotal_manager.lifecycle.rows import RowPart

_LOOK_ANYWAY_S = 30.0


class Position(RowPart):
    """The last batch that has been read."""

    stream: str
    sequence: Count
    stored_at: AwareDatetime | None = None
    """A stream that has gone back uses its sequences again, and only this tells them apart."""


class Page(NamedTuple):
    events: list[Event]
    """In the stream's order. There may be none."""
    position: Position
    is_last: bool
    after_trimming: bool
    """True if events before these were dropped from the history before they had been read."""


class HistoryFollower:
    """It costs nothing until it is used. Its methods raise `CotalError` if the broker fails."""

    def __init__(
        self,
        history: HistoryStream,
        reader: HistoryReader,
        flush: Callable[[], Awaitable[object]],
        link: Link,
        space: str,
    ) -> None:
        self._history = history
        self._reader = reader
        self._flush = flush
        self._link = link
        self._subject = subjects.history_has_grown(space)
        self._subscribed: BrokerConnection | None = None
        self._subscribing = anyio.Lock()
        self._notices = Broadcast()

    async def end(self) -> Position:
        """Return the position after all that has happened, as far as the hosts can deliver it."""
        await self._flush()
        extent = await self._history.extent()
        return await self._position(extent, extent.last)

    async def page_after(self, position: Position) -> Page:
        extent = await self._history.extent()
        seen = await self._last_seen(extent, position)
        fresh = range(max(seen + 1, extent.first), extent.last + 1)
        events, stopped_at = await self._reader.page(extent, fresh, None)
        reached = stopped_at or extent.last
        if fresh or (extent.id, reached) != (position.stream, position.sequence):
            position = await self._position(extent, reached)
        return Page(events, position, reached == extent.last, seen + 1 < extent.first)

    async def _last_seen(self, extent: Extent, position: Position) -> int:
        if position.stream != extent.id:
            return 0
        seen = min(position.sequence, extent.last)
        while position.stored_at is not None:
            stored_at = await self._stored_at(extent, seen)
            if stored_at is None or stored_at <= position.stored_at:
                break
            seen -= 1
        return seen

    async def _position(self, extent: Extent, sequence: int) -> Position:
        stored_at = await self._stored_at(extent, sequence)
        return Position(stream=extent.id, sequence=sequence, stored_at=stored_at)

    async def _stored_at(self, extent: Extent, sequence: int) -> datetime | None:
        delivery = await self._history.delivery(seq=sequence) if sequence >= extent.first else None
        return None if delivery is None else delivery.stored_at

    async def wait_past(self, cursor: str) -> str:
        """Wait until the stream's end is no longer at the cursor, and return where it is now."""
        while True:
            connection = await self._subscribe()
            notice = self._notices.next
            extent = await self._history.extent()
            if extent.cursor != cursor:
                return extent.cursor
            if not connection.lost.is_set():
                with contextlib.suppress(Unreachable), connection.within(_LOOK_ANYWAY_S):
                    await notice.wait()

    async def _subscribe(self) -> BrokerConnection:
        async with self._subscribing:
            connection = await self._link.connection()
            if connection is not self._subscribed:
                with connection.within(self._link.timeout_s) as nats:
                    await nats.subscribe(self._subject, cb=self._take_notice)
                    await nats.flush()
                self._subscribed = connection
            return connection

    async def _take_notice(self, _: Msg) -> None:
        self._notices.notify()
