"""The truth about each host's lease, against which the managers' judgements are checked."""

import math
from collections import defaultdict
from typing import NamedTuple

import anyio

from cotal_manager.store.rows import Lease

LEASE_S = 30
_LOOKS_TO_LEARN = 3
"""One recount can end with a read of the lease. The next reads it again, and clears the mark."""


class Standing(NamedTuple):
    still_s: float
    expired: bool
    evicted: bool


class Look(NamedTuple):
    """One manager's read of another's lease."""

    tick: int
    truth: Standing
    seeming: Standing
    """The same, but for renewals that the store has lost before this reader could learn of them."""


class Leases:
    def __init__(self):
        self._last, self._evictions = {}, {}
        self._written = {}
        """By host and stored bytes: when."""
        self._beats_read = defaultdict(list)
        """By reader and host."""

    def written(self, host, data):
        self._last[host] = data
        self._written[host, data] = anyio.current_time(), Lease.model_validate_json(data)

    def read(self, reader, host, data):
        self._beats_read[reader, host].append(self._beat(host, data))

    def evicting(self, host, beat):
        """An operator's eviction holds until the host has renewed its lease."""
        self._evictions[host] = max(beat, self._beat(host, self._last[host]))

    def was_evicted(self, host):
        return host in self._evictions

    def survives(self, host, lease, stored):
        return lease is None or self._beat(host, stored) >= lease.beat

    def standing(self, host):
        return self._standing(host, self._last.get(host))

    def look(self, tick, reader, host, stored):
        truth = self.standing(host)
        if stored == self._last.get(host):
            return Look(tick, truth, truth)
        seeming, beats = self._standing(host, stored), self._beats_read[reader, host]
        if any(beat > self._beat(host, stored) for beat in beats):
            seeming = seeming._replace(still_s=truth.still_s, expired=truth.expired)
        mark = self._evictions.get(host)
        if mark is not None and sum(beat > mark for beat in beats) >= _LOOKS_TO_LEARN:
            seeming = seeming._replace(evicted=False)
        return Look(tick, truth, seeming)

    def _standing(self, host, data):
        evicted = host in self._evictions and self._beat(host, data) <= self._evictions[host]
        if data is None:
            return Standing(math.inf, True, evicted)
        written_at, lease = self._written[host, data]
        still_s = anyio.current_time() - written_at
        return Standing(still_s, lease.released or still_s >= LEASE_S, evicted)

    def _beat(self, host, data):
        known = self._written.get((host, data))
        return known[1].beat if known else (0, 0)
