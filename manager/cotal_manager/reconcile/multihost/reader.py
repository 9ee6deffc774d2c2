"""Reading aliases as their drivers see them, wherever those are.

With one host, every change comes through a flight or from the keeper. With more, whoever waits for
another host's agent keeps looking.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import anyio

from cotal.errors import CotalError
from cotal.text import is_alias
from cotal_manager.concurrency import SharedCall, Wakeup
from cotal_manager.hosts.peers import Peers
from cotal_manager.lifecycle.planner import NoAnswer, Observation
from cotal_manager.lifecycle.rows import Slot, Spec
from cotal_manager.reconcile.launching.readiness import Readiness
from cotal_manager.reconcile.multihost.remote_status import HostReport, RemoteStatusCache
from cotal_manager.reconcile.ports import Ports
from cotal_manager.reconcile.snapshot import Snapshot

_EVERY_S = 0.2
_EVERY_UNWATCHED_S = 1.0
_REST_PER_LOOK = 4


@dataclass(frozen=True)
class FleetReading:
    seen: list[Observation]
    reports: dict[str, HostReport]
    """By instance."""


class FleetReader:
    def __init__(
        self, ports: Ports, peers: Peers, remote: RemoteStatusCache, readiness: Readiness
    ) -> None:
        self._ports = ports
        self._peers = peers
        self._remote = remote
        self._readiness = readiness
        self._watchers = 0
        self._wanted = Wakeup()
        self._refreshed_at = float("-inf")
        self.refresh = SharedCall(self.everything)

    async def refresh_if_stale(self) -> None:
        if anyio.current_time() - self._refreshed_at > _EVERY_S:
            await self.refresh()
            self._refreshed_at = anyio.current_time()

    def driver(self, seen: Observation) -> str:
        slot = seen.slot if isinstance(seen.slot, Slot) else None
        spec = seen.spec if isinstance(seen.spec, Spec) else None
        return self._ports.directory.hosts.driver(seen.alias, slot, spec)

    async def one(self, alias: str) -> Snapshot:
        tick, directory = self._remote.tick(), self._ports.directory
        snapshot = await Snapshot.read(self._ports, alias)
        if (
            snapshot.slot
            and snapshot.slot.taken
            and snapshot.slot.instance not in (directory.hosts.me, *directory.hosts.peers)
        ):
            await directory.refresh()  # It may have just joined.
        if (driver := self.driver(snapshot.seen)) == self._ports.instance and directory.hosts.alone:
            return snapshot
        asked = [driver] if driver in self._peers.worth_asking() else []
        snapshot.seen = self._as_driven(snapshot.seen, await self._remote.ask(asked, [alias]), tick)
        self._readiness.note(snapshot.seen, tick)
        return snapshot

    async def everything(
        self, unknown: NoAnswer | None = None, *, wide: bool = False, stopped: bool = False
    ) -> FleetReading:
        """`unknown` is what to say of this host's seats, if its keeper has not answered."""
        tick, listing = self._remote.tick(), await self._ports.store.listing()
        reports = await self._remote.ask(self._peers.worth_asking(), wide=wide)
        heard_of = {
            alias for report in reports.values() for alias in (*report.seats, *report.failures)
        }
        also = listing.stopped.keys() if stopped else listing.stopped.keys() & heard_of
        also |= listing.removed.keys() & heard_of
        seen = {s.alias: s for s in listing.observe(self._ports.seats.known, unknown, also)}
        for alias, found in seen.items():
            seen[alias] = self._as_driven(found, reports, tick)
        for report in reports.values():
            for alias in filter(is_alias, report.seats.keys() - seen.keys()):
                seen[alias] = Observation(alias, None, None, report.seats[alias])
        self._remote.forget_before(tick)
        if not self._ports.directory.hosts.alone:
            self._readiness.learn(list(seen.values()), tick)
        return FleetReading(list(seen.values()), reports)

    def _as_driven(
        self, seen: Observation, reports: dict[str, HostReport], tick: int
    ) -> Observation:
        report = reports.get(self.driver(seen))
        self._remote.keep(seen.alias, tick, report)
        slot = seen.slot
        if not isinstance(slot, Slot) or not slot.taken or slot.instance == self._ports.instance:
            return seen
        owner = reports.get(slot.instance)
        return replace(seen, seat=owner.seat(seen.alias) if owner else NoAnswer.SILENT)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """While a command waits for agents."""
        self._watchers += 1
        self.wake()
        try:
            yield
        finally:
            self._watchers -= 1

    def wake(self) -> None:
        self._wanted.set()

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            while not self._ports.directory.hosts.alone and (
                self._watchers or self._readiness.has_waiters
            ):
                began = anyio.current_time()
                with contextlib.suppress(CotalError):
                    await self.refresh()
                rest_s = min(
                    (anyio.current_time() - began) * _REST_PER_LOOK, 5 * _EVERY_UNWATCHED_S
                )
                await anyio.sleep(max(rest_s, _EVERY_S if self._watchers else _EVERY_UNWATCHED_S))
