"""Agents as text. Whatever came from an agent or a user goes through `printable`."""

import math
import os
import shlex
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from cotal.models.agents import Agent, AgentDetail, Exit
from cotal.models.launch import Probe, RestartLimit
from cotal.text import format_duration, printable

_GREEN, _YELLOW, _RED = "32", "33", "31"
_COLOURS = (
    dict.fromkeys(("running", "serving"), _GREEN)
    | dict.fromkeys(("starting", "backoff", "stopping", "unknown", "absent"), _YELLOW)
    | dict.fromkeys(("failed", "not-serving", "refused"), _RED)
)


def table(rows: Sequence[Sequence[str]], coloured_column: int | None = None) -> None:
    """Nothing is wrapped or cut, so that `grep` and `awk` see what a person sees."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    in_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    lines = []
    for row in cells:
        padded = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        if in_colour and coloured_column is not None and row[coloured_column] in _COLOURS:
            colour = _COLOURS[row[coloured_column]]
            padded[coloured_column] = f"\x1b[{colour}m{padded[coloured_column]}\x1b[0m"
        lines.append("  ".join(padded).rstrip())
    print("\n".join(lines))


def agents(listed: Sequence[Agent]) -> None:
    rows = [
        (
            agent.name,
            agent.state,
            str(agent.pid or "-"),
            format_duration(int(_age_s(agent.started_at))) if agent.started_at else "-",
            str(agent.restarts),
            _exit(agent.last_exit) or "-",
            _note(agent),
        )
        for agent in listed
    ]
    note = "NOTE" if any(row[-1] for row in rows) else ""
    table([("NAME", "STATE", "PID", "UPTIME", "RESTARTS", "LAST EXIT", note), *rows], 1)


def outcome(listed: Iterable[Agent]) -> None:
    """One line for each agent that a command acted on."""
    for agent in listed:
        facts = (
            agent.pid and f"pid {agent.pid}",
            not agent.pid and _exit(agent.last_exit),
            _note(agent),
        )
        extra = ", ".join(fact for fact in facts if fact)
        print(printable(f"{agent.name}: {agent.state}" + (f" ({extra})" if extra else "")))


def details(listed: Sequence[AgentDetail]) -> None:
    for position, agent in enumerate(listed):
        print(end="\n" if position else "")
        _detail(agent)


def _detail(agent: AgentDetail) -> None:
    spec, operation = agent.spec, agent.operation
    rows = {
        "name": agent.name,
        "state": agent.state,
        "note": None if agent.disposition else _note(agent),
        "phase": agent.phase,
        "cause": agent.cause,
        "operation": operation and operation.id,
        "step": agent.step,
        "blocker": agent.blocker,
        "disposition": agent.disposition and f"{agent.disposition}, after attempt {agent.attempts}",
        "next retry": agent.next_retry_at and due(agent.next_retry_at),
        "remedy": agent.remedy,
        "pid": agent.pid,
        "started": agent.started_at and when(agent.started_at),
        "restarts": str(agent.restarts),
        "last exit": _exit(agent.last_exit),
        "host": agent.host,
        "lifecycle": agent.lifecycle_uid,
        "actor": agent.actor,
    }
    if spec is not None:
        rows |= {
            "desired": f"{spec.desired} (run {spec.run})",
            "command": shlex.join(spec.command),
            "directory": spec.cwd,
            "fleet": spec.fleet,
            "after": " ".join(spec.after or ()),
            "ready when": _probe(spec.ready) if spec.ready else None,
            "env files": " ".join(spec.env_files),
            "variables": " ".join(spec.env_names),
            "streams": "terminal" if spec.tty else "pipes",
            "restart": spec.restart,
            "restart limit": _limit(spec.restart_limit) if spec.restart_limit else None,
            "stop": f"{spec.stop_signal}, then {format_duration(spec.grace_ms / 1000)} of grace",
            "publish": " ".join(spec.publish),
            "subscribe": " ".join(spec.subscribe),
            "cleanup": spec.cleanup,
        }
    rows |= {"log": agent.log_file, "log bytes lost": agent.dropped_log_bytes}
    table([(label, str(value)) for label, value in rows.items() if value], 1)


def _probe(probe: Probe) -> str:
    what = "it is connected to the broker"
    if probe.log is not None:
        what = f"its output has {shlex.quote(probe.log)}"
    elif probe.command is not None:
        what = f"{shlex.join(probe.command)} succeeds"
    elif probe.tcp is not None:
        what = f"port {probe.tcp} is open"
    return f"{what}, within {format_duration(probe.timeout_ms / 1000)}"


def _limit(limit: RestartLimit) -> str:
    return f"{limit.count} in {format_duration(limit.window_ms / 1000)}"


def when(moment: datetime) -> str:
    return f"{format_duration(round(_age_s(moment)))} ago"


def due(moment: datetime) -> str:
    wait_s = -_age_s(moment)
    return f"in {format_duration(math.ceil(wait_s))}" if wait_s > 0 else "overdue"


def _age_s(moment: datetime) -> float:
    return (datetime.now(UTC) - moment).total_seconds()


def _exit(status: Exit | None) -> str | None:
    if status is None:
        return None
    return f"{status.signal or f'code {status.code}'}, {when(status.at)}"


def _note(agent: Agent) -> str:
    next_start = agent.next_start_at and f"next start {due(agent.next_start_at)}"
    return "; ".join(part for part in (agent.note, next_start) if part)
