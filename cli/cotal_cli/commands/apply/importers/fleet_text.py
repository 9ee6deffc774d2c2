"""Writes imported agents as a fleet file.

PyYAML is not used, because it quotes only for YAML 1.1: it leaves `1e3` and `0o7` bare, and a 1.2
reader takes those as numbers.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from cotal.manifest import load
from cotal.models.launch import Restart, StopScope, StopSignal
from cotal.text import printable
from cotal_cli.commands.apply.importers import late_values
from cotal_cli.commands.apply.importers.result import ImportedAgent, ImportedProbe, fleet_too_large

_HEADER = "apiVersion: cotal/v1\nkind: Fleet\nagents:\n"
_PLAIN = re.compile(r"[A-Za-z/][A-Za-z0-9_./-]*")
_KEYWORDS = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}


def fleet_file(agents: dict[str, ImportedAgent]) -> str:
    """Return the text. If `apply` would refuse it, raise an error that points into the source."""
    lines, size = _HEADER.splitlines(), len(_HEADER)
    owners = [next(iter(agents.values()))] * len(lines)
    for alias, agent in agents.items():
        for line in (f"  {scalar(alias)}:", *(f"    {line}" for line in _settings(agent))):
            lines.append(line)
            owners.append(agent)
            size += len(line.encode()) + 1
            if size > load.MAX_FILE_BYTES:
                raise fleet_too_large(agent.location)
    text = "\n".join(lines) + "\n"
    try:
        load.parse(text, Path("fleet"))
    except load.InvalidFile as error:
        number, what = error.problems[0]
        raise owners[min(number, len(owners)) - 1].location.error(printable(what)) from None
    return text


def scalar(text: str) -> str:
    if _PLAIN.fullmatch(text) and text.lower() not in _KEYWORDS:
        return text
    if text.isprintable() and "'" not in text and ('"' in text or "\\" in text):
        return f"'{text}'"
    return '"' + "".join(map(_escaped, text)) + '"'


def _escaped(character: str) -> str:
    if character in _ESCAPES or character.isprintable():
        return _ESCAPES.get(character, character)
    point = ord(character)
    return f"\\u{point:04x}" if point <= 0xFFFF else f"\\U{point:08x}"


def _duration(milliseconds: int) -> str:
    return f"{milliseconds}ms" if milliseconds % 1000 else f"{milliseconds // 1000}s"


def _value(value: str | list[str]) -> str:
    return scalar(value) if isinstance(value, str) else f"[{', '.join(map(scalar, value))}]"


def _probe(probe: ImportedProbe) -> str:
    parts = [f"{probe.kind}: {_value(probe.target)}"]
    if probe.every_ms is not None:
        parts.append(f"every: {_duration(probe.every_ms)}")
    if probe.timeout_ms is not None:
        parts.append(f"timeout: {_duration(probe.timeout_ms)}")
    if probe.failures is not None:
        parts.append(f"failures: {probe.failures}")
    return f"{{{', '.join(parts)}}}"


def _settings(agent: ImportedAgent) -> Iterator[str]:
    expands = agent.expand_env or bool(late_values.names_in(agent.env.values()))
    runs_to_its_end = agent.one_shot or agent.schedule is not None
    usual_restart = Restart.NEVER if runs_to_its_end else Restart.ALWAYS
    limit, files = agent.restart_limit, agent.env_files
    # None, and whatever else is false, stands for a key's default.
    values = {
        "description": agent.description and scalar(agent.description),
        "command": _value(agent.command),
        "cwd": scalar(agent.cwd),
        "user": agent.user and scalar(agent.user),
        "tty": agent.tty and "true",
        "replicas": agent.replicas is not None and str(agent.replicas),
        "port": agent.port,
        "sockets": agent.sockets and _value(agent.sockets),
        "oneShot": agent.one_shot and "true",
        "schedule": agent.schedule and scalar(agent.schedule),
        "timeZone": agent.time_zone and scalar(agent.time_zone),
        "after": agent.after and _value(agent.after),
        "orderOnly": agent.after and agent.order_only and "true",
        "ready": agent.ready and _probe(agent.ready),
        "liveness": agent.liveness and _probe(agent.liveness),
        "restart": agent.restart is not usual_restart and agent.restart,
        "restartLimit": limit and f"{{count: {limit.count}, window: {_duration(limit.window_ms)}}}",
        "stopSignal": agent.stop_signal is not StopSignal.TERM and agent.stop_signal,
        "stopScope": agent.stop_scope is not StopScope.TREE and agent.stop_scope,
        "grace": agent.grace_ms is not None and _duration(agent.grace_ms),
        "maxMemory": agent.max_memory and scalar(agent.max_memory),
        "envFile": files and _value(files[0] if len(files) == 1 else files),
        "expandEnv": expands and "true",
    }
    yield from (f"{key}: {value}" for key, value in values.items() if value)
    if agent.env:
        yield "env:"
    for name, value in agent.env.items():
        yield f"  {scalar(name)}: {scalar(late_values.for_expand_env(value) if expands else value)}"
