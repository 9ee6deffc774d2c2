"""Keeps track of which of this host's agents are connected, so that `ps` need not ask the broker.

The servers announce each connection and each disconnection, so an idle fleet costs nothing. When
the manager gets a new link to the broker, it subscribes, lists the open connections, and takes what
it has missed from the servers' lists of closed ones. A server that dies announces nothing. If it is
the only one, the manager loses its own link at the same moment. With several, the list is read
again now and then. A restarted server remembers nothing, so the ledger is also saved in the home.
"""

import contextlib
import math
from collections.abc import Iterable
from datetime import UTC, datetime

import anyio

from cotal.errors import CotalError
from cotal.home import Home
from cotal.models.base import Time, Wire
from cotal.models.peers import Connections
from cotal_keeper.protocol import Seat
from cotal_manager.bus import BrokerConnection
from cotal_manager.concurrency import Broadcast, Wakeup, start_task
from cotal_manager.features.agents.disconnections import ConnectionLedger
from cotal_manager.seats.link import KeeperLink
from cotal_manager.store.mirror import Mirror
from cotal_manager.trust.connection_reports import Change, ConnectionReports

_RESCAN_S = 30.0
_RETRY_S = 2.0
_SAVE_AFTER_S = 1.0
_SCAN_PATIENCE_S = 1.0


class _Saved(Wire):
    at: Time
    connections: Connections


class ConnectionWatcher:
    def __init__(self, home: Home, reports: ConnectionReports, keeper: KeeperLink) -> None:
        self._home = home
        self._reports = reports
        self._keeper = keeper
        self._file = Mirror(_Saved, home.mirror / "connections.json")
        saved = self._file.value
        self._ledger = (
            ConnectionLedger(saved.connections, saved.at) if saved else ConnectionLedger()
        )
        self._is_current = False
        self._has_scanned = False
        self._has_failed = False
        self._scanned = Broadcast()
        self._changed = Wakeup()
        self._during_scan: list[Change] | None = None

    async def about(self, seats: Iterable[Seat]) -> Connections | None:
        """Return what is known of these seats' connections, or None if the broker has not said."""
        actors = _actors(seats)
        if not actors:
            return None
        if not self._is_current:
            with anyio.move_on_after(_SCAN_PATIENCE_S):
                await self._scanned.wait_until(lambda: self._is_current or self._has_failed)
        return self._ledger.about(actors, with_calls=True) if self._is_current else None

    async def run(self) -> None:
        system = self._reports.system
        # Until the seats are known, the ledger could not tell whom to remember.
        await self._keeper.wait_until_adopted()
        while True:
            link = await system.next_connection()
            async with anyio.create_task_group() as tasks:
                start_task(tasks, "follow agents' connections", self._follow, link)
                start_task(tasks, "notice the loss of the broker", self._note_loss, link)
                await system.next_connection(after=link)
                tasks.cancel_scope.cancel()
            if link.lost.is_set():
                self._lose_broker()

    async def keep_saved(self) -> None:
        try:
            while True:
                await self._changed.wait()
                await anyio.sleep(_SAVE_AFTER_S)
                self._save(is_last=False)
        finally:
            self._save(is_last=True)

    async def _note_loss(self, link: BrokerConnection) -> None:
        await link.lost.wait()
        self._lose_broker()

    def _lose_broker(self) -> None:
        self._ledger.lose_all(datetime.now(UTC))
        self._is_current = self._has_failed = False
        self._changed.set()

    async def _follow(self, link: BrokerConnection) -> None:
        rescan_s = _RESCAN_S if self._reports.server_count > 1 else math.inf
        while not link.lost.is_set():
            with contextlib.suppress(CotalError):
                async with self._reports.changes(link, self._apply):
                    await self._scan()
                    while True:
                        await anyio.sleep(rescan_s)
                        known = await self.about(self._keeper.known.values())
                        if known is not None and (known.connected or known.lost):
                            await self._scan()
            self._is_current, self._has_failed = False, True
            self._scanned.notify()
            await anyio.sleep(_RETRY_S)

    async def _scan(self) -> None:
        """Changes that arrive meanwhile may be newer than the list, so they are applied last."""
        changes = self._during_scan = []
        try:
            found = await self._reports.open()
            has_gap = not self._is_current or self._ledger.misses_any(found)
            closed = await self._reports.closed(self._ledger.seen_at) if has_gap else None
            self._ledger.correct(found, closed, datetime.now(UTC), self._broker_stopped_at())
            self._is_current = self._has_scanned = True
        finally:
            self._during_scan = None
            for change in changes:
                self._apply(change)
        self._changed.set()
        self._scanned.notify()

    def _apply(self, change: Change) -> None:
        if self._during_scan is not None:
            self._during_scan.append(change)
            return
        self._ledger.apply(change)
        if not change.connection.is_call:
            self._changed.set()

    def _broker_stopped_at(self) -> datetime | None:
        with contextlib.suppress(OSError):
            if self._reports.server_count == 1:
                return datetime.fromtimestamp(self._home.broker_stopped.stat().st_mtime, UTC)
        return None

    def _save(self, *, is_last: bool) -> None:
        if not self._has_scanned:
            return
        actors = _actors(self._keeper.known.values())
        at = datetime.now(UTC) if self._is_current else self._ledger.seen_at
        connections, saved = self._ledger.about(actors, with_calls=False), self._file.value
        if connections is None or at is None:
            return
        self._ledger.keep_only(actors)
        if is_last or saved is None or saved.connections != connections:
            self._file.keep(_Saved(at=at, connections=connections))


def _actors(seats: Iterable[Seat]) -> set[str]:
    return {seat.actor for seat in seats if seat.actor}
