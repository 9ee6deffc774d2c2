"""A schedule's row: how far its ticks have been dealt with, and its latest runs."""

from pydantic import Field

from cotal.models.base import Count, Time
from cotal.models.schedules import ScheduledRun
from cotal_manager.lifecycle.rows import Asked, Row, RowPart
from cotal_manager.store.table import TableKind


class Timing(RowPart):
    """The part of a spec whose change makes ticks count from that moment on."""

    expression: str
    time_zone: str | None = None
    spec_run: Count
    """It rises when a stopped schedule is started, so the time in between is not caught up."""


class RunNote(ScheduledRun, RowPart):
    number: Count
    """The schedule's runs are counted from 1."""
    asked: Asked | None = None
    """Who asked for the run, if it was not a tick's."""


class ScheduleRow(Row):
    timing: Timing
    through: Time
    """No tick up to this time will run."""
    clock: str
    """The instance from whose clock `through` was read."""
    loss: str | None = None
    """The id of the store's latest loss of data that this row has allowed for."""
    runs: list[RunNote] = Field(default_factory=list)
    """The runs that are kept, oldest first. Only the last can be unfinished."""

    @property
    def current(self) -> RunNote | None:
        return self.runs[-1] if self.runs and self.runs[-1].outcome is None else None

    @property
    def finished(self) -> list[RunNote]:
        return self.runs[:-1] if self.current else self.runs


SCHEDULES = TableKind("schedule", ScheduleRow, replaceable=True)
