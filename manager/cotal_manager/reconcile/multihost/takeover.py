"""Taking a lifecycle from a silent host, and what that host does about it when it is back."""

import contextlib

from cotal.models.agents import Phase
from cotal_keeper.protocol import Seat
from cotal_manager.hosts.peers import Peers
from cotal_manager.lifecycle.rows import Cause, Slot, Step
from cotal_manager.log import log
from cotal_manager.reconcile.multihost.remote_status import RemoteStatusCache
from cotal_manager.reconcile.retire import forget_seat, free_name, run_feature_steps
from cotal_manager.reconcile.snapshot import Snapshot
from cotal_manager.store.bucket import Conflict
from cotal_manager.trust.revoker import UNTIL_ITS_HOST_RETURNS


async def take_over(snapshot: Snapshot, slot: Slot) -> None:
    """Take the slot in one CAS. Any instance may repeat that if the taker falls silent too."""
    ports = snapshot.ports
    await ports.directory.refresh()
    if ports.directory.hosts.takeover_in_s(slot) != 0:
        return  # Its host has just come back.
    # Only its seat could have shown that a launch which was cut short started no process.
    unproven = slot.cause is Cause.INTERRUPTED and slot.next_step is Step.END_SEAT
    with contextlib.suppress(Conflict):
        await snapshot.advance(
            slot,
            ports.directory.evictor_of(slot.instance),
            instance=ports.instance,
            left_on=slot.left_on or slot.instance,
            phase=Phase.TERMINALIZING,
            frozen_by=slot.retirement,
            # A job that had already finished must not be taken for one that was cut off.
            cause=Cause.ABANDONED if unproven else slot.cause or Cause.ABANDONED,
        )
        log.warning("took over", alias=slot.alias, lifecycleUid=slot.lifecycle_uid, host=slot.host)


async def retire_abandoned(snapshot: Snapshot, slot: Slot, left_on: str, peers: Peers) -> None:
    """Retire a slot that was taken over. Its old host learns of that from the revocation."""
    ports = snapshot.ports
    slot = await snapshot.write_slot(slot)
    host = ports.directory.hosts.peers.get(left_on)
    # That host's own server fell silent with it, and gets the list when it is back.
    await ports.revoker.revoke(slot.actor, UNTIL_ITS_HOST_RETURNS, host.server if host else None)
    await run_feature_steps(ports, slot)
    await free_name(snapshot, slot)
    if host is not None:
        peers.nudge(left_on, slot.alias)


async def runs_there(snapshot: Snapshot, slot: Slot, peers: Peers) -> bool:
    """Return True if the slot's host says that this lifecycle runs, and nobody has revoked it.

    A store that has gone back can show a slot whose lifecycle is over. The copy here is then the
    one to keep, and gets its row once that host has retired the other.
    """
    if slot.phase is not Phase.ACTIVE or slot.instance not in peers.worth_asking():
        return False
    report = (await RemoteStatusCache(peers).ask([slot.instance], [slot.alias])).get(slot.instance)
    seat = report.seats.get(slot.alias) if report else None
    if seat is None or seat.uid != slot.lifecycle_uid or seat.fate is not None:
        return False
    return await snapshot.ports.revoker.look_up(slot.actor) is None


async def end_old_copy(snapshot: Snapshot, seat: Seat, *, skip_cleanup: bool) -> None:
    """Do the steps that a takeover left out. The seat is their only record, so it goes last."""
    ports = snapshot.ports
    origin = await snapshot.origin_of(seat)
    await ports.seats.end(seat.alias, seat.uid, origin.launch.grace_ms / 1000 if origin else 0)
    ports.issuer.withdraw(seat.uid)
    if origin is not None and origin.launch.cleanup is not None and not skip_cleanup:
        program = await ports.environment.cleanup(origin, origin.launch.cleanup)
        await ports.seats.clean(seat.alias, seat.uid, program, ports.cleanup_timeout_s)
    if seat.actor is not None:
        await ports.revoker.revoke(seat.actor)  # Nothing renews it now, so its entry may expire.
    await forget_seat(snapshot, seat.uid)
    log.warning("ended an old copy", alias=seat.alias, lifecycleUid=seat.uid)
