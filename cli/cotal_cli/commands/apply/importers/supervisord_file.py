"""Parses supervisord's INI dialect and includes. `configparser` would lose the line numbers."""

import glob
import itertools
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from cotal.manifest.load import MAX_FILE_BYTES
from cotal.text import quoted, read_text
from cotal_cli.commands.apply.importers.result import ImportResult, Location, folder_of
from cotal_cli.commands.apply.importers.supervisord_values import Expander, IniValue

MAX_INCLUDES = 1000

_COMMENT = re.compile(r"(?:^|(?<=\s))[;#]")
_HEADER = re.compile(r"\[(.+)\]")
_SETTING = re.compile(r"([^=:]+)[=:](.*)")


@dataclass
class IniSection:
    location: Location
    values: dict[str, IniValue] = field(default_factory=dict)


def sections(
    path: Path, text: str, expander: Expander, result: ImportResult
) -> dict[str, IniSection]:
    found: dict[str, IniSection] = {}
    _parse(path, text, found, result)
    include = found.pop("include", None)
    if include is not None:
        files = include.values.pop("files", None)
        if files is None:
            raise include.location.error("[include] has no `files`")
        size = len(text)
        for included in _included(path, files, expander, result):
            more = read_text(included, MAX_FILE_BYTES)
            size += len(more)
            if size > MAX_FILE_BYTES:
                limit = f"{MAX_FILE_BYTES >> 20} MiB"
                raise files.location.too_large(f"with its includes, it passes the limit of {limit}")
            _parse(included, more, found, result)
        nested = found.pop("include", None)
        if nested is not None:
            result.note(nested.location, "include", "supervisord follows only the main file's")
        found["include"] = include
    return found


def _included(path: Path, files: IniValue, expander: Expander, result: ImportResult) -> list[Path]:
    paths: list[str] = []
    folder = glob.escape(str(files.here))
    patterns = files.text.split()
    too_many = files.location.too_large(f"[include] passes the limit of {MAX_INCLUDES} files")
    if len(patterns) > MAX_INCLUDES:
        raise too_many
    for typed in patterns:
        pattern = expander.expand(IniValue(files.key, typed, files.location, folder), {})
        matches = glob.iglob(os.path.join(folder, pattern))
        found = sorted(itertools.islice(matches, MAX_INCLUDES + 1))
        if not found:
            result.note(files.location, "include.files", f"no file matches {quoted(typed)}")
        paths += found
        if len(paths) > MAX_INCLUDES:
            raise too_many
    # `*.conf` often matches the main file too, and reading it again would say nothing new.
    own = os.path.realpath(path)
    return [
        Path(p) for p in dict.fromkeys(paths) if os.path.isfile(p) and os.path.realpath(p) != own
    ]


def _parse(path: Path, text: str, found: dict[str, IniSection], result: ImportResult) -> None:
    """Add a file's sections to `found`. Repeated sections are merged, and the later value wins."""
    here = str(folder_of(path))
    settings: list[tuple[str, str, Location, list[str]]] = []
    name: str | None = None
    open_indent: int | None = None
    for number, raw in enumerate(text.split("\n"), 1):
        line = _COMMENT.split(raw, maxsplit=1)[0].strip()
        if not line:
            if open_indent is not None and not raw.strip():
                settings[-1][3].append("")
            continue
        location, indent = Location(path, number), len(raw) - len(raw.lstrip())
        if open_indent is not None and indent > open_indent:
            settings[-1][3].append(line)
        elif header := _HEADER.match(line):
            name, open_indent = header[1], None
            found.setdefault(header[1], IniSection(location))
        elif name is None:
            raise location.error("this line comes before the first [section]")
        elif setting := _SETTING.fullmatch(line):
            settings.append((name, setting[1].strip().lower(), location, [setting[2].strip()]))
            open_indent = indent
        else:
            raise location.error(
                "this is not `key=value`; indent it if it continues the line above"
            )
    for owner, key, location, lines in settings:
        values = found[owner].values
        if key in values:
            result.note(
                values[key].location, f"{owner}.{key}", f"set again at {location}, which wins"
            )
        values[key] = IniValue(key, "\n".join(lines).strip(), location, here)
