"""Exactly what the store has lost, lifecycle by lifecycle. No excuse reaches further than this."""

import math

import anyio

from cotal.models.agents import Phase
from cotal_manager.lifecycle.rows import Cause, Desired
from cotal_manager.store.rows import Lease


def asks_to_end(spec, slot):
    if spec is None:
        return False
    return spec.run > slot.run or (spec.run == slot.run and spec.desired is not Desired.RUNNING)


class Losses:
    def __init__(self, world):
        self._world = world
        self.count, self.last_at = 0, -math.inf
        self.rows = set()
        """The uids that their slot has ceased to name, until it is written for them again."""
        self.starts = set()
        """The uids whose slot went back to saying that no process had run."""
        self.requests = set()
        """The uids whose stop or restart was in a spec that has been lost."""
        self.retirements = set()
        """The uids whose slot went back to before their retirement began, unknown to their host."""
        self.asked_to_end, self.declarations = set(), set()
        self._spared, self._earlier_declarations = set(), set()

    def restore(self, snapshot, *, servers_too):
        world, order = self._world, list(self._world.lifecycles)
        named = {slot.lifecycle_uid for alias in world.aliases() if (slot := world.slot(alias))}
        world.broker.restore(snapshot, servers_too=servers_too)
        self.count, self.last_at = self.count + 1, anyio.current_time()
        self._earlier_declarations = set(self.declarations)
        self._spared = {name for name, host in world.hosts.items() if self._spares(host)}
        for number, (uid, first) in enumerate(world.lifecycles.items()):
            stored = world.slot(first.alias)
            if stored is None or stored.lifecycle_uid != uid:
                if uid in named or stored is None or order.index(stored.lifecycle_uid) < number:
                    self.rows.add(uid)
                    self._note_ending(uid)
            elif stored.phase is Phase.PROVISIONING or stored.cause is Cause.INTERRUPTED:
                self.starts.add(uid)
            if stored is not None and stored.lifecycle_uid == uid and stored.cause is None:
                self._note_ending(uid)
            if uid in self.asked_to_end and not asks_to_end(world.spec(first.alias), first):
                self.requests.add(uid)

    def note_declaration(self, loss_id):
        if loss_id not in self.declarations:
            self.declarations.add(loss_id)
            self.retirements.clear()

    def is_hidden_from(self, host, declaration):
        told = declaration is not None and declaration.id not in self._earlier_declarations
        return host in self._spared and not told

    def _note_ending(self, uid):
        if uid in self._world.condemned and self._world.lifecycles[uid].instance in self._spared:
            self.retirements.add(uid)

    def _spares(self, host):
        """The store still has the last lease that this host knows it has written."""
        stored = self._world.broker.get(f"lease.{host.name}").data
        return self._world.leases.survives(host.name, host.mirrors[Lease].value, stored)
