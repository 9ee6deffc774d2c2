"""Which session of its tool a lifecycle resumes, and which it leaves to the next. No I/O.

While a lifecycle has a seat, the keeper knows the session, and the slot follows it for the sake of
a host that takes over. Retirement copies it once more before the seat's record is removed, since
there may have been no manager. The next launch reads it from the slot.
"""

import uuid
from typing import NamedTuple

from cotal_keeper.protocol import Seat
from cotal_manager.lifecycle.planner import run_goes_on
from cotal_manager.lifecycle.rows import Cause, Desired, Slot, Spec, ToolSession


class Choice(NamedTuple):
    """These are the new slot's `session` and `last_session`, and whether its tool resumes."""

    name: str | None
    last: ToolSession | None
    resumes: bool


def choose(before: Slot | None, spec: Spec) -> Choice:
    if spec.launch.connector is None:
        return Choice(None, None, resumes=False)
    left = _left_by(before) if before else None
    resumes = left is not None and _is_wanted(left, spec)
    name = left.name if left and resumes else str(uuid.uuid4())
    # Even a session that is not resumed is carried along, in case this launch cannot start.
    return Choice(name, left if left and left.id is not None else None, resumes)


def would_resume(slot: Slot, spec: Spec) -> str | None:
    """Return the id of the session that the launch after this retired slot would resume."""
    left = _left_by(slot)
    if left is None or not left.id or spec.desired is Desired.REMOVED:
        return None
    if spec.desired is not Desired.RUNNING or not run_goes_on(slot):
        spec = spec.model_copy(update={"run": max(spec.run, slot.run + 1)})
    return left.id if _is_wanted(left, spec) else None


def of_seat(slot: Slot, seat: Seat) -> ToolSession | None:
    """Return the slot's `last_session`, brought up to date with its seat."""
    if slot.session is None or seat.session is None:
        return slot.last_session
    return _of(slot, slot.session, seat.session)


def why_not_kept(slot: Slot) -> str | None:
    """Return why a new slot with `keepSession` does not resume the session before it, if so."""
    last, launch = slot.last_session, slot.launch
    if not launch.keep_session or last is None or not last.id or last.name == slot.session:
        return None
    why = "as was asked"
    if last.connector != launch.connector:
        why = f"which belongs to {last.connector}"
    elif last.cwd != launch.cwd:
        why = f"which belongs to {last.cwd}"
    return f"it gives up the session {last.id}, {why}"


def _left_by(slot: Slot) -> ToolSession | None:
    if slot.cause is Cause.CANNOT_START and slot.last_session is not None:
        return slot.last_session
    return None if slot.session is None else _of(slot, slot.session, slot.reported_session)


def _of(slot: Slot, name: str, reported: str | None) -> ToolSession:
    connector, cwd = str(slot.launch.connector), slot.launch.cwd
    return ToolSession(name=name, id=reported, connector=connector, cwd=cwd, run=slot.run)


def _is_wanted(session: ToolSession, spec: Spec) -> bool:
    if session.run >= spec.run:
        return spec.job is None
    # In another directory, one tool would not find the session, and another would work in the old.
    fits = (session.connector, session.cwd) == (spec.launch.connector, spec.launch.cwd)
    return bool(spec.launch.keep_session) and fits and session.run >= (spec.sessions_from or 0)
