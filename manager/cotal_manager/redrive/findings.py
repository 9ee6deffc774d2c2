"""What a handler tells the engine about a key, and what the engine reports in return."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Generic, TypeVar

from cotal.models.status import Disposition

About = TypeVar("About")


@dataclass(frozen=True)
class Rest:
    """The key needs nothing."""


@dataclass(frozen=True)
class Later:
    """Read the key again after the delay. With no delay, someone else will trigger it."""

    delay_s: float | None = None


@dataclass(frozen=True)
class Refuse:
    """Nothing may be done until an operator acts."""

    message: str
    remedy: str
    disposition: Disposition = Disposition.REFUSED
    reason: str | None = None


@dataclass(frozen=True)
class Act:
    run: Callable[[], Awaitable[None]]
    """The action, which fails by raising."""
    bound: bool = True
    """True if it works on the incarnation that was read, which a retry must then find again."""


@dataclass(frozen=True)
class Finding(Generic[About]):
    """The result of one fresh read."""

    incarnation: Hashable | None
    verdict: Rest | Later | Refuse | Act
    about: About
    """The handler's own record of the read. The engine only hands it back, as in a `Trouble`."""
    if_at_rest: Callable[[], About | None] = lambda: None
    """Called after the action. It returns the new `about` if no further read is needed."""
    state: object = None
    """All that an action may change. If the next read finds it equal, the action has failed."""
    expects_change: Callable[["Trouble[About]"], bool] = lambda trouble: False
    """Given a trouble of another incarnation, it returns True to clear it instead of refusing."""


class FlightOutcome(StrEnum):
    """Where a flight has paused or ended."""

    SETTLED = "settled"
    DEFERRED = "deferred"
    RETRY_SCHEDULED = "retry-scheduled"
    EXHAUSTED = "exhausted"
    REFUSED = "refused"
    FENCED = "fenced"


@dataclass(frozen=True)
class Trouble(Generic[About]):
    """A key that has failed or been refused in this process."""

    key: str
    disposition: Disposition
    attempts: int
    last_error: str
    about: About | None
    """The `about` of the finding that failed or was refused. None if there was no such finding."""
    bound_to: Hashable | None = None
    next_retry_at: datetime | None = None
    recovered_at: datetime | None = None
    remedy: str | None = None
    reason: str | None = None
    """The `Reason` of its last failure, if that had one."""
    earlier_reasons: tuple[str | None, ...] = ()
    """The reasons of the earlier failures in the same budget."""
