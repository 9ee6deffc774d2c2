"""Converts a Procfile, with the `.env` file and the ports that foreman and honcho give it."""

import io
import re
from pathlib import Path

from dotenv.parser import parse_stream

from cotal.models.launch import RESERVED_VARIABLES, Restart
from cotal.text import quoted, read_text
from cotal_cli.commands.apply.importers.result import (
    ImportedAgent,
    ImportResult,
    Location,
    folder_of,
)

_ENTRY = re.compile(r"([\w.\u0300-\u036f-]+)\s*:\s*(.*)")
_FIRST_PORT = 5000
_PORT_STEP = 100
_LAST_PORT = 65535
# The manager reads no more than this of an `envFile`.
_MAX_ENV_BYTES = 64 * 1024


def read(path: Path, text: str, result: ImportResult) -> None:
    folder = folder_of(path)
    env_file = folder / ".env"
    # A virtualenv is often named `.env`, too.
    has_env = env_file.is_file()
    port = _first_port(env_file, result) if has_env else _FIRST_PORT
    options = folder / ".foreman"
    if options.is_file():
        result.note(Location(options, 1), ".foreman", "not read; set `replicas` and PORT yourself")
    seen: dict[str, int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        location, line = Location(path, number), line.strip()
        if not line or line.startswith(("#", "//")):
            continue
        entry = _ENTRY.fullmatch(line)
        if entry is None:
            result.note(location, "line", "skipped: it is not `name: command`")
            continue
        name, command = entry.groups()
        if not command or command.startswith("#"):
            raise location.error(f"{quoted(name)} has no command")
        if seen.setdefault(name, number) != number:
            raise location.error(f"{quoted(name)} appears twice, first on line {seen[name]}")
        if name == "release":
            result.note(
                location, name, "written as `restart: never`; the others do not wait for it"
            )
        if port > _LAST_PORT:
            result.note(location, f"{name}.PORT", f"not set: it would pass {_LAST_PORT}")
        result.add(
            ImportedAgent(
                name,
                location,
                command,
                str(folder),
                env={"PORT": str(port)} if port <= _LAST_PORT else {},
                env_file=str(env_file) if has_env else None,
                restart=Restart.NEVER if name == "release" else Restart.ALWAYS,
            )
        )
        port += _PORT_STEP


def _first_port(env_file: Path, result: ImportResult) -> int:
    port = _FIRST_PORT
    for binding in parse_stream(io.StringIO(read_text(env_file, _MAX_ENV_BYTES))):
        # The parser counts a statement from the blank lines before it.
        source = binding.original.string
        blank_lines = source[: len(source) - len(source.lstrip())].count("\n")
        location = Location(env_file, binding.original.line + blank_lines)
        if binding.error or (binding.key is not None and binding.value is None):
            result.note(location, "line", "not `NAME=value`; no agent starts until it is corrected")
        elif binding.key in RESERVED_VARIABLES:
            result.note(location, binding.key, "the manager sets this variable")
        elif binding.key == "PORT" and binding.value:
            port = location.integer("PORT", binding.value)
    return port
