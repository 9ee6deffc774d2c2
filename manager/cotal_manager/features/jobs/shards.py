"""What one shard needs, and how it has ended, as functions of what was just read. No I/O."""

from datetime import datetime
from enum import Enum, auto

from cotal.models.jobs import Outcome, Result
from cotal_manager.features.jobs.rows import Ending
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Cause, Desired, Slot, Unreadable

MAX_DETAIL_CHARACTERS = 300

_LOST = {
    Cause.ABANDONED: "its host fell silent, and was given up",
    Cause.HALTED: "its host was shut down",
}


class ShardNeed(Enum):
    START = auto()
    STOP = auto()
    PREVENT_LAUNCH = auto()
    """Write a retired slot. A launch that is under way anywhere then loses its compare-and-set."""
    FINISH = auto()


def is_over(slot: Slot | Unreadable | None) -> bool:
    """True if the slot is retired for good. A launch interrupted before any process is retried."""
    return isinstance(slot, Slot) and not slot.taken and slot.cause is not Cause.INTERRUPTED


def need(seen: Observation, *, may_start: bool, ending: Ending | None) -> ShardNeed | None:
    slot, spec = seen.slot, seen.spec
    if isinstance(slot, Unreadable) or isinstance(spec, Unreadable):
        return None
    if is_over(slot):
        return ShardNeed.FINISH
    if slot is not None and slot.taken:
        wanted = spec is not None and spec.desired is Desired.RUNNING
        return ShardNeed.STOP if ending is not None and wanted else None
    if not may_start or ending is not None or (spec and spec.desired is not Desired.RUNNING):
        return ShardNeed.PREVENT_LAUNCH
    return ShardNeed.START if spec is None else None


def result_of(slot: Slot, submitted_at: datetime, ending: Ending | None, *, held: bool) -> Result:
    """Return the result of a shard whose slot `is_over`."""
    if slot.finished_step is None:
        absent = Ending(outcome=Outcome.CANCELLED if held else Outcome.MISSING)
        return unlaunched(ending or absent, submitted_at, slot.created_at)
    outcome, detail = _outcome_of(slot, ending)
    how = slot.last_exit
    return Result(
        outcome=outcome,
        host=slot.host,
        code=how.code if how else None,
        signal=how.signal if how else None,
        detail=detail and detail[:MAX_DETAIL_CHARACTERS],
        waited_ms=milliseconds(submitted_at, slot.created_at),
        ran_ms=milliseconds(slot.created_at, how.at if how else slot.retired_at or slot.created_at),
    )


def _outcome_of(slot: Slot, ending: Ending | None) -> tuple[Outcome, str | None]:
    if slot.succeeded:
        return Outcome.SUCCEEDED, None
    if slot.cause is Cause.FINISHED and slot.last_exit and slot.last_exit.cause == "deadline":
        return Outcome.PAST_DEADLINE, slot.detail
    if slot.cause in (Cause.FINISHED, Cause.CANNOT_START):
        return Outcome.FAILED, slot.detail
    if slot.cause is Cause.STOPPED:
        return (ending.outcome, ending.detail) if ending else (Outcome.CANCELLED, None)
    return Outcome.LOST, _LOST.get(slot.cause or Cause.LOST, "its keeper or its machine died")


def unlaunched(ending: Ending, submitted_at: datetime, now: datetime) -> Result:
    waited_ms = milliseconds(submitted_at, now)
    return Result(outcome=ending.outcome, detail=ending.detail, waited_ms=waited_ms)


def verdict(results: list[Result | None]) -> Outcome:
    """Return success only if every shard succeeded, and otherwise the first other outcome."""
    outcomes = (result.outcome if result else Outcome.MISSING for result in results)
    return next((o for o in outcomes if o is not Outcome.SUCCEEDED), Outcome.SUCCEEDED)


def milliseconds(start: datetime, end: datetime) -> int:
    """Return the time between the two, at least 0, since they may be from different clocks."""
    return max(0, round((end - start).total_seconds() * 1000))
