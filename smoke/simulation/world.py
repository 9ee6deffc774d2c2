"""All that outlives a manager process, and the record of what has happened to it."""

import itertools
from collections import Counter

import anyio

from cotal.errors import Code, CotalError, Reason
from cotal_manager.lifecycle.rows import Slot, Spec
from smoke.simulation.broker import Broker
from smoke.simulation.excuses import Excuse
from smoke.simulation.host import Host
from smoke.simulation.leases import Leases
from smoke.simulation.losses import Losses
from smoke.simulation.outbox import Outboxes
from smoke.simulation.revocations import RevocationRules
from smoke.simulation.writes import Writes


class World:
    def __init__(self, random, tasks, names, folder, credential_ttl_s=86400):
        """Each host gets a home in `folder`."""
        self.random, self.tasks, self.credential_ttl_s = random, tasks, credential_ttl_s
        self.fault_rate = 0.0
        self.broken_cleanups = set()
        self.trace, self.violations, self.excused = [], [], []
        self.next_event, self.ticks = anyio.Event(), itertools.count(1)
        self.leases, self.writes, self.losses = Leases(), Writes(self), Losses(self)
        self.outboxes, self.revocations = Outboxes(self), RevocationRules(self)
        self.broker = Broker(
            names, self.writes.check, lambda: random.random() < 2 * self.fault_rate
        )
        self.hosts = {name: Host(self, name, folder / name) for name in names}
        """A host's instance and its server have the host's name."""
        self.lifecycles, self.issued = {}, {}
        """By uid: its first slot, and its actor."""
        self.placed_on_seeing = {}
        """By uid: the view of the manager that chose its host."""
        self.pruned = set()
        """The uids whose name has been removed since. A later use of it counts its runs anew."""
        self.condemned = {}
        """By uid: when its retirement began."""
        self.doubled = set()
        """The uids that had a seat while their slot named a copy that ran on another host."""
        self.cleanup_dropped = set()
        """The uids whose cleanup command has been taken away by an update in place."""
        self.ran, self.activated = set(), set()
        self.taken_over, self.cleaned, self.retired = set(), set(), set()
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

    def aliases(self):
        """Those that have had a spec or a lifecycle, but for another fleet member's stray row."""
        launched = {slot.alias for slot in self.lifecycles.values() if slot.instance in self.hosts}
        return sorted(launched | self.broker.scan("spec.").keys())

    def note_doubles(self, slot):
        seats = self.seats(slot.alias)
        named = seats.pop(slot.instance, None)
        if named is not None and named.uid == slot.lifecycle_uid and named.fate is None:
            self.doubled |= {seat.uid for seat in seats.values()}

    def may_be_ended(self, uid):
        return uid in self.condemned or uid in self.doubled

    def expect_retirement(self, alias):
        """Return the check to make if the stop that is being sent now succeeds."""
        before, losses = self.slot(alias), self.losses.count

        def check():
            uid = before and before.lifecycle_uid
            lost = self.losses.count > losses and uid in self.losses.rows
            self.require(
                before is None or uid in self.retired,
                "a stop that succeeds has retired the lifecycle",
                unless=lost and Excuse.ROW_LOST_UNDER_STOP,
            )

        return check

    def forget_runs(self, alias):
        self.runs_of_jobs = {key: uid for key, uid in self.runs_of_jobs.items() if key[0] != alias}

    async def make_durable(self):
        if self.broker.full_disk:
            raise CotalError(Code.UNREACHABLE, "cannot sync", "make room", Reason.NOT_DURABLE)
        self.synced = self.broker.sequence

    def lose_data(self, snapshot, *, servers_too):
        """The broker restarts with an older store, which ends every connection to it."""
        self.losses.restore(snapshot, servers_too=servers_too)
        self.revocations.forget_note()
        self.synced = self.broker.sequence
        for alias in self.aliases():
            if slot := self.slot(alias):
                self.note_doubles(slot)
        for host in self.hosts.values():
            host.lose_connection()
