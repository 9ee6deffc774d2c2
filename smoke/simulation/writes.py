"""The safety rules that are checked at each write to the store."""

from cotal.models.agents import Phase
from cotal_keeper.protocol import Activity
from cotal_manager.lifecycle.rows import Desired, Slot, Spec
from cotal_manager.store.rows import Registry
from smoke.simulation.excuses import Excuse


class Writes:
    def __init__(self, world):
        self._world, self._require = world, world.require
        self.senders = {}
        """By the bytes of a slot: its writer, and how the leases stood at that one's last look."""
        self.sent_before_loss = set()
        """The bytes of the slots that were first sent before the store's last loss of data."""

    def check(self, key, old, new):
        kind, _, name = key.partition(".")
        if kind == "lease":
            self._world.leases.written(name, new)
        elif kind == "registry":
            self._note_registry(Registry.model_validate_json(new))
        elif kind == "spec":
            self._check_spec(
                name, *(data and Spec.model_validate_json(data) for data in (old, new))
            )
        elif kind == "slot":
            before, after = (data and Slot.model_validate_json(data) for data in (old, new))
            if after is not None:
                self._world.outboxes.landing(before, after, self._world.broker.sequence + 1)
            self._check_slot(name, before, after, new)

    def _note_registry(self, registry):
        hosts = (
            name + " cordoned" * entry.cordoned + (f" evicted at {mark}" if mark else "")
            for name, entry in sorted(registry.hosts.items())
            for mark in [entry.evicted_at_beat]
        )
        loss = f"; awaiting {registry.loss.awaiting}" if registry.loss else ""
        self._world.note(f"registry: {', '.join(hosts)}{loss}")

    def _check_spec(self, alias, before, after):
        shown = f"{after.desired}, run {after.run}" if after else "deleted"
        self._world.note(f"{alias}: spec {shown}")
        if after is None:
            self._require(before.desired is Desired.REMOVED, "only a removed spec is deleted")
            self._world.forget_runs(alias)
            lifecycles = self._world.lifecycles.items()
            self._world.pruned |= {uid for uid, slot in lifecycles if slot.alias == alias}

    def _check_slot(self, alias, before, after, data):
        world, (writer, standings) = self._world, self.senders.get(data, (None, {}))
        taken = before is not None and before.taken
        same = after is not None and taken and after.lifecycle_uid == before.lifecycle_uid
        if after is not None:
            world.lifecycles.setdefault(after.lifecycle_uid, after)
            world.launched_on_seeing.setdefault(after.lifecycle_uid, standings)
        world.note(f"{alias}: slot {self._shown(after, writer) if after else 'deleted'}")
        self._require(same or not taken, "a name is taken until it is retired")
        if after is None:
            return
        if same and after.instance != before.instance:
            self._check_takeover(before, after, writer, standings.get(before.instance))
        elif writer is not None and writer != after.instance:
            hold = {"frozen_by": after.frozen_by, "write_id": after.write_id}
            self._require(
                same and after.phase is Phase.ACTIVE and before.model_copy(update=hold) == after,
                "a slot is written by its owner, but for a takeover, a hold or a release",
            )
        uid = after.lifecycle_uid
        if after.phase is Phase.ACTIVE:
            world.activated.add(uid)
        if after.phase is Phase.TERMINALIZING:
            self._require(before.foreign_freeze is None, "a hold is not forced")
            if uid in world.activated and uid not in world.condemned and after.left_on is None:
                self._check_unwanted(after, straddles_loss=data in self.sent_before_loss)
            world.condemned.add(uid)
        if after.phase is Phase.RETIRED:
            self._check_proven_gone(after)
            world.retired.add(uid)

    def _shown(self, slot, writer):
        number = list(self._world.lifecycles).index(slot.lifecycle_uid)
        left = f", left on {slot.left_on}" if slot.left_on else ""
        held = ", held" if slot.foreign_freeze else ""
        return f"#{number} {slot.phase} {slot.cause or slot.run}{left}{held} (by {writer})"

    def _check_takeover(self, before, after, writer, seen):
        world, after_ms = self._world, before.launch.reschedule_after_ms
        world.taken_over.add(after.lifecycle_uid)
        self._require(writer == after.instance, "a takeover is written by the taker")
        why = seen and seen.return_lost and Excuse.RETURN_LOST
        if seen and seen.renewal_lost and after_ms is not None:
            why = Excuse.RENEWAL_LOST
        self._require(seen and seen.expired, "a takeover waits for the lease to expire", unless=why)
        opted_in = seen and after_ms is not None and seen.still_s >= after_ms / 1000
        self._require(
            (seen and seen.evicted) or opted_in or before.left_on is not None,
            "a takeover follows an evict or the spec's opt-in",
            unless=why,
        )
        self._require(
            world.leases.standing(before.instance).expired,
            "the lease still stands still when a takeover lands",
            unless=Excuse.LATE_TAKEOVER,
        )

    def _check_unwanted(self, slot, *, straddles_loss):
        world = self._world
        spec = world.spec(slot.alias)
        seat = world.hosts[slot.instance].keeper.find(slot.alias, slot.lifecycle_uid)
        unwanted = spec is not None and (
            spec.run > slot.run or (spec.run == slot.run and spec.desired is not Desired.RUNNING)
        )
        unseen = slot.lifecycle_uid in world.before_loss and slot.instance in world.leases.unaware
        self._require(
            unwanted or seat is None or seat.fate,
            "a wanted, live agent is not retired",
            unless=(unseen and Excuse.LOSS_UNSEEN) or (straddles_loss and Excuse.INTENT_LOST),
        )

    def _check_proven_gone(self, slot):
        world, uid = self._world, slot.lifecycle_uid
        self._require(slot.actor in world.broker.once_refused, "retired: credential revoked")
        self._require(slot.actor not in world.broker.connected, "retired: no connection")
        if slot.left_on is not None:
            return  # The rest is for its host to do when it is back, which the calm checks.
        host = world.hosts[slot.instance]
        seat = host.keeper.find(slot.alias, uid)
        self._require(seat is None or seat.activity is Activity.GONE, "retired: no process")
        self._require(uid not in host.creds_files, "retired: no credential file")
        needless = slot.launch.cleanup is None or slot.skip_cleanup
        # A store that went back can show a launch that never ran, under its successor's seat.
        succeeded = uid not in world.ran and seat is None and slot.alias in host.keeper.seats
        self._require(needless or succeeded or uid in world.cleaned, "retired: cleanup done")
        self._require(seat is None or slot.last_exit is not None, "retired: exit status kept")
