"""How `ps` and `inspect` show a schedule's row. No I/O."""

from datetime import datetime

from cotal.models.agents import Agent, AgentDetail, State
from cotal.models.schedules import ScheduledRun, ScheduleStatus
from cotal.schedule import DEFAULT_ZONE, next_tick
from cotal_manager.features.schedules import rules
from cotal_manager.features.schedules.rows import RunNote, ScheduleRow
from cotal_manager.lifecycle.rows import Unreadable


def described(
    agent: Agent, status: ScheduleStatus, row: ScheduleRow | Unreadable | None, now: datetime
) -> Agent:
    """Add the next run and the latest ones. The state is `failed` for as long as the last has."""
    if isinstance(row, Unreadable):
        note = row.describe("the row of its schedule")
        return agent.model_copy(update={"state": State.UNKNOWN, "note": note})
    current = row.current if row else None
    finished = row.finished if row else []
    state = agent.state
    if state is State.EXITED and finished and rules.has_failed(finished[-1]):
        state = State.FAILED
    elif state is State.STOPPED and current is not None:
        state = State.STOPPING
    earlier = list(map(_shown, finished[:-1])) if isinstance(agent, AgentDetail) else None
    facts = {
        "next_run_at": _next_run(status, row, now) if agent.state is State.EXITED else None,
        "current_run": _shown(current) if current else None,
        "last_run": _shown(finished[-1]) if finished else None,
        "earlier_runs": earlier or None,
    }
    changes: dict[str, object] = {"state": state, "schedule": status.model_copy(update=facts)}
    if isinstance(agent, AgentDetail):
        changes["log_file"] = None  # Each run has its own.
    return agent.model_copy(update=changes)


def _next_run(status: ScheduleStatus, row: ScheduleRow | None, now: datetime) -> datetime | None:
    if row is not None:
        timing = row.timing.expression, row.timing.time_zone or DEFAULT_ZONE
        if timing == (status.expression, status.time_zone):
            return rules.next_due(row)
    return next_tick(status.expression, status.time_zone, now)


def _shown(note: RunNote) -> ScheduledRun:
    return ScheduledRun(**{name: getattr(note, name) for name in ScheduledRun.model_fields})
