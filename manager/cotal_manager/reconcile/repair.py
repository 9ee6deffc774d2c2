"""Effects for rows and seats that do not match, and for rows that nothing needs any more."""

import contextlib

from cotal.errors import Code, CotalError
from cotal.models.agents import Phase
from cotal_keeper.protocol import Seat
from cotal_manager.lifecycle.intents import spec_of
from cotal_manager.lifecycle.rows import Cause, Desired, ReplicaSet, Slot, Spec
from cotal_manager.log import log
from cotal_manager.reconcile.retire import forget_seat
from cotal_manager.reconcile.snapshot import Snapshot
from cotal_manager.store.bucket import Conflict


async def rebuild_slot(snapshot: Snapshot, seat: Seat) -> None:
    """Write a seat's slot again after the store has lost it. The seat keeps running."""
    slot = await snapshot.origin_of(seat)
    if slot is None:
        what = f"the store has no row for {seat.alias}, and the keeper's record cannot rebuild one"
        raise CotalError(Code.FAILED, what, "see the runbook")
    if snapshot.slot is not None and _name_was_reused(snapshot.slot, slot):
        await rebuild_spec(snapshot, slot)  # The stored spec would end this agent.
    elif snapshot.slot is not None and _spec_is_predecessors(snapshot, snapshot.slot, slot):
        await rebuild_spec(snapshot, slot)  # It would give this agent the other's settings.
    await snapshot.advance(slot, phase=Phase.ACTIVE)
    log.warning("rebuilt a lost slot from its seat", alias=seat.alias, lifecycleUid=seat.uid)


def _name_was_reused(old: Slot, new: Slot) -> bool:
    """Return True if `new` began after the name was pruned.

    Only then can a run number fall, or a run that was over appear again.
    """
    over = old.cause in (Cause.STOPPED, Cause.REPLACED, Cause.FINISHED, Cause.CANNOT_START)
    return new.created_at > old.created_at and new.run < old.run + over


def _spec_is_predecessors(snapshot: Snapshot, old: Slot, new: Slot) -> bool:
    """Return True if the spec is still that of `old`, and `new` had other settings for that run."""
    spec = snapshot.seen.spec
    if not isinstance(spec, Spec) or (spec.desired, spec.run) != (Desired.RUNNING, new.run):
        return False
    return new.created_at > old.created_at and spec.launch == old.launch != new.launch


async def confirm(snapshot: Snapshot, slot: Slot) -> None:
    await snapshot.advance(slot, phase=Phase.ACTIVE)
    what = "rebuilt a lost slot from its seat" if slot.job is None else "adopted a job"
    log.warning(what, alias=slot.alias, lifecycleUid=slot.lifecycle_uid)


async def rebuild_spec(snapshot: Snapshot, slot: Slot) -> None:
    if (member := slot.member) is not None and member.group != slot.alias:
        with contextlib.suppress(Conflict):
            template = ReplicaSet(alias=member.group, launch=slot.launch, member=member)
            await snapshot.ports.store.sets.write(member.group, template, 0)
    await snapshot.write_spec(spec_of(slot))
    log.warning("rebuilt a lost spec from its slot", alias=slot.alias)


async def release_seat(snapshot: Snapshot, seat: Seat) -> None:
    """Finish a retirement that was cut short after its last write."""
    await snapshot.ports.seats.end(seat.alias, seat.uid, 0)
    snapshot.ports.issuer.withdraw(seat.uid)
    await forget_seat(snapshot, seat.uid)


async def prune(snapshot: Snapshot) -> None:
    """Delete the logs and rows. The spec goes last, so that a later sweep can finish this."""
    snapshot.ports.remove_logs(snapshot.seen.alias)
    for feature in snapshot.ports.features:
        feature.on_pruned(snapshot.seen.alias)
    await snapshot.delete_slot()
    await snapshot.delete_spec()
