"""One small row for each name that has sent or got mail. The texts are in `letters.py`."""

import secrets
from datetime import datetime
from typing import Any, Self

from pydantic import Field

from cotal.models.base import Count, Time
from cotal_manager.lifecycle.rows import Row, RowPart
from cotal_manager.store.table import TableKind


class Part(RowPart):
    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Entry(Part):
    """A message's place in a mailbox. It stays until its outcome is on record elsewhere."""

    id: str
    sender: str
    sent_at: Time
    repeat: bool | None = None
    """True if it may have arrived, with no proof left."""
    setbacks: Count | None = None
    """This counts the times that it was typed and began no turn."""
    announcer: str | None = None
    """This instance has yet to record the message in the history."""
    outcome: str | None = None
    """This is a final `MessageState`."""
    detail: str | None = None
    settled_at: Time | None = None


class Typing(Part):
    """These messages may be typed at any moment, or have been. Only that host's keeper knows."""

    ids: list[str]
    prompt_id: str
    instance: str
    lifecycle: str


class Reading(Part):
    """A reader has these messages, and has yet to say that it has read them."""

    ids: list[str]
    reader: str
    process: str | None = None


class Chain(Part):
    """The messages between agents that have led to one, each prompted by the one before."""

    origin: str
    """This is the id of the first."""
    length: Count
    stretch: Count
    """This counts those since a coordinator last handed out work, or an agent finished a task."""


class Contact(Part):
    """What is known of an agent that has written to this one, which may therefore reply."""

    at: Time
    epoch: str
    unanswered: Chain | None = None


class Mailbox(Row, Part):
    epoch: str
    """This changes when the name is removed, and so tells one owner of the name from the next."""
    used_at: Time
    entries: list[Entry] = Field(default_factory=list)
    typing: Typing | None = None
    reading: Reading | None = None

    contacts: dict[str, Contact] = Field(default_factory=dict)
    cause: Chain | None = None
    """This is the longest chain that has come in since the agent last wrote, or the one before."""
    has_written: bool | None = None
    """True if the agent has written to an agent since mail last came in."""
    has_finished_task: bool | None = None
    """True if the agent has finished a task since it last wrote to an agent."""
    turn: tuple[str, int] | None = None
    """If all its mail has been typed in, the last of it began this turn of this process."""
    recipients: list[str] = Field(default_factory=list)
    """The agent's latest messages went to these agents."""
    rested_at: Time | None = None
    """From this time on, the agent has its whole allowance of messages again."""

    @classmethod
    def new(cls, now: datetime) -> Self:
        return cls(epoch=secrets.token_hex(8), used_at=now)

    @property
    def waiting(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.outcome is None]

    @property
    def is_free(self) -> bool:
        """There is one claim at a time, so that a message which comes back is not overtaken."""
        return self.typing is None and self.reading is None

    def entry(self, message_id: str) -> Entry | None:
        return next((entry for entry in self.entries if entry.id == message_id), None)


MAILBOXES = TableKind("mailbox", Mailbox, replaceable=True)
