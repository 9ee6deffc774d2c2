"""What to run under a name, and the limits on it."""

import re
from enum import StrEnum
from itertools import combinations
from typing import Annotated, Literal, Self

from cotal import addresses
from cotal.models.base import Alias, Wire
from cotal.models.library import AfterValidator, Field, model_validator, to_camel
from cotal.models.streams import MAX_NAMED, StreamName
from cotal.prompt_text import Prompt
from cotal.schedule import check_expression, check_time_zone
from cotal.subjects import check_grant
from cotal.text import ALIAS_PATTERN, MAX_CORES, MIN_CORES, quoted

MAX_LAUNCH_BYTES = 128 * 1024
MAX_GRANTS = 64
MAX_GRACE_MS = 3_600_000
MAX_WAIT_MS = 86_400_000
MAX_COUNTED_RESTARTS = 1000
MAX_ENV_FILES = 8
MAX_PATTERNS = 16
MAX_LABELS = 32
MAX_SOCKETS = 16
MAX_PATHS = 32
MAX_PROCESSES = 1_000_000
MIN_PERIOD_MS = 100
MIN_MEMORY_BYTES = 1024 * 1024
MAX_MEMORY_BYTES = 2**50

RESERVED_VARIABLES = frozenset(
    {"COTAL_SPACE", "COTAL_NAME", "COTAL_LIFECYCLE_UID", "COTAL_INBOX", "NATS_URL", "NATS_CREDS"}
)


def _check_text(text: str) -> str:
    if "\0" in text:
        raise ValueError("a command, directory, variable or title contains a NUL character")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("a command, directory, variable or title is not UTF-8 text") from None
    return text


def _check_granted_path(path: str) -> str:
    if not path.startswith(("/", "~/")) and path != "~":
        raise ValueError(f"{quoted(path)} is not an absolute path, nor one under ~")
    return path


def _check_variable(name: str) -> str:
    if not name or "=" in name or " " in name or not name.isprintable():
        raise ValueError(f"{quoted(name.partition('=')[0])} is not a variable's name")
    if name in RESERVED_VARIABLES:
        raise ValueError(f"{name} is set by the manager and cannot be overridden")
    return name


def _check_label(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_./-]{1,63}", text):
        raise ValueError(
            f"{quoted(text)} is not a label or capability: use 1 to 63 letters, digits and _./-"
        )
    return text


def _check_name_pattern(text: str) -> str:
    if text in ("true", "false"):
        raise ValueError(f"{quoted(text)} would be an agent's name: list names, or '*' for all")
    if not re.fullmatch(ALIAS_PATTERN, text.replace("*", "x")):
        raise ValueError(
            f"{quoted(text)} is not a name or a pattern: use a-z, 0-9, - and _, and * for any text"
        )
    return text


Text = Annotated[str, AfterValidator(_check_text)]
Variable = Annotated[str, AfterValidator(_check_variable)]
Pattern = Annotated[Text, Field(min_length=1, max_length=1000)]
"""A pattern is looked for as plain text, and also as a regular expression."""
Patterns = Annotated[list[Pattern], Field(min_length=1, max_length=MAX_PATTERNS)]
Period = Annotated[int, Field(ge=MIN_PERIOD_MS, le=MAX_WAIT_MS)]
Label = Annotated[str, AfterValidator(_check_label)]
Labels = Annotated[dict[Label, Label], Field(max_length=MAX_LABELS)]
Capabilities = Annotated[list[Label], Field(max_length=MAX_LABELS)]
NamePattern = Annotated[str, AfterValidator(_check_name_pattern)]
Word = Annotated[Text, Field(min_length=1, max_length=255)]
Bytes = Annotated[int, Field(ge=MIN_MEMORY_BYTES, le=MAX_MEMORY_BYTES)]
Grants = Annotated[
    list[Annotated[str, AfterValidator(check_grant)]],
    Field(max_length=MAX_GRANTS),
    AfterValidator(lambda subjects: sorted(set(subjects))),
]
_NAMED = (Field(min_length=1, max_length=MAX_NAMED), AfterValidator(lambda n: sorted(set(n))))
GrantedPaths = Annotated[
    list[Annotated[Text, Field(max_length=4096), AfterValidator(_check_granted_path)]],
    Field(min_length=1, max_length=MAX_PATHS),
    AfterValidator(lambda paths: sorted(set(paths))),
]
"""A leading `~` is the home directory of the agent's account, on the host that runs it."""
Cores = Annotated[float, Field(ge=MIN_CORES, le=MAX_CORES)]
Processes = Annotated[int, Field(ge=1, le=MAX_PROCESSES)]
Port = Annotated[int, Field(ge=1, le=addresses.MAX_PORT)]
Socket = Annotated[Text, AfterValidator(addresses.check_socket)]
Url = Annotated[Text, Field(min_length=1, max_length=1000)]
"""In a probe's URL, `$PORT` stands for the agent's own port. A bare path is on that port too."""
Schedule = Annotated[Word, AfterValidator(check_expression)]
TimeZone = Annotated[Word, AfterValidator(check_time_zone)]

_CHANGED_IN_PLACE = frozenset(
    {
        "restart", "restartLimit", "grace", "stopSignal", "stopScope", "cleanup",
        "ready", "liveness", "maxMemory", "stalledAfter", "waitingWhen", "blockedWhen",
        "minFreeMemory", "rescheduleAfter", "capabilities", "description", "resumes", "queues",
        "keepSession", "clipboard", "mayMessage", "takesTasks",
    }
)  # fmt: skip


class Restart(StrEnum):
    NEVER = "never"
    ON_FAILURE = "on-failure"
    ALWAYS = "always"


class StopSignal(StrEnum):
    TERM = "SIGTERM"
    INT = "SIGINT"
    HUP = "SIGHUP"
    QUIT = "SIGQUIT"
    USR1 = "SIGUSR1"
    USR2 = "SIGUSR2"
    WINCH = "SIGWINCH"
    KILL = "SIGKILL"


class StopScope(StrEnum):
    TREE = "tree"
    MAIN = "main"


class TaskKind(StrEnum):
    WORK = "work"
    REVIEWS = "reviews"


class RestartLimit(Wire):
    """An exit after `count` restarts within the window is final."""

    count: Annotated[int, Field(ge=0, le=MAX_COUNTED_RESTARTS)]
    window_ms: Annotated[int, Field(gt=0, le=MAX_WAIT_MS)]


class Probe(Wire):
    """How to tell that a process is ready. The probe runs again after each restart."""

    log: Pattern | None = None
    command: Annotated[list[Text], Field(min_length=1)] | None = None
    tcp: Port | None = None
    """If this is the launch's `port`, each replica is probed on its own."""
    http: Url | None = None
    broker: Literal[True] | None = None
    reported: Literal[True] | None = None
    timeout_ms: Annotated[int, Field(gt=0, le=MAX_WAIT_MS)] = 30_000

    @model_validator(mode="after")
    def _check_one(self) -> Self:
        kinds = [self.log, self.command, self.tcp, self.http, self.broker, self.reported]
        if sum(kind is not None for kind in kinds) != 1:
            raise ValueError("give exactly one of log, command, tcp, http, broker and reported")
        return self


class Liveness(Wire):
    """How to tell that a process which was ready still works."""

    command: Annotated[list[Text], Field(min_length=1)] | None = None
    tcp: Port | None = None
    http: Url | None = None
    every_ms: Period = 10_000
    timeout_ms: Period = 5_000
    failures: Annotated[int, Field(ge=1, le=MAX_COUNTED_RESTARTS)] = 3
    """This many failures in a row end the process."""

    @model_validator(mode="after")
    def _check_one(self) -> Self:
        if sum(kind is not None for kind in (self.command, self.tcp, self.http)) != 1:
            raise ValueError("give exactly one of command, tcp and http")
        return self


class Recipe(Wire):
    """What a connector supplies. In `start` and `resume`, `{session}` stands for a UUID."""

    command: Annotated[list[Text], Field(min_length=1)]
    start: list[Text] = Field(default_factory=list)
    """These arguments begin a session."""
    resume: list[Text] | None = None
    """After a crash, these arguments are used instead of `start`."""
    pass_env: Annotated[list[Variable], Field(max_length=MAX_GRANTS)] = Field(default_factory=list)
    """These variables come from the manager's environment at each launch, and are never stored."""
    adapter: Alias | None = None
    """The command runs this built-in connector's tool, and gets its set-up and its defaults."""
    writable: GrantedPaths | None = None
    """In a sandbox, the tool keeps its login and sessions here. They are made if missing."""
    readable: GrantedPaths | None = None
    """In a sandbox, the tool may only read these, even if they are in a writable folder."""


class Submitter(Wire):
    """What the sandbox of the agent that has submitted a job was made from."""

    cwd: Text
    search_path: Text


def _unless_tree(scope: StopScope | None) -> StopScope | None:
    return None if scope is StopScope.TREE else scope


class Launch(Wire):
    command: list[Text]
    """With a connector, this holds only the arguments that are added to the connector's own."""
    cwd: Text
    env: dict[Variable, Text] = Field(default_factory=dict)
    inherited_path: Text | None = None
    """This is the caller's `PATH`. It differs between shells, so `differences` ignores it."""
    tty: bool = False
    restart: Restart = Restart.ALWAYS
    publish: Grants = Field(default_factory=list)
    subscribe: Grants = Field(default_factory=list)
    grace_ms: Annotated[int, Field(ge=0, le=MAX_GRACE_MS)] = 10_000
    cleanup: Text | None = None
    env_files: Annotated[list[Text], Field(max_length=MAX_ENV_FILES)] = Field(default_factory=list)
    """These files are read on the host at each launch, so their values are never stored."""
    expand_env: Literal[True] | None = None
    """If true, `$NAME` in the values of `env` and of those files is expanded at each launch."""
    stop_signal: StopSignal = StopSignal.TERM
    restart_limit: RestartLimit | None = None
    ready: Probe | None = None
    liveness: Liveness | None = None
    max_memory_bytes: Bytes | None = None
    stalled_after_ms: Period | None = None
    waiting_when: Patterns | None = None
    blocked_when: Patterns | None = None
    connector: Alias | None = None
    recipe: Recipe | None = None
    """This is set if a fleet file defines the connector. Otherwise the host looks the name up."""
    user: Word | None = None
    on: Word | None = None
    """Only this host may run the agent."""
    labels: Labels | None = None
    """The agent's host must have all of these labels."""
    min_free_memory_bytes: Bytes | None = None
    reschedule_after_ms: Period | None = None
    """The agent moves once its host has been silent this long and the host's lease has expired."""
    queues: Annotated[list[Alias], Field(min_length=1, max_length=MAX_GRANTS)] | None = None
    """The agent may submit jobs to these queues."""
    capabilities: Capabilities | None = None
    """The agent may claim a task only if it has every capability that the task needs."""
    description: Annotated[Text, Field(max_length=500)] | None = None
    """This text is for people to read, and affects nothing."""
    resumes: Literal[True] | None = None
    """If true, the agent keeps its claimed tasks when it is restarted after a crash."""
    stop_scope: Annotated[StopScope | None, AfterValidator(_unless_tree)] = None
    """`tree` is the default, and is kept as None, because the first release lacks this key."""
    sockets: Annotated[list[Socket], Field(min_length=1, max_length=MAX_SOCKETS)] | None = None
    """The keeper listens on these, and passes them to the process from descriptor 3 on."""
    port: Port | None = None
    """The first replica gets this as `PORT`, and each later one the next number."""
    one_shot: Literal[True] | None = None
    """If true, the agent runs to its end, and is ready once it has exited 0."""
    schedule: Schedule | None = None
    """With this cron expression, the agent is not kept running: each tick runs as a job."""
    time_zone: TimeZone | None = None
    prompt: Prompt | None = None
    """A new session gets this as its first prompt. A session that is resumed does not."""
    trust_folder: Literal[True] | None = None
    """If true, the connector's tool trusts `cwd` without asking."""
    keep_session: Literal[True] | None = None
    """If true, the session is also resumed after `restart`, `start` and a change to the spec."""
    clipboard: Literal[True] | None = None
    """If true, the agent may write to the clipboard of whoever is attached."""
    empty_input: Literal[True] | None = None
    """If true, an agent on pipes finds its standard input at its end."""
    may_message: Annotated[list[NamePattern], Field(min_length=1, max_length=MAX_GRANTS)] | None = (
        None
    )
    """The agent may send mail to these names and sets. `*` stands for any text."""
    mcp: Literal[False] | None = None
    """If false, the connector does not give its tool the server of `cotal mcp`."""
    takes_tasks: Literal[True] | TaskKind | None = None
    """If set, the agent is prompted when it is idle and there is such a task that it may take."""
    buckets: Annotated[list[Alias], *_NAMED] | None = None
    """The agent may read and write these key-value buckets."""
    streams: Annotated[list[StreamName], *_NAMED] | None = None
    """The agent may publish to these streams, and consume them."""
    sandbox: Literal[True] | None = None
    """If true, the agent and all that is run for it are confined by bubblewrap."""
    writable: GrantedPaths | None = None
    """A sandboxed agent may write these, besides its directory and its own /tmp."""
    readable: GrantedPaths | None = None
    """A sandboxed agent may read these, though they would be hidden from it."""
    submitter: Submitter | None = None
    """The manager sets this for a sandboxed agent's job, which may open nothing by its own keys."""
    max_cpu: Cores | None = None
    """The agent's processes together get at most this many cores' worth of time."""
    max_processes: Processes | None = None
    """The agent may have at most this many processes and threads."""

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if self.connector is None and not (self.command and self.command[0]):
            raise ValueError("the program's name is empty")
        if (self.waiting_when or self.blocked_when) and not self.tty:
            raise ValueError("waitingWhen and blockedWhen read a screen, so they need `tty`")
        if self.on is not None and self.reschedule_after_ms is not None:
            raise ValueError("`on` names its only host, so `rescheduleAfter` could not move it")
        for path in (self.cwd, *self.env_files):
            if not path.startswith("/"):
                raise ValueError(f"{quoted(path)} is not an absolute path")
        if len(self.encode()) > MAX_LAUNCH_BYTES:
            raise ValueError(
                f"the command and its variables exceed the limit of {MAX_LAUNCH_BYTES // 1024} KiB"
            )
        return self

    @model_validator(mode="after")
    def _check_terminal_and_tool(self) -> Self:
        for key in ("trust_folder", "keep_session", "mcp"):
            if getattr(self, key) is not None and self.connector is None:
                raise ValueError(f"`{to_camel(key)}` is for a coding tool, so it needs `connector`")
        for key in ("prompt", "clipboard", "takes_tasks"):
            if getattr(self, key) and not self.tty:
                raise ValueError(f"`{to_camel(key)}` needs a terminal: give `connector` or `tty`")
        if self.empty_input and self.tty:
            raise ValueError("`emptyInput` is for pipes, so it cannot go with a terminal")
        return self

    @model_validator(mode="after")
    def _check_sandbox(self) -> Self:
        for key in ("writable", "readable"):
            if getattr(self, key) and not self.sandbox:
                raise ValueError(f"`{key}` opens a path to a sandbox, so it needs `sandbox`")
        return self

    @model_validator(mode="after")
    def _check_addresses(self) -> Self:
        for probe in (self.ready, self.liveness):
            if probe is not None and probe.http is not None:
                addresses.http_target(probe.http, self.probed_port)
        for one, other in combinations(self.sockets or (), 2):
            if addresses.overlap(one, other):
                raise ValueError(f"`sockets` has both {one} and {other}, which overlap")
        if self.port is not None and "PORT" in self.env:
            raise ValueError("`port` sets PORT, so `env` cannot")
        return self

    @model_validator(mode="after")
    def _check_runs_to_its_end(self) -> Self:
        if self.time_zone is not None and self.schedule is None:
            raise ValueError("`timeZone` is for a `schedule`")
        if self.one_shot and self.schedule is not None:
            raise ValueError("give `oneShot` or `schedule`, not both")
        if self.one_shot or self.schedule is not None:
            key = "oneShot" if self.one_shot else "schedule"
            if self.restart is Restart.ALWAYS:
                raise ValueError(f"with `{key}` it runs to its end, so `restart` cannot be always")
            if self.ready is not None or self.sockets is not None:
                what = "sockets" if self.sockets else "ready"
                raise ValueError(f"with `{key}` it runs to its end, so it cannot have `{what}`")
        return self

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        senseless = {
            "is never restarted": ("restart", self.restart is Restart.ON_FAILURE),
            "submits no jobs": ("queues", self.queues),
            "claims no tasks": ("capabilities", self.capabilities),
            "takes no tasks": ("takesTasks", self.takes_tasks),
            "holds no tasks": ("resumes", self.resumes),
        }
        for why, (key, is_given) in senseless.items() if self.schedule is not None else ():
            if is_given:
                raise ValueError(f"a `schedule` runs as a job, which {why}, so leave out `{key}`")
        return self

    @property
    def probed_port(self) -> int | None:
        """Return the port that `$PORT` means in a probe: `port`, or else the first socket's."""
        return self.port or next(iter(self._socket_ports()), None)

    @property
    def probes_own_socket(self) -> bool:
        """True if a `tcp` or `http` probe is on the port of one of `sockets`."""
        probed = {
            addresses.http_target(p.http, self.probed_port).endpoint.port if p.http else p.tcp
            for p in (self.ready, self.liveness)
            if p is not None
        }
        return not probed.isdisjoint(self._socket_ports())

    def _socket_ports(self) -> list[int]:
        listening = (each for each in self.sockets or () if not addresses.is_path(each))
        return [addresses.endpoint_of(each).port for each in listening]

    def needs_new_process(self, other: "Launch") -> bool:
        """True if a difference is one that a process can see, or that decides where it runs."""
        differences = set(self.differences(other))
        if all(launch.keep_session and launch.prompt for launch in (self, other)):
            differences.discard("prompt")  # A new process would resume, and so not get it either.
        return not differences <= _CHANGED_IN_PLACE

    def differences(self, other: "Launch") -> list[str]:
        """Return the names of the fields that differ, other than `inherited_path`."""
        if vars(self) == vars(other):
            return []
        return [
            to_camel(field.removesuffix("_ms").removesuffix("_bytes"))
            for field in Launch.model_fields
            if field != "inherited_path" and getattr(self, field) != getattr(other, field)
        ]
