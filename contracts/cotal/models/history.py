"""The history's events, and the commands about each host's journal."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from cotal.models.base import Alias, Count, Time, Wire
from cotal.text import MAX_DURATION_S

Position = Annotated[str, Field(pattern="^[0-9a-f]{0,32}:[0-9]{1,18}$")]


class Kind(StrEnum):
    PROVISIONING = "provisioning"
    ACTIVE = "active"
    TERMINALIZING = "terminalizing"
    RETIRED = "retired"
    HELD = "held"
    RELEASED = "released"
    PROGRESSED = "progressed"
    TAKEN_OVER = "taken-over"
    REBUILT = "rebuilt"
    PRUNED = "pruned"
    FOUND = "found"
    STARTED = "started"
    EXITED = "exited"
    GAP = "gap"


class Event(Wire):
    at: Time
    alias: str | None = None
    """Only a gap has none."""
    lifecycle_uid: str | None = None
    kind: str
    """A `Kind`, or one that a later release has added."""
    host: str
    """The one that recorded it."""
    run: Count | None = None
    pid: int | None = None
    restarts: Count | None = None
    code: int | None = None
    signal: str | None = None
    cause: str | None = None
    detail: str | None = None
    requester: str | None = None
    command: str | None = None
    unproved: bool | None = None
    """The write was sent, and nothing shows whether it landed."""


class HistoryInput(Wire):
    name: Alias | None = None
    since_ms: Annotated[int, Field(ge=0, le=MAX_DURATION_S * 1000)] | None = None
    limit: Annotated[int, Field(ge=1)] | None = None
    """The page may end once it has as many."""
    before: Position | None = None
    """A page's `earlier`."""
    after: Position | None = None
    """A page's `cursor`. The answer is held for some seconds while there is nothing new."""


class History(Wire):
    events: list[Event]
    complete: bool
    """False if a host is silent, or has events that it has not delivered."""
    cursor: str
    earlier: str | None = None
    """If this page does not go back far enough."""
    trimmed_until: Time | None = None
    """Events from before then may have been dropped."""


class JournalInput(Wire):
    host: Alias | None = None
    """By default, the one that is asked."""


class JournalStatus(Wire):
    host: str
    lineage: str | None = None
    """None between a rollback and a bootstrap."""
    cursor: Count
    """The entries that this host has delivered."""
    pending: Count
    """Those that it has yet to, the prepared ones included."""
    prepared_only: Count
    revision: Count
    """Cursor and pending together."""
    problem: str | None = None


class DrainInput(JournalInput):
    max: Annotated[int, Field(ge=1)] | None = None


class Drained(JournalStatus):
    delivered: Count
    replayed: Count
    """Found to have been delivered before."""
    deferred: bool
    """Another drain was at work."""


class RollbackInput(JournalInput):
    revision: Count | None = None
    execute: bool = False


class RolledBack(JournalStatus):
    """The status is the one from before."""

    executed: bool
    archive: str


class Bootstrapped(JournalStatus):
    rows: Count


class Drift(Wire):
    alias: str
    why: str


class Parity(Wire):
    parity: bool
    complete: bool
    """As in `History`. Without it, drift may only mean that events have yet to arrive."""
    slots: Count
    trimmed: Count
    """Slots that were last written before the oldest event that is kept."""
    drift: list[Drift]


class Flushed(Wire):
    complete: bool
