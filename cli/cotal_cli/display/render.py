"""Prints tables and agents. Any text from an agent or a user goes through `printable`."""

import os
import shlex
import sys
from collections.abc import Iterable, Sequence

from cotal.models.agents import Agent, AgentDetail, SpecSummary
from cotal.models.launch import Liveness, Probe, RestartLimit, StopScope
from cotal.text import format_duration, format_size, printable
from cotal_cli.display import phrases, schedules

_GREEN, _YELLOW, _RED = "32", "33", "31"
_COLOURS = (
    dict.fromkeys(("running", "serving", "live", "succeeded", "passed", "met", "scheduled"), _GREEN)
    | dict.fromkeys(("starting", "backoff", "stopping", "unknown", "absent", "silent"), _YELLOW)
    | dict.fromkeys(
        (
            "failed",
            "not-serving",
            "refused",
            "expired",
            "evicted",
            "lost",
            "past-deadline",
            "missing",
        ),
        _RED,
    )
)


def table(rows: Sequence[Sequence[str]], coloured_column: int | None = None) -> None:
    """Print aligned columns. Nothing is wrapped or cut, so `grep` sees what a person sees."""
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


def agents(listed: Sequence[Agent], *, wide: bool = False, with_hosts: bool = False) -> None:
    """Print the table of `ps`. Its last columns are left out if no agent has them."""
    columns = phrases.COLUMNS | {"STATE": schedules.state} | (phrases.WIDE_COLUMNS if wide else {})
    if any(agent.schedule for agent in listed):
        columns |= schedules.COLUMNS
    if with_hosts:
        columns |= {"HOST": lambda agent: agent.host or ""}
    optional = {"ACTIVITY": phrases.activity, "CONDITION": phrases.conditions, "NOTE": _remarks}
    columns |= {label: cell for label, cell in optional.items() if any(map(cell, listed))}
    rows = [
        [cell(agent) or "-" * (label != "NOTE") for label, cell in columns.items()]
        for agent in listed
    ]
    table([list(columns), *rows], 1)


def _remarks(agent: Agent) -> str:
    return "; ".join(filter(None, (phrases.question(agent), phrases.note(agent))))


def outcome(listed: Iterable[Agent], *, with_hosts: bool = False) -> None:
    """Print one line for each agent that a command acted on."""
    for agent in listed:
        facts = (
            with_hosts and agent.pid and f"on {agent.host}",
            agent.pid and f"pid {agent.pid}",
            not agent.pid and phrases.last_exit(agent),
            schedules.summary(agent) or phrases.note(agent),
        )
        extra = ", ".join(fact for fact in facts if fact)
        state = schedules.state(agent)
        print(printable(f"{agent.name}: {state}" + (f" ({extra})" if extra else "")))


def details(listed: Sequence[AgentDetail]) -> None:
    for position, agent in enumerate(listed):
        print(end="\n" if position else "")
        _detail(agent)


def _detail(agent: AgentDetail) -> None:
    spec, operation, progress, usage = agent.spec, agent.operation, agent.progress, agent.usage
    load = f"{phrases.cpu(agent)} of a core, {phrases.memory(agent)}"
    rows = {
        "name": agent.name,
        "state": schedules.state(agent),
        "activity": phrases.activity_in_full(agent),
        "activity since": agent.activity and phrases.ago(agent.activity.since),
        **{c.kind.value: f"for {phrases.age(c.since)}: {c.detail}" for c in agent.conditions or ()},
        "note": None
        if agent.disposition or (agent.schedule and agent.state != "unknown")
        else phrases.note(agent.model_copy(update={"progress": None})),
        "phase": agent.phase,
        "cause": agent.cause,
        "operation": operation and operation.id,
        "step": agent.step,
        "blocker": agent.blocker,
        "disposition": agent.disposition and f"{agent.disposition}, after attempt {agent.attempts}",
        "next retry": agent.next_retry_at and phrases.due(agent.next_retry_at),
        "remedy": agent.remedy,
        "pid": agent.pid,
        "started": agent.started_at and phrases.ago(agent.started_at),
        "ready": phrases.ready(agent).replace("yes ", "for "),
        "connected": phrases.connected(agent).replace("yes ", "for "),
        "disconnected": phrases.disconnection(agent),
        "last output": agent.last_output_at and phrases.ago(agent.last_output_at),
        "progress": progress and f"{phrases.ago(progress.at)}: {progress.text}".removesuffix(": "),
        "usage": usage and f"{load}, processes: {usage.processes}",
        "restarts": str(agent.restarts),
        "last exit": phrases.last_exit(agent),
        "ended because": agent.last_exit and agent.last_exit.detail,
        "host": agent.host,
        "session": agent.session_id,
        "lifecycle": agent.lifecycle_uid,
        "actor": agent.actor,
    }
    if spec is not None:
        rows |= {
            "desired": f"{spec.desired} (run {spec.run})",
            "connector": spec.connector,
            "arguments" if spec.connector else "command": shlex.join(spec.command),
            "directory": spec.cwd,
            "fleet": spec.fleet,
            "after": _after(spec),
            "ready when": _probe(spec.ready) if spec.ready else None,
            "alive while": _liveness(spec.liveness) if spec.liveness else None,
            "memory ceiling": spec.max_memory_bytes and format_size(spec.max_memory_bytes),
            "cores": f"at most {spec.max_cpu:g}" if spec.max_cpu else None,
            "processes": spec.max_processes and f"at most {spec.max_processes}, with threads",
            "sandbox": spec.sandbox and "on",
            "writable": shlex.join(spec.writable or ()),
            "readable": shlex.join(spec.readable or ()),
            "stalled after": spec.stalled_after_ms
            and format_duration(spec.stalled_after_ms / 1000),
            "waiting when": shlex.join(spec.waiting_when or ()),
            "blocked when": shlex.join(spec.blocked_when or ()),
            "user": spec.user,
            "only on": spec.on,
            "needs labels": ",".join(f"{k}={v}" for k, v in (spec.labels or {}).items()),
            "needs free": spec.min_free_memory_bytes and format_size(spec.min_free_memory_bytes),
            "reschedule after": spec.reschedule_after_ms
            and format_duration(spec.reschedule_after_ms / 1000),
            "env files": " ".join(spec.env_files),
            "variables": " ".join(spec.env_names),
            "expands": spec.expand_env and "$NAME in the values of its variables",
            "sockets": shlex.join(spec.sockets or ()),
            "port": spec.port and f"{spec.port}, plus one for each earlier replica",
            "one-shot": spec.one_shot and "ready once it has exited 0",
            "streams": "terminal" if spec.tty else "pipes",
            "input": spec.empty_input and "empty",
            "clipboard": spec.clipboard and "it may write to a viewer's",
            "first prompt": spec.prompt,
            "folder": spec.trust_folder and "trusted without asking",
            "keeps session": spec.keep_session and "through restart, stop and start",
            "mcp": spec.mcp is False and "off",
            "restart": spec.restart,
            "restart limit": _limit(spec.restart_limit) if spec.restart_limit else None,
            "stop": _stop(spec),
            "publish": " ".join(spec.publish),
            "subscribe": " ".join(spec.subscribe),
            "uses buckets": " ".join(spec.buckets or ()),
            "uses streams": " ".join(spec.streams or ()),
            "queues": " ".join(spec.queues or ()),
            "may message": " ".join(spec.may_message or ()),
            "takes tasks": "any" if spec.takes_tasks is True else spec.takes_tasks,
            "capabilities": " ".join(spec.capabilities or ()),
            "description": spec.description,
            "claims": spec.resumes and "kept through a crash restart",
            "cleanup": spec.cleanup,
        }
    if agent.waiting_mail:
        rows["mail"] = f"{agent.waiting_mail} waiting; see `cotal inbox --of {agent.name}`"
    rows |= {"log": agent.log_file, "log bytes lost": agent.dropped_log_bytes}
    events = [
        ("" if n else "events", phrases.event_line(e)) for n, e in enumerate(agent.events or ())
    ]
    shown = [(label, str(value)) for label, value in rows.items() if value]
    shown[2:2] = schedules.details(agent.schedule) if agent.schedule else ()
    table(shown + events, 1)


def _after(spec: SpecSummary) -> str:
    names = " ".join(spec.after or ())
    return f"{names} (only until launched)" if names and spec.order_only else names


def _stop(spec: SpecSummary) -> str:
    whom = " to the main process" if spec.stop_scope is StopScope.MAIN else ""
    return f"{spec.stop_signal}{whom}, then {format_duration(spec.grace_ms / 1000)} of grace"


def _check(probe: Probe | Liveness) -> str | None:
    """Describe the kinds of probe that readiness and liveness share."""
    if probe.command is not None:
        return f"{shlex.join(probe.command)} succeeds"
    if probe.tcp is not None:
        return f"port {probe.tcp} is open"
    return probe.http and f"GET {probe.http} succeeds"


def _probe(probe: Probe) -> str:
    what = _check(probe)
    if probe.log is not None:
        what = f"its output has {shlex.quote(probe.log)}"
    elif probe.reported:
        what = "it reports so"
    elif probe.broker:
        what = "it is connected to the broker"
    return f"{what}, within {format_duration(probe.timeout_ms / 1000)}"


def _liveness(probe: Liveness) -> str:
    every = format_duration(probe.every_ms / 1000)
    return f"{_check(probe)}; asked every {every}, ended at failure {probe.failures}"


def _limit(limit: RestartLimit) -> str:
    return f"{limit.count} in {format_duration(limit.window_ms / 1000)}"
