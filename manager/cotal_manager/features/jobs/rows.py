"""The rows of jobs: a run says what was asked and how it ended, a queue who has a place."""

from pydantic import Field

from cotal.models.base import Count, Time
from cotal.models.jobs import SHARD_VARIABLES, Outcome, Result
from cotal.models.launch import Launch
from cotal_manager.lifecycle.rows import Asked, Desired, Job, Row, RowPart, Spec
from cotal_manager.store.table import TableKind

NO_QUEUE = "_"
"""The key of the queue row for runs that name no queue. It is not a valid name for a queue."""

NO_LAUNCH = Launch(command=["false"], cwd="/")
"""It stands in for a launch that is not known, in a row from which nothing is started."""


def queue_of(schedule: str) -> str:
    """Return the key of a schedule's own queue row. One row for all would make a tick quadratic."""
    return NO_QUEUE + schedule


def is_named(queue: str) -> bool:
    """True if an operator has made the queue. The others have no limit, and are never shown."""
    return not queue.startswith(NO_QUEUE)


def shard_name(run: str, index: int) -> str:
    return f"{run}-{index}"


class RunRow(Row):
    id: str
    queue: str
    key: str | None = None
    head: str | None = None
    launch: Launch
    deadline_ms: Count | None = None
    asked: Asked | None = None
    agent: str | None = None
    """The alias that submitted it, if no operator did."""
    schedule: str | None = None
    """The schedule that this is a run of."""
    after: list[str] | None = None
    submitted_at: Time
    results: list[Result | None]
    """One entry for each shard, which is None until the shard has ended."""
    finished_at: Time | None = None

    @property
    def names(self) -> list[str]:
        return [shard_name(self.id, index) for index in range(len(self.results))]

    def spec_of(self, index: int) -> Spec:
        own = dict(zip(SHARD_VARIABLES, (self.id, str(index), str(len(self.results))), strict=True))
        job = Job(
            run=self.id,
            queue=self.queue,
            index=index,
            deadline_ms=self.deadline_ms,
            schedule=self.schedule,
            after=self.after,
        )
        return Spec(
            alias=shard_name(self.id, index),
            desired=Desired.RUNNING,
            run=1,
            launch=self.launch.model_copy(update={"env": self.launch.env | own}),
            asked=self.asked,
            job=job,
        )


class Ending(RowPart):
    outcome: Outcome
    asked: Asked | None = None
    detail: str | None = None


class Ticket(RowPart):
    """A run's standing in its queue. It goes when each of its shards has a result."""

    run: str
    waiting: list[Count]
    holding: list[Count] = Field(default_factory=list)
    key: str | None = None
    head: str | None = None
    """`key` and `head` are digests of the run's own, which keeps the row small."""
    ending: Ending | None = None


class QueueRow(Row):
    """A whole queue, so that one compare-and-set covers order, places and who displaces whom."""

    limit: Count | None = None
    max_waiting: Count = 0
    per_shard: bool = False
    tickets: list[Ticket] = Field(default_factory=list)

    def ticket_of(self, run: str) -> Ticket | None:
        return next((ticket for ticket in self.tickets if ticket.run == run), None)

    @property
    def line(self) -> list[Ticket]:
        return [ticket for ticket in self.tickets if ticket.waiting and ticket.ending is None]


RUNS = TableKind("run", RunRow)
QUEUES = TableKind("queue", QueueRow)
