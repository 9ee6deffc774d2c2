"""Runs of jobs, and the queues that bound them."""

from enum import StrEnum
from typing import Annotated, Self

from cotal.models.base import Alias, Count, Time, Wire
from cotal.models.launch import MAX_WAIT_MS, MIN_PERIOD_MS, Launch, Restart, Word
from cotal.models.library import AfterValidator, Field, model_validator
from cotal.text import check_run_id

MAX_SHARDS = 256
MAX_LIMIT = 1000
MAX_WAITING = 1000
DEFAULT_MAX_WAITING = 100
MAX_LISTED = 2000
DEFAULT_LISTED = 200

SHARD_VARIABLES = ("COTAL_RUN_ID", "COTAL_SHARD_INDEX", "COTAL_SHARD_COUNT")

RunId = Annotated[str, AfterValidator(check_run_id)]


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SUPERSEDED = "superseded"
    LOST = "lost"
    PAST_DEADLINE = "past-deadline"
    MISSING = "missing"


class Stage(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    """The job has a place in its queue: it is being launched, is running, or is being retired."""
    FINISHED = "finished"


class Result(Wire):
    """The result of one shard. It is written once."""

    outcome: Outcome
    host: str | None = None
    code: int | None = None
    signal: str | None = None
    detail: str | None = None
    waited_ms: Count
    ran_ms: Count | None = None
    """This is None if the shard was never launched."""


class Shard(Wire):
    index: Count
    name: str
    """Use this alias with `logs`, `inspect` and `history`."""
    state: Stage
    outcome: Outcome | None = None
    host: str | None = None
    code: int | None = None
    signal: str | None = None
    detail: str | None = None
    waited_ms: Count
    ran_ms: Count | None = None


class Run(Wire):
    id: str
    state: Stage
    outcome: Outcome | None = None
    """A finished run has the outcome of its first shard that did not succeed, or `succeeded`."""
    queue: str | None = None
    schedule: str | None = None
    """This is the name of the schedule that the run belongs to."""
    key: str | None = None
    head: str | None = None
    command: list[str]
    requester: str | None = None
    submitted_at: Time
    ahead: Count | None = None
    """While the run waits, this counts the runs that are ahead of it."""
    waited_ms: Count
    """This is the time from submission until the first shard was launched."""
    ran_ms: Count | None = None
    """This is the time from the first shard's launch until the last shard ended."""
    shards: list[Shard]


class RunInput(Wire):
    launch: Launch
    queue: Alias | None = None
    key: Word | None = None
    head: Word | None = None
    shards: Annotated[int, Field(ge=1, le=MAX_SHARDS)] = 1
    deadline_ms: Annotated[int, Field(ge=MIN_PERIOD_MS, le=MAX_WAIT_MS)] | None = None
    """The deadline applies to each shard, from the start of its process."""

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if (self.key is None) != (self.head is None):
            raise ValueError("--key and --head go together")
        if self.launch.restart is not Restart.NEVER or self.launch.queues:
            raise ValueError("a job is never restarted, and submits no jobs itself")
        if self.launch.schedule is not None:
            raise ValueError("a job runs once; give a `schedule` to `spawn`")
        if self.launch.takes_tasks:
            raise ValueError("a job cannot claim tasks, so leave out `takesTasks`")
        if taken := self.launch.env.keys() & SHARD_VARIABLES:
            raise ValueError(f"{min(taken)} is set by the manager and cannot be overridden")
        return self


class RunName(Wire):
    run: RunId


class Place(Wire):
    """A position in one shard's output."""

    index: Count
    cursor: Annotated[str, Field(pattern=r"^[0-9]{1,20}:[0-9]{1,15}$")] = "0:0"


class FollowInput(RunName):
    output: Annotated[list[Place], Field(max_length=MAX_SHARDS)] = Field(default_factory=list)
    wait: bool = False
    """If true, the answer waits some seconds for the run to finish or to write output."""


class Output(Wire):
    index: Count
    base64: str = ""
    cursor: str | None = None
    """The cursor is None once there will be no more output."""
    problem: str | None = None


class Followed(Wire):
    run: Run
    output: list[Output]


class RunsInput(Wire):
    queue: Alias | None = None
    limit: Annotated[int, Field(ge=1, le=MAX_LISTED)] = DEFAULT_LISTED


class Runs(Wire):
    runs: list[Run]
    """These are the most recent runs, oldest first."""
    more: bool


class QueueInput(Wire):
    name: Alias
    limit: Annotated[int, Field(ge=1, le=MAX_LIMIT)]
    max_waiting: Annotated[int, Field(ge=0, le=MAX_WAITING)] = DEFAULT_MAX_WAITING
    per_shard: bool = False


class Queue(Wire):
    name: str
    limit: Count
    max_waiting: Count
    per_shard: bool
    running: Count
    """This counts the places that are taken."""
    waiting: Count
    """This counts the runs that are waiting."""


class Queues(Wire):
    queues: list[Queue]


class Holder(Wire):
    run: str
    index: Count
    name: str
    state: str
    """This is the shard's state as `ps` shows it."""
    host: str | None = None
    blocker: str | None = None
    remedy: str | None = None


class Waiter(Wire):
    run: str
    shards: list[Count]


class QueueDetail(Queue):
    places: list[Holder]
    line: list[Waiter]
