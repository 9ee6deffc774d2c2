"""Readiness by "connected to the broker": the one probe that the keeper cannot run itself."""

import contextlib
from collections.abc import Awaitable, Callable, Collection

import anyio

from cotal.errors import CotalError
from cotal_manager.concurrency import Wakeup
from cotal_manager.seats.link import KeeperLink

_EVERY_S = 0.25
_EVERY_OVERDUE_S = 5.0


class ConnectionProbe:
    """One scan of the broker serves every seat that waits, and none is made while none does."""

    def __init__(
        self, keeper: KeeperLink, connected: Callable[[], Awaitable[Collection[str]]]
    ) -> None:
        self._keeper = keeper
        self._connected = connected
        self._wanted = Wakeup()

    def seat_changed(self, alias: str) -> None:
        if (seat := self._keeper.known.get(alias)) is not None and seat.awaits == "broker":
            self._wanted.set()

    def keeper_changed(self) -> None:
        self._wanted.set()

    async def run(self) -> None:
        while True:
            self._wanted.clear()
            waiting = [seat for seat in self._keeper.known.values() if seat.awaits == "broker"]
            if not waiting:
                await self._wanted.wait()
                continue
            with contextlib.suppress(CotalError):
                actors = await self._connected()
                for seat in waiting:
                    if seat.actor in actors:
                        await self._keeper.connected(seat)
            await anyio.sleep(_EVERY_S)
            if all(seat.overdue for seat in waiting):
                await self._wanted.wait(_EVERY_OVERDUE_S)
