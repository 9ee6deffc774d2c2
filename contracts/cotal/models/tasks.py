"""Tasks, which agents claim."""

from enum import StrEnum
from typing import Annotated, Self

from cotal.models.base import Alias, Count, Time, Wire
from cotal.models.launch import Capabilities, Period, Text
from cotal.models.library import AfterValidator, Field, model_validator
from cotal.text import MAX_DURATION_S, check_task_id, quoted

MAX_BRIEF_CHARACTERS = 32 * 1024
MAX_RESULT_CHARACTERS = 16 * 1024
MAX_VERDICT_CHARACTERS = 8 * 1024
MAX_LINKS = 32
MAX_LISTED = 20_000


def _check_scope(glob: str) -> str:
    """Check a scope and return its plain form, in which `./src//a/` is `src/a`."""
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


class Verdict(StrEnum):
    APPROVED = "approved"
    CHANGES_WANTED = "changes-wanted"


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
    """This is the uid of the holder's lifecycle."""
    epoch: Count
    """The epoch rises with each claim and each transfer."""
    lease_until: Time | None = None
    reason: str | None = None
    deferred_until: Time | None = None
    done_by: str | None = None
    review_of: str | None = None
    excludes: str | None = None
    """This alias may not take the task, because it did the work under review."""
    review: str | None = None
    then: str | None = None
    """`review` and `then` are the ids of the tasks that finishing this one created."""
    lane: str | None = None
    requester: str | None = None
    created_at: Time
    verdict: Verdict | None = None
    """A review that is done has this. The reason for it is the review's result."""
    sent_back: bool | None = None
    """True from when a review wants changes to this task until a review approves it."""
    kept_for: str | None = None
    """Only this alias may take the task, because its work has been sent back to it."""


class Outcome(Wire):
    """What came of a task that another one builds on."""

    id: str
    title: str
    state: State
    done_by: str | None = None
    result: str | None = None
    cut: bool | None = None
    """True if `result` is only the beginning. Showing that task gives all of it."""
    verdict: Verdict | None = None
    sent_back: bool | None = None


class Round(Wire):
    """An attempt at a task that its review sent back."""

    number: Count
    author: str | None = None
    result: str | None = None
    """This is the beginning of the result that the author gave."""
    review: str
    reviewer: str
    reason: str


class Assignment(Task):
    """A task, with all that an agent needs in order to do it."""

    brief: str | None = None
    builds_on: list[Outcome] | None = None
    """These are the tasks that it comes after or reviews, and the work that those reviewed."""
    rounds: list[Round] | None = None
    """These are the earlier rounds of the task, or of the work that it reviews, oldest first."""


class TaskDetail(Assignment):
    result: str | None = None
    obstacles: list[str]
    """These say why nobody can take the task or, if an agent asks, why that agent cannot."""
    eligible: list[str]
    """These live agents could take the task now."""
    unprompted: list[str] | None = None
    """Of those, these have `takesTasks`, but have left too much unfinished to be prompted."""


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
    """If true, list done and cancelled tasks too."""
    limit: Annotated[int, Field(ge=1, le=MAX_LISTED)] = MAX_LISTED


class Tasks(Wire):
    tasks: list[Task]
    """The oldest task is first."""
    more: bool
    coordinator: str | None = None
    """This names the coordinator of the requested group. The role grants no permissions."""


class MarkInput(TaskName):
    state: State
    reason: Annotated[Text, Field(max_length=500)] | None = None
    for_ms: Annotated[int, Field(gt=0, le=MAX_DURATION_S * 1000)] | None = None

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if self.state in (State.CLAIMED, State.DONE):
            raise ValueError(f"only an agent's own claim makes a task {self.state}")
        if self.for_ms is not None and self.state is not State.DEFERRED:
            raise ValueError("a duration can be given only when deferring a task")
        return self


class ClaimInput(Wire):
    task: TaskId | None = None
    """If this is absent, the caller gets the oldest task that it may take."""
    group: Alias | None = None
    lease_ms: Period | None = None
    request: Annotated[str, Field(pattern="^[0-9a-z]{1,32}$")] | None = None
    """A repeat with the same request id gets the same task."""
    wait: bool = False
    """If true and no task is free, the answer waits some seconds for a reason to ask again."""


class Claimed(Wire):
    task: Assignment | None = None


class HeldInput(TaskName):
    epoch: Count | None = None
    """If this is set, the request is refused unless the caller's claim has this epoch."""


class RenewInput(HeldInput):
    lease_ms: Period | None = None
    """By default, the new lease is as long as the last one."""


class TransferInput(HeldInput):
    to: Alias


class FinishInput(HeldInput):
    review: bool = False
    then: Title | None = None
    result: Annotated[Text, Field(max_length=MAX_RESULT_CHARACTERS)] | None = None
    """This says what was done, for whoever reviews the task or comes after it."""


class ReviewInput(HeldInput):
    """`task` is a review, or a task whose latest review is meant."""

    verdict: Verdict
    reason: Annotated[Text, Field(max_length=MAX_VERDICT_CHARACTERS)] | None = None

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if self.verdict is Verdict.CHANGES_WANTED and not (self.reason or "").strip():
            raise ValueError("give a reason, which tells the author what to change")
        return self
