"""Following the history from a cursor, for other features.

A manager sends a notice once the stream has stored its delivery. A follower subscribes to those
before it looks at the stream, so each delivery is either seen or announced. A notice can still be
missing, if its manager was killed just then or is of an earlier release. So a follower that has
heard nothing for a while looks anyway.
"""

import contextlib
from typing import NamedTuple

import anyio
from nats.aio.msg import Msg

from cotal import subjects
from cotal.models.history import Event
from cotal_manager.bus import BrokerConnection, Link, Unreachable
from cotal_manager.concurrency import Broadcast
from cotal_manager.features.history.reader import HistoryReader
from cotal_manager.features.history.stream import HistoryStream

_LOOK_ANYWAY_S = 30.0


class Page(NamedTuple):
    events: list[Event]
    """In the stream's order, and each with an `id`. There may be none."""
    cursor: str


class HistoryFollower:
    """It costs nothing until it is used. Its methods raise `CotalError` if the broker fails."""

    def __init__(
        self, history: HistoryStream, reader: HistoryReader, link: Link, space: str
    ) -> None:
        self._history = history
        self._reader = reader
        self._link = link
        self._subject = subjects.history_has_grown(space)
        self._subscribed: BrokerConnection | None = None
        self._subscribing = anyio.Lock()
        self._notices = Broadcast()

    async def end(self) -> str:
        """Return the cursor after the last event that the stream holds."""
        return (await self._history.extent()).cursor

    async def after(self, cursor: str) -> Page:
        """Wait until the stream has moved on from the cursor, and return the next page.

        If the stream was deleted and made again, that is the new stream's first page.
        """
        while True:
            connection = await self._subscribe()
            notice = self._notices.next
            extent = await self._history.extent()
            if extent.cursor != cursor:
                return Page(*await self._reader.page_after(extent, cursor))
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
