"""Converts supervisord's programs and groups to agents."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from cotal.errors import CotalError
from cotal.text import quoted
from cotal_cli.commands.apply.importers import result as shared
from cotal_cli.commands.apply.importers.result import ImportResult, Location
from cotal_cli.commands.apply.importers.supervisord_file import IniSection, sections
from cotal_cli.commands.apply.importers.supervisord_program import (
    CARRIED,
    Inherited,
    ProgramConverter,
)
from cotal_cli.commands.apply.importers.supervisord_values import Expander, IniValue, variables

_REASONS = {
    "user": shared.OWN_USER,
    "priority": "order starts with `after`, which also waits until the other agent is ready",
    "startsecs": "say how to tell that it has started with `ready`",
    "startretries": "limit restarts with `restartLimit`",
    "redirect_stderr": shared.OWN_LOGS,
}
_OTHER_SECTIONS = {
    "eventlistener": "left out: nothing here sends supervisord's events",
    "fcgi-program": "left out: nothing here opens its FastCGI socket",
}


def read(path: Path, text: str, environ: Mapping[str, str], result: ImportResult) -> None:
    expander = Expander(environ, result)
    found = sections(path, text, expander, result)
    defaults = found.pop("DEFAULT", IniSection(Location(path, 1))).values
    _note_dropped("DEFAULT", defaults, CARRIED, result)
    own = defaults | (found["supervisord"].values if "supervisord" in found else {})
    cwd = str(shared.folder_of(path))
    if "directory" in own and "supervisord" in found:
        cwd = os.path.join(cwd, os.path.expanduser(expander.expand(own["directory"], {})))
    env = _shared_variables(own.get("environment"), expander) if "supervisord" in found else {}
    inherited = Inherited(cwd, env, defaults, expander, result)
    groups = _groups(found, inherited)
    for title, section in found.items():
        kind, _, name = title.partition(":")
        if kind == "program":
            _note_dropped(name.strip(), section.values, CARRIED, result)
            for group in groups.get(title, [name.strip()]):
                ProgramConverter(name.strip(), group, section, inherited).add()
        elif kind in _OTHER_SECTIONS:
            result.note(section.location, title, _OTHER_SECTIONS[kind])
        else:
            carried = {"supervisord": {"environment", "directory"}, "group": {"programs"}}
            _note_dropped(title, section.values, carried.get(kind, set()), result)


def _note_dropped(
    owner: str, values: dict[str, IniValue], carried: set[str], result: ImportResult
) -> None:
    for key, value in values.items():
        if key not in carried:
            about_logs = key.startswith(("stdout_", "stderr_", "log", "childlog"))
            other = shared.OWN_LOGS if about_logs else shared.NO_EQUIVALENT
            result.note(value.location, f"{owner}.{key}", _REASONS.get(key, other))


def _shared_variables(value: IniValue | None, expander: Expander) -> dict[str, str]:
    if value is None:
        return {}
    text = expander.expand(value, {})
    # supervisord expands this one value twice, so a working file has `%%%%` for a percent sign.
    with contextlib.suppress(CotalError):
        text = expander.expand(replace(value, text=text), {})
    return variables(value.location, text)


def _groups(found: dict[str, IniSection], inherited: Inherited) -> dict[str, list[str]]:
    """Map each program's section to its groups. A program runs once in each of its groups."""
    groups: dict[str, list[str]] = {}
    for title, section in found.items():
        programs = section.values.get("programs")
        if title.startswith("group:") and programs:
            for typed in filter(str.strip, inherited.expander.expand(programs, {}).split(",")):
                name = typed.strip()
                if f"program:{name}" not in found and f"fcgi-program:{name}" not in found:
                    raise programs.location.error(f"programs: there is no program {quoted(name)}")
                groups.setdefault(f"program:{name}", []).append(title.partition(":")[2].strip())
            inherited.result.note(
                section.location, title, "its programs are kept, but not as a group"
            )
    return groups
