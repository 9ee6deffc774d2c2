"""A lane's row. Commands write requests into it, and only its host writes the rest."""

from typing import Literal

from pydantic import Field

from cotal.models.base import Count, Time
from cotal.models.lanes import DEFAULT_RETRIES, AddInput, Check, Question
from cotal_manager.lifecycle.rows import Asked, Row, RowPart
from cotal_manager.store.rows import Store
from cotal_manager.store.table import TableKind


class Landing(RowPart):
    head: str
    onto: str | None = None
    """The base's commit that `merged` was made on."""
    merged: str | None = None
    checks: list[Check] = Field(default_factory=list)
    pushing: bool = False
    """Once this is set, only the repository can say whether the lane has landed."""


class OwedPrompt(RowPart):
    text: str
    """This is what the prompt says besides the brief."""
    setback: str | None = None
    """If the last turn did not finish, this says why."""
    not_before: Time | None = None
    typed_into: str | None = None
    """This process was given the same text, and began no turn in time. It still may."""
    obstacle: str | None = None
    """This says why the prompt cannot be typed, though the tool is not busy."""


class Briefing(RowPart):
    """How far a coding tool has come with the lane's brief. `briefing.rules` changes it."""

    owed: OwedPrompt | None = None
    prompts: Count = 0
    """This counts the prompts that were ever owed, and so gives the last one its id."""
    begun: bool = False
    """True once any session has had the brief."""
    briefed: bool = False
    """True if the tool's present session has had the brief."""

    process: str | None = None
    """This is the last process of the tool that has reported its activity."""
    turns: Count = 0
    """That process had begun this many turns."""
    in_turn: bool = False
    has_receipt: bool = False
    """True if the lane's last prompt began the present turn, so its receipt says how that ends."""
    halted: str | None = None
    """If the last turn did not finish and the lane has given up, this says why."""
    silence: Literal["tool", "old-keeper"] | None = None
    """If the tool has had time to start, and reports nothing, this says which is to blame."""

    run: Count | None = None
    """The fields below count within this run of the agent."""
    attempt: Count = 1
    fault: str | None = None
    """This says what was wrong with the last attempt."""
    setbacks: Count = 0
    closed: bool = False
    """Once the lane has passed or failed, the tool is left to people, and gets no more prompts."""


class LaneRow(Row):
    spec: AddInput
    base: str
    branch: str
    host: str
    instance: str
    checkout: str
    task: str
    asked: Asked | None = None
    created_at: Time
    empty_input: Literal[True] | None = None
    """This is set when the lane is added, so that one from an earlier release keeps its input."""

    signals: Count = 0
    landing: Landing | None = None
    removal: Literal["safe", "forced"] | None = None

    starts_from: dict[str, str] = Field(default_factory=dict)
    """The commit of each lane that this one comes after, if that lane had not landed."""
    start: str | None = None
    """The checkout's first commit. It is set once the lane's agent has a spec."""
    lifecycle_uid: str | None = None
    """The lifecycle that the lane's agent was last seen in."""
    signals_seen: Count = 0
    head: str | None = None
    pushed: str | None = None
    checks: list[Check] | None = None
    """The checks of `head`. None until the agent succeeds or the lane is signalled."""
    landed: str | None = None
    stuck: str | None = None
    blocker: str | None = None
    caveat: str | None = None
    """The uncommitted changes that the checks of `head` leave out."""
    refusal: str | None = None
    """Why the last landing or removal was given up."""
    briefing: Briefing | None = None
    """A lane has this from the start if it is to prompt its tool."""
    question: Question | None = None

    @property
    def retries(self) -> int:
        return DEFAULT_RETRIES if self.spec.retries is None else self.spec.retries

    @property
    def started(self) -> bool:
        return self.start is not None

    def follows(self, other: "LaneRow") -> bool:
        """True if this lane comes after `other`. A newer lane that reuses the name is unrelated."""
        return other.spec.name in self.spec.after and other.task < self.task


class WindowRow(Row):
    open: bool


LANES = TableKind("lane", LaneRow)
WINDOWS = TableKind("window", WindowRow, replaceable=True)


async def all_lanes(store: Store) -> dict[str, LaneRow]:
    rows = await store.table(LANES).scan()
    return {name: row for name, row in rows.items() if isinstance(row, LaneRow)}


async def is_open(store: Store, window: str | None) -> bool:
    row = None if window is None else (await store.table(WINDOWS).read(window)).row
    return row is None or (isinstance(row, WindowRow) and row.open)


async def predecessors(store: Store, lane: LaneRow) -> list[LaneRow]:
    rows = [(await store.table(LANES).read(name)).row for name in lane.spec.after]
    return [row for row in rows if isinstance(row, LaneRow) and lane.follows(row)]
