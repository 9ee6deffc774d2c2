"""The phrases for a schedule. The caller must pass them through `printable`."""

from collections.abc import Iterator

from cotal.models.agents import Agent, State
from cotal.models.jobs import Outcome
from cotal.models.schedules import ScheduledRun, ScheduleStatus
from cotal.text import format_duration, format_exit
from cotal_cli.display import phrases

SCHEDULED = "scheduled"


def state(agent: Agent) -> str:
    """Return the agent's state, or `scheduled`, which the JSON cannot have as a state."""
    if agent.schedule is None:
        return agent.state
    tries_again = agent.state is State.FAILED and agent.schedule.current_run is not None
    return SCHEDULED if agent.state is State.EXITED or tries_again else agent.state


def next_run(agent: Agent) -> str:
    at = agent.schedule.next_run_at if agent.schedule else None
    return phrases.due(at) if at else ""


def last_run(agent: Agent) -> str:
    """Describe the last run that has finished, and any that is in progress."""
    if (schedule := agent.schedule) is None:
        return ""
    last, current = schedule.last_run, schedule.current_run
    facts = (
        f"{_outcome(last)}, {phrases.ago(last.finished_at or last.submitted_at)}" if last else "",
        f"in progress for {phrases.age(current.submitted_at)}" if current else "",
        _skipped(current) or _skipped(last),
    )
    return "; ".join(filter(None, facts))


def summary(agent: Agent) -> str:
    """Say in one phrase what is to come and what has been. It is empty for any other agent."""
    if (schedule := agent.schedule) is None:
        return ""
    last, current = schedule.last_run, schedule.current_run
    facts = (
        f"{current.id} is in progress" if current else "",
        next_run(agent) and f"next run {next_run(agent)}",
        f"last run {_outcome(last)}" if last else "",
        _skipped(current) or _skipped(last),
    )
    return ", ".join(filter(None, facts))


def details(schedule: ScheduleStatus) -> Iterator[tuple[str, str]]:
    """Yield the rows that `inspect` has for a schedule."""
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError  # `ps` does not pay for this.

    yield "schedule", f"{schedule.expression} ({schedule.time_zone})"
    if (at := schedule.next_run_at) is not None:
        try:
            local = at.astimezone(ZoneInfo(schedule.time_zone))
        except ZoneInfoNotFoundError:  # This machine need not be one of the fleet's.
            local = at
        yield "next run", f"{phrases.due(at)}, at {local:%Y-%m-%d %H:%M:%S %Z}"
    runs = (*(schedule.earlier_runs or ()), schedule.last_run, schedule.current_run)
    for position, run in enumerate(filter(None, runs)):
        took = run.ran_ms is not None and f"ran {format_duration(run.ran_ms / 1000)}"
        facts = (_outcome(run), run.detail, took, _skipped(run))
        line = f"{phrases.ago(run.submitted_at)}: {run.id} " + ", ".join(f for f in facts if f)
        yield "" if position else "runs", line


def _outcome(run: ScheduledRun) -> str:
    if run.outcome is Outcome.FAILED and (run.code is not None or run.signal):
        return f"failed ({format_exit(run.code, run.signal)})"
    return run.outcome or "is in progress"


def _skipped(run: ScheduledRun | None) -> str:
    count = run.skipped_ticks if run else 0
    return f"{count} tick{'s' * (count > 1)} skipped" if count else ""


COLUMNS: dict[str, phrases.Cell] = {"NEXT RUN": next_run, "LAST RUN": last_run}
