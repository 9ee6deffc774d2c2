"""The safety rules that are checked at each write to the store."""

import anyio

from cotal.models.agents import Phase
from cotal_keeper.protocol import Activity
from cotal_manager.lifecycle.rows import Desired, Slot, Spec
from cotal_manager.store.rows import Registry
from smoke.simulation.excuses import Excuse
from smoke.simulation.losses import asks_to_end


class Writes:
    def __init__(self, world):
        self._world, self._require = world, world.require
        self.views = {}
        """By the bytes of a row: its writer's view when it first sent them."""

    def check(self, key, old, new):
        kind, _, name = key.partition(".")
        if kind == "lease":
            self._world.leases.written(name, new)
        elif kind == "registry":
            self._note_registry(Registry.model_validate_json(new))
        elif kind == "revocations":
            self._world.revocations.check_list(old, new, self.views[new])
        elif kind == "unconfirmed":
            self._world.revocations.check_note(new)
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
        if registry.loss is not None:
            self._world.losses.note_declaration(registry.loss.id)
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
            return
        self._note_requests(alias, after)
        slot = self._world.slot(alias)
        if after.run > max(before.run if before else 0, slot.run if slot else 0):
            # A command has asked for it. A store that has lost data gives out a run's number again.
            self._world.runs_of_jobs.pop((alias, after.run), None)

    def _note_requests(self, alias, spec):
        world = self._world
        for uid, first in world.lifecycles.items():
            if first.alias == alias and asks_to_end(spec, first):
                world.losses.asked_to_end.add(uid)

    def _check_slot(self, alias, before, after, data):
        world, view = self._world, self.views.get(data)
        writer = view and view.host
        taken = before is not None and before.taken
        same = after is not None and taken and after.lifecycle_uid == before.lifecycle_uid
        if after is not None and after.lifecycle_uid not in world.lifecycles:
            self._note_launch(after, view)
        world.note(f"{alias}: slot {self._shown(after, writer) if after else 'deleted'}")
        self._require(same or not taken, "a name is taken until it is retired")
        if after is None:
            return
        if same and after.instance != before.instance:
            self._check_takeover(before, after, view)
        elif writer is not None and writer != after.instance:
            hold = {"frozen_by": after.frozen_by, "write_id": after.write_id}
            self._require(
                same and after.phase is Phase.ACTIVE and before.model_copy(update=hold) == after,
                "a slot is written by its owner, but for a takeover, a hold or a release",
            )
        uid = after.lifecycle_uid
        world.losses.rows.discard(uid)
        world.note_doubles(after)
        self._note_requests(alias, world.spec(alias))
        if after.phase is Phase.ACTIVE:
            world.activated.add(uid)
            if same and before.launch.cleanup and not after.launch.cleanup:
                world.cleanup_dropped.add(uid)
        if after.phase is Phase.TERMINALIZING:
            self._require(before.foreign_freeze is None, "a hold is not forced")
            if uid in world.activated and uid not in world.condemned and after.left_on is None:
                self._check_unwanted(before, view)
            world.condemned.setdefault(uid, anyio.current_time())
        if after.phase is Phase.RETIRED:
            self._check_proven_gone(after)
            world.retired.add(uid)

    def _note_launch(self, slot, view):
        world, uid = self._world, slot.lifecycle_uid
        world.lifecycles[uid] = slot
        if view is not None:
            granted = world.hosts[view.host].granted_on_seeing.pop(slot.alias, None)
            world.placed_on_seeing[uid] = granted or view

    def _shown(self, slot, writer):
        number = list(self._world.lifecycles).index(slot.lifecycle_uid)
        left = f", left on {slot.left_on}" if slot.left_on else ""
        held = ", held" if slot.foreign_freeze else ""
        return f"#{number} {slot.phase} {slot.cause or slot.run}{left}{held} (by {writer})"

    def _check_takeover(self, before, after, view):
        world, look = self._world, view.looks[before.instance]
        world.taken_over.add(after.lifecycle_uid)
        self._require(view.host == after.instance, "a takeover is written by the taker")

        def is_asked_for(standing):
            after_ms = before.launch.reschedule_after_ms
            opted_in = after_ms is not None and standing.still_s >= after_ms / 1000
            return standing.evicted or opted_in or before.left_on is not None

        renewal_lost = view.loss_hidden and look.seeming.expired and Excuse.RENEWAL_LOST
        self._require(
            look.truth.expired, "a takeover waits for the lease to expire", unless=renewal_lost
        )
        self._require(
            is_asked_for(look.truth),
            "a takeover follows an evict or the spec's opt-in",
            unless=(look.seeming.evicted and Excuse.RETURN_LOST)
            or (is_asked_for(look.seeming) and renewal_lost),
        )
        looked_again = look.tick > view.slot_read_at
        self._require(
            world.leases.standing(before.instance).expired,
            "the lease still stands still when a takeover lands",
            unless=looked_again and (Excuse.LATE_TAKEOVER if look.truth.expired else renewal_lost),
        )

    def _check_unwanted(self, slot, view):
        """`slot` is as it was before its retirement began."""
        world, uid = self._world, slot.lifecycle_uid
        seat = world.hosts[slot.instance].keeper.find(slot.alias, uid)
        why = None
        if view.losses < world.losses.count and uid in world.losses.requests:
            why = Excuse.REQUEST_LOST
        elif slot.phase is Phase.PROVISIONING and uid in world.losses.starts:
            why = view.loss_hidden and view.host not in view.awaited and Excuse.LOSS_UNSEEN
        self._require(
            asks_to_end(world.spec(slot.alias), slot) or seat is None or seat.fate,
            "a wanted, live agent is not retired",
            unless=why,
        )

    def _check_proven_gone(self, slot):
        world, uid = self._world, slot.lifecycle_uid
        world.revocations.check_retired(slot)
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
