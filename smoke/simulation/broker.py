"""Stand-ins for the broker and for its bucket."""

from typing import NamedTuple

from cotal_manager.store.bucket import ABSENT, BucketEntry, Conflict
from cotal_manager.store.stream import ApiError
from smoke.simulation.faults import Outage
from smoke.simulation.servers import Server


class Snapshot(NamedTuple):
    entries: dict
    sequence: int
    refused: dict
    """By server."""


EMPTY = Snapshot({}, 0, {})


class Broker:
    """Its store outlives any number of silent servers, so only the product can ask for a quorum."""

    def __init__(self, names, on_write=lambda *write: None, survives_push=lambda: False):
        self.entries, self.sequence = {}, 0
        self.servers = {name: Server() for name in names}
        self.full_disk = Outage()
        self._on_write = on_write
        self._survives_push = survives_push

    def get(self, key):
        return self.entries.get(key, ABSENT)

    def put(self, key, data, revision):
        before = self.get(key)
        if before.revision != revision:
            raise Conflict(key)
        if self.full_disk:
            raise ApiError({"description": "no space left on device"})
        self._on_write(key, before.data, data)
        self.sequence += 1
        self.entries[key] = BucketEntry(data, self.sequence)
        return self.sequence

    def delete(self, key, revision):
        if key in self.entries and self.entries[key].revision <= revision:
            self._on_write(key, self.entries.pop(key).data, None)

    def scan(self, prefix):
        rows = self.entries.items()
        return {key.removeprefix(prefix): row.data for key, row in rows if key.startswith(prefix)}

    def snapshot(self):
        refused = {name: server.refused for name, server in self.servers.items()}
        return Snapshot(dict(self.entries), self.sequence, refused)

    def restore(self, snapshot, *, servers_too):
        """Revisions are used again, as they are in a stream that was restored or made anew."""
        self.entries, self.sequence = dict(snapshot.entries), snapshot.sequence
        for name, server in self.servers.items() if servers_too else ():
            server.refused = snapshot.refused.get(name, {})

    def push(self, actors):
        """A server with no room for the account's file keeps the old one."""
        for server in self.servers.values():
            if not server.silence and not self.full_disk:
                server.enforce(actors, drops=not self._survives_push())


class MemoryBucket:
    def __init__(self, broker, wire):
        self._broker, self._wire = broker, wire

    async def open(self):
        await self._wire.call(lambda: None)

    async def get(self, key):
        return await self._wire.call(lambda: self._broker.get(key))

    async def get_all(self, keys):
        return [await self.get(key) for key in keys]

    async def put(self, key, data, revision):
        return await self._wire.call(lambda: self._broker.put(key, data, revision))

    async def delete(self, key, revision):
        await self._wire.call(lambda: self._broker.delete(key, revision))

    async def scan(self, prefix):
        return await self._wire.call(lambda: self._broker.scan(prefix))
