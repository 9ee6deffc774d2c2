"""The rows of tasks. A task's own row says who holds it; the board only puts claims in order."""

from typing import Literal

from pydantic import Field

from cotal.models.base import Count, Time
from cotal.models.tasks import Round, State, Verdict
from cotal_manager.lifecycle.rows import Row, RowPart
from cotal_manager.store.table import TableKind

BOARD_KEY = "claims"
CLOSED = (State.DONE, State.CANCELLED)


class Claim(RowPart):
    alias: str
    lifecycle_uid: str
    process: Count | None = None
    """The agent's restart count when it claimed, or None if the claim outlasts restarts."""
    epoch: Count
    lease_ms: Count | None = None
    until: Time | None = None
    request: str | None = None
    known_to: Count | None = None
    """The restart count of the process that was last told of the claim. None after a transfer."""
    prompt: Literal["owed", "told", "reminded"] | None = None
    """How far the prompts about this claim have come, for an agent with `takesTasks`."""
    prompted_at: Time | None = None


class Offer(RowPart):
    """An agent with `takesTasks` has had the task, under the claim with this epoch."""

    alias: str
    lifecycle_uid: str
    epoch: Count
    declined_at: Time | None = None
    """This is when the agent gave the task back, or had it taken back for leaving it lying."""


class PastRound(Round, RowPart):
    model_config = RowPart.model_config


class KeptFor(RowPart):
    """Work that is sent back is kept for its author, who is known by name."""

    author: str
    since: Time
    away_since: Time | None = None
    """A sweep has found the author not running, and none has found it running since."""


class Outline(RowPart):
    """What a task is, apart from how it stands."""

    id: str
    title: str
    brief: str | None = None
    needs: list[str] = Field(default_factory=list)
    scopes: list[str] = Field(default_factory=list)
    after: list[str] = Field(default_factory=list)
    group: str | None = None
    review_of: str | None = None
    excludes: str | None = None
    is_later_round: bool | None = None
    """True for a review of work that an earlier review sent back."""
    lane: str | None = None
    """The lane that owns the task. No agent can claim such a task, and landing finishes it."""
    requester: str | None = None
    created_at: Time

    @property
    def predecessors(self) -> list[str]:
        """Return the tasks that it comes after, and the one that it reviews."""
        return self.after if self.review_of is None else [self.review_of, *self.after]


class TaskRow(Outline, Row):
    state: State = State.OPEN
    """This is never `claimed`: a claimed task is stored as an open one with a claim."""
    epoch: Count = 0
    claim: Claim | None = None
    given_up: Claim | None = None
    """The last claim, if its own holder ended it. A repeated request is recognized by it."""
    reason: str | None = None
    deferred_ms: Count | None = None
    deferred_until: Time | None = None
    closed_at: Time | None = None
    review: str | None = None
    then: str | None = None
    then_title: str | None = None
    unborn: list[Outline] = Field(default_factory=list)
    """Successors that may have no row yet."""
    result: str | None = None
    offers: list[Offer] | None = None
    """These were made since the task was last sent back, or reopened by an operator."""

    # A review has these.
    verdict: Verdict | None = None
    reviewer: str | None = None
    verdicts: Count | None = None
    """This counts its verdicts, since an operator can overrule one."""
    unsettled: bool | None = None
    """True until the verdict has reached the work, and everyone who must hear of it."""

    # Work that has been sent back has these.
    verdicts_taken: Count | None = None
    """This many verdicts of the task that `review` names have had their effect here."""
    sent_back: bool | None = None
    kept: KeptFor | None = None
    rounds: list[PastRound] | None = None


class Reservation(RowPart):
    task: str
    follows: str
    """The write id of the task's row that `claim` is to be put on."""
    claim: Claim


class Board(Row):
    reservations: list[Reservation] = Field(default_factory=list)


TASKS = TableKind("task", TaskRow)
BOARD = TableKind("board", Board, replaceable=True)
