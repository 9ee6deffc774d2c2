"""Reads aliases together with their seats and failures, on whichever hosts those are.

With one host, every change comes through a flight or from the keeper. With more, whoever waits for
another host's agent has to poll.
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
    """The answer of each host that gave one, by instance."""


@dataclass
class FleetReader:
    ports: Ports
    peers: Peers
    remote: RemoteStatusCache
    readiness: Readiness

    def __post_init__(self) -> None:
        self._watchers = 0
        self._wakeup = Wakeup()
        self._refreshed_at = float("-inf")
        self.refresh = SharedCall(self.everything)

    async def refresh_if_stale(self) -> None:
        if anyio.current_time() - self._refreshed_at > _EVERY_S:
            await self.refresh()
            self._refreshed_at = anyio.current_time()

    def driver(self, seen: Observation) -> str:
        slot = seen.slot if isinstance(seen.slot, Slot) else None
        spec = seen.spec if isinstance(seen.spec, Spec) else None
        return self.ports.directory.hosts.driver(seen.alias, slot, spec)

    async def rows(self, alias: str, just_read: Snapshot | None = None) -> Snapshot:
        """Read enough to know the alias's driver. No other host is asked."""
        snapshot = just_read or await Snapshot.read(self.ports, alias)
        slot, hosts = snapshot.slot, self.ports.directory.hosts
        if slot and slot.taken and slot.instance not in (hosts.me, *hosts.peers):
            await self.ports.directory.refresh()  # The slot's host may have just joined.
        return snapshot

    async def one(self, alias: str) -> Snapshot:
        tick = self.remote.tick()
        snapshot = await self.rows(alias)
        driver = self.driver(snapshot.seen)
        if driver == self.ports.instance and self.ports.directory.hosts.alone:
            return snapshot
        is_worth_asking = driver in self.peers.worth_asking()
        reports = await self.remote.ask_about(driver, alias) if is_worth_asking else {}
        snapshot.seen = self._merge_reports(snapshot.seen, reports, tick)
        self.readiness.note(snapshot.seen, tick)
        return snapshot

    async def everything(
        self, unknown: NoAnswer | None = None, *, wide: bool = False, stopped: bool = False
    ) -> FleetReading:
        """Read all aliases. `unknown` stands for this host's seats if its keeper is silent."""
        tick = self.remote.tick()
        listing = await self.ports.store.listing()
        reports = await self.remote.ask(self.peers.worth_asking(), wide=wide)
        heard_of = {
            alias for report in reports.values() for alias in (*report.seats, *report.failures)
        }
        also = listing.stopped.keys() if stopped else listing.stopped.keys() & heard_of
        also |= listing.removed.keys() & heard_of
        seen = {s.alias: s for s in listing.observe(self.ports.seats.known, unknown, also)}
        for alias, found in seen.items():
            seen[alias] = self._merge_reports(found, reports, tick)
        for report in reports.values():
            for alias in filter(is_alias, report.seats.keys() - seen.keys()):
                seen[alias] = Observation(alias, None, None, report.seats[alias])
        self.remote.forget_before(tick)
        if not self.ports.directory.hosts.alone:
            self.readiness.note_listing(list(seen.values()), tick)
        return FleetReading(list(seen.values()), reports)

    def _merge_reports(
        self, seen: Observation, reports: dict[str, HostReport], tick: int
    ) -> Observation:
        report = reports.get(self.driver(seen)) if reports else None
        self.remote.keep(seen.alias, tick, report)
        slot = seen.slot
        if not isinstance(slot, Slot) or not slot.taken or slot.instance == self.ports.instance:
            return seen
        owner = reports.get(slot.instance)
        return replace(seen, seat=owner.seat(seen.alias) if owner else NoAnswer.SILENT)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Keep polling the other hosts during the block, for a command that waits for agents."""
        self._watchers += 1
        self.wake()
        try:
            yield
        finally:
            self._watchers -= 1

    def wake(self) -> None:
        self._wakeup.set()

    async def run(self) -> None:
        while True:
            await self._wakeup.wait()
            while not self.ports.directory.hosts.alone and (
                self._watchers or self.readiness.has_waiters
            ):
                began = anyio.current_time()
                with contextlib.suppress(CotalError):
                    await self.refresh()
                took_s = anyio.current_time() - began
                rest_s = min(took_s * _REST_PER_LOOK, 5 * _EVERY_UNWATCHED_S)
                await anyio.sleep(max(rest_s, _EVERY_S if self._watchers else _EVERY_UNWATCHED_S))
