"""A lane's row. Commands write requests into it, and only its host writes the rest."""

from typing import Literal

from pydantic import Field

from cotal.models.base import Count, Time
from cotal.models.lanes import AddInput, Check
from cotal_manager.lifecycle.rows import Asked, Row, RowPart
from cotal_manager.store.table import TableKind


class Landing(RowPart):
    head: str
    onto: str | None = None
    """The base's commit that `merged` was made on."""
    merged: str | None = None
    checks: list[Check] = Field(default_factory=list)
    pushing: bool = False
    """From then on, only the repository can say whether it has landed."""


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

    signals: Count = 0
    landing: Landing | None = None
    removal: Literal["safe", "forced"] | None = None

    starts_from: dict[str, str] = Field(default_factory=dict)
    """The commits of those that it comes after, if they had not landed."""
    start: str | None = None
    """Its checkout's first commit, once its agent has a spec."""
    lifecycle_uid: str | None = None
    """Its agent's, as last seen."""
    signals_seen: Count = 0
    head: str | None = None
    pushed: str | None = None
    checks: list[Check] | None = None
    """Of `head`. None until they are called for."""
    landed: str | None = None
    stuck: str | None = None
    blocker: str | None = None
    caveat: str | None = None
    """What the checks of `head` leave out."""
    refusal: str | None = None
    """Why the last landing or removal was given up."""

    @property
    def started(self) -> bool:
        return self.start is not None

    def follows(self, other: "LaneRow") -> bool:
        """A name can be used again, by a lane that has nothing to do with this one."""
        return other.spec.name in self.spec.after and other.task < self.task


class WindowRow(Row):
    open: bool


LANES = TableKind("lane", LaneRow)
WINDOWS = TableKind("window", WindowRow, replaceable=True)
