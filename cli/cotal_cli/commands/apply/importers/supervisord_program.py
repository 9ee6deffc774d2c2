"""Converts one [program:x] section to an agent, a replica set, or an agent for each process."""

import os
import signal
from collections import ChainMap
from dataclasses import dataclass, replace

from cotal.models.launch import Restart, StopSignal
from cotal.text import quoted
from cotal_cli.commands.apply.importers import result as shared
from cotal_cli.commands.apply.importers.result import ImportedAgent, ImportResult, Location
from cotal_cli.commands.apply.importers.supervisord_file import IniSection
from cotal_cli.commands.apply.importers.supervisord_values import (
    SWITCHES,
    Expander,
    Expansions,
    IniValue,
    variables,
)

_LAUNCH = ("command", "environment", "directory")
CARRIED = {
    *_LAUNCH,
    *("process_name", "numprocs", "numprocs_start", "autostart", "autorestart", "exitcodes"),
    *("stopsignal", "stopwaitsecs"),
}


@dataclass(frozen=True)
class Inherited:
    """What every program inherits from [supervisord] and [DEFAULT], and the import's state."""

    cwd: str
    env: dict[str, str]
    defaults: dict[str, IniValue]
    expander: Expander
    result: ImportResult


class ProgramConverter:
    def __init__(self, name: str, group: str, section: IniSection, inherited: Inherited) -> None:
        self._name = name
        self._location = section.location
        self._values = ChainMap(section.values, inherited.defaults)
        self._inherited = inherited
        self._result = inherited.result
        self._names: dict[str, str | int] = {"program_name": name, "group_name": group}
        self._names |= _as_expansions(inherited.env)

    def add(self) -> None:
        if "command" not in self._values:
            raise self._location.error(f"the program {quoted(self._name)} has no `command`")
        count, first = self._integer("numprocs", 1), self._integer("numprocs_start", 0)
        self._result.check_room(self._location_of("numprocs"), count)
        self._names["numprocs"] = count
        starts = self._choice("autostart", "true", SWITCHES)
        if not starts:
            self._note("autostart", shared.NOT_STARTED)
        differ = any(self._values[key].varies_by_process for key in _LAUNCH if key in self._values)
        if count == 1 or (count and differ):
            for number in range(first, first + count):
                self._result.add(replace(self._process(number), replicas=None if starts else 0))
            return
        for key in ("process_name", "numprocs_start"):
            if key in self._values:
                self._note(key, "replicas are named NAME-1 to NAME-N, and find that in COTAL_NAME")
        replicas = count if starts else 0
        self._result.add(replace(self._process(first), name=self._name, replicas=replicas))

    def _process(self, number: int) -> ImportedAgent:
        expander, names = self._inherited.expander, self._names | {"process_num": number}
        env = variables(self._location_of("environment"), self._text("environment", "", names))
        names |= _as_expansions(env)
        name = self._text("process_name", self._name, names)
        grace_ms = None
        if "stopwaitsecs" in self._values:
            asked_ms = self._integer("stopwaitsecs", 0) * 1000
            location = self._location_of("stopwaitsecs")
            grace_ms = self._result.grace_ms(location, f"{self._name}.stopwaitsecs", asked_ms)
        return ImportedAgent(
            # A name that is only a number gets the program's name in front of it.
            f"{self._name}_{name}" if name.isdigit() and name != self._name else name,
            self._location,
            expander.command(self._values["command"], names),
            os.path.normpath(os.path.join(self._inherited.cwd, self._text("directory", "", names))),
            env=self._inherited.env | env,
            restart=self._restart(),
            stop_signal=self._stop_signal(),
            grace_ms=grace_ms,
        )

    def _restart(self) -> Restart:
        if self._choice("autorestart", "unexpected", SWITCHES | {"unexpected": False}):
            return Restart.ALWAYS
        if self._text("autorestart", "unexpected").lower() != "unexpected":
            return Restart.NEVER
        if self._text("exitcodes", "0") != "0":
            self._note("exitcodes", "`restart: on-failure` expects exit code 0 alone")
        return Restart.ON_FAILURE

    def _stop_signal(self) -> StopSignal:
        typed = self._text("stopsignal", "TERM").upper().removeprefix("SIG")
        for known in signal.Signals:
            if typed in (known.name.removeprefix("SIG"), str(known.value)):
                if known.name in list(StopSignal):
                    return StopSignal(known.name)
                self._note("stopsignal", f"{known.name} is no `stopSignal`; it gets SIGTERM")
                return StopSignal.TERM
        raise self._location_of("stopsignal").error("stopsignal: must be a signal, such as TERM")

    def _text(self, key: str, default: str, names: Expansions | None = None) -> str:
        if key not in self._values:
            return default
        return self._inherited.expander.expand(self._values[key], names or self._names)

    def _integer(self, key: str, default: int) -> int:
        return self._location_of(key).integer(key, self._text(key, str(default)))

    def _choice(self, key: str, default: str, choices: dict[str, bool]) -> bool:
        typed = self._text(key, default).lower()
        if typed not in choices:
            raise self._location_of(key).error(f"{key}: must be one of {', '.join(choices)}")
        return choices[typed]

    def _location_of(self, key: str) -> Location:
        return self._values[key].location if key in self._values else self._location

    def _note(self, key: str, reason: str) -> None:
        self._result.note(self._location_of(key), f"{self._name}.{key}", reason)


def _as_expansions(env: dict[str, str]) -> dict[str, str | int]:
    return {f"ENV_{name}": value for name, value in env.items()}
