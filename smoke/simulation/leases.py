"""The truth about each host's lease, against which the managers' judgements are checked."""

import math
from collections import defaultdict
from typing import NamedTuple

import anyio

from cotal_manager.store.rows import Lease
from smoke.simulation.broker import MemoryBucket

LEASE_S = 30
_LOOKS_TO_LEARN = 3


class Standing(NamedTuple):
    still_s: float
    expired: bool
    evicted: bool
    renewal_lost: bool = False
    """The store has lost its last renewals, and some host never saw any of them."""
    return_lost: bool = False
    """The store has lost the renewals that ended its silence, before every host had seen them."""


class Leases:
    def __init__(self, hosts):
        self._hosts = hosts
        self._last, self._evictions = {}, {}
        self._stored = {}
        """By host, from a loss until it renews again: the beat that its lease went back to."""
        self._beats_read = defaultdict(list)
        """By reader and host."""
        self.unaware = set()
        """Hosts whose last confirmed lease survived the store's last loss of data."""

    def written(self, host, data):
        self._last[host] = anyio.current_time(), Lease.model_validate_json(data)
        self._stored.pop(host, None)

    def read(self, reader, host, data):
        self._beats_read[reader, host].append(_beat_of(data))

    def evicting(self, host, beat):
        """An operator's eviction holds until the host has renewed its lease."""
        self._evictions[host] = max(beat, self._last[host][1].beat)

    def restored(self, broker, confirmed):
        """`confirmed` is, by host, the last lease that it knows it has written."""
        beats = {host: _beat_of(broker.get(f"lease.{host}").data) for host in self._hosts}
        self._stored = {h: beat for h, beat in beats.items() if beat != self._last[h][1].beat}
        self.unaware = {h for h, lease in confirmed.items() if beats[h] >= lease.beat}

    def standing(self, host):
        if host not in self._last:
            return Standing(math.inf, expired=True, evicted=False)
        written_at, lease = self._last[host]
        still_s = anyio.current_time() - written_at
        evicted = host in self._evictions and lease.beat <= self._evictions[host]
        expired = lease.released or still_s >= LEASE_S
        if host not in self._stored:
            return Standing(still_s, expired, evicted)
        renewal_lost = self._fewest_looks(host, past=self._stored[host]) == 0
        mark = self._evictions.get(host)
        return_lost = mark is not None and self._fewest_looks(host, past=mark) < _LOOKS_TO_LEARN
        return Standing(still_s, expired, evicted, renewal_lost, return_lost)

    def _fewest_looks(self, host, past):
        """How often the least informed of the others has read a later beat."""
        reads = (self._beats_read[reader, host] for reader in self._hosts if reader != host)
        return min((sum(beat > past for beat in beats) for beats in reads), default=0)


def _beat_of(data):
    return Lease.model_validate_json(data).beat if data else (0, 0)


class SignedBucket(MemoryBucket):
    """It tells who sends each write, and how the leases stood when that manager last read them."""

    def __init__(self, world, host, wire):
        super().__init__(world.broker, wire)
        self._world, self._host, self._standings = world, host, {}

    async def get(self, key):
        kind, _, owner = key.partition(".")
        if kind != "lease":
            return await super().get(key)
        entry, self._standings[owner] = await self._wire.call(
            lambda: (self._broker.get(key), self._world.leases.standing(owner))
        )
        self._world.leases.read(self._host, owner, entry.data)
        return entry

    async def put(self, key, data, revision):
        if key.startswith("slot."):
            self._world.writes.senders.setdefault(data, (self._host, dict(self._standings)))
        return await super().put(key, data, revision)
