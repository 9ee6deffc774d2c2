"""When a schedule is due, and each change that its row can undergo. No I/O."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from cotal.models.agents import Phase
from cotal.models.jobs import Outcome, Result
from cotal.schedule import next_tick
from cotal_keeper.protocol import Seat
from cotal_manager.features.jobs.shards import is_over
from cotal_manager.features.schedules.rows import RunNote, ScheduleRow, Timing
from cotal_manager.lifecycle.hosts import HostsView
from cotal_manager.lifecycle.ids import new_id
from cotal_manager.lifecycle.planner import NoAnswer, Observation
from cotal_manager.lifecycle.rows import Asked, Desired, Slot, Spec, Unreadable
from cotal_manager.store.rows import Loss

KEPT_RUNS = 20
KEPT_FAILURES = 10
"""This many of the latest failed runs are kept, however many have succeeded since."""

CLOCK_CORRECTION = timedelta(hours=3)
"""A clock that goes back by more than this is taken to have been wrong, as in Debian's cron."""


@dataclass(frozen=True)
class Moment:
    """What a manager knows, besides the rows, when it looks at a schedule."""

    now: datetime
    hosts: HostsView
    loss: Loss | None
    """The store's latest loss of writes that had been acknowledged."""

    @property
    def loss_id(self) -> str | None:
        return self.loss.id if self.loss else None


def is_schedule(spec: Spec | Unreadable | None) -> bool:
    """True if the spec is that of a schedule which has not been removed."""
    kept = isinstance(spec, Spec) and spec.desired is not Desired.REMOVED
    return kept and isinstance(spec, Spec) and spec.launch.schedule is not None


def timing_of(spec: Spec | Unreadable | None) -> Timing | None:
    """Return when the spec ticks, or None if it is no schedule or is stopped."""
    if not isinstance(spec, Spec) or spec.desired is not Desired.RUNNING:
        return None
    if (expression := spec.launch.schedule) is None:
        return None
    return Timing(expression=expression, time_zone=spec.launch.time_zone, spec_run=spec.run)


def next_due(row: ScheduleRow) -> datetime | None:
    return next_tick(row.timing.expression, row.timing.time_zone, row.through)


def aligned(row: ScheduleRow | None, timing: Timing, moment: Moment) -> ScheduleRow:
    """Return the row that fits the spec, the clock and the store. Mostly that is the same row."""
    now, me = moment.now, moment.hosts.me
    if row is None:
        return ScheduleRow(timing=timing, through=now, clock=me, loss=moment.loss_id)
    if row.timing != timing:
        row = _passed(row, now, me).model_copy(update={"timing": timing})
    if moment.loss is not None and row.loss != moment.loss.id:
        row = _passed(row, moment.loss.at, me).model_copy(update={"loss": moment.loss.id})
    # Another host whose clock is still ahead would catch up again each time that this was undone.
    ours_to_correct = row.clock == me or row.clock not in moment.hosts.live
    if row.through - now > CLOCK_CORRECTION and ours_to_correct:
        row = row.model_copy(update={"through": now, "clock": me})
    return row


def ticked(row: ScheduleRow, moment: Moment) -> ScheduleRow:
    """Deal with all ticks that are due: by one new run, or by none if one is in progress."""
    row = _passed(row, moment.now, moment.hosts.me)
    if (current := row.current) is None:
        return with_run(row, new_id("run", moment.now), moment.now)
    return _with_current(row, current, skipped_ticks=current.skipped_ticks + 1)


def with_run(row: ScheduleRow, run: str, at: datetime, asked: Asked | None = None) -> ScheduleRow:
    number = row.runs[-1].number + 1 if row.runs else 1
    note = RunNote(id=run, number=number, submitted_at=at, asked=asked)
    return row.model_copy(update={"runs": [*row.runs, note]})


def with_result(row: ScheduleRow, current: RunNote, result: Result, at: datetime) -> ScheduleRow:
    """Record how the current run has ended, and leave out the runs that are no longer kept."""
    facts = {name: value for name, value in result if name in RunNote.model_fields}
    runs = _with_current(row, current, finished_at=at, **facts).runs
    failures = [run for run in runs if has_failed(run)]
    kept = {run.id for run in (*runs[-KEPT_RUNS:], *failures[-KEPT_FAILURES:])}
    return row.model_copy(update={"runs": [run for run in runs if run.id in kept]})


def may_have_ended(job: Observation) -> bool:
    """True if a job that has no result yet is over or ending, or its keeper has yet to be asked."""
    slot, seat = job.slot, job.seat
    if not isinstance(slot, Slot) or not slot.taken:
        return is_over(slot)
    if slot.phase is Phase.TERMINALIZING or seat is NoAnswer.NOT_YET:
        return True
    if isinstance(seat, Seat):
        return seat.fate is not None
    return seat is None and slot.phase is Phase.ACTIVE


def has_failed(run: RunNote) -> bool:
    return run.outcome not in (None, Outcome.SUCCEEDED, Outcome.CANCELLED)


def _passed(row: ScheduleRow, time: datetime, clock: str) -> ScheduleRow:
    """Move the row's time on. It does not go back, or a tick could run again."""
    return row.model_copy(update={"through": time, "clock": clock}) if time > row.through else row


def _with_current(row: ScheduleRow, current: RunNote, **changes: object) -> ScheduleRow:
    return row.model_copy(update={"runs": [*row.finished, current.model_copy(update=changes)]})
