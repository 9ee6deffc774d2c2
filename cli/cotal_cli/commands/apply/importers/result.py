"""What every format is read into: agents, and notes on the settings that were not carried over."""

import getpass
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from cotal.errors import Code, CotalError
from cotal.manifest.load import MAX_FILE_BYTES
from cotal.models import launch
from cotal.models.fleet import MAX_AGENTS
from cotal.text import quoted

NO_EQUIVALENT = "a fleet file has no such setting, so it has no effect"
NO_WATCH = "it is not restarted when files change; run `cotal restart`"
OWN_PAUSE = "it is restarted at once, or after up to 30s if it keeps exiting within 5s"
OWN_LOGS = "output goes only to the manager's log; read it with `cotal logs`"
NOT_STARTED = "written as `replicas: 0`; raise that to run it"

_VARIABLE: TypeAdapter[str] = TypeAdapter(launch.Variable)


def folder_of(path: Path) -> Path:
    """Return the file's folder. A pipe has none, so it gets the current directory."""
    piped = not path.is_file() or path == Path("/dev/stdin")
    return Path.cwd() if piped else Path(os.path.abspath(path)).parent


@dataclass(frozen=True, order=True)
class Location:
    path: Path
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"

    def error(self, message: str, remedy: str = "correct the file and try again") -> CotalError:
        return CotalError(Code.INVALID_INPUT, f"{self}: {message}", remedy)

    def too_large(self, message: str) -> CotalError:
        return CotalError(
            Code.TOO_LARGE, f"{self}: {message}", "split the file, or make it smaller"
        )

    def integer(self, setting: str, text: str, least: int = 0) -> int:
        text = text.removesuffix(".0")
        if not re.fullmatch(r"[+-]?[0-9]{1,12}", text) or int(text) < least:
            bound = "" if least < 0 else f", {least} or more"
            raise self.error(f"{setting}: must be a whole number{bound}")
        return int(text)


@dataclass(frozen=True, order=True)
class Note:
    """A setting that was dropped or changed.

    It holds no variable's value, as stderr gets logged.
    """

    location: Location
    setting: str
    reason: str

    def __str__(self) -> str:
        return f"{self.location}: {self.setting}: {self.reason}"

    def document(self) -> dict[str, str | int]:
        where: dict[str, str | int] = {"file": str(self.location.path), "line": self.location.line}
        return where | {"setting": self.setting, "reason": self.reason}


@dataclass(frozen=True)
class ImportedProbe:
    kind: Literal["command", "http", "log", "tcp"]
    target: str | list[str]
    timeout_ms: int | None = None
    every_ms: int | None = None
    failures: int | None = None


@dataclass(frozen=True)
class ImportedAgent:
    name: str
    """The name in the other tool's file, which need not be valid here."""
    location: Location
    command: str | list[str]
    cwd: str
    """This and `env_files` are absolute, because the fleet file may be saved anywhere."""
    env: dict[str, str] = field(default_factory=dict)
    """A value may hold the marks of `late_values`."""
    env_files: list[str] = field(default_factory=list)
    expand_env: bool = False
    replicas: int | None = None
    port: int | None = None
    sockets: list[str] = field(default_factory=list)
    user: str | None = None
    tty: bool = False
    description: str | None = None
    program: str = ""
    """Other agents refer to it by this. If one program has become several agents, all have it."""
    after: list[str] = field(default_factory=list)
    """This and `restarts` hold the `program` of other agents."""
    order_only: bool = False
    restarts: str | None = None
    """The final names of this program's agents are added to the command."""
    one_shot: bool = False
    schedule: str | None = None
    time_zone: str | None = None
    ready: ImportedProbe | None = None
    liveness: ImportedProbe | None = None
    restart: launch.Restart = launch.Restart.ALWAYS
    restart_limit: launch.RestartLimit | None = None
    stop_signal: launch.StopSignal = launch.StopSignal.TERM
    stop_scope: launch.StopScope = launch.StopScope.TREE
    grace_ms: int | None = None
    max_memory: str | None = None


class ImportResult:
    """The agents and notes read so far.

    Limits are checked as each agent is added, before a count can multiply a large entry.
    """

    def __init__(self) -> None:
        self.agents: list[ImportedAgent] = []
        self._notes: set[Note] = set()
        self._processes = 0
        self._characters = 0

    @property
    def notes(self) -> list[Note]:
        return sorted(self._notes)

    def note(self, location: Location, setting: str, reason: str) -> None:
        self._notes.add(Note(location, setting[:200], reason))

    def check_room(self, location: Location, count: int) -> None:
        if self._processes + count > MAX_AGENTS:
            raise location.too_large(
                f"with this, the fleet passes the limit of {MAX_AGENTS} agents"
            )

    def add(self, agent: ImportedAgent) -> None:
        count = agent.replicas or 1
        self.check_room(agent.location, count)
        self._processes += count
        texts = (*agent.command, *agent.env, *agent.env.values())
        self._characters += sum(map(len, texts)) + len(agent.env)
        if self._characters > MAX_FILE_BYTES:
            raise fleet_too_large(agent.location)
        env = {name: value for name, value in agent.env.items() if self._may_set(agent, name)}
        self.agents.append(replace(agent, env=env))

    def grace_ms(self, location: Location, setting: str, asked_ms: int) -> int:
        if asked_ms > launch.MAX_GRACE_MS:
            self.note(location, setting, "cut to the longest `grace`, 1h")
        return min(asked_ms, launch.MAX_GRACE_MS)

    def account(self, location: Location, setting: str, user: str | None) -> str | None:
        """Return `user`. Warn if whoever imports the file could not run an agent as that user."""
        own = os.geteuid()
        if user is not None and own != 0 and user not in (str(own), getpass.getuser()):
            self.note(location, setting, "only a manager that is root can switch to this user")
        return user

    def run_to_its_end(self, agent: ImportedAgent) -> ImportedAgent:
        """Return the agent without the settings that a one-shot or a schedule cannot have."""
        if agent.ready is not None or agent.liveness is not None:
            self.note(agent.location, agent.name, "it runs to its end, so its probes are left out")
        if agent.restart is launch.Restart.ALWAYS:
            self.note(agent.location, agent.name, "it is restarted only if it fails")
            agent = replace(agent, restart=launch.Restart.ON_FAILURE)
        return replace(agent, ready=None, liveness=None)

    def _may_set(self, agent: ImportedAgent, name: str) -> bool:
        try:
            _VARIABLE.validate_python(name)
        except ValidationError:
            reserved = name in launch.RESERVED_VARIABLES
            why = "the manager sets it" if reserved else "it is not a variable's name"
            shown = quoted(re.split(r"[=\s]", name)[0])
            self.note(agent.location, f"{agent.name}.env", f"{shown} is left out: {why}")
            return False
        return True


def fleet_too_large(location: Location) -> CotalError:
    return location.too_large(
        f"with this, the fleet file passes the limit of {MAX_FILE_BYTES >> 20} MiB"
    )
