"""A lane's row. Commands write requests into it, and only its host writes the rest."""

from typing import Literal

from pydantic import Field

from cotal.models.base import Count, Time, Wire
from cotal.models.lanes import AddInput, Check
from cotal_manager.lifecycle.rows import Asked, Row


class Landing(Wire):
    head: str
    onto: str | None = None
    """The base's commit that `merged` was made on."""
    merged: str | None = None
    checks: list[Check] = Field(default_factory=list)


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

    started: bool = False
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
    refusal: str | None = None
    """Why the last landing or removal was given up."""


class WindowRow(Row):
    open: bool
