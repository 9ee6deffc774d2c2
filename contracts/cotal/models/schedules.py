"""A schedule as `ps` and `inspect` show it."""

from cotal.models.base import Count, Time, Wire
from cotal.models.jobs import Outcome


class ScheduledRun(Wire):
    id: str
    """Use this with `gate`, `cancel`, `logs` and `history`."""
    submitted_at: Time
    finished_at: Time | None = None
    outcome: Outcome | None = None
    """This is None while the run is in progress."""
    code: int | None = None
    signal: str | None = None
    detail: str | None = None
    ran_ms: Count | None = None
    skipped_ticks: Count = 0
    """This many ticks were skipped because this run was still in progress."""


class ScheduleStatus(Wire):
    expression: str
    time_zone: str
    next_run_at: Time | None = None
    """This is None while the schedule is stopped."""
    current_run: ScheduledRun | None = None
    last_run: ScheduledRun | None = None
    """This is the latest run that has finished."""
    earlier_runs: list[ScheduledRun] | None = None
    """Only `inspect` has these, oldest first."""
