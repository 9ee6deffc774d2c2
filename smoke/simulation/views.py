"""What a manager could know when it decided on a write. An excuse is judged by that."""

from typing import NamedTuple

from trio.lowlevel import current_task

from cotal_manager.store.rows import Registry
from smoke.simulation.broker import MemoryBucket


class View(NamedTuple):
    host: str
    looks: dict
    """By host: the last read of its lease."""
    slot_read_at: int
    """The tick at which the writing task last read a slot."""
    losses: int
    """How often the store had lost data by then."""
    loss_hidden: bool
    """The last loss has spared this host's lease, and it has read no declaration of it."""
    awaited: list
    """The hosts that had yet to write their rows again, by its copy of the registry."""
    only_fast_clocks: bool
    """Since it started, its own clock and those of the servers that it heard were all fast."""


class SignedBucket(MemoryBucket):
    """It records the view with which each write is first sent."""

    def __init__(self, world, host, wire):
        super().__init__(world.broker, wire)
        self._world, self._host = world, host
        self._looks, self._slot_read_at = {}, {}
        self.only_fast_clocks = True

    def view(self):
        losses, registry = self._world.losses, self._host.mirrors[Registry].value
        loss = registry and registry.loss
        return View(
            self._host.name,
            dict(self._looks),
            self._slot_read_at.get(current_task(), 0),
            losses.count,
            losses.is_hidden_from(self._host.name, loss),
            loss.awaiting if loss else [],
            self.only_fast_clocks,
        )

    async def get(self, key):
        world, reader = self._world, self._host.name
        kind, _, owner = key.partition(".")
        if kind != "lease":
            entry = await super().get(key)
            if kind == "slot":
                self._slot_read_at[current_task()] = next(world.ticks)
            return entry

        def look():
            entry = self._broker.get(key)
            return entry, world.leases.look(next(world.ticks), reader, owner, entry.data)

        entry, self._looks[owner] = await self._wire.call(look)
        world.leases.read(reader, owner, entry.data)
        return entry

    async def put(self, key, data, revision):
        if key.startswith(("slot.", "revocations.")):
            self._world.writes.views.setdefault(data, self.view())
        return await super().put(key, data, revision)
