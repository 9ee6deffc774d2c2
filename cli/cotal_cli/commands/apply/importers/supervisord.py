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
from cotal_cli.commands.apply.importers.supervisord_order import Priority, put_in_order
from cotal_cli.commands.apply.importers.supervisord_program import (
    CARRIED,
    FASTCGI,
    Inherited,
    ProgramConverter,
)
from cotal_cli.commands.apply.importers.supervisord_values import (
    ENV_FILE,
    Expander,
    IniValue,
    variables,
)

_DEFAULT_PRIORITY = 999
_REASONS = {
    "startretries": "it is retried for ever; to give up, set `restartLimit`",
    "redirect_stderr": "both streams always go to one log; read it with `cotal logs`",
    "serverurl": "nothing here serves supervisord's API",
    "socket_backlog": "the backlog is the longest that the kernel allows",
    "socket_owner": "the socket belongs to the manager's user",
    "nodaemon": "`cotal up` starts the manager in the background; see `cotal service`",
    "pidfile": "no pid file is written; `cotal status` shows the manager",
    **dict.fromkeys(("minfds", "minprocs"), "agents get the limits that the manager started with"),
}
_NO_API = "left out: supervisorctl and its API are replaced by `cotal` and its client"
_OTHER_SECTIONS = {
    "eventlistener": "left out: nothing here sends supervisord's events; see `cotal history`",
    **dict.fromkeys(("unix_http_server", "inet_http_server"), _NO_API),
    **dict.fromkeys(("supervisorctl", "rpcinterface", "ctlplugin"), _NO_API),
}
_CARRIED_ELSEWHERE = {
    "supervisord": {"environment", "directory", "user", "umask"},
    "group": {"programs", "priority"},
}


def read(path: Path, text: str, environ: Mapping[str, str], result: ImportResult) -> None:
    expander = Expander(environ, shared.folder_of(path) / ENV_FILE, result)
    found = sections(path, text, expander, result)
    defaults = found.pop("DEFAULT", IniSection(Location(path, 1))).values
    _note_dropped("DEFAULT", defaults, CARRIED, result)
    own = defaults | (found["supervisord"].values if "supervisord" in found else {})
    cwd = str(shared.folder_of(path))
    if "directory" in own and "supervisord" in found:
        cwd = os.path.join(cwd, os.path.expanduser(expander.expand(own["directory"], {})))
    env = _shared_variables(own.get("environment"), expander) if "supervisord" in found else {}
    # Programs keep the user and umask that supervisord has switched to, unless they have their own.
    kept = {key: own[key] for key in ("user", "umask") if key in own}
    inherited = Inherited(cwd, env, kept | defaults, expander, result)
    groups = _groups(found, inherited)
    priorities: dict[str, Priority] = {}
    for title, section in found.items():
        kind, _, name = (part.strip() for part in title.partition(":"))
        if kind in ("program", "fcgi-program"):
            is_fastcgi = kind == "fcgi-program"
            _note_dropped(
                name, section.values, CARRIED | FASTCGI if is_fastcgi else CARRIED, result
            )
            own_priority = _priority(defaults | section.values, expander)
            for group, priority in groups.get(name, [(name, own_priority)]):
                converter = ProgramConverter(name, group, section, inherited)
                converter.add(is_fastcgi)
                priorities[converter.program] = (priority, own_priority)
        elif kind in _OTHER_SECTIONS:
            result.note(section.location, title, _OTHER_SECTIONS[kind])
        else:
            _note_dropped(title, section.values, _CARRIED_ELSEWHERE.get(kind, set()), result)
    put_in_order(priorities, result)


def _priority(values: dict[str, IniValue], expander: Expander) -> int:
    value = values.get("priority")
    if value is None:
        return _DEFAULT_PRIORITY
    return value.location.integer("priority", expander.expand(value, {}), -(10**12))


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


def _groups(found: dict[str, IniSection], inherited: Inherited) -> dict[str, list[tuple[str, int]]]:
    """Map each program to its groups and their priorities. It runs once in each of its groups."""
    groups: dict[str, list[tuple[str, int]]] = {}
    for title, section in found.items():
        programs = section.values.get("programs")
        if title.startswith("group:") and programs:
            group = (title.partition(":")[2].strip(), _priority(section.values, inherited.expander))
            for typed in filter(str.strip, inherited.expander.expand(programs, {}).split(",")):
                name = typed.strip()
                if f"program:{name}" not in found and f"fcgi-program:{name}" not in found:
                    raise programs.location.error(f"programs: there is no program {quoted(name)}")
                groups.setdefault(name, []).append(group)
            why = "its programs are kept, but no name stands for all of them"
            inherited.result.note(section.location, title, why)
    return groups
