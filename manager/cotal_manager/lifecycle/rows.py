"""The two durable rows of an alias: the spec says what is wanted, the slot who holds the name."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, NamedTuple, Self

from pydantic import ConfigDict, Field, model_validator

from cotal.errors import Reason
from cotal.models.agents import Exit, Operation, Phase
from cotal.models.base import Alias, Count, Time, Wire
from cotal.models.launch import Launch

RETIREMENT = "retirement"
HOLD = "hold"


class RowPart(Wire):
    """A field that a later release has added is kept, and is written back."""

    model_config = ConfigDict(extra="allow")


class Row(RowPart):
    write_id: str = ""
    """New with every write, so that a writer who heard nothing back can recognise its own."""


@dataclass(frozen=True)
class Unreadable:
    """A row that is there but cannot be understood. It is never taken for an absent one."""

    problem: str
    newer: bool = False
    """Nothing is wrong with it but keys that this release does not know, and cannot ignore."""

    @property
    def reason(self) -> Reason:
        return Reason.NEEDS_NEWER_RELEASE if self.newer else Reason.ROW_UNREADABLE

    def describe(self, row: str) -> str:
        return f"{row} {'needs a newer release' if self.newer else 'is unreadable'}: {self.problem}"

    def remedy(self, if_damaged: str) -> str:
        return "upgrade this host to the release that wrote it" if self.newer else if_damaged


class Desired(StrEnum):
    RUNNING = "running"
    STOPPED = "stopped"
    REMOVED = "removed"
    """Removal is written down: a missing spec means lost data, and never justifies a kill."""


class Member(Wire):
    """An alias's place in a fleet file. Changing it restarts nothing."""

    fleet: str
    group: Alias
    after: list[Alias] = Field(default_factory=list)
    depth: Count = 0
    """The longest chain of `after` below it. Deeper ones stop first."""
    stagger_ms: Count = 0
    surplus: bool = False
    """Beyond its set's replica count."""
    resumes: bool = False
    """It was that count which stopped it, so a higher one starts it again."""

    def differences(self, old: "Member | None") -> list[str]:
        if old is None:
            return ["fleet"]
        same = {
            "fleet": (self.fleet, self.group) == (old.fleet, old.group),
            "after": (self.after, self.depth) == (old.after, old.depth),
            "stagger": self.stagger_ms == old.stagger_ms,
            "replicas": self.surplus == old.surplus,
        }
        return [name for name, is_same in same.items() if not is_same]


class ReplicaSet(Row):
    """What `scale` makes new replicas from. The replicas themselves are known by their specs."""

    model_config = ConfigDict(extra="forbid")

    alias: Alias
    launch: Launch
    member: Member

    def matches(self, other: "ReplicaSet") -> bool:
        return self.member == other.member and not self.launch.differences(other.launch)


class Asked(RowPart):
    """For the history. No decision reads it."""

    requester: str
    command: str


class Job(Wire):
    """An alias's place in a run."""

    run: str
    queue: str
    index: Count
    deadline_ms: Count | None = None


def needs_credential(launch: Launch, *, for_job: bool) -> bool:
    """Each one costs a place in the revocation list, and jobs come by the thousand."""
    return not for_job or bool(launch.publish or launch.subscribe)


class Spec(Row):
    """To ignore one of its keys would be to run something other than what was asked for."""

    model_config = ConfigDict(extra="forbid")

    alias: Alias
    desired: Desired
    run: Count
    """Rises with `start`, `restart` and a changed launch."""
    launch: Launch
    member: Member | None = None
    """None if `spawn` made it."""
    asked: Asked | None = None
    """What last changed `desired` or `run`."""
    job: Job | None = None


class Cause(StrEnum):
    """Why a lifecycle ends."""

    STOPPED = "stopped"
    REPLACED = "replaced"
    FINISHED = "finished"
    LOST = "lost"
    HALTED = "halted"
    INTERRUPTED = "interrupted"
    """The launch was cut short before any process ran."""
    CANNOT_START = "cannot-start"
    ABANDONED = "abandoned"
    """Its host fell silent, and another took it over."""


class Step(StrEnum):
    """The steps of retirement, in order."""

    FREEZE = "freeze"
    END_SEAT = "end-seat"
    REVOKE = "revoke"
    CLEAN_UP = "clean-up"
    FREE = "free"


class Incarnation(NamedTuple):
    uid: str
    actor: str
    instance: str


class Slot(Row):
    alias: Alias
    lifecycle_uid: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
    actor: Annotated[str, Field(pattern="^U[A-Z2-7]{55}$")]
    instance: str
    host: str
    phase: Phase
    launch: Launch
    member: Member | None = None
    job: Job | None = None
    run: Count
    relaunches: Count = 0
    """Short-lived lifecycles of this run just before this one. It sets the backoff."""
    session: str | None = None
    """For a connector. It lasts as long as the run, so a relaunch resumes it."""
    created_at: Time
    frozen_by: Operation | None = None
    finished_step: Step | None = None
    """A lower bound. Every step is safe to repeat, so progress is written only before a wait."""
    skip_cleanup: bool = False
    left_on: str | None = None
    """After a takeover: the instance that has its seat, and ends that when it is back."""
    cause: Cause | None = None
    detail: str | None = None
    restarts: Count = 0
    last_exit: Exit | None = None
    retired_at: Time | None = None

    @model_validator(mode="after")
    def _check_ending(self) -> Self:
        if self.phase in (Phase.TERMINALIZING, Phase.RETIRED) and self.cause is None:
            raise ValueError(f"a {self.phase} slot has no cause")
        if self.phase is Phase.RETIRED and self.retired_at is None:
            raise ValueError("a retired slot has no retiredAt")
        return self

    @property
    def taken(self) -> bool:
        return self.phase is not Phase.RETIRED

    @property
    def has_credential(self) -> bool:
        return needs_credential(self.launch, for_job=self.job is not None)

    @property
    def incarnation(self) -> Incarnation:
        return Incarnation(self.lifecycle_uid, self.actor, self.instance)

    @property
    def succeeded(self) -> bool:
        """It ran to its end, and that was a good one."""
        clean = self.last_exit is not None and self.last_exit.code == 0 and self.detail is None
        return self.phase is Phase.RETIRED and self.cause is Cause.FINISHED and clean

    @property
    def retirement(self) -> Operation:
        """Derived from the uid, so that any attempt, by any process, is the same operation."""
        return Operation(kind=RETIREMENT, id=f"retire-{self.lifecycle_uid}")

    @property
    def foreign_freeze(self) -> Operation | None:
        return self.frozen_by if self.frozen_by and self.frozen_by != self.retirement else None

    @property
    def next_step(self) -> Step:
        steps = list(Step)
        return steps[min(steps.index(self.finished_step or Step.FREEZE) + 1, len(steps) - 1)]
