"""The history's events, and the commands about each host's journal."""

from enum import StrEnum
from typing import Annotated

from cotal.models.base import Alias, Count, Time, Wire
from cotal.models.library import Field
from cotal.text import MAX_DURATION_S

Position = Annotated[str, Field(pattern="^[0-9a-f]{0,32}:[0-9]{1,18}$")]


class Kind(StrEnum):
    PROVISIONING = "provisioning"
    ACTIVE = "active"
    TERMINALIZING = "terminalizing"
    RETIRED = "retired"
    HELD = "held"
    RELEASED = "released"
    UPDATED = "updated"
    PROGRESSED = "progressed"
    TAKEN_OVER = "taken-over"
    REBUILT = "rebuilt"
    PRUNED = "pruned"
    FOUND = "found"
    STARTED = "started"
    EXITED = "exited"
    SIGNALLED = "signalled"
    EXEC_STARTED = "exec-started"
    EXEC_ENDED = "exec-ended"
    IDLE = "idle"
    WORKING = "working"
    BLOCKED = "blocked"
    ERROR = "error"
    SESSION = "session"
    SESSION_GIVEN_UP = "session-given-up"
    GAP = "gap"
    FAILED = "failed"
    CRASH_LOOP = "crash-loop"
    STUCK = "stuck"
    HOST_LOST = "host-lost"
    LANE_VERDICT = "lane-verdict"
    SCHEDULE_FAILED = "schedule-failed"
    MAIL = "mail"


class TurnEnd(StrEnum):
    """The `cause` of an `idle` event that ends a turn. Any other `idle` event has no cause."""

    FINISHED = "finished"
    INTERRUPTED = "interrupted"


class Event(Wire):
    id: str | None = None
    """Activities and what needs a person have an id, which a repeat after a crash shares."""
    at: Time
    alias: str | None = None
    """Every event has an alias, except `gap` and `host-lost`."""
    lifecycle_uid: str | None = None
    kind: str
    """This is a `Kind`, or a kind that a later release has added."""
    host: str
    """This is the host that recorded the event."""
    run: Count | None = None
    pid: int | None = None
    restarts: Count | None = None
    code: int | None = None
    signal: str | None = None
    cause: str | None = None
    detail: str | None = None
    question: str | None = None
    """A `blocked` event has the id that `answer` takes, unless it comes from a screen pattern."""
    notice: bool | None = None
    """If true, this `mail` is the manager's own, about the agent."""
    requester: str | None = None
    command: str | None = None
    unproved: bool | None = None
    """True if the write to the store was sent, but nothing shows whether it landed."""


class HistoryInput(Wire):
    name: Alias | None = None
    since_ms: Annotated[int, Field(ge=0, le=MAX_DURATION_S * 1000)] | None = None
    limit: Annotated[int, Field(ge=1)] | None = None
    """The page may end once it has this many events."""
    before: Position | None = None
    """Pass a page's `earlier` to get the page before it."""
    after: Position | None = None
    """Pass a page's `cursor` to get later events. The answer waits some seconds for one."""


class History(Wire):
    events: list[Event]
    complete: bool
    """False if a host is silent, or has events that it has not delivered."""
    cursor: str
    earlier: str | None = None
    """This is set if there are earlier events to fetch. Pass it as `before`."""
    trimmed_until: Time | None = None
    """Events from before this time may have been dropped."""


class JournalInput(Wire):
    host: Alias | None = None
    """The default is the host whose manager gets the request."""


class JournalStatus(Wire):
    host: str
    lineage: str | None = None
    """The lineage is None between a rollback and a bootstrap."""
    cursor: Count
    """This counts the entries that this host has delivered."""
    pending: Count
    """This counts the entries that it has yet to deliver, including the prepared ones."""
    prepared_only: Count
    revision: Count
    """The revision is the sum of `cursor` and `pending`."""
    problem: str | None = None


class DrainInput(JournalInput):
    max: Annotated[int, Field(ge=1)] | None = None


class Drained(JournalStatus):
    delivered: Count
    replayed: Count
    """This counts the entries that turned out to have been delivered before."""
    deferred: bool
    """True if another drain was already running."""


class RollbackInput(JournalInput):
    revision: Count | None = None
    execute: bool = False


class RolledBack(JournalStatus):
    """The result of a rollback, with the journal's status from before it."""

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
    """False if a host is silent or has undelivered events, which may explain any drift."""
    slots: Count
    trimmed: Count
    """This counts the slots that were last written before the oldest event that is kept."""
    drift: list[Drift]


class Flushed(Wire):
    complete: bool
