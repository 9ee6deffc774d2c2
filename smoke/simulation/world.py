"""All that outlives a manager process, and the record of what has happened to it."""

from collections import Counter

import anyio

from cotal_manager.lifecycle.rows import Slot, Spec
from cotal_manager.store.rows import Lease
from smoke.simulation.broker import Broker
from smoke.simulation.host import Host
from smoke.simulation.leases import Leases
from smoke.simulation.outbox import Outboxes
from smoke.simulation.writes import Writes


class World:
    def __init__(self, random, tasks, names):
        self.random, self.tasks = random, tasks
        self.fault_rate = 0.0
        self.broken_cleanups = set()
        self.trace, self.violations, self.excused = [], [], []
        self.next_event = anyio.Event()
        self.leases, self.writes = Leases(names), Writes(self)
        self.outboxes, self.has_lost_data = Outboxes(self), False
        self.broker = Broker(self.writes.check, lambda: random.random() < 2 * self.fault_rate)
        self.hosts = {name: Host(self, name) for name in names}
        """A host's instance has the host's name."""
        self.lifecycles, self.issued = {}, {}
        """By uid: its first slot, and its actor."""
        self.launched_on_seeing = {}
        """By uid: how the leases stood at its host's last look before the first slot."""
        self.pruned = set()
        """The uids whose name has been removed since. A later use of it counts its runs anew."""
        self.ran, self.activated, self.condemned = set(), set(), set()
        self.taken_over, self.cleaned, self.retired = set(), set(), set()
        self.before_loss = set()
        """The uids that are older than the store's last loss of data."""
        self.refills, self.started = Counter(), Counter()
        """By alias: `reconcile NAME` commands, and processes."""
        self.runs_of_jobs = {}
        """By alias and run: the uid that ran it."""
        self.synced = 0

    def note(self, event):
        self.trace.append(f"{anyio.current_time():9.3f}  {event}")
        self.next_event.set()
        self.next_event = anyio.Event()

    def require(self, holds, rule, unless=None):
        """Recorded, not raised: the product would catch an exception as it catches any other."""
        if not holds and unless:
            self.note(f"excused by {unless.name}: {rule}")
            self.excused.append(unless)
        elif not holds:
            self.note(f"VIOLATION: {rule}")
            self.violations.append(rule)

    def slot(self, alias):
        data = self.broker.get(f"slot.{alias}").data
        return data and Slot.model_validate_json(data)

    def spec(self, alias):
        data = self.broker.get(f"spec.{alias}").data
        return data and Spec.model_validate_json(data)

    def seats(self, alias):
        """By host."""
        keepers = ((name, host.keeper) for name, host in self.hosts.items())
        return {name: keeper.seats[alias] for name, keeper in keepers if alias in keeper.seats}

    def forget_runs(self, alias):
        self.runs_of_jobs = {key: uid for key, uid in self.runs_of_jobs.items() if key[0] != alias}

    async def make_durable(self):
        self.synced = self.broker.sequence

    def lose_data(self, snapshot, *, servers_too):
        """The broker restarts with an older store, which ends every connection to it."""
        self.before_loss, self.has_lost_data = set(self.lifecycles), True
        self.writes.sent_before_loss = set(self.writes.senders)
        self.broker.restore(snapshot, servers_too=servers_too)
        confirmed = {name: host.mirrors[Lease].value for name, host in self.hosts.items()}
        self.leases.restored(self.broker, confirmed)
        self.synced = self.broker.sequence
        for host in self.hosts.values():
            host.lose_connection()
