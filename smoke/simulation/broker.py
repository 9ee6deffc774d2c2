"""Stand-ins for the bucket and for the servers that enforce revocations."""

from typing import NamedTuple

from cotal_manager.store.bucket import ABSENT, Conflict, Entry
from cotal_manager.trust.roster import Survey


class Snapshot(NamedTuple):
    entries: dict
    sequence: int
    refused: frozenset


EMPTY = Snapshot({}, 0, frozenset())


class Broker:
    def __init__(self, on_write=lambda key, before, after: None, survives_push=lambda: False):
        self.entries, self.sequence = {}, 0
        self.refused, self.connected = frozenset(), set()
        self.once_refused = set()
        """A push that arrives late undoes newer ones, until the next recheck."""
        self._on_write = on_write
        self._survives_push = survives_push

    def get(self, key):
        return self.entries.get(key, ABSENT)

    def put(self, key, data, revision):
        before = self.get(key)
        if before.revision != revision:
            raise Conflict(key)
        self._on_write(key, before.data, data)
        self.sequence += 1
        self.entries[key] = Entry(data, self.sequence)
        return self.sequence

    def delete(self, key, revision):
        if key in self.entries and self.entries[key].revision <= revision:
            self._on_write(key, self.entries.pop(key).data, None)

    def scan(self, prefix):
        rows = self.entries.items()
        return {key.removeprefix(prefix): row.data for key, row in rows if key.startswith(prefix)}

    def snapshot(self):
        return Snapshot(dict(self.entries), self.sequence, self.refused)

    def restore(self, snapshot, *, servers_too):
        """Revisions are used again, as they are in a stream that was restored or made anew."""
        self.entries, self.sequence = dict(snapshot.entries), snapshot.sequence
        if servers_too:
            self.refused = snapshot.refused

    def connect(self, actor):
        if actor not in self.refused:
            self.connected.add(actor)

    def push(self, actors):
        self.refused = frozenset(actors)
        self.once_refused |= self.refused
        if not self._survives_push():
            self.connected -= self.refused


class MemoryBucket:
    def __init__(self, broker, wire):
        self._broker, self._wire = broker, wire

    async def open(self):
        await self._wire.call(lambda: None)

    async def get(self, key):
        return await self._wire.call(lambda: self._broker.get(key))

    async def put(self, key, data, revision):
        return await self._wire.call(lambda: self._broker.put(key, data, revision))

    async def delete(self, key, revision):
        await self._wire.call(lambda: self._broker.delete(key, revision))

    async def scan(self, prefix):
        return await self._wire.call(lambda: self._broker.scan(prefix))


class MemoryServers:
    def __init__(self, broker, wire):
        self._broker, self._wire = broker, wire

    async def push(self, actors, issued_at):
        await self._wire.call(lambda: self._broker.push(actors))

    async def survey(self, excused=()):
        return await self._wire.call(
            lambda: Survey(
                self._broker.refused, frozenset(self._broker.connected), self._broker.refused
            )
        )
