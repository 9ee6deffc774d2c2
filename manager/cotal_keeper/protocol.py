"""What the keeper's requests, answers and events say. `framing` carries them: see docs/keeper.md.

A keeper outlives upgrades, so a new manager will meet an old one. Within a version, fields and
operations are only ever added, and each side ignores the fields that it does not know.
"""

import functools
from dataclasses import MISSING, dataclass, field, fields
from enum import StrEnum
from typing import Any, Self

VERSION = 1
FEATURES = (
    "terminals", "health", "accounts", "outbox", "jobs", "services", "activity", "masking",
    "sandbox", "catch-up",
)  # fmt: skip
"""A manager learns from these names what a keeper can do beyond the first release."""

Frame = dict[str, Any]

SESSION = "{session}"
"""In a tool's arguments, this stands for the id of a session."""

UPDATABLE = (
    "restart", "grace_s", "stop_signal", "main_only", "max_restarts", "restart_window_s", "probe",
    "liveness", "max_memory_bytes", "stalled_after_s", "patterns", "keeps_directory", "depth",
    "origin",
)  # fmt: skip
"""An `update` replaces these fields of a seat's `SeatConfig`, and its program's `cwd`."""


class Refusal(StrEnum):
    BAD_REQUEST = "bad-request"
    STALE_EPOCH = "stale-epoch"
    ENDED = "ended"
    OCCUPIED = "occupied"
    HALTING = "halting"
    CANNOT_START = "cannot-start"
    CLEANUP_FAILED = "cleanup-failed"
    NOT_RUNNING = "not-running"
    NO_TERMINAL = "no-terminal"
    BUSY = "busy"
    CANNOT_UPGRADE = "cannot-upgrade"
    OVERTAKEN = "overtaken"
    ANSWERED = "answered"


class Refused(Exception):
    """The keeper refused a request. `code` is a `Refusal`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def result_of(reply: Frame) -> Frame:
    if "error" in reply:
        raise Refused(reply["error"]["code"], reply["error"]["message"])
    result: Frame = reply["result"]
    return result


class Activity(StrEnum):
    RUNNING = "running"
    BACKOFF = "backoff"
    ENDING = "ending"
    GONE = "gone"
    """A scan has proved that no process of the seat is left, and none will start."""


class EndReason(StrEnum):
    """The reason why a seat will start no more processes. It is set once, as `Seat.fate`."""

    FINISHED = "finished"
    """The process exited, and its policy or restart limit rules out a restart."""
    ENDED = "ended"
    """The manager ended the seat."""
    HALTED = "halted"
    """The keeper was shut down."""
    LOST = "lost"
    """The keeper that held the seat died together with its standby."""


@dataclass(frozen=True)
class _Value:
    """A frozen dataclass's constructor sets each field by a call of its own, and most of ours are
    None. So `parse` and `changed` fill in the instance's dictionary, and leave None to the class.
    """

    def frame(self) -> Frame:
        return {
            name: value.frame() if isinstance(value, _Value) else value
            for name, value in vars(self).items()
            if value is not None
        }

    def changed(self, **changes: Any) -> Self:
        """Return a copy with other values in these fields, as `dataclasses.replace` does."""
        if not changes.keys() <= self.__dataclass_fields__.keys():
            raise TypeError(f"a {type(self).__name__} lacks one of {sorted(changes)}")
        values = vars(self).copy()
        for name, value in changes.items():
            if value is None:
                values.pop(name, None)
            else:
                values[name] = value
        return self._with(values)

    def sharing(self, other: Self) -> Self:
        """Return an equal value, which keeps no second copy of a field that `other` has too."""
        ours = vars(self)
        same = {name: value for name, value in vars(other).items() if ours.get(name) == value}
        return self._with(ours | same)

    @classmethod
    def parse(cls, frame: Frame) -> Self:
        return cls._with(cls._known(frame))

    @classmethod
    def _known(cls, frame: Frame) -> Frame:
        """Return the frame's values for our fields, and the defaults that are not None."""
        kind: type = cls
        known = {}
        for name, default in _defaults(kind):
            if name in frame:
                known[name] = frame[name]
            elif default is MISSING:
                raise TypeError(f"a {cls.__name__} needs `{name}`")
            elif default is not None:
                known[name] = default
        return known

    @classmethod
    def _with(cls, values: Frame) -> Self:
        value = object.__new__(cls)
        object.__setattr__(value, "__dict__", values)
        return value


@functools.cache
def _defaults(kind: type) -> list[tuple[str, object]]:
    return [
        (each.name, each.default if each.default_factory is MISSING else each.default_factory())
        for each in fields(kind)
    ]


@dataclass(frozen=True)
class SandboxConfig(_Value):
    """What a sandbox shows. The paths are absolute, and their links are followed at each start."""

    bwrap: str
    fleet_home: str
    """This is hidden, and cannot be granted as a whole. Nor can its folder of lanes."""
    sealed: list[str]
    """These are hidden, and nothing in them can be granted."""
    hidden: list[str]
    writable: list[str]
    readable: list[str]
    """The paths in `writable` and `readable` are the grants, and must exist."""
    programs: list[str]
    """These programs and folders of programs can be read, with what is installed beside them."""
    fixed: list[str]
    """These are like `programs`, but stay read-only even in a writable folder."""
    own: list[str]
    """These are the lifecycle's own files in sealed places, which it can read."""
    searched: list[str] | None = None
    """The host looks for its programs and modules here. They show nothing, but stay read-only."""
    tmp: str | None = None
    """This folder is its /tmp. Without one, it gets an empty /tmp in memory."""
    tool_home: str | None = None
    """This folder, in a sealed place, is where its coding tool writes."""
    directory: str | None = None
    """If set, this is writable in the place of the program's `cwd`."""
    running: list[int] | None = None
    """If set, no sandbox is built, and the program joins this one, which is a `Seat.sandbox`."""


@dataclass(frozen=True)
class Limits(_Value):
    """What a process tree may use. The kernel's limit on memory is above this one (`limits`)."""

    memory_bytes: int | None = None
    cores: float | None = None
    processes: int | None = None


@dataclass(frozen=True)
class CgroupSupport(_Value):
    controllers: list[str]
    """The keeper can set limits with these."""
    problem: str | None = None
    """If the keeper makes no cgroups, this says why, and what to do."""


@dataclass(frozen=True)
class ProcessConfig(_Value):
    argv: list[str]
    cwd: str
    env: dict[str, str]
    tty: bool = False
    ids: list[int] | None = None
    """To run as another account, give its uid, its gid and then all of its groups."""
    no_input: bool = False
    """If true, a process without a terminal reads from /dev/null."""
    sockets: list[str] | None = None
    """The process gets a listening socket for each of these addresses, as from systemd."""
    sandbox: SandboxConfig | None = None
    limits: Limits | None = None
    """With these, even if none is set, the tree gets a cgroup where the keeper can make one."""

    @classmethod
    def parse(cls, frame: Frame) -> Self:
        known = cls._known(frame)
        if "limits" in known:
            known["limits"] = Limits.parse(known["limits"])
        if "sandbox" in known:
            known["sandbox"] = SandboxConfig.parse(known["sandbox"])
        return cls._with(known)

    def joining(self, running: list[int] | None) -> Self:
        """Return the program, to be run in that sandbox if it has one itself."""
        return self.changed(sandbox=self.sandbox and self.sandbox.changed(running=running))


@dataclass(frozen=True)
class ProcessExit(_Value):
    """With neither a code nor a signal, the status is unknown."""

    at: float
    code: int | None = None
    signal: str | None = None
    cause: str | None = None
    detail: str | None = None


@dataclass(frozen=True)
class ProgramStatus(_Value):
    """What the running process has said that it is doing. People know it as its activity."""

    state: str
    """The state is `idle`, `working`, `blocked` or `error`."""
    since: float
    id: str
    """This changes with the state, and with each new question or error."""
    turns: int
    """This counts how often the process has begun to work, other than to go on after a question."""
    kind: str | None = None
    detail: str | None = None


@dataclass(frozen=True)
class Keyboard(_Value):
    """What has been typed into the running process. Raw keys are those of `input` and `attach`."""

    process: str
    occupied: bool
    """True from a prompt's first byte to the end of its turn."""
    presses: int
    """This counts the inputs of raw keys."""
    settled: bool
    """True if the process has read all its input, and has had time to draw it."""
    touched: bool
    """True if raw keys have been pressed since the last prompt."""
    touched_now: bool
    """True if raw keys have been pressed in the present status."""
    unsent: bool
    """True if raw text, or a part of a prompt, has been typed since the last Enter."""
    drafted: bool
    """True if raw text has been typed, and no turn has taken it."""
    cleared: bool
    """True if `clear` has pressed its keys since anything else was typed."""
    answered: bool
    """True if the open question has had its answer."""


TRIAL_PENDING = "pending"
TRIAL_FAILED = "failed"


@dataclass(frozen=True)
class Seat(_Value):
    """The state of one seat, as the keeper reports it. Times are Unix timestamps."""

    alias: str
    uid: str
    activity: Activity
    actor: str | None = None
    """The actor is None only if the seat's record was damaged."""
    fate: EndReason | None = None
    pid: int | None = None
    started_at: float | None = None
    directory: str | None = None
    """The last process was started here, wherever the links in its `cwd` may lead by now."""
    restarts: int = 0
    last_exit: ProcessExit | None = None
    next_start_at: float | None = None
    problem: str | None = None
    dropped_bytes: int = 0
    ready: bool = False
    awaits: str | None = None
    """This is the kind of readiness probe that the running process has yet to pass."""
    overdue: bool = False
    ready_at: float | None = None
    one_shot: bool | None = None
    """If true, people are shown the process as not ready, whatever `ready` says."""
    updated_to: int | None = None
    """This is the manager's checksum of the settings that its last `update` gave the seat."""
    trial: str | None = None
    """`TRIAL_PENDING` or `TRIAL_FAILED` until the process passes a liveness probe that is new."""
    conditions: dict[str, tuple[float, str]] | None = None
    """Each kind of condition maps to the time when it began, and a detail."""
    output_at: float | None = None
    progress: tuple[float, str] | None = None
    """This and `output_at` change too often to send an event each time. A `ping` sends them."""
    status: ProgramStatus | None = None
    session: str | None = None
    """The next process would resume this session. It is empty if the last one was left behind."""
    resumed: bool | None = None
    """True if the running process was started to resume a session, and not to begin one."""
    suspended: bool | None = None
    """True while the main process is stopped, as by SIGSTOP."""
    interrupted: bool | None = None
    """True while it is idle after a turn that it did not report as `done`."""
    prompt_note: str | None = None
    """The manager has given this reason why the running process has not had its first prompt."""
    sandbox: list[int] | None = None
    """These numbers identify the running process's sandbox."""

    @classmethod
    def parse(cls, frame: Frame) -> Self:
        known = cls._known(frame)
        known["activity"] = Activity(known["activity"])
        if "fate" in known:
            known["fate"] = EndReason(known["fate"])
        if "last_exit" in known:
            known["last_exit"] = ProcessExit.parse(known["last_exit"])
        if "status" in known:
            known["status"] = ProgramStatus.parse(known["status"])
        return cls._with(known)


@dataclass(frozen=True)
class ProbeConfig(_Value):
    kind: str
    """The kind is `log` (with `text`), `command` (`argv`), `tcp` (`port`), `broker`, `report`, or
    `http` (`host`, `port`, and the request as `text`).
    """
    timeout_s: float
    text: str = ""
    argv: list[str] = field(default_factory=list)
    port: int = 0
    every_s: float = 0
    failures: int = 0
    """Only a liveness probe uses `every_s` and `failures`."""
    host: str = ""


@dataclass(frozen=True)
class SessionConfig(_Value):
    """How to start a tool that resumes a session by its id.

    Its `argv` is `command`, then `start` or `resume` with the id for `SESSION`, then `arguments`.
    """

    command: list[str]
    start: list[str]
    resume: list[str]
    arguments: list[str]
    id: str | None = None
    """The first process resumes or begins this session."""
    unknown: str | None = None
    """The tool's last output matches this regular expression if it has no session of that id."""


@dataclass(frozen=True)
class SeatConfig(_Value):
    """Everything that the keeper needs to hold a seat with no manager."""

    alias: str
    uid: str
    actor: str
    program: ProcessConfig
    restart: str
    grace_s: float
    must_start: bool
    """If the first process cannot start, True refuses the request and False counts as a crash."""
    origin: str
    """The keeper only stores this text. The manager rebuilds a lost row from it."""
    stop_signal: str = "SIGTERM"
    max_restarts: int | None = None
    restart_window_s: float = 0
    probe: ProbeConfig | None = None
    depth: int = 0
    """When the keeper shuts down, deeper seats end first."""
    liveness: ProbeConfig | None = None
    max_memory_bytes: int | None = None
    stalled_after_s: float | None = None
    patterns: dict[str, list[str]] | None = None
    """The manager looks for these patterns on the screen. The keys are kinds of condition."""
    resume_argv: list[str] | None = None
    """If set, this replaces the program's `argv` at each restart."""
    resumes: bool = False
    """If true, the first process uses `resume_argv` too."""
    named_session: bool = False
    """If true, the tool is told the id of a session that it begins."""
    session: SessionConfig | None = None
    """If set, this decides each `argv`. An earlier keeper goes by the three fields above."""
    full_screen: bool = False
    deadline_s: float | None = None
    """A process that has run for this long is ended."""
    main_only: bool = False
    """If true, the stop signal goes to the main process, and to others only once that is gone."""
    one_shot: bool | None = None
    keeps_directory: bool = False
    """If true, a restart does not follow the links in `cwd` anew, unless the directory has gone."""
    titles: list[list[str]] | None = None
    """Each is a regular expression, and the state and kind that a title which matches reports."""
    messages: dict[str, str] | None = None
    """These are for status records that come without a message, by the record's id."""

    @property
    def limits(self) -> Limits:
        """Return the program's limits, with the ceiling on memory that an `update` may have set."""
        return (self.program.limits or Limits()).changed(memory_bytes=self.max_memory_bytes)

    @classmethod
    def parse(cls, frame: Frame) -> Self:
        known = cls._known(frame)
        known["program"] = ProcessConfig.parse(known["program"])
        if "session" in known:
            known["session"] = SessionConfig.parse(known["session"])
        for name in known.keys() & {"probe", "liveness"}:
            known[name] = ProbeConfig.parse(known[name])
        return cls._with(known)
