"""supervisord's INI dialect and its includes. `configparser` keeps no lines, so it is not used."""

import glob
import itertools
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from cotal.manifest.load import MAX_FILE_BYTES
from cotal.text import quoted, read_text
from cotal_cli.commands.apply.importers.result import Place, Result, folder_of
from cotal_cli.commands.apply.importers.supervisord_values import Expander, Value

MAX_INCLUDES = 1000

_COMMENT = re.compile(r"(?:^|(?<=\s))[;#]")
_HEADER = re.compile(r"\[(.+)\]")
_SETTING = re.compile(r"([^=:]+)[=:](.*)")


@dataclass
class Section:
    place: Place
    values: dict[str, Value] = field(default_factory=dict)


def sections(path: Path, text: str, expander: Expander, result: Result) -> dict[str, Section]:
    found: dict[str, Section] = {}
    _parse(path, text, found, result)
    if (include := found.pop("include", None)) is not None:
        if (files := include.values.pop("files", None)) is None:
            raise include.place.error("[include] has no `files`")
        size = len(text)
        for included in _included(path, files, expander, result):
            more = read_text(included, MAX_FILE_BYTES)
            if (size := size + len(more)) > MAX_FILE_BYTES:
                limit = f"{MAX_FILE_BYTES >> 20} MiB"
                raise files.place.too_large(f"with its includes, it passes the limit of {limit}")
            _parse(included, more, found, result)
        if (nested := found.pop("include", None)) is not None:
            result.note(nested.place, "include", "supervisord follows only the main file's")
        found["include"] = include
    return found


def _included(path: Path, files: Value, expander: Expander, result: Result) -> list[Path]:
    paths: list[str] = []
    folder = glob.escape(str(files.here))
    patterns = files.text.split()
    too_many = files.place.too_large(f"[include] passes the limit of {MAX_INCLUDES} files")
    if len(patterns) > MAX_INCLUDES:
        raise too_many
    for typed in patterns:
        pattern = expander.expand(Value(files.key, typed, files.place, folder), {})
        matches = glob.iglob(os.path.join(folder, pattern))
        found = sorted(itertools.islice(matches, MAX_INCLUDES + 1))
        if not found:
            result.note(files.place, "include.files", f"no file matches {quoted(typed)}")
        if len(paths := paths + found) > MAX_INCLUDES:
            raise too_many
    # `*.conf` often matches the main file too, and reading it again would say nothing new.
    own = os.path.realpath(path)
    return [
        Path(p) for p in dict.fromkeys(paths) if os.path.isfile(p) and os.path.realpath(p) != own
    ]


def _parse(path: Path, text: str, found: dict[str, Section], result: Result) -> None:
    """A section that stands twice is one section, and the later value wins."""
    here = str(folder_of(path))
    settings: list[tuple[str, str, Place, list[str]]] = []
    name: str | None = None
    open_indent: int | None = None
    for number, raw in enumerate(text.split("\n"), 1):
        line = _COMMENT.split(raw, maxsplit=1)[0].strip()
        if not line:
            if open_indent is not None and not raw.strip():
                settings[-1][3].append("")
            continue
        place, indent = Place(path, number), len(raw) - len(raw.lstrip())
        if open_indent is not None and indent > open_indent:
            settings[-1][3].append(line)
        elif header := _HEADER.match(line):
            name, open_indent = header[1], None
            found.setdefault(header[1], Section(place))
        elif name is None:
            raise place.error("this line comes before the first [section]")
        elif setting := _SETTING.fullmatch(line):
            settings.append((name, setting[1].strip().lower(), place, [setting[2].strip()]))
            open_indent = indent
        else:
            raise place.error("this is not `key=value`; indent it if it continues the line above")
    for owner, key, place, lines in settings:
        values = found[owner].values
        if key in values:
            result.note(values[key].place, f"{owner}.{key}", f"set again at {place}, which wins")
        values[key] = Value(key, "\n".join(lines).strip(), place, here)
