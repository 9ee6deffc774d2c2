"""Converts one [program:x] section to an agent, a replica set, or an agent for each process."""

import os
import re
import signal
from collections import ChainMap
from dataclasses import dataclass, replace

from cotal import addresses
from cotal.models.launch import MAX_WAIT_MS, Restart, StopScope, StopSignal
from cotal.text import quoted
from cotal_cli.commands.apply.importers import late_values
from cotal_cli.commands.apply.importers import result as shared
from cotal_cli.commands.apply.importers.result import (
    ImportedAgent,
    ImportedProbe,
    ImportResult,
    Location,
)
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
    *("stopsignal", "stopwaitsecs", "stopasgroup", "killasgroup"),
    *("user", "umask", "priority", "startsecs"),
}
FASTCGI = {"socket", "socket_mode"}

_START_SLACK_S = 30
_MAX_START_S = MAX_WAIT_MS // 1000 - _START_SLACK_S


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
        self.program = f"{group}:{name}"
        self._name = name
        self._location = section.location
        self._values = ChainMap(section.values, inherited.defaults)
        self._inherited = inherited
        self._result = inherited.result
        self._names: dict[str, str | int] = {"program_name": name, "group_name": group}
        self._names |= _as_expansions(inherited.env)
        self._socket: str | None = None

    def add(self, is_fastcgi: bool) -> None:
        if "command" not in self._values:
            raise self._location.error(f"the program {quoted(self._name)} has no `command`")
        count, first = self._integer("numprocs", 1), self._integer("numprocs_start", 0)
        self._result.check_room(self._location_of("numprocs"), count)
        self._names["numprocs"] = count
        self._socket = self._fastcgi_socket() if is_fastcgi else None
        if is_fastcgi and self._socket is None:
            return
        starts = self._choice("autostart", "true", SWITCHES)
        if not starts:
            self._note("autostart", shared.NOT_STARTED)
        numbers = range(first, first + count)
        replica = None if count == 1 else self._as_replica(numbers)
        if replica is not None:
            for key in self._values.keys() & {"process_name", "numprocs_start"}:
                self._note(key, "replicas are named NAME-1 to NAME-N, and count in COTAL_REPLICA")
            self._result.add(replace(replica, name=self._name, replicas=count if starts else 0))
        elif count > 1 and is_fastcgi:
            self._note("socket", "the program is left out: only equal processes can share a socket")
        else:
            for number in numbers:
                self._result.add(replace(self._process(number), replicas=None if starts else 0))

    def _as_replica(self, numbers: range) -> ImportedAgent | None:
        """Return the first process, if the others equal it but for a PORT that counts up."""
        first = self._process(numbers.start)
        if not any(self._values[key].varies_by_process for key in _LAUNCH if key in self._values):
            return first
        env = dict(first.env)
        port = env.pop("PORT", "")
        if not re.fullmatch("[1-9][0-9]{0,4}", port):
            return None if numbers else first
        for offset, number in enumerate(numbers):
            expected = replace(first, env=env | {"PORT": str(int(port) + offset)})
            if replace(self._process(number), name=first.name) != expected:
                return None
        return replace(first, env=env, port=int(port))

    def _process(self, number: int) -> ImportedAgent:
        names = self._names | {"process_num": number}
        env = variables(self._location_of("environment"), self._text("environment", "", names))
        names |= _as_expansions(env)
        env = self._inherited.env | env
        # A command's shell has these variables, with their marks already replaced.
        late = {name: late_values.mark(name) for name in env if late_values.names_in([env[name]])}
        words = self._inherited.expander.command(
            self._values["command"], names | _as_expansions(late)
        )
        needed = late_values.names_in([*words, *env.values()])
        name = self._text("process_name", self._name, names)
        grace_ms = None
        if "stopwaitsecs" in self._values:
            asked_ms = self._integer("stopwaitsecs", 0) * 1000
            location = self._location_of("stopwaitsecs")
            grace_ms = self._result.grace_ms(location, f"{self._name}.stopwaitsecs", asked_ms)
        user = self._text("user", "") or None
        return ImportedAgent(
            # A name that is only a number gets the program's name in front of it.
            f"{self._name}_{name}" if name.isdigit() and name != self._name else name,
            self._location,
            self._command(words, needed),
            os.path.normpath(os.path.join(self._inherited.cwd, self._text("directory", "", names))),
            env=env,
            env_files=[str(self._inherited.expander.env_file)] if needed else [],
            sockets=[self._socket] if self._socket else [],
            user=self._result.account(self._location_of("user"), f"{self._name}.user", user),
            program=self.program,
            ready=self._ready(),
            restart=self._restart(),
            stop_signal=self._stop_signal(),
            stop_scope=self._stop_scope(),
            grace_ms=grace_ms,
        )

    def _command(self, words: list[str], needed: list[str]) -> str | list[str]:
        # supervisord refuses to start without a variable, and so does this: it may be a password.
        before = [f': "${{{name}:?}}"' for name in needed]
        umask = self._text("umask", "")
        if umask:
            if not re.fullmatch("(0o)?0*[0-7]{1,3}", umask):
                raise self._location_of("umask").error("umask: must be octal, such as 022")
            before.append(f"umask {int(umask, 8):03o}")
        if self._socket is not None:
            # A FastCGI program takes its listening socket as its standard input.
            before += ["exec <&3 3<&-", "unset LISTEN_FDS LISTEN_PID LISTEN_FDNAMES"]
        for name in late_values.names_in(words):
            if late_values.mark(name) in words:
                self._note("command", f"the value of {name} is one argument, even with spaces")
        return late_values.command(words, before)

    def _fastcgi_socket(self) -> str | None:
        """Return the address of an [fcgi-program], or None if it cannot be kept as it was."""
        scheme, _, address = self._text("socket", "").partition("://")
        if scheme == "unix" and not re.fullmatch("[0-7]*[67]", self._text("socket_mode", "0700")):
            why = "the program is left out, because here any user could connect to its socket"
            self._note("socket", f"{why}; if its folder prevents that, set socket_mode=0666")
            return None
        try:
            return addresses.check_socket(address)
        except ValueError as error:
            self._note("socket", f"the program is left out: {error}")
            return None

    def _ready(self) -> ImportedProbe | None:
        """Return a probe that passes after `startsecs`. Up to a second, `apply` waits anyway."""
        seconds = min(self._integer("startsecs", 1), _MAX_START_S)
        if seconds <= 1:
            return None
        timeout_ms = (seconds + _START_SLACK_S) * 1000
        return ImportedProbe("command", ["/bin/sleep", str(seconds)], timeout_ms=timeout_ms)

    def _stop_scope(self) -> StopScope:
        if self._choice("stopasgroup", "false", SWITCHES):
            return StopScope.TREE
        if not self._choice("killasgroup", "true", SWITCHES):
            self._note("killasgroup", "its children never outlive it: they are ended after it")
        return StopScope.MAIN

    def _restart(self) -> Restart:
        if self._choice("autorestart", "unexpected", SWITCHES | {"unexpected": False}):
            return Restart.ALWAYS
        if self._text("autorestart", "unexpected").lower() != "unexpected":
            return Restart.NEVER
        if self._text("exitcodes", "0") != "0":
            self._note("exitcodes", "it is restarted after every exit code but 0")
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
