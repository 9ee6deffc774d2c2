"""Retirement: the one operation that ends a lifecycle. Any attempt may repeat any step."""

import contextlib
from functools import partial
from typing import Any

import anyio

from cotal.errors import CotalError
from cotal.models.agents import Exit, Phase
from cotal.models.launch import StopScope
from cotal_keeper.protocol import Seat
from cotal_manager.alarms import Alarms
from cotal_manager.lifecycle import planner, plans, sessions
from cotal_manager.lifecycle.rows import Cause, Slot, Spec, Step
from cotal_manager.log import log
from cotal_manager.reconcile.ports import Ports
from cotal_manager.reconcile.snapshot import Snapshot


async def retire(snapshot: Snapshot, plan: plans.Retire, alarms: Alarms) -> None:
    began = anyio.current_time()
    ports, spec = snapshot.ports, snapshot.seen.spec
    was_asked = plan.slot.cause is None and plan.cause in (Cause.STOPPED, Cause.REPLACED)
    # On a retry this changes nothing but the revision, which proves that the slot is still ours.
    slot = await snapshot.advance(
        plan.slot,
        spec.asked if was_asked and isinstance(spec, Spec) else None,
        phase=Phase.TERMINALIZING,
        frozen_by=plan.slot.retirement,
        finished_step=plan.slot.finished_step or Step.FREEZE,
        cause=plan.cause,
    )
    if slot.next_step in (Step.END_SEAT, Step.REVOKE):
        slot = await _end_and_revoke(snapshot, slot, alarms)
    await run_feature_steps(ports, slot)
    if slot.launch.cleanup is not None and not slot.skip_cleanup:
        if slot != snapshot.slot:
            await snapshot.write_slot(slot)
        program = await ports.environment.cleanup(slot, slot.launch.cleanup)
        await ports.seats.clean(slot.alias, slot.lifecycle_uid, program, ports.cleanup_timeout_s)
    await free_name(snapshot, slot)
    ports.metrics.retirement_seconds.observe(anyio.current_time() - began)
    await forget_seat(snapshot, slot.lifecycle_uid)


async def run_feature_steps(ports: Ports, slot: Slot) -> None:
    for feature in ports.features:
        if feature.retirement_step is not None:
            await feature.retirement_step(slot)


async def free_name(snapshot: Snapshot, slot: Slot) -> None:
    now = snapshot.ports.now()
    await snapshot.advance(
        slot, phase=Phase.RETIRED, frozen_by=None, finished_step=Step.FREE, retired_at=now
    )
    log.info("retired", alias=slot.alias, operation=slot.retirement.id, cause=slot.cause)


async def forget_seat(snapshot: Snapshot, uid: str) -> None:
    """Drop the keeper's record. This comes last, since the exit status must be in the row first."""
    slot = snapshot.slot
    if slot is not None and (slot.runs_once or slot.cause is Cause.FINISHED or slot.last_session):
        # With neither the retired slot nor the record after a power cut, it would be run again,
        # or its tool would not find its session.
        await _sync_for(snapshot.ports, slot)
    await snapshot.ports.environment.forget(uid)
    await snapshot.ports.seats.forget(snapshot.seen.alias, uid)


async def _sync_for(ports: Ports, slot: Slot) -> None:
    """A job's result is known already. Only on a full host does anything wait for its seat."""
    if slot.job is not None and len(ports.seats.known) < ports.max_agents:
        await ports.make_durable_unhurried()
    else:
        await ports.make_durable()


async def _end_and_revoke(snapshot: Snapshot, slot: Slot, alarms: Alarms) -> Slot:
    """End the seat and revoke its credential. Return the updated slot, not yet written."""
    ports, grace_s = snapshot.ports, slot.launch.grace_ms / 1000
    grace_ends = anyio.current_time() + grace_s
    main_only = slot.launch.stop_scope is StopScope.MAIN
    try:
        # The agent keeps the bus while it shuts down, but a silent keeper buys it no more time.
        with alarms.at(grace_ends, partial(_begin_revoking, ports, slot)):
            seat = await ports.seats.end(
                slot.alias, slot.lifecycle_uid, grace_s, main_only=main_only
            )
    except CotalError:
        await anyio.sleep_until(grace_ends)
        with contextlib.suppress(CotalError, OSError):
            await _revoke(ports, slot)
        raise
    facts = _last_facts(slot, seat)
    try:
        await _revoke(ports, slot)
    except (CotalError, OSError):
        with contextlib.suppress(CotalError):
            await snapshot.advance(slot, finished_step=Step.END_SEAT, **facts)
        raise
    return slot.model_copy(update={"finished_step": Step.REVOKE, **facts})


async def _revoke(ports: Ports, slot: Slot) -> None:
    if slot.has_credential:
        await ports.revoker.revoke(slot.actor, _withdraw(ports, slot))


def _begin_revoking(ports: Ports, slot: Slot) -> None:
    """Nobody waits for this. `_revoke` repeats it, and reports what goes wrong."""
    if slot.has_credential:
        with contextlib.suppress(CotalError, OSError):
            ports.revoker.begin(slot.actor, _withdraw(ports, slot))


def _withdraw(ports: Ports, slot: Slot) -> int | None:
    """Stop renewing the credential, and return when its entry in the revocation list may end.

    This comes first, so that no renewal can outlive that entry.
    """
    ports.issuer.withdraw(slot.lifecycle_uid)
    return ports.issuer.entry_until(slot.lifecycle_uid)


def _last_facts(slot: Slot, seat: Seat | None) -> dict[str, Any]:
    if seat is None:
        return {}
    facts: dict[str, Any] = {
        "restarts": seat.restarts,
        "last_exit": seat.last_exit and Exit.model_validate(seat.last_exit.frame()),
        "detail": seat.problem,
        "last_session": sessions.of_seat(slot, seat),
    }
    if slot.cause is Cause.INTERRUPTED:
        # A process did run, so the restart policy decides whether another may.
        facts["cause"] = planner.cause_of(seat.fate)
    return facts
