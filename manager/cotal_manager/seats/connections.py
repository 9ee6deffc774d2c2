"""Readiness by "connected to the broker": the one probe that the keeper cannot run itself."""

import contextlib
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field

import anyio

from cotal.errors import CotalError
from cotal_manager.concurrency import Wakeup
from cotal_manager.seats.link import KeeperLink

_EVERY_S = 0.25
_EVERY_OVERDUE_S = 5.0


@dataclass(eq=False)
class ConnectionProbe:
    """Scans the broker's connections once for all the seats that wait, and only while any do."""

    keeper: KeeperLink
    connected: Callable[[], Awaitable[Collection[str]]]
    _wanted: Wakeup = field(default_factory=Wakeup)

    def seat_changed(self, alias: str) -> None:
        seat = self.keeper.known.get(alias)
        if seat is not None and seat.awaits == "broker":
            self._wanted.set()

    def keeper_changed(self) -> None:
        self._wanted.set()

    async def run(self) -> None:
        while True:
            self._wanted.clear()
            waiting = [seat for seat in self.keeper.known.values() if seat.awaits == "broker"]
            if not waiting:
                await self._wanted.wait()
                continue
            with contextlib.suppress(CotalError):
                actors = await self.connected()
                for seat in waiting:
                    if seat.actor in actors:
                        await self.keeper.connected(seat)
            await anyio.sleep(_EVERY_S)
            if all(seat.overdue for seat in waiting):
                await self._wanted.wait(_EVERY_OVERDUE_S)
