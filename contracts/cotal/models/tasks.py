"""Tasks, which agents claim."""

from enum import StrEnum
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from cotal.models.base import Alias, Count, Time, Wire
from cotal.models.launch import Capabilities, Period, Text
from cotal.text import MAX_DURATION_S, check_task_id, quoted

MAX_BRIEF_CHARACTERS = 32 * 1024
MAX_LINKS = 32
MAX_LISTED = 20_000


def _check_scope(glob: str) -> str:
    """In its plain form: `./src//a/` is `src/a`."""
    parts = [part for part in glob.split("/") if part not in ("", ".")]
    if ".." in parts or not glob.strip() or not glob.isprintable():
        raise ValueError(f"{quoted(glob)} is not a scope: give a path or a glob, without `..`")
    if glob[0] in "~!" or glob != glob.strip() or ("," in glob and "{" not in glob):
        what = "it would not be expanded, negated, trimmed or split"
        raise ValueError(f"{quoted(glob)} is not a scope: {what}; give each path on its own")
    return "/" * glob.startswith("/") + ("/".join(parts) or "**")


def _check_title(title: str) -> str:
    if not title.strip():
        raise ValueError("the title is empty")
    return title


TaskId = Annotated[str, AfterValidator(check_task_id)]
Title = Annotated[Text, Field(max_length=200), AfterValidator(_check_title)]
Scope = Annotated[Text, Field(max_length=255), AfterValidator(_check_scope)]


class State(StrEnum):
    OPEN = "open"
    CLAIMED = "claimed"
    BLOCKED = "blocked"
    DEFERRED = "deferred"
    DONE = "done"
    CANCELLED = "cancelled"


class Task(Wire):
    id: str
    title: str
    state: State
    group: str | None = None
    needs: list[str]
    scopes: list[str]
    after: list[str]
    holder: str | None = None
    lifecycle_uid: str | None = None
    """The holder's."""
    epoch: Count
    """It rises with each claim and each transfer."""
    lease_until: Time | None = None
    reason: str | None = None
    deferred_until: Time | None = None
    done_by: str | None = None
    review_of: str | None = None
    excludes: str | None = None
    """The alias that may not take it: the author of what it reviews."""
    review: str | None = None
    then: str | None = None
    """These two are its successors."""
    lane: str | None = None
    requester: str | None = None
    created_at: Time


class TaskDetail(Task):
    brief: str | None = None
    obstacles: list[str]
    """Why nobody can take it; asked by an agent, why that one cannot."""
    eligible: list[str]
    """The live peers that could take it now."""


class AddInput(Wire):
    title: Title
    brief: Annotated[Text, Field(max_length=MAX_BRIEF_CHARACTERS)] | None = None
    needs: Capabilities = Field(default_factory=list)
    scopes: Annotated[list[Scope], Field(max_length=MAX_LINKS)] = Field(default_factory=list)
    after: Annotated[list[TaskId], Field(max_length=MAX_LINKS)] = Field(default_factory=list)
    group: Alias | None = None


class TaskName(Wire):
    task: TaskId


class ListInput(Wire):
    group: Alias | None = None
    all: bool = False
    """Done and cancelled ones too."""
    limit: Annotated[int, Field(ge=1, le=MAX_LISTED)] = MAX_LISTED


class Tasks(Wire):
    tasks: list[Task]
    """Oldest first."""
    more: bool
    coordinator: str | None = None
    """Of the group that was asked for. It grants nothing."""


class MarkInput(TaskName):
    state: State
    reason: Annotated[Text, Field(max_length=500)] | None = None
    for_ms: Annotated[int, Field(gt=0, le=MAX_DURATION_S * 1000)] | None = None

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if self.state in (State.CLAIMED, State.DONE):
            raise ValueError(f"only an agent's own claim makes a task {self.state}")
        if self.for_ms is not None and self.state is not State.DEFERRED:
            raise ValueError("only a deferral lasts for a time")
        return self


class ClaimInput(Wire):
    task: TaskId | None = None
    """With none, the oldest that the caller may take."""
    group: Alias | None = None
    lease_ms: Period | None = None
    request: Annotated[str, Field(pattern="^[0-9a-z]{1,32}$")] | None = None
    """A repeat that has the same one gets the same task."""
    wait: bool = False
    """If there is none, hold the answer for some seconds, until it is worth asking again."""


class Claimed(Wire):
    task: Task | None = None


class HeldInput(TaskName):
    epoch: Count | None = None
    """Refused unless the caller's claim has this one."""


class RenewInput(HeldInput):
    lease_ms: Period | None = None
    """By default, as long as the last."""


class TransferInput(HeldInput):
    to: Alias


class FinishInput(HeldInput):
    review: bool = False
    then: Title | None = None
