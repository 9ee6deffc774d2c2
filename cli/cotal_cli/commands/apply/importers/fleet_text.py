"""Writes imported agents as a fleet file.

PyYAML is not used, because it quotes only for YAML 1.1: it leaves `1e3` and `0o7` bare, and a 1.2
reader takes those as numbers.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from cotal.manifest import load
from cotal.models.launch import Restart, StopSignal
from cotal.text import printable
from cotal_cli.commands.apply.importers.result import ImportedAgent, fleet_too_large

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


def _settings(agent: ImportedAgent) -> Iterator[str]:
    if isinstance(agent.command, str):
        yield f"command: {scalar(agent.command)}"
    else:
        yield f"command: [{', '.join(map(scalar, agent.command))}]"
    yield f"cwd: {scalar(agent.cwd)}"
    if agent.replicas is not None:
        yield f"replicas: {agent.replicas}"
    if agent.env_file is not None:
        yield f"envFile: {scalar(agent.env_file)}"
    if agent.env:
        yield "env:"
        yield from (f"  {scalar(name)}: {scalar(value)}" for name, value in agent.env.items())
    if agent.restart is not Restart.ALWAYS:
        yield f"restart: {agent.restart}"
    limit = agent.restart_limit
    if limit is not None:
        yield f"restartLimit: {{count: {limit.count}, window: {_duration(limit.window_ms)}}}"
    if agent.stop_signal is not StopSignal.TERM:
        yield f"stopSignal: {agent.stop_signal}"
    if agent.grace_ms is not None:
        yield f"grace: {_duration(agent.grace_ms)}"
    if agent.max_memory is not None:
        yield f"maxMemory: {scalar(agent.max_memory)}"
