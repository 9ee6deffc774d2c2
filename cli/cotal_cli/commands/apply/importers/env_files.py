"""Looks into the dotenv files that agents will get. Their values go into no warning."""

import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from dotenv.parser import parse_stream

from cotal import expansion
from cotal.models.launch import RESERVED_VARIABLES
from cotal.text import read_text
from cotal_cli.commands.apply.importers.result import ImportResult, Location

INHERITED = frozenset({"PATH", "HOME", "USER"})
"""Every agent has these."""

# The manager reads no more than this of an `envFile`.
_MAX_BYTES = 64 * 1024


@dataclass
class EnvFiles:
    paths: list[str] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)
    locations: dict[str, Location] = field(default_factory=dict)
    need_expansion: bool = False


def inspect(paths: Iterable[Path], result: ImportResult) -> EnvFiles:
    """Read those of the files that exist, and warn of each line that will not mean what it did."""
    found = EnvFiles()
    # A virtualenv is often named `.env`, too.
    for path in filter(Path.is_file, paths):
        found.paths.append(str(path))
        for line in parse_stream(io.StringIO(read_text(path, _MAX_BYTES))):
            # The parser counts a statement from the blank lines before it.
            source = line.original.string
            blank_lines = source[: len(source) - len(source.lstrip())].count("\n")
            location = Location(path, line.original.line + blank_lines)
            if line.key is not None and line.value is not None:
                if line.key in RESERVED_VARIABLES:
                    result.note(location, line.key, "the manager sets this variable, and wins")
                if not expansion.is_literal(line):
                    _check_references(line.key, line.value, location, found, result)
                found.values[line.key], found.locations[line.key] = line.value, location
            elif line.error or line.key is not None:
                why = "not `NAME=value`; no agent starts until it is corrected"
                result.note(location, "line", why)
    return found


def _check_references(
    name: str, value: str, location: Location, found: EnvFiles, result: ImportResult
) -> None:
    if "$(" in value or "`" in value:
        result.note(location, name, "a command in this value is not run: it stays as text")
    for reference in expansion.IN_FILE.finditer(value):
        other = reference["bare"] or reference["braced"]
        if other is None:
            continue
        # What follows the `$` is not shown, since it may be the end of a password.
        is_set = other in (name, "PWD") or other in found.values or other in INHERITED
        if is_set or reference["default"] is not None:
            found.need_expansion = True
            why = "its `$` is expanded at each launch; put the value in single quotes if it is text"
        else:
            why = "its `$` names no variable that an agent has; set that on an earlier line"
        result.note(location, name, why)
