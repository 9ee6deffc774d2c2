"""All that outlives a manager process, and the safety rules, checked at each change to it."""

from collections import Counter

import anyio

from cotal.models.agents import Phase
from cotal_keeper.protocol import Activity, Fate
from cotal_manager.lifecycle.rows import Cause, Desired, Slot, Spec
from cotal_manager.trust.keys import Key, Kind
from smoke.simulation.broker import Broker
from smoke.simulation.keeper import Keeper, Witness

INSTANCE = "me"


class World(Witness):
    def __init__(self, random, tasks):
        self.random = random
        self.fault_rate = 0.0
        self.broken_cleanups = set()
        self.trace, self.violations = [], []
        self.next_event = anyio.Event()
        self.broker = Broker(self._writing, lambda: random.random() < 2 * self.fault_rate)
        self.keeper = Keeper(tasks, self)
        self.creds_files, self.issued = set(), {}
        self.condemned, self.cleaned, self.retired = set(), set(), set()
        self.cleanup_runs = Counter()
        """By uid, in the present manager process."""
        self.refills, self.started = Counter(), Counter()
        """By alias: `reconcile NAME` commands, and processes."""
        self._synced = 0
        self._aliases, self._runs_of_jobs = {}, Counter()

    def note(self, event):
        self.trace.append(f"{anyio.current_time():9.3f}  {event}")
        self.next_event.set()
        self.next_event = anyio.Event()

    def require(self, holds, rule):
        """Recorded, not raised: the product would catch an exception as it catches any other."""
        if not holds:
            self.note(f"VIOLATION: {rule}")
            self.violations.append(rule)

    def slot(self, alias):
        data = self.broker.get(f"slot.{alias}").data
        return data and Slot.model_validate_json(data)

    def spec(self, alias):
        data = self.broker.get(f"spec.{alias}").data
        return data and Spec.model_validate_json(data)

    def _is_named(self, alias, uid):
        slot = self.slot(alias)
        return slot is not None and slot.lifecycle_uid == uid and slot.phase is not Phase.RETIRED

    # The issuer of credentials.

    def new_key(self):
        return Key(Kind.USER)

    def issue(self, slot, key):
        self.require(self._is_named(slot.alias, slot.lifecycle_uid), "a credential has a row first")
        self.creds_files.add(slot.lifecycle_uid)
        self.issued[slot.lifecycle_uid] = key.public

    def withdraw(self, uid):
        self.require(uid in self.condemned, "only a condemned lifecycle loses its credential")
        self.creds_files.discard(uid)

    # The keeper's witness.

    def starting(self, order):
        self.note(f"{order.alias}: process starts")
        self.require(self._is_named(order.alias, order.uid), "a process has a row first")
        slot = Slot.model_validate_json(order.origin)
        if order.restart == "never":
            self._runs_of_jobs[order.alias, slot.run] += 1
            self.require(self._runs_of_jobs[order.alias, slot.run] == 1, "`never` runs once")
        self.started[order.alias] += 1
        self.broker.connect(order.actor)

    def ending(self, uid):
        self.require(uid in self.condemned, "only a condemned lifecycle's seat is ended")

    def gone(self, seat):
        # Its connection stays: anyone may hold a copy of the credential.
        self.note(f"{seat.alias}: processes gone ({seat.fate})")
        if seat.fate is Fate.HALTED:
            self._forget_runs(seat.alias)

    def forgetting(self, seat):
        if self.slot(seat.alias).cause is Cause.FINISHED:
            on_disk = self.broker.get(f"slot.{seat.alias}").revision <= self._synced
            self.require(on_disk, "a finished job is forgotten only once its row is on the disk")

    def cleaning(self, uid, program):
        alias = self._aliases[uid]
        seat = self.keeper.seats.get(alias)
        self.require(uid in self.condemned, "only a condemned lifecycle is cleaned up")
        self.require(
            seat is None or seat.activity is Activity.GONE, "no cleanup under a live agent"
        )
        self.cleanup_runs[uid] += 1
        self.require(
            self.cleanup_runs[uid] <= 4 * (1 + self.refills[alias]), "a lifecycle has four attempts"
        )
        if alias not in self.broken_cleanups:
            self.cleaned.add(uid)
        self.note(f"{alias}: cleanup {'fails' if alias in self.broken_cleanups else 'succeeds'}")
        return alias not in self.broken_cleanups

    def stop_takes_s(self, grace_s):
        return self.random.choice((0, 0, grace_s / 2, grace_s))

    def _forget_runs(self, alias):
        for key in [key for key in self._runs_of_jobs if key[0] == alias]:
            del self._runs_of_jobs[key]

    # The store.

    async def make_durable(self):
        self._synced = self.broker.sequence

    def _writing(self, key, old, new):
        kind, _, alias = key.partition(".")
        if kind == "spec":
            spec = new and Spec.model_validate_json(new)
            self.note(f"{alias}: spec {f'{spec.desired}, run {spec.run}' if spec else 'deleted'}")
            if spec is None:
                removed = Spec.model_validate_json(old).desired is Desired.REMOVED
                self.require(removed, "only a removed spec is deleted")
                self._forget_runs(alias)
        elif kind == "slot":
            before, after = (data and Slot.model_validate_json(data) for data in (old, new))
            shown = f"{after.phase} {after.cause or after.run}" if after else "deleted"
            self.note(f"{alias}: slot {shown}")
            self._check_slot(alias, before, after)

    def _check_slot(self, alias, before, after):
        taken = before is not None and before.phase is not Phase.RETIRED
        self.require(not taken or before.instance == INSTANCE, "a sibling's slot is not written")
        same = after is not None and taken and after.lifecycle_uid == before.lifecycle_uid
        self.require(same or not taken, "a name is taken until it is retired")
        if after is None:
            return
        uid = after.lifecycle_uid
        self._aliases[uid] = alias
        if after.phase is Phase.TERMINALIZING and before.phase is Phase.ACTIVE:
            spec, seat = self.spec(alias), self.keeper.find(alias, uid)
            unwanted = spec.desired is not Desired.RUNNING or spec.run != after.run
            self.require(
                unwanted or seat is None or seat.fate, "a wanted, live agent is not retired"
            )
            self.require(before.frozen_by is None, "a hold is not forced")
        if after.phase is Phase.TERMINALIZING:
            self.condemned.add(uid)
        if after.phase is Phase.RETIRED:
            self._check_proven_gone(after)
            self.retired.add(uid)

    def _check_proven_gone(self, slot):
        uid = slot.lifecycle_uid
        seat = self.keeper.find(slot.alias, uid)
        self.require(seat is None or seat.activity is Activity.GONE, "retired: no process")
        self.require(slot.actor not in self.broker.connected, "retired: no connection")
        self.require(uid not in self.creds_files, "retired: no credential file")
        self.require(slot.actor in self.broker.once_refused, "retired: credential revoked")
        excused = slot.launch.cleanup is None or slot.skip_cleanup
        self.require(excused or uid in self.cleaned, "retired: cleanup done")
        self.require(seat is None or slot.last_exit is not None, "retired: exit status kept")
