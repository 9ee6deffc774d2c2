"""Models for giving a coding tool a prompt, and for answering its question."""

from enum import StrEnum
from typing import Annotated

from cotal.models.agents import Activity, Agent
from cotal.models.base import Count, Wire
from cotal.models.library import Field
from cotal.models.messages import Name
from cotal.models.terminals import Token
from cotal.prompt_text import MAX_PROMPT_BYTES, Prompt, check_prompt

__all__ = [
    "MAX_PROMPT_BYTES", "AnswerInput", "Answered", "Choice", "PromptInput", "Prompted", "Receipt",
    "Stage", "check_prompt",
]  # fmt: skip


class Stage(StrEnum):
    """How far a prompt has come. The last four are final."""

    WAITING = "waiting"
    """It has not been sent."""
    TYPING = "typing"
    """It is being typed, or the tool has yet to react to its Enter."""
    BEGUN = "begun"
    ENDED = "ended"
    """Its turn is over, and the tool was idle again."""
    FAILED = "failed"
    """Its turn ended in an error."""
    DIED = "died"
    """The process ended during its turn."""
    LOST = "lost"
    """Enter was pressed, but no turn began."""

    @property
    def began_a_turn(self) -> bool:
        return self not in (Stage.WAITING, Stage.TYPING, Stage.LOST)


class Receipt(Wire):
    name: str
    id: str
    stage: Stage
    detail: str | None = None
    """This says why the prompt waits, or what went wrong."""
    process: str | None = None
    """It was typed into this process: a lifecycle's uid, a dot, and its number of restarts."""
    turn: Count | None = None
    """Its turn has this number among the `turns` of that process."""
    warning: str | None = None
    """This says how the tool changes the text, or what was discarded to make room for it."""
    interrupted: bool | None = None
    """Someone pressed keys during its turn, which then ended without being done."""


class PromptInput(Name):
    id: Token
    """A repeat with the same id types nothing more."""
    text: Prompt | None = None
    """Without a text, the request only asks how far the prompt has come."""
    lifecycle: Token | None = None
    """The text goes only to this lifecycle. A later one's keeper may not know of a repeat."""
    wait_ms: Annotated[int, Field(ge=0, le=10_000)] = 0
    """The answer waits this long for a change, unless `seen` or `seen_activity` is out of date."""
    seen: Stage | None = None
    seen_activity: Token | None = None


class Prompted(Receipt):
    agent: Agent


class Choice(StrEnum):
    ALLOW = "allow"
    DENY = "deny"


class AnswerInput(Name):
    id: Token
    """A repeat with the same id presses no more keys."""
    choice: Choice
    question: Token
    """This is the `id` of the activity that holds the question."""


class Answered(Wire):
    name: str
    choice: Choice
    question: str
    activity: Activity
    """This is what the tool reported next."""
