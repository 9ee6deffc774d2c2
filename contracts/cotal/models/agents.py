"""An agent as `ps` and `inspect` show it."""

from enum import StrEnum

from cotal.models.base import Count, Time, Wire
from cotal.models.history import Event
from cotal.models.launch import Liveness, Probe, Restart, RestartLimit, StopScope, StopSignal
from cotal.models.schedules import ScheduleStatus


class Phase(StrEnum):
    PROVISIONING = "provisioning"
    ACTIVE = "active"
    TERMINALIZING = "terminalizing"
    RETIRED = "retired"


class State(StrEnum):
    STARTING = "starting"
    RUNNING = "running"
    BACKOFF = "backoff"
    STOPPING = "stopping"
    STOPPED = "stopped"
    EXITED = "exited"
    FAILED = "failed"
    UNKNOWN = "unknown"


class Exit(Wire):
    # With neither a code nor a signal, the status is unknown.
    code: int | None = None
    signal: str | None = None
    at: Time
    cause: str | None = None
    """This is `liveness`, `memory` or `deadline` if the keeper ended the process for that."""
    detail: str | None = None


class ConditionKind(StrEnum):
    BLOCKED = "blocked"
    WAITING = "waiting-for-input"
    STALLED = "stalled"


class Condition(Wire):
    kind: ConditionKind
    since: Time
    detail: str
    """For a screen pattern, this is the line that matched."""


class ActivityState(StrEnum):
    IDLE = "idle"
    WORKING = "working"
    BLOCKED = "blocked"
    ERROR = "error"


class Activity(Wire):
    """What a program has said that it is doing. A finished turn is `idle`."""

    state: ActivityState
    kind: str | None = None
    """This is `permission`, `question`, `auth` or `rate-limit`, if the program has said which."""
    detail: str | None = None
    """If it is blocked, this is its question. It is the program's own text."""
    since: Time
    id: str
    """This changes with the state, and with each new question or error."""
    turns: Count
    """This counts the turns that the present process has begun."""
    prompt_due: bool | None = None
    """Only `await-activity` sets this: it is idle, but has yet to get its first prompt."""


class Report(Wire):
    """What an agent last said of its progress."""

    text: str
    at: Time


class Usage(Wire):
    """What an agent's whole process tree uses."""

    processes: Count
    cpu_percent: float
    """A value of 100 means one whole core."""
    memory_bytes: Count
    """A page that several processes share is divided among them."""


class Agent(Wire):
    name: str
    lifecycle_uid: str | None = None
    actor: str | None = None
    host: str | None = None
    phase: Phase | None = None
    state: State
    group: str | None = None
    """This is the agent's key in its fleet file."""
    ready: bool | None = None
    """This is set only while a process runs, and for a one-shot that has succeeded."""
    pid: int | None = None
    started_at: Time | None = None
    """This is when the current process started."""
    restarts: Count = 0
    last_exit: Exit | None = None
    next_start_at: Time | None = None
    schedule: ScheduleStatus | None = None
    """A schedule has no process. It is `exited`, or `failed` if its last run was, or `stopped`."""
    note: str | None = None
    """The note tells people what the state alone does not. Its wording may change."""
    ready_at: Time | None = None
    last_output_at: Time | None = None
    progress: Report | None = None
    conditions: list[Condition] | None = None
    activity: Activity | None = None
    """This is absent unless the running process has reported it."""
    session_id: str | None = None
    """This is the session that a coding tool last reported, and that it would resume."""
    connected: bool | None = None
    """True if connected to the broker. Only a wide `ps` sets this and the next two fields."""
    connected_at: Time | None = None
    usage: Usage | None = None
    disconnected_at: Time | None = None
    """An agent that uses the bus has had no connection since then. It is set only while it runs."""
    disconnected_earliest_at: Time | None = None
    """If the loss was not observed, it came between this moment and `disconnected_at`."""


class SpecSummary(Wire):
    desired: str
    run: Count
    command: list[str]
    cwd: str
    env_names: list[str]
    """Values can be secrets, so they are never shown."""
    tty: bool
    restart: Restart
    publish: list[str]
    subscribe: list[str]
    grace_ms: Count
    cleanup: str | None = None
    env_files: list[str]
    stop_signal: StopSignal
    restart_limit: RestartLimit | None = None
    ready: Probe | None = None
    fleet: str | None = None
    after: list[str] | None = None
    liveness: Liveness | None = None
    max_memory_bytes: Count | None = None
    stalled_after_ms: Count | None = None
    waiting_when: list[str] | None = None
    blocked_when: list[str] | None = None
    connector: str | None = None
    user: str | None = None
    on: str | None = None
    labels: dict[str, str] | None = None
    min_free_memory_bytes: Count | None = None
    reschedule_after_ms: Count | None = None
    queues: list[str] | None = None
    capabilities: list[str] | None = None
    description: str | None = None
    resumes: bool | None = None
    expand_env: bool | None = None
    stop_scope: StopScope | None = None
    sockets: list[str] | None = None
    port: int | None = None
    one_shot: bool | None = None
    schedule: str | None = None
    time_zone: str | None = None
    order_only: bool | None = None
    prompt: str | None = None
    trust_folder: bool | None = None
    keep_session: bool | None = None
    clipboard: bool | None = None
    empty_input: bool | None = None
    may_message: list[str] | None = None
    mcp: bool | None = None
    takes_tasks: bool | str | None = None
    buckets: list[str] | None = None
    streams: list[str] | None = None
    sandbox: bool | None = None
    writable: list[str] | None = None
    readable: list[str] | None = None
    max_cpu: float | None = None
    max_processes: Count | None = None


class Operation(Wire):
    """The operation, such as a hold, that has frozen an agent's slot."""

    kind: str
    id: str
    reason: str | None = None


class AgentDetail(Agent):
    spec: SpecSummary | None = None
    operation: Operation | None = None
    cause: str | None = None
    """This says why the lifecycle ended, or is ending."""
    step: str | None = None
    """This is the step of retirement that is under way, or next."""
    blocker: str | None = None
    disposition: str | None = None
    attempts: Count | None = None
    next_retry_at: Time | None = None
    remedy: str | None = None
    log_file: str | None = None
    dropped_log_bytes: Count | None = None
    waiting_mail: Count | None = None
    """This counts the messages that have yet to reach it."""
    events: list[Event] | None = None
    """`cotal inspect` fills this with the agent's latest events from `history`."""
