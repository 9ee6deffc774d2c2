"""The keys of a fleet file. These models give both its checks and its JSON Schema."""

import re
import shlex
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from cotal.addresses import PORT_VARIABLE
from cotal.manifest.tree import Null
from cotal.models import fleet, launch, streams
from cotal.models.base import Alias
from cotal.models.streams import MAX_NAMED, StreamName
from cotal.subjects import check_grant
from cotal.text import (
    ALIAS_PATTERN,
    format_duration,
    format_size,
    parse_cores,
    parse_duration,
    parse_size,
    quoted,
)

OWN_PORT = "$PORT"

# An editor reads `7000` as a number and `no` as a switch. Here, each is the text that was typed.
_ANY_SCALAR = {"type": ["string", "number", "boolean", "null"]}
_SCALARS = {"type": "array", "items": _ANY_SCALAR}


def _whole_number(value: Any) -> int:
    if not isinstance(value, str) or not re.fullmatch("[0-9]{1,9}", value):
        raise ValueError("must be a whole number")
    return int(value)


def _milliseconds(least: int, most: int) -> BeforeValidator:
    def parse(value: Any) -> int:
        found = round(parse_duration(value if isinstance(value, str) else "") * 1000)
        if not least <= found <= most:
            raise ValueError(f"must be from {least}ms to {format_duration(most / 1000)}")
        return found

    return BeforeValidator(parse)


def _bytes(least: int, most: int) -> BeforeValidator:
    def parse(value: Any) -> int:
        found = parse_size(value if isinstance(value, str) else "")
        if not least <= found <= most:
            bounds = f"{format_size(least)} to {format_size(most)}"
            raise ValueError(f"must be from {bounds}; a bare number is bytes")
        return found

    return BeforeValidator(parse)


def _one_or_more(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _argv(value: Any) -> Any:
    if isinstance(value, str) and not value.strip():
        raise ValueError("is empty")
    return ["/bin/sh", "-c", value] if isinstance(value, str) else value


def _signal(value: Any) -> Any:
    return f"SIG{value.upper().removeprefix('SIG')}" if isinstance(value, str) else value


def _variables(value: Any) -> Any:
    if isinstance(value, list):
        raise ValueError("must be a mapping: write `NAME: value`, not `- NAME=value`")
    return value


def _probed_port(value: Any) -> Any:
    is_own = isinstance(value, str) and PORT_VARIABLE.fullmatch(value)
    if not is_own and not 1 <= (value := _whole_number(value)) <= 65535:
        raise ValueError("must be a port from 1 to 65535, or $PORT")
    return OWN_PORT if is_own else value


def _switch_or_kind(value: Any, parse: ValidatorFunctionWrapHandler) -> Any:
    try:
        return parse(value)
    except ValidationError:
        raise ValueError("must be true, false, work or reviews") from None


def _api_version(value: Any) -> Any:
    if value != "cotal/v1":
        raise ValueError(f"this release reads cotal/v1, not {quoted(str(value))}")
    return value


_DURATION = WithJsonSchema({"type": ["string", "number"], "examples": ["500ms", "30s", "5m"]})
_SIZE = WithJsonSchema({"type": ["string", "number"]})
_LIST = (BeforeValidator(_one_or_more), WithJsonSchema({"anyOf": [_ANY_SCALAR, _SCALARS]}))
_SIGNALS = [name for s in launch.StopSignal for name in (s.value, s.name)]

Number = BeforeValidator(_whole_number)
Text = Annotated[launch.Text, WithJsonSchema(_ANY_SCALAR)]
Pause = Annotated[int, _milliseconds(0, launch.MAX_GRACE_MS), _DURATION]
Wait = Annotated[int, _milliseconds(1, launch.MAX_WAIT_MS), _DURATION]
Period = Annotated[int, _milliseconds(launch.MIN_PERIOD_MS, launch.MAX_WAIT_MS), _DURATION]
Age = Annotated[int, _milliseconds(streams.MIN_AGE_MS, streams.MAX_AGE_MS), _DURATION]
Size = Annotated[int, _bytes(launch.MIN_MEMORY_BYTES, launch.MAX_MEMORY_BYTES), _SIZE]
DiskSize = Annotated[int, _bytes(streams.MIN_SIZE_BYTES, streams.MAX_TOTAL_BYTES), _SIZE]
EntrySize = Annotated[int, _bytes(streams.MIN_ENTRY_BYTES, streams.MAX_ENTRY_BYTES), _SIZE]
Cores = Annotated[
    float, BeforeValidator(lambda v: parse_cores(v if isinstance(v, str) else "")), _SIZE
]
Paths = Annotated[
    list[Annotated[Text, Field(min_length=1)]], Field(max_length=launch.MAX_PATHS), *_LIST
]
Port = Annotated[launch.Port, Number]
ProbedPort = Annotated[
    int | str, BeforeValidator(_probed_port), WithJsonSchema({"type": ["integer", "string"]})
]
Words = Annotated[
    list[Text], BeforeValidator(lambda v: shlex.split(v) if isinstance(v, str) else v), _LIST[1]
]
Patterns = Annotated[list[launch.Pattern], Field(max_length=launch.MAX_PATTERNS), *_LIST]
Argv = Annotated[list[Text], Field(min_length=1), BeforeValidator(_argv), _LIST[1]]
Subject = Annotated[str, AfterValidator(check_grant)]
Subjects = Annotated[list[Subject], Field(max_length=launch.MAX_GRANTS), *_LIST]


class Section(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _unset_nulls(cls, value: Any) -> Any:
        if isinstance(value, Null):
            return {}
        if isinstance(value, dict):
            known = {field.alias for field in cls.model_fields.values()}
            return {k: None if isinstance(v, Null) and k in known else v for k, v in value.items()}
        return value


class Ready(Section):
    """Give exactly one of `log`, `command`, `tcp`, `http`, `broker` and `reported`."""

    log: Text | None = None
    """The agent is ready once its output holds this text, or matches it as a regular expression."""
    command: Argv | None = None
    """The agent is ready once this exits 0. It runs with the agent's directory and variables."""
    tcp: ProbedPort | None = None
    """The agent is ready once this port on loopback, or $PORT, takes a connection."""
    http: launch.Url | None = None
    """The agent is ready once a GET of this URL gives 200 to 399. It may have $PORT in it."""
    broker: bool | None = None
    """The agent is ready once it is connected to the broker."""
    reported: bool | None = None
    """The agent is ready once it calls `ready()`."""
    timeout: Wait | None = None
    """Default: 30s."""


class Liveness(Section):
    """Give exactly one of `command`, `tcp` and `http`. Probing starts when the process is ready."""

    command: Argv | None = None
    """The agent is alive while this exits 0. It runs with the agent's directory and variables."""
    tcp: ProbedPort | None = None
    """The agent is alive while this port on loopback, or $PORT, takes a connection."""
    http: launch.Url | None = None
    """The agent is alive while a GET of this URL gives 200 to 399. It may have $PORT in it."""
    every: Period | None = None
    """Default: 10s."""
    timeout: Period | None = None
    """Default: 5s."""
    failures: Annotated[int, Field(ge=1, le=launch.MAX_COUNTED_RESTARTS), Number] | None = None
    """This many failures in a row end the process. Default: 3."""


class Connector(Section):
    """In `start` and `resume`, `{session}` stands for a UUID that lasts through crashes."""

    command: Annotated[Words, Field(min_length=1)]
    """This is the program, with the arguments that it always gets."""
    start: Words | None = None
    """These arguments begin a session."""
    resume: Words | None = None
    """After a crash, these arguments are used instead of `start`."""
    pass_env: (
        Annotated[list[launch.Variable], Field(max_length=launch.MAX_GRANTS), *_LIST] | None
    ) = None
    """These variables come from the manager's environment at each launch, and are never stored."""
    adapter: Alias | None = None
    """The command runs this built-in connector's tool, and gets its set-up and its defaults."""
    writable: Paths | None = None
    """In a sandbox, the tool keeps its login and sessions here. They are made if missing."""
    readable: Paths | None = None
    """In a sandbox, the tool may only read these, even if they are in a writable folder."""


class RestartLimit(Section):
    count: Annotated[int, Field(le=launch.MAX_COUNTED_RESTARTS), Number]
    window: Wait


class Bucket(Section):
    """A key-value bucket. Once it is full, writes are refused."""

    max_size: DiskSize
    """It holds at most this much, such as 64M."""
    max_entry_size: EntrySize | None = None
    """A larger value is refused. Default: 8M, or 4K before nats-server 2.10.5."""
    max_age: Age | None = None
    """A value is removed this long after it was written. By default it stays."""
    history: Annotated[int, Field(ge=1, le=streams.MAX_HISTORY), Number] | None = None
    """This many values are kept for each key. Default: 1."""


class Stream(Section):
    """The stream NAME stores what is published to NAME, and to the subjects under it."""

    max_size: DiskSize
    """It holds at most this much, such as 1G."""
    max_entry_size: EntrySize | None = None
    """A larger message is refused. Default: 8M, or 4K before nats-server 2.10.5."""
    max_age: Age | None = None
    """A message is removed this long after it was published. By default it stays."""
    retention: streams.Retention | None = None
    """`workqueue` removes a message once a worker acknowledges it. Default: `limits`."""
    when_full: streams.WhenFull | None = None
    """`drop-oldest` makes room for a new message, except in a work queue. Default: `refuse`."""


class Agent(Section):
    command: Argv | None = None
    """A list is run as it is. A string runs under `sh -c`."""
    connector: Alias | None = None
    """Use this instead of `command`: claude, codex, gemini, opencode, or one that you define."""
    args: Words | None = None
    """These arguments are added to the connector's own."""
    prompt: Text | None = None
    """A new session gets this as its first prompt. A session that is resumed does not."""
    trust_folder: bool | None = None
    """If true, the connector's tool trusts the working directory without asking."""
    keep_session: bool | None = None
    """If true, the session is also resumed after `restart`, `start` and a change to this file."""
    mcp: bool | None = None
    """If false, the coding tool does not get the tools of `cotal mcp`. Default: true."""
    takes_tasks: Annotated[bool | launch.TaskKind, WrapValidator(_switch_or_kind)] | None = None
    """If true, the idle agent is prompted with tasks. `work` or `reviews` gives it only those."""
    replicas: Annotated[int, Field(le=fleet.MAX_AGENTS), Number] | None = None
    """Run this many copies, named NAME-1 to NAME-N, instead of one named NAME."""
    port: Port | None = None
    """The first replica gets this as PORT, and each later one the next number."""
    sockets: Annotated[list[Text], Field(max_length=launch.MAX_SOCKETS), *_LIST] | None = None
    """Each is HOST:PORT or a path. They stay open across restarts, and come as LISTEN_FDS."""
    one_shot: bool | None = None
    """If true, the agent runs to its end, and is ready once it has exited 0."""
    schedule: launch.Schedule | None = None
    """With this cron expression, the agent is not kept running: each tick runs as a job."""
    time_zone: launch.TimeZone | None = None
    """This is the time zone of `schedule`, such as Europe/Paris. Default: UTC."""
    after: Annotated[list[Alias], Field(max_length=fleet.MAX_AFTER), *_LIST] | None = None
    """The agent is launched once these agents are ready, and is stopped before them."""
    order_only: bool | None = None
    """If true, `after` waits only until those agents have been launched, even if they then fail."""
    stagger: Pause | None = None
    """Before each start of this agent, wait until this long after the last staggered start."""
    ready: Ready | None = None
    """This says when the agent is ready. By default it is ready as soon as its process runs."""
    liveness: Liveness | None = None
    """A process that keeps failing this is ended, and counts as having crashed."""
    max_memory: Size | None = None
    """If the process tree uses more than this, such as 512M, it is ended and counts as crashed."""
    max_cpu: Cores | None = None
    """The process tree gets at most this many cores, such as 2, 0.5 or 50%. It needs cgroups."""
    max_processes: Annotated[launch.Processes, Number] | None = None
    """The agent may have at most this many processes and threads. It needs cgroups."""
    sandbox: bool = False  # Left empty, it would undo a default and confine nothing.
    """If true, the agent runs under bubblewrap, and can write only its directory and /tmp."""
    writable: Paths | None = None
    """A sandboxed agent may also write these paths, which are relative to this file or to ~."""
    readable: Paths | None = None
    """A sandboxed agent may read these paths, though they would be hidden from it."""
    stalled_after: Period | None = None
    """With no output and no reported progress for this long, the agent shows as `stalled`."""
    waiting_when: Patterns | None = None
    """The agent is `waiting-for-input` while its screen has one of these texts or regexes."""
    blocked_when: Patterns | None = None
    """The agent is `blocked` while its screen has one of these texts or regexes."""
    on: Text | None = None
    """Only this host may run the agent."""
    labels: (
        Annotated[
            launch.Labels,
            BeforeValidator(_variables),
            WithJsonSchema({"type": "object", "additionalProperties": _ANY_SCALAR}),
        ]
        | None
    ) = None
    """The agent's host must have all of these labels."""
    min_free_memory: Size | None = None
    """A host with less available memory than this is not chosen."""
    reschedule_after: Period | None = None
    """Move the agent once its host is silent this long. If that is only cut off, it runs twice."""
    user: Text | None = None
    """The agent runs as this account, if the manager is root."""
    cwd: Text | None = None
    """The working directory is relative to this file, whose folder is the default."""
    env: (
        Annotated[
            dict[launch.Variable, Text],
            BeforeValidator(_variables),
            WithJsonSchema({"type": "object", "additionalProperties": _ANY_SCALAR}),
        ]
        | None
    ) = None
    """These variables are stored with the spec. Keep secrets in `envFile`."""
    env_file: Annotated[list[Text], Field(max_length=launch.MAX_ENV_FILES), *_LIST] | None = None
    """These files, relative to this one, are read on the host at each launch, and never stored."""
    expand_env: bool | None = None
    """If true, $NAME and ${NAME} in the values of `env` and `envFile` are expanded at launch."""
    tty: bool | None = None
    """Give the agent a terminal instead of pipes."""
    clipboard: bool | None = None
    """If true, the agent may write to the clipboard of whoever is attached to its terminal."""
    empty_input: bool | None = None
    """If true, an agent on pipes finds its standard input at its end, and takes no `input`."""
    restart: launch.Restart | None = None
    """Default: always, or never with `oneShot` or `schedule`."""
    restart_limit: RestartLimit | None = None
    """An exit after `count` restarts within `window` is final, and the state is `failed`."""
    stop_signal: (
        Annotated[launch.StopSignal, BeforeValidator(_signal), WithJsonSchema({"enum": _SIGNALS})]
        | None
    ) = None
    """Default: SIGTERM."""
    stop_scope: launch.StopScope | None = None
    """`main` sends the stop signal to the main process alone. Default: `tree`, to every process."""
    grace: Pause | None = None
    """Wait this long between the stop signal and SIGKILL. Default: 10s."""
    cleanup: Text | None = None
    """This runs under `sh -c` each time the agent is retired. It must be safe to repeat."""
    publish: Subjects | None = None
    """The agent may publish to these subjects."""
    subscribe: Subjects | None = None
    """The agent may subscribe to these subjects."""
    buckets: Annotated[list[Alias], Field(max_length=MAX_NAMED), *_LIST] | None = None
    """The agent may read and write these key-value buckets."""
    streams: Annotated[list[StreamName], Field(max_length=MAX_NAMED), *_LIST] | None = None
    """The agent may publish to these streams, and consume them."""
    queues: Annotated[list[Alias], Field(max_length=launch.MAX_GRANTS), *_LIST] | None = None
    """The agent may submit jobs to these queues."""
    may_message: (
        Annotated[list[launch.NamePattern], Field(max_length=launch.MAX_GRANTS), *_LIST] | None
    ) = None
    """The agent may send mail to these names and sets. In a pattern, * stands for any text."""
    capabilities: Annotated[launch.Capabilities, *_LIST] | None = None
    """The agent may claim a task only if it has every capability that the task needs."""
    description: Text | None = None
    """This text is for people to read, and affects nothing."""
    resumes: bool | None = None
    """If true, the agent keeps its claimed tasks when it is restarted after a crash."""


class Header(Section):
    api_version: Annotated[Literal["cotal/v1"], BeforeValidator(_api_version)]
    kind: Literal["Fleet"]
    name: Alias | None = None
    """The name marks this file's agents as its own. Default: the file's path."""


class File(Header):
    """A fleet of agents, for `cotal apply`."""

    defaults: Agent | None = None
    """These apply to every agent that does not set the same key. `env` is merged."""
    connectors: dict[str, Connector] | None = None
    """These connectors are for this file's agents, and override the host's of the same name."""
    buckets: dict[str, Bucket] | None = None
    """These key-value buckets are made on the broker, for the agents that name them."""
    streams: dict[str, Stream] | None = None
    """These streams are made on the broker, for the agents that name them."""
    agents: dict[str, Agent]


def json_schema() -> dict[str, Any]:
    schema = File.model_json_schema()
    schema["properties"]["agents"]["propertyNames"] = {"pattern": f"^{ALIAS_PATTERN}$"}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "title": "Cotal fleet",
        "patternProperties": {"^x-": {"description": "Ignored: a place for anchors."}},
    }
