"""Short phrases for tables and messages. The caller must pass them through `printable`."""

import math
from collections.abc import Callable
from datetime import UTC, datetime

from cotal.models.agents import ActivityState, Agent
from cotal.models.history import Event
from cotal.models.roster import Colleague
from cotal.models.status import StoreLoss
from cotal.models.tasks import Task
from cotal.text import format_duration, format_exit, format_size

Cell = Callable[[Agent], str]

_QUESTION_WIDTH = 120


def age(moment: datetime | None) -> str:
    return format_duration(int(_age_s(moment))) if moment else ""


def ago(moment: datetime) -> str:
    return f"{age(moment)} ago"


def due(moment: datetime) -> str:
    wait_s = -_age_s(moment)
    return f"in {format_duration(math.ceil(wait_s))}" if wait_s > 0 else "overdue"


def _age_s(moment: datetime) -> float:
    return (datetime.now(UTC) - moment).total_seconds()


def store_loss(found: StoreLoss) -> str:
    rest = (
        f"waiting for {', '.join(found.awaiting)}"
        if found.awaiting
        else "every host has rebuilt its rows"
    )
    return f"{found.what}, {ago(found.at)}; {rest}"


def last_exit(agent: Agent) -> str:
    status = agent.last_exit
    if status is None:
        return ""
    how = format_exit(status.code, status.signal)
    return f"{f'{status.cause} ({how})' if status.cause else how}, {ago(status.at)}"


def event_details(event: Event) -> str:
    """Describe everything about an event except its time, host, agent and kind."""
    facts = (
        event.signal or (event.code is not None and f"code {event.code}"),
        event.pid and f"pid {event.pid}",
        event.restarts and f"restart {event.restarts}",
        event.run and f"run {event.run}",
        event.alias and event.cause != "exited" and event.cause,
        event.detail,
        event.requester and f"`{event.command}` by {event.requester}",
        event.unproved and "unproved",
    )
    return ", ".join(fact for fact in facts if fact)


def event_line(event: Event) -> str:
    facts = event_details(event)
    return f"{ago(event.at)}: {event.kind}" + (f" ({facts})" if facts else "")


def ready(agent: Agent) -> str:
    return _yes_or_no(agent.ready, agent.ready_at)


def connected(agent: Agent) -> str:
    return (
        "unknown"
        if agent.pid and agent.connected is None
        else _yes_or_no(agent.connected, agent.connected_at)
    )


def _yes_or_no(fact: bool | None, moment: datetime | None) -> str:
    return "" if fact is None else f"yes {age(moment)}".rstrip() if fact else "no"


def activity(agent: Agent | Colleague) -> str:
    return f"{_activity_and_kind(agent)} {age(agent.activity.since)}" if agent.activity else ""


def activity_in_full(agent: Agent) -> str:
    if agent.activity is None:
        return ""
    is_question = agent.activity.state is ActivityState.BLOCKED
    question = f", question {agent.activity.id}" if is_question else ""
    return f"{_activity_and_kind(agent)}{question}: {_detail(agent)}".removesuffix(": ")


def _activity_and_kind(agent: Agent | Colleague) -> str:
    if agent.activity is None or agent.activity.kind is None:
        return agent.activity.state if agent.activity else ""
    return f"{agent.activity.state} ({agent.activity.kind})"


def _detail(agent: Agent) -> str:
    return (agent.activity and agent.activity.detail) or ""


def needs_a_person(agent: Agent) -> bool:
    stuck = (ActivityState.BLOCKED, ActivityState.ERROR)
    return agent.activity is not None and agent.activity.state in stuck


def question(agent: Agent) -> str:
    """Return what the agent asks, or its error, on one line. A cut says where the rest is."""
    text = " ".join(_detail(agent).split()) if needs_a_person(agent) else ""
    return text if len(text) <= _QUESTION_WIDTH else f"{text[:_QUESTION_WIDTH]}... (see `inspect`)"


def last_active(agent: Agent) -> str:
    moments = filter(None, (agent.last_output_at, agent.progress.at if agent.progress else None))
    latest = max(moments, default=None)
    return ago(latest) if latest else ""


def cpu(agent: Agent) -> str:
    return f"{agent.usage.cpu_percent:.0f}%" if agent.usage else ""


def memory(agent: Agent) -> str:
    return format_size(agent.usage.memory_bytes) if agent.usage else ""


def conditions(agent: Agent) -> str:
    shown = [f"{c.kind} {age(c.since)}" for c in agent.conditions or ()]
    if agent.disconnected_at:
        or_longer = "+" if agent.disconnected_earliest_at else ""
        shown.append(f"disconnected {age(agent.disconnected_at)}{or_longer}")
    return ", ".join(shown)


def disconnection(agent: Agent) -> str:
    if agent.disconnected_earliest_at:
        return f"for between {age(agent.disconnected_at)} and {age(agent.disconnected_earliest_at)}"
    return f"for {age(agent.disconnected_at)}" if agent.disconnected_at else ""


def note(agent: Agent) -> str:
    next_start = f"next start {due(agent.next_start_at)}" if agent.next_start_at else None
    progress = f"reports: {agent.progress.text}" if agent.progress and agent.progress.text else None
    return "; ".join(filter(None, (agent.note, next_start, progress)))


COLUMNS: dict[str, Cell] = {
    "NAME": lambda agent: agent.name,
    "STATE": lambda agent: agent.state,
    "PID": lambda agent: str(agent.pid or ""),
    "UPTIME": lambda agent: age(agent.started_at),
    "RESTARTS": lambda agent: str(agent.restarts),
    "LAST EXIT": last_exit,
}
WIDE_COLUMNS: dict[str, Cell] = {
    "READY": ready,
    "CONNECTED": connected,
    "ACTIVE": last_active,
    "CPU": cpu,
    "MEMORY": memory,
}


def verdict(given: str) -> str:
    return given.replace("-", " ")


def _review_tag(task: Task) -> str:
    if task.sent_back:
        return "(in review again) " if task.state == "done" else "(sent back) "
    return f"({verdict(task.verdict)}) " if task.verdict == "changes-wanted" else ""


TASK_COLUMNS: dict[str, Callable[[Task], str]] = {
    "TASK": lambda task: task.id,
    "STATE": lambda task: task.state,
    "BY": lambda task: task.holder or task.done_by or task.kept_for or "",
    "GROUP": lambda task: task.group or "",
    "NEEDS": lambda task: ",".join(task.needs),
    "AGE": lambda task: age(task.created_at),
    "TITLE": lambda task: _review_tag(task) + task.title,
}


def unconfirmed(servers: list[str]) -> str:
    return (
        f"revocations are unconfirmed on {', '.join(servers)}, which did not answer; "
        "a server gets them when it is back"
    )
