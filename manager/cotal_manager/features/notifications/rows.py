"""A receiver's one row: where its notices go, who sends them, and how far that has come."""

from pydantic import ConfigDict, Field

from cotal.models.base import Count, Time
from cotal.models.notifications import Notice
from cotal_manager.features.history.follower import Position
from cotal_manager.lifecycle.rows import Row, RowPart
from cotal_manager.store.table import TableKind


class Target(RowPart):
    """What an operator has asked for. The URL and the command are secrets."""

    url: str | None = Field(None, repr=False)
    command: str | None = Field(None, repr=False)
    cwd: str | None = None
    format: str
    when: list[str]
    host: str
    """The name of the host that sends whenever it is there."""
    only_there: bool
    console: str | None = None


class StoredNotice(Notice):
    model_config = ConfigDict(extra="allow")


class Waiting(RowPart):
    notice: StoredNotice
    held_until: Time | None = None
    """Set if the notice is part of a flood. Until it is sent, later ones of its kind join it."""
    failures: Count = 0


class Admitted(RowPart):
    """A recent notice. These are kept to recognise a repeated event, and to tell a flood."""

    id: str
    kind: str
    at: Time
    held: bool


class Setback(RowPart):
    """The latest failure, unless the receiver has accepted a notice since."""

    what: str
    """Read-only operators see this, so it has nothing that the receiver said."""
    count: Count
    retry_at: Time
    pauses_all: bool
    """True if the receiver has asked for a pause, which new notices must wait out too."""


class ReceiverRow(Row):
    target: Target
    sender: str | None = None
    """The one instance that may send, and change the fields below."""
    position: Position | None = None
    """None after a restore, until the sender has found the history's end."""
    waiting: list[Waiting] = Field(default_factory=list)
    recent: list[Admitted] = Field(default_factory=list)
    setback: Setback | None = None
    sent: Count = 0
    last_sent_at: Time | None = None
    given_up: Count = 0


RECEIVERS = TableKind("receiver", ReceiverRow, replaceable=True)
