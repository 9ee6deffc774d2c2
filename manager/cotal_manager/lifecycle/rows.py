"""The two durable rows of an alias: the spec says what is wanted, the slot who holds the name."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise
from typing import Annotated, Literal, NamedTuple, Self
from weakref import WeakValueDictionary

from pydantic import ConfigDict, Field, ValidationInfo, WrapValidator, model_validator
from pydantic_core import to_json

from cotal.errors import Reason
from cotal.models.agents import Exit, Operation, Phase
from cotal.models.base import Alias, Count, Time, Wire
from cotal.models.launch import Launch, Restart

RETIREMENT = "retirement"
HOLD = "hold"

_decoded_launches: WeakValueDictionary[bytes, Launch] = WeakValueDictionary()


def _share(given: object, validate: Callable[[object], Launch], info: ValidationInfo) -> Launch:
    """Decode equal launches once, into one object. It is most of a row, and never changes."""
    if info.mode != "json":
        return validate(given)
    text = to_json(given)
    return _decoded_launches.get(text) or _decoded_launches.setdefault(text, validate(given))


StoredLaunch = Annotated[Launch, WrapValidator(_share)]


class RowPart(Wire):
    """A stored model that keeps any field which a later release has added, and writes it back."""

    model_config = ConfigDict(extra="allow")


class Row(RowPart):
    write_id: str = ""
    """New with every write, so that a writer who heard nothing back can recognise its own."""


@dataclass(frozen=True)
class Unreadable:
    """A row that is there but cannot be understood. It is never taken for an absent one."""

    problem: str
    newer: bool = False
    """True if its only fault is keys that this release does not know, and cannot ignore."""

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
    order_only: Literal[True] | None = None
    """If true, it waits only until those in `after` have been launched, whatever became of them."""
    depth: Count = 0
    """The length of the longest chain of `after` below it. Deeper agents stop first."""
    stagger_ms: Count = 0
    surplus: bool = False
    """True if the replica's number is beyond its set's replica count."""
    resumes: bool = False
    """True if a lower count or a halted roll stopped it, so that the next apply that names it
    starts it again.
    """

    @property
    def is_set_aside(self) -> bool:
        """True if a roll stopped it for failing."""
        return self.resumes and not self.surplus

    def differences(self, old: "Member | None") -> list[str]:
        if old is None:
            return ["fleet"]
        same = {
            "fleet": (self.fleet, self.group) == (old.fleet, old.group),
            "after": (self.after, self.depth) == (old.after, old.depth),
            "orderOnly": self.order_only == old.order_only,
            "stagger": self.stagger_ms == old.stagger_ms,
            "replicas": self.surplus == old.surplus,
        }
        return [name for name, is_same in same.items() if not is_same]


class ReplicaSet(Row):
    """What `scale` makes new replicas from. The replicas themselves are known by their specs."""

    model_config = ConfigDict(extra="forbid")

    alias: Alias
    launch: StoredLaunch
    member: Member

    def matches(self, other: "ReplicaSet") -> bool:
        return self.member == other.member and not self.launch.differences(other.launch)


class Asked(RowPart):
    """Who asked for a change, and by which command. It is for the history: no decision reads it."""

    requester: str
    command: str


class Job(Wire):
    """An alias's place in a run."""

    run: str
    queue: str
    index: Count
    deadline_ms: Count | None = None
    schedule: Alias | None = None
    """The schedule that this is a run of."""
    after: list[Alias] | None = None
    """The groups that must be ready before the job is launched."""


def needs_credential(launch: Launch, *, for_job: bool) -> bool:
    """Return False for a job without grants: thousands of jobs would fill the revocation list."""
    grants = launch.publish, launch.subscribe, launch.may_message, launch.buckets, launch.streams
    return not for_job or any(grants)


class Spec(Row):
    """What is wanted under a name. No key may be ignored, or something else would be run."""

    model_config = ConfigDict(extra="forbid")

    alias: Alias
    desired: Desired
    run: Count
    """The number of the run. It rises with `start`, `restart` and a changed launch."""
    launch: StoredLaunch
    member: Member | None = None
    """The agent's place in a fleet file, or None if it belongs to none."""
    asked: Asked | None = None
    """The command that last changed `desired` or `run`."""
    job: Job | None = None
    retained_from: Time | None = None
    """If set, a removed name's `retention` counts from this time, and not from its retirement."""
    sessions_from: Count | None = None
    """With `keepSession`, a session from before this run is not resumed. Otherwise it is None."""

    @property
    def checksum(self) -> int:
        """A number that changes with the settings, by which the keeper says which ones it has."""
        return zlib.crc32(self.model_dump_json(include={"launch", "member"}).encode())

    @property
    def replica_set(self) -> str | None:
        return self.member.group if self.member and self.member.group != self.alias else None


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


_STEP_AFTER = dict(pairwise(Step))


class Incarnation(NamedTuple):
    uid: str
    actor: str
    instance: str


class ToolSession(RowPart):
    """A session of a connector's tool, and the launch that was last in it."""

    name: str
    """This is the `session` of the slots that were in it."""
    id: str | None
    """The tool last reported this id. It is None if unknown, and empty if the tool had left it."""
    connector: str
    cwd: str
    run: Count


class Slot(Row):
    alias: Alias
    lifecycle_uid: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
    actor: Annotated[str, Field(pattern="^U[A-Z2-7]{55}$")]
    instance: str
    host: str
    phase: Phase
    launch: StoredLaunch
    member: Member | None = None
    job: Job | None = None
    run: Count
    relaunches: Count = 0
    """How many short-lived lifecycles of this run came just before. It sets the backoff."""
    session: str | None = None
    """A UUID that the lifecycles of a connector share for as long as each resumes the last one.

    A tool that can be told the id of a new session begins with this one.
    """
    last_session: ToolSession | None = None
    """This is the previous lifecycle's until this one's tool has reported a session."""
    created_at: Time
    frozen_by: Operation | None = None
    finished_step: Step | None = None
    """The last step known to be done. Steps can repeat, so it is written only before a wait."""
    skip_cleanup: bool = False
    left_on: str | None = None
    """After a takeover, the instance that still has the seat, and ends it when it is back."""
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
    def runs_once(self) -> bool:
        """True if a second process must not be started in place of one that was lost."""
        return self.job is not None or self.launch.restart is Restart.NEVER

    @property
    def reported_session(self) -> str | None:
        """The id that the tool last reported in this slot's `session`, or None if it has not."""
        last = self.last_session
        return last.id if last is not None and last.name == self.session else None

    @property
    def replica(self) -> int | None:
        """The number of the replica, from 1, or None if the agent is not one of a set."""
        if self.member is None or self.member.group == self.alias:
            return None
        return int(self.alias.rpartition("-")[2])

    def own_port(self, port: int) -> int:
        """Return `port`, or this replica's own if that is the launch's `port`."""
        return port + (self.replica or 1) - 1 if port == self.launch.port else port

    @property
    def incarnation(self) -> Incarnation:
        return Incarnation(self.lifecycle_uid, self.actor, self.instance)

    @property
    def succeeded(self) -> bool:
        """True if the lifecycle finished by itself with exit code 0, and is retired."""
        clean = self.last_exit is not None and self.last_exit.code == 0 and self.detail is None
        return self.phase is Phase.RETIRED and self.cause is Cause.FINISHED and clean

    @property
    def retirement(self) -> Operation:
        """The retirement's operation. It comes from the uid, so all attempts anywhere share it."""
        return Operation(kind=RETIREMENT, id=f"retire-{self.lifecycle_uid}")

    @property
    def foreign_freeze(self) -> Operation | None:
        return self.frozen_by if self.frozen_by and self.frozen_by != self.retirement else None

    @property
    def next_step(self) -> Step:
        return _STEP_AFTER.get(self.finished_step or Step.FREEZE, Step.FREE)
