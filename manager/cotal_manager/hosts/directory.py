"""Watching the registry and the other hosts' leases.

Clocks are never compared. A lease has expired once its revision has stood still for its lifetime
while this instance was reading it without a break: in an outage of the store, nobody can renew.
A loss of data is a break too, since the store may have lost renewals.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import anyio

from cotal.errors import Code, CotalError, Reason
from cotal.models.status import StoreLoss
from cotal_manager.concurrency import Broadcast, SharedCall, side_by_side
from cotal_manager.hosts.registry import RegistryTable, with_host
from cotal_manager.lifecycle.hosts import HostsView, PeerHost
from cotal_manager.lifecycle.rows import Asked
from cotal_manager.log import log
from cotal_manager.store.rows import HostEntry, Lease, Registry
from cotal_manager.store.table import Table, UnreadableRow

_LOOKS_PER_LEASE = 10
_LOOKS_PER_LEASE_ALONE = 1
_LONGEST_BREAK = 0.4
"""The longest gap between two reads that is no break, as a share of a lease's lifetime."""
_FORMER = "~"
"""Separates the name from a suffix, in the key of a removed host whose name is in use again."""


class Sighting(NamedTuple):
    """A host's lease as last read, and since when its revision has stood still."""

    revision: int
    lease: Lease | None
    since: float


@dataclass(frozen=True)
class OwnHost:
    name: str
    entry: HostEntry


@dataclass(eq=False)
class HostDirectory:
    registry: RegistryTable
    leases: Table[Lease]
    me: OwnHost
    lifetime_s: float

    def __post_init__(self) -> None:
        self.hosts = HostsView(self.me.entry.instance)
        self.sightings: dict[str, Sighting] = {}
        self.refresh = SharedCall(self._refresh)
        """Reads the registry and the other hosts' leases afresh."""
        self.on_change: Callable[[], None] = lambda: None
        """Is called when a host has come, gone, fallen silent or changed."""
        self.viewed = Broadcast()
        """Is notified each time that `hosts` has been worked out anew."""
        self._looked_at = self._unbroken_since = float("-inf")
        self._loss_id: str | None = None
        self._unanswered: dict[str, int] = {}
        """For each instance that has failed to answer, the revision that its lease had then."""
        self._last_summary: object = None

    @property
    def look_every_s(self) -> float:
        return self.lifetime_s / (_LOOKS_PER_LEASE_ALONE if self.hosts.alone else _LOOKS_PER_LEASE)

    @property
    def own_entry(self) -> HostEntry | None:
        """This host's entry in the registry, or None if the host has been removed."""
        entry = self.registry.last.hosts.get(self.me.name, self.me.entry)
        return entry if entry.instance == self.hosts.me and not entry.removed else None

    @property
    def loss(self) -> StoreLoss | None:
        if (loss := self.registry.last.loss) is None:
            return None
        known = [i for i in loss.awaiting if i == self.hosts.me or i in self.hosts.peers]
        awaited = [i for i in known if i == self.hosts.me or not self.hosts.peers[i].evicted]
        return StoreLoss(at=loss.at, what=loss.what, awaiting=sorted(map(self.name_of, awaited)))

    @property
    def alarming_loss(self) -> StoreLoss | None:
        """The loss that status shows: a real one, for a day and while any host is awaited."""
        stored, loss = self.registry.last.loss, self.loss
        if stored is None or loss is None:
            return None
        # An evicted host is no longer awaited.
        current = stored.model_copy(update={"awaiting": loss.awaiting})
        return loss if current.raises_alarm(self.registry.now()) else None

    def warnings(self) -> Iterator[CotalError]:
        """Say which other hosts hold up launches after a harmless loss, which raises no alarm."""
        loss = None if self.alarming_loss else self.loss
        if others := [name for name in (loss.awaiting if loss else ()) if name != self.me.name]:
            what = f"nothing is launched until {', '.join(others)} has said what runs there"
            remedy = "bring that host back, or evict it with `cotal host evict`"
            yield CotalError(Code.FAILED, f"after a power cut, {what}", remedy, Reason.SILENT_HOST)

    def name_of(self, instance: str) -> str:
        peer = self.hosts.peers.get(instance)
        return self.me.name if instance == self.hosts.me else peer.name if peer else instance

    def evictor_of(self, instance: str) -> Asked | None:
        peer = self.hosts.peers[instance]
        entry = self.registry.last.hosts.get(peer.name)
        return entry.evicted_by if entry is not None and peer.evicted else None

    def given_up_servers(self) -> frozenset[str]:
        """Return the servers of evicted and removed hosts."""
        peers = self.hosts.peers.values()
        return frozenset(peer.server for peer in peers if peer.evicted and peer.server)

    def expires_in_s(self, instance: str) -> float:
        return self._lifetime_of(instance) - self.hosts.peers[instance].silent_s

    def note_unanswered(self, instance: str) -> None:
        """Ask the instance to decide nothing until it answers or renews its lease."""
        if instance in self.sightings:
            self._unanswered[instance] = self.sightings[instance].revision
            self._update_view()

    def note_answered(self, instance: str) -> None:
        if self._unanswered.pop(instance, None) is not None:
            self._update_view()

    async def enter(self) -> None:
        """Write this host into the registry. Raise if another home has joined under its name."""

        def enter(registry: Registry) -> Registry:
            old, mine = registry.hosts.get(self.me.name), self.me.entry
            if old is not None and old.instance == mine.instance:
                kept = {"cordoned": old.cordoned, "removed": old.removed, **(old.model_extra or {})}
                return with_host(registry, self.me.name, mine.model_copy(update=kept))
            if old is None:
                return with_host(registry, self.me.name, mine)
            if old.removed and is_new:
                # Its server stays excused, and a store that goes back may show its slots again.
                former = f"{self.me.name}{_FORMER}{old.server or ''}"
                return with_host(with_host(registry, former, old), self.me.name, mine)
            if is_new:
                raise CotalError(
                    Code.CONFLICT,
                    f"another home has already joined as {self.me.name}",
                    f"invite this one under another name, or `cotal host remove {self.me.name}`",
                )
            return registry

        # A home that has been removed, and whose name has been used again, still remembers it.
        is_new = self.me.name not in self.registry.last.hosts
        try:
            await self.registry.update(enter)
        except UnreadableRow:
            if is_new:  # A member serves with its old entry, so that it can be told what to do.
                raise
        await self.refresh()

    async def declare_loss(self, what: str, harmless: bool = False) -> None:
        if harmless:
            log.info("the store has lost only unsynced writes")
        else:
            log.warning("the store has lost data", what=what)
        await self.registry.declare_loss(what, harmless=harmless)
        await self.refresh()

    async def run(self) -> None:
        while True:
            with anyio.move_on_after(self.look_every_s):
                if self.hosts.alone:  # A host may join in the middle of the long pause.
                    await self.viewed.wait_until(lambda: not self.hosts.alone)
                await anyio.sleep(self.look_every_s)
            with contextlib.suppress(CotalError):
                await self.refresh()

    async def _refresh(self) -> None:
        began = anyio.current_time()
        try:
            registry = await self.registry.read()
            others = [h.instance for h in registry.hosts.values() if h.instance != self.hosts.me]
            await self._clear_spent_evictions(registry)
            # The leases are read last, since a takeover may follow at once.
            leases = await side_by_side(others, self.leases.read)
        except CotalError:
            self._looked_at = float("-inf")
            raise
        now, loss_id = anyio.current_time(), registry.loss.id if registry.loss else None
        if now - self._looked_at > self.lifetime_s * _LONGEST_BREAK or loss_id != self._loss_id:
            self._unbroken_since, self._loss_id = now, loss_id
        self._looked_at = began
        before, self.sightings = self.sightings, {}
        for instance, (row, revision) in leases.items():
            last = before.get(instance)
            since = last.since if last is not None and last.revision == revision else now
            lease = row if isinstance(row, Lease) else None
            self.sightings[instance] = Sighting(revision, lease, since)
        self._update_view()

    async def _clear_spent_evictions(self, registry: Registry) -> None:
        """Unmark evicted hosts that have renewed, lest the mark hold again in an older store."""
        for name, entry in registry.hosts.items():
            if entry.evicted_at_beat is not None and not entry.removed:
                lease = (await self.leases.read(entry.instance)).row
                if isinstance(lease, Lease) and lease.beat > entry.evicted_at_beat:
                    await self.registry.replace_host(name, entry, evicted_at_beat=None)

    def _update_view(self) -> None:
        registry, me = self.registry.last, self.hosts.me
        peers = {
            entry.instance: self._view_of(name, entry)
            for name, entry in registry.hosts.items()
            if entry.instance in self.sightings
        }
        rebuilding = registry.loss is not None and me in registry.loss.awaiting
        self.hosts = HostsView(me, peers, rebuilding, removed=self.own_entry is None)
        self.viewed.notify()
        states = {i: (peer.answers, peer.expired, peer.evicted) for i, peer in peers.items()}
        before, self._last_summary = self._last_summary, (states, registry.hosts, registry.loss)
        if before not in (None, self._last_summary):
            self.on_change()

    def _view_of(self, name: str, entry: HostEntry) -> PeerHost:
        sighting = self.sightings[entry.instance]
        lease, mark = sighting.lease, entry.evicted_at_beat
        silent_s = max(0, self._looked_at - max(sighting.since, self._unbroken_since))
        return PeerHost(
            name.partition(_FORMER)[0],
            answers=self._unanswered.get(entry.instance) != sighting.revision,
            expired=silent_s >= self._lifetime_of(entry.instance),
            silent_s=silent_s,
            evicted=entry.removed or (mark is not None and (lease is None or lease.beat <= mark)),
            removed=entry.removed,
            server=entry.server,
        )

    def _lifetime_of(self, instance: str) -> float:
        if (lease := self.sightings[instance].lease) is None:
            return self.lifetime_s
        # A store that went back may show the release of a manager that has been started since.
        loss = self.registry.last.loss
        released = lease.released and (loss is None or instance not in loss.awaiting)
        return 0 if released else lease.lifetime_ms / 1000
