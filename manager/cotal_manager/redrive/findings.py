"""What the engine is told about a key, and what it tells in return."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Generic, TypeVar

from cotal.models.status import Disposition

About = TypeVar("About")


@dataclass(frozen=True)
class Rest:
    """Nothing to do."""


@dataclass(frozen=True)
class Later:
    """Look again after the delay. With none, someone else will trigger the key."""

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
    """It fails by raising."""
    bound: bool = True
    """It works on the incarnation that was read, so a retry must find that one again."""


@dataclass(frozen=True)
class Finding(Generic[About]):
    """The result of one fresh read."""

    incarnation: Hashable | None
    verdict: Rest | Later | Refuse | Act
    about: About
    """Opaque to the engine, which hands it back with a trouble."""
    if_at_rest: Callable[[], About | None] = lambda: None
    """Asked after the action: what that has left, if it is known to need nothing more."""
    state: object = None
    """All that an action may change. If the next read finds it equal, the action has failed."""
    may_follow: Callable[["Trouble[About]"], bool] = lambda trouble: False
    """Asked if that trouble is bound to another incarnation. True ends the trouble."""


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
    """None if no read has succeeded."""
    bound_to: Hashable | None = None
    next_retry_at: datetime | None = None
    recovered_at: datetime | None = None
    remedy: str | None = None
    reason: str | None = None
    """The `Reason` of its last failure, if that had one."""
    earlier_reasons: tuple[str | None, ...] = ()
    """Those of the failures before it in the same budget."""
