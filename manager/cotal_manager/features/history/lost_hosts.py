"""Records that a host is lost, once in the fleet.

A host is lost if its lease has stood still for three lifetimes, without having been released. A
manager that is stopped or upgraded releases its lease, and one that is restarted renews it in time.

Every other host sees that. They take turns, a lifetime apart, and each first reads a row that names
the last renewal after which the loss was recorded. The row is written only once the event is in the
stream, so a host that dies halfway leaves the work to the next. A repeat has the same id.
"""

from functools import partial

from cotal.models.history import Kind
from cotal.text import format_duration
from cotal_keeper.outbox import event
from cotal_manager.features.history.journal import Journal
from cotal_manager.lifecycle.hosts import rank
from cotal_manager.lifecycle.rows import Row
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.redrive.findings import Later, Rest
from cotal_manager.store.listing import AliasListing
from cotal_manager.store.rows import Lease
from cotal_manager.store.table import TableKind

_SILENT_LIFETIMES = 3


class LostHostRow(Row):
    silence: str


LOST_HOSTS = TableKind("lost-host", LostHostRow, replaceable=True)


class LostHosts:
    def __init__(self, reconciler: Reconciler, journal: Journal) -> None:
        self._directory = reconciler.ports.directory
        self._rows = reconciler.ports.store.table(LOST_HOSTS)
        self._journal = journal
        self._in_outbox: dict[str, str] = {}
        self._in_stream: dict[str, str] = {}
        """For each instance, the last silence that is known to have come this far."""
        self.runner = reconciler.runner("history", "record a lost host", self, self._sweep)

    async def examine(self, key: str) -> Rest | Later:
        if (lease := self._abandoned_lease(key)) is None:
            return Rest()
        silence = f"{key} {lease.beat}"
        if self._in_stream.get(key) == silence:
            return Rest()
        hosts, lifetime_s = self._directory.hosts, lease.lifetime_ms / 1000
        peer = hosts.peers[key]
        turn = sorted(hosts.live, key=partial(rank, key)).index(hosts.me)
        if (wait_s := (_SILENT_LIFETIMES + turn) * lifetime_s - peer.silent_s) > 0:
            return Later(max(wait_s, self._directory.look_every_s))
        row = (await self._rows.read(key)).row
        if not (isinstance(row, LostHostRow) and row.silence == silence):
            what = f"{peer.name} has been silent for {format_duration(round(peer.silent_s))}"
            lost = event(Kind.HOST_LOST, once=silence, cause=peer.name, detail=what)
            if self._in_outbox.get(key) != silence and self._journal.record(lost):
                self._in_outbox[key] = silence
            if self._in_outbox.get(key) != silence or not await self._journal.flush():
                return Later(lifetime_s)
            await self._rows.update(key, lambda _: LostHostRow(silence=silence))
        self._in_stream[key] = silence
        return Rest()

    def _abandoned_lease(self, instance: str) -> Lease | None:
        """Return the host's lease if it has run out, and nobody has meant that or acted on it."""
        peer = self._directory.hosts.peers.get(instance)
        if peer is None or not peer.expired or peer.evicted:
            return None
        lease = self._directory.sightings[instance].lease
        return None if lease is None or lease.released else lease

    async def _sweep(self, _: AliasListing) -> None:
        """A sweep also follows each change in which hosts have expired."""
        for instance in filter(self._abandoned_lease, self._directory.hosts.peers):
            self.runner.engine.trigger(instance)
