"""Converts a Procfile, with the `.env` file and the ports that foreman and honcho give it."""

import re
from pathlib import Path

from cotal.addresses import MAX_PORT
from cotal.manifest.load import MAX_FILE_BYTES
from cotal.models.launch import Restart
from cotal.text import quoted, read_text
from cotal_cli.commands.apply.importers import env_files, settings
from cotal_cli.commands.apply.importers.result import (
    ImportedAgent,
    ImportResult,
    Location,
    folder_of,
)
from cotal_cli.commands.apply.importers.settings import Setting

_ENTRY = re.compile(r"([\w.\u0300-\u036f-]+)\s*:\s*(.*)")
_FIRST_PORT = 5000
_PORT_STEP = 100
_RELEASE = "release"


def read(path: Path, text: str, result: ImportResult) -> None:
    folder = folder_of(path)
    options = _foreman_options(folder / ".foreman")
    env = env_files.inspect(_env_paths(folder, options, result), result)
    port = options.integer("port") or _port_in(env, result)
    counts = _formation(options)
    timeout_s = options.integer("timeout")
    grace_ms = timeout_s and result.grace_ms(options.location, "timeout", timeout_s * 1000)
    entries = _entries(path, text, result)
    for name, (location, command) in entries.items():
        is_release = name == _RELEASE
        # It is on Heroku that `release` has a meaning, and there no formation counts it.
        count = 1 if is_release or counts is None else counts.get(name, counts.get("all", 0))
        has_port = port + max(count, 1) - 1 <= MAX_PORT
        if not has_port:
            result.note(location, f"{name}.PORT", f"not set: it would pass {MAX_PORT}")
        if is_release:
            why = "the others wait for it, but new code in the same folder does not rerun it"
            result.note(location, name, f"{why}; run `cotal restart release` for that")
        result.add(
            ImportedAgent(
                name,
                location,
                command,
                str(folder),
                replicas=None if count == 1 else count,
                port=port if has_port else None,
                env_files=env.paths,
                expand_env=env.need_expansion,
                program=name,
                one_shot=is_release,
                restart=Restart.NEVER if is_release else Restart.ALWAYS,
                after=[_RELEASE] if _RELEASE in entries and not is_release else [],
                grace_ms=grace_ms,
            )
        )
        port += _PORT_STEP
    for key, unread in options.unread():
        result.note(unread.location, f".foreman.{key}", "not read, so it has no effect")


def _entries(path: Path, text: str, result: ImportResult) -> dict[str, tuple[Location, str]]:
    entries: dict[str, tuple[Location, str]] = {}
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
        if name in entries:
            first = entries[name][0].line
            raise location.error(f"{quoted(name)} appears twice, first on line {first}")
        entries[name] = (location, command)
    return entries


def _foreman_options(path: Path) -> Setting:
    text = read_text(path, MAX_FILE_BYTES) if path.is_file() else ""
    is_empty = not re.search(r"^\s*[^\s#-]", text, re.MULTILINE)
    return Setting(".foreman", Location(path, 1), {}) if is_empty else settings.parse(path, text)


def _env_paths(folder: Path, options: Setting, result: ImportResult) -> list[Path]:
    named = options.text("env")
    paths = [folder / name.strip() for name in (named or ".env").split(",")]
    if named and not all(map(Path.is_file, paths)):
        why = "a file that it names is missing; once that exists, add it to `envFile`"
        result.note(options["env"].location, ".foreman.env", why)
    return paths


def _port_in(env: env_files.EnvFiles, result: ImportResult) -> int:
    typed = env.values.get("PORT", "").strip()
    if re.fullmatch("[1-9][0-9]{0,4}", typed):
        return int(typed)
    if typed:
        result.note(env.locations["PORT"], "PORT", f"not a port, so they count from {_FIRST_PORT}")
    return _FIRST_PORT


def _formation(options: Setting) -> dict[str, int] | None:
    """Parse `all=1,web=2`, which says how many of each process foreman runs."""
    key = "formation" if options.has("formation") else "concurrency"
    typed = options.text(key)
    if typed is None:
        return None
    pairs = (pair.partition("=") for pair in "".join(typed.split()).split(",") if pair)
    return {name: options[key].location.integer(key, count) for name, _, count in pairs}
