"""What each operator's command does to a row: a new row, None for no change, or a refusal."""

import secrets

from cotal.errors import Code, CotalError
from cotal.models.agents import Operation, Phase
from cotal.models.launch import Launch
from cotal_keeper.protocol import EndReason, Seat
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import HOLD, Cause, Desired, Member, Slot, Spec, Unreadable


def spawn(seen: Observation, launch: Launch) -> Spec | None:
    slot, spec = readable(seen)
    _refuse_while_retiring(slot)
    if _seat_has_no_row(seen, slot, spec):
        raise CotalError(
            Code.CONFLICT,
            f"the keeper has {seen.alias}, but the store does not; its rows are being rebuilt",
            f"run `cotal reconcile {seen.alias}`, then `cotal inspect {seen.alias}`",
        )
    member = spec.member if spec is not None and spec.desired is not Desired.REMOVED else None
    if spec is not None and member is not None and spec.launch.differences(launch):
        raise CotalError(
            Code.CONFLICT,
            f"{seen.alias} belongs to the fleet {member.fleet}, with another spec",
            f"change it in that file, or run `cotal rm {seen.alias}` first",
        )
    running = slot.launch if slot is not None and slot.phase is not Phase.RETIRED else None
    if spec is not None and _is_due(slot, spec):
        running = spec.launch
    if running is not None and (differences := running.differences(launch)):
        raise CotalError(
            Code.CONFLICT,
            f"{seen.alias} already runs another spec (it differs in: {', '.join(differences)})",
            f"run `cotal stop {seen.alias}` first, or choose another name",
        )
    if spec is not None and _is_running(seen, slot, spec):
        return None
    return next_run(seen.alias, slot, spec, launch, member)


def undo_spawn(seen: Observation, written: Spec, before: Spec | Unreadable | None) -> Spec | None:
    """Undo a spawn that could not start: free the name, and keep any earlier launch under it."""
    _, spec = readable(seen)
    if spec is None or spec.run != written.run:
        return None
    if isinstance(before, Spec) and before.desired is not Desired.REMOVED:
        kept = {"launch": before.launch, "sessions_from": before.sessions_from}
        return spec.model_copy(update={"desired": Desired.STOPPED, **kept})
    return spec.model_copy(update={"desired": Desired.REMOVED})


def start(seen: Observation) -> Spec | None:
    slot, spec = existing(seen)
    _refuse_while_retiring(slot)
    if _is_running(seen, slot, spec):
        return None
    return next_run(seen.alias, slot, spec, spec.launch, spec.member)


def restart(seen: Observation, *, new_session: bool = False) -> Spec:
    slot, spec = existing(seen)
    _refuse_while_retiring(slot)
    if spec.launch.schedule is not None and spec.desired is Desired.RUNNING:
        return spec  # It has no process, and a new run number could cost it a tick.
    return next_run(seen.alias, slot, spec, spec.launch, spec.member, new_session=new_session)


def move(seen: Observation, slot: Slot) -> Spec | None:
    """Ask for a new run, if `slot`'s run is still on its host, is wanted and has not finished."""
    present, spec = readable(seen)
    if present is None or spec is None or (spec.desired, spec.run) != (Desired.RUNNING, slot.run):
        return None
    finished = isinstance(seen.seat, Seat) and seen.seat.fate is EndReason.FINISHED
    if finished or present.cause is Cause.FINISHED or present.instance != slot.instance:
        return None
    return next_run(seen.alias, present, spec, spec.launch, spec.member)


def stop(seen: Observation) -> Spec | None:
    _, spec = existing(seen, even_if_removed=True)
    if spec.desired is Desired.STOPPED and spec.member is not None and spec.member.is_set_aside:
        return spec.model_copy(update={"member": spec.member.model_copy(update={"resumes": False})})
    if spec.desired is not Desired.RUNNING:
        return None
    return spec.model_copy(update={"desired": Desired.STOPPED})


def set_aside(seen: Observation, uid: str) -> Spec | None:
    """Stop a replica whose lifecycle has failed a roll, until its set's next one."""
    check_lifecycle(seen, uid)
    _, spec = existing(seen)
    if spec.desired is not Desired.RUNNING or spec.member is None:
        return None
    member = spec.member.model_copy(update={"resumes": True})
    return spec.model_copy(update={"desired": Desired.STOPPED, "member": member})


def remove(seen: Observation) -> Spec | None:
    _, spec = existing(seen, even_if_removed=True)
    _refuse_a_job(spec)
    if spec.desired is Desired.REMOVED:
        return None
    return spec.model_copy(update={"desired": Desired.REMOVED})


def hold(seen: Observation, reason: str | None) -> Slot | None:
    slot, _ = existing(seen, even_if_removed=True)
    if slot is None or slot.phase is not Phase.ACTIVE:
        why = "it is not running"
        if slot is not None and slot.phase is Phase.TERMINALIZING:
            why = "its retirement has begun"
        raise _refused(seen.alias, f"cannot be held: {why}")
    if slot.frozen_by is None:
        freeze = Operation(kind=HOLD, id=f"hold-{secrets.token_hex(8)}", reason=reason)
    elif slot.frozen_by.kind != HOLD:
        raise _refused(seen.alias, f"is already frozen by {slot.frozen_by.id}")
    elif reason in (None, slot.frozen_by.reason):
        return None
    else:
        freeze = slot.frozen_by.model_copy(update={"reason": reason})
    return slot.model_copy(update={"frozen_by": freeze})


def release(seen: Observation) -> Slot | None:
    """Lift any freeze but the slot's own retirement. An operator asks, so this is not forcing."""
    slot, _ = existing(seen, even_if_removed=True)
    if slot is None or slot.foreign_freeze is None or slot.phase is Phase.RETIRED:
        return None
    return slot.model_copy(update={"frozen_by": None})


def skip_cleanup(seen: Observation) -> Slot | None:
    slot = seen.slot
    if not isinstance(slot, Slot) or slot.phase is not Phase.TERMINALIZING:
        raise _refused(seen.alias, "is not being retired, so there is no cleanup to skip")
    return None if slot.skip_cleanup else slot.model_copy(update={"skip_cleanup": True})


def check_lifecycle(seen: Observation, uid: str | None) -> None:
    """Raise if a command is tied to a lifecycle that has, or is about to get, a successor."""
    if uid is None:
        return
    slot, spec = existing(seen, even_if_removed=True)
    if slot is None or slot.lifecycle_uid != uid or spec.run > slot.run:
        what = f"{seen.alias} is not, or no longer, the lifecycle {uid}; nothing was done"
        raise CotalError(Code.CONFLICT, what, f"see `cotal ps {seen.alias} --json`")


def readable(seen: Observation) -> tuple[Slot | None, Spec | None]:
    if isinstance(seen.slot, Unreadable) or isinstance(seen.spec, Unreadable):
        row = next(row for row in (seen.slot, seen.spec) if isinstance(row, Unreadable))
        what = "a row that needs a newer release" if row.newer else "an unreadable row"
        remedy = row.remedy(f"see `cotal inspect {seen.alias}`")
        raise CotalError(Code.REFUSED, f"{seen.alias} has {what}", remedy, row.reason)
    return seen.slot, seen.spec


def existing(seen: Observation, *, even_if_removed: bool = False) -> tuple[Slot | None, Spec]:
    """Return the slot and the spec, or raise if no agent has this name.

    With `even_if_removed`, a removed name still counts until its last lifecycle is retired.
    """
    slot, spec = readable(seen)
    taken = is_taken(slot)
    if slot is not None and taken and (spec is None or spec.run < slot.run):
        spec = spec_of(slot)
    if spec is None or (spec.desired is Desired.REMOVED and not (taken and even_if_removed)):
        raise not_found(seen.alias)
    return slot, spec


def present(seen: Observation) -> Spec | None:
    """Return the alias's spec, or None if no agent has this name."""
    try:
        return existing(seen)[1]
    except CotalError as error:
        if error.code != Code.NOT_FOUND:
            raise
        return None


def is_taken(slot: Slot | Unreadable | None) -> bool:
    return isinstance(slot, Slot) and slot.phase is not Phase.RETIRED


def spec_of(slot: Slot) -> Spec:
    """Return the spec that a slot was launched from."""
    return Spec(
        alias=slot.alias,
        desired=Desired.RUNNING,
        run=slot.run,
        launch=slot.launch,
        member=slot.member,
        job=slot.job,
    )


def not_found(alias: str) -> CotalError:
    return CotalError(Code.NOT_FOUND, f"no agent is named {alias}", "see `cotal ps --all`")


def next_run(
    alias: str,
    slot: Slot | None,
    spec: Spec | None,
    launch: Launch,
    member: Member | None,
    *,
    new_session: bool = False,
) -> Spec:
    _refuse_a_job(spec or slot)
    if member is not None and member.is_set_aside:
        member = member.model_copy(update={"resumes": False})
    run = 1 + max(slot.run if slot else 0, spec.run if spec else 0)
    # A name that was removed is as good as never used, though its slot is kept for a while.
    was_removed = spec is not None and spec.desired is Desired.REMOVED
    sessions_from = run if was_removed or new_session else spec.sessions_from if spec else None
    return Spec(
        alias=alias,
        desired=Desired.RUNNING,
        run=run,
        launch=launch,
        member=member,
        sessions_from=sessions_from if launch.keep_session else None,
    )


def _is_due(slot: Slot | None, spec: Spec) -> bool:
    return spec.desired is Desired.RUNNING and (slot is None or spec.run > slot.run)


def _is_running(seen: Observation, slot: Slot | None, spec: Spec) -> bool:
    """Return True if the agent runs or is about to, so that a new run would only restart it."""
    if _is_due(slot, spec):
        return True
    if spec.desired is not Desired.RUNNING or slot is None or slot.phase is Phase.RETIRED:
        return False
    seat_is_over = seen.seat is None or (isinstance(seen.seat, Seat) and seen.seat.fate is not None)
    # The slot is read first, so a provisioning one may not have had its seat yet.
    return slot.phase is Phase.PROVISIONING or not seat_is_over


def _seat_has_no_row(seen: Observation, slot: Slot | None, spec: Spec | None) -> bool:
    if not isinstance(seen.seat, Seat) or (spec is not None and _is_due(slot, spec)):
        return False
    return slot is None or (slot.lifecycle_uid != seen.seat.uid and spec is None)


def _refuse_a_job(row: Spec | Slot | None) -> None:
    """Raise for a job: only its queue may start it, and only its result may remove it."""
    if row is not None and row.job is not None:
        remedy = f"run `cotal cancel {row.job.run}`, or submit another with `cotal run`"
        raise CotalError(Code.REFUSED, f"{row.alias} is a job", remedy)


def _refuse_while_retiring(slot: Slot | None) -> None:
    if slot is not None and slot.phase is Phase.TERMINALIZING:
        raise _refused(slot.alias, "is still terminalizing: the name is free once it is retired")


def _refused(alias: str, why: str) -> CotalError:
    return CotalError(Code.REFUSED, f"{alias} {why}", f"see `cotal inspect {alias}`")
