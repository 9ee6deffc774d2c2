"""Reading and changing mailboxes, and telling those who wait for one, here and on other hosts."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

import anyio

from cotal import commands
from cotal.errors import CotalError
from cotal.models.mail import Message, MessageState
from cotal.models.messages import Name
from cotal_manager.concurrency import Broadcast, start_task
from cotal_manager.feature import Core
from cotal_manager.features.mail import rules
from cotal_manager.features.mail.letters import Letter, LetterStream
from cotal_manager.features.mail.rows import MAILBOXES, Entry, Mailbox
from cotal_manager.lifecycle.rows import Unreadable
from cotal_manager.service.changes import Changes, leaving_time_to_answer
from cotal_manager.store.table import UnreadableRow, retry_on_conflict

T = TypeVar("T")


@dataclass
class _InUse:
    """This lasts for as long as some task holds it."""

    lock: anyio.Lock = field(default_factory=anyio.Lock)
    writing: anyio.Lock = field(default_factory=anyio.Lock)
    news: Broadcast = field(default_factory=Broadcast)


class Mailboxes:
    def __init__(self, core: Core) -> None:
        self._ports = core.ports
        self._peers = core.reconciler.peers
        self._changes = Changes(core.reconciler)
        self._in_use: WeakValueDictionary[str, _InUse] = WeakValueDictionary()
        where = core.links.store, core.identity.space, core.identity.broker.replicas
        self.waiting = LetterStream(*where, settled=False)
        self.settled = LetterStream(*where, settled=True)
        self.table = core.ports.store.table(MAILBOXES)
        self.known: set[str] = set()
        """These names may have a mailbox. No other is worth a read when its agent changes."""
        self.on_change: Callable[[str], None] = lambda name: None

    async def read(self, name: str) -> Mailbox | None:
        return self._readable(name, (await self.table.read(name)).row)

    async def update(self, name: str, change: Callable[[Mailbox], Mailbox]) -> Mailbox | None:
        """Change the mailbox if there is one, and return it as it then is."""

        async def attempt() -> Mailbox | None:
            before, revision = await self.table.read(name)
            if (box := self._readable(name, before)) is None:
                return None
            if (after := change(box)) != box:
                await self.write(name, box, after, revision)
            return after

        return await self.in_order(name, attempt)

    async def in_order(self, name: str, attempt: Callable[[], Awaitable[T]]) -> T:
        """Read and write a mailbox, after this manager's earlier writers and until no race is lost.

        If many raced, each round would have one winner, and most of them would run out of time.
        """
        in_use = self._in_use.setdefault(name, _InUse())
        async with in_use.writing:
            return await retry_on_conflict(f"the mailbox of {name}", attempt)

    async def open(self, name: str) -> tuple[Mailbox, int]:
        """Return the mailbox and its revision, and create it first if there is none."""

        async def attempt() -> tuple[Mailbox, int]:
            row, revision = await self.table.read(name)
            if (box := self._readable(name, row)) is None:
                box = Mailbox.new(self._ports.now())
                revision = await self.table.write(name, box, revision)
            self.known.add(name)
            return box, revision

        return await retry_on_conflict(f"the mailbox of {name}", attempt)

    async def write(self, name: str, before: Mailbox, after: Mailbox, revision: int) -> None:
        try:
            await self.table.write(name, after, revision)
        finally:  # A write that was not acknowledged may have landed.
            if _news_of(before) != _news_of(after):
                self.announce(name)

    def announce(self, name: str) -> None:
        self.notify(name)
        self.on_change(name)
        for instance in self._peers.worth_asking():
            start_task(self._peers.tasks, "tell a host of mail", self._tell, instance, name)

    def notify(self, name: str) -> None:
        self.known.add(name)
        if (in_use := self._in_use.get(name)) is not None:
            in_use.news.notify()

    async def _tell(self, instance: str, name: str) -> None:
        """A sweep makes up for lost news. A host of an earlier release never answers this."""
        with contextlib.suppress(CotalError, TimeoutError):
            await self._ports.transport.call(instance, commands.MAIL_CHANGED, Name(name=name), None)

    async def exclusively(self, name: str, act: Callable[[], Awaitable[T]]) -> T:
        in_use = self._in_use.setdefault(name, _InUse())
        async with in_use.lock:
            return await act()

    async def wait_until(
        self, name: str, most_s: float, holds: Callable[[], Awaitable[object]]
    ) -> None:
        """Return once `holds` does, or the time is up. It is asked again after each change."""
        in_use = self._in_use.setdefault(name, _InUse())
        with leaving_time_to_answer(most_s):
            while True:
                change = in_use.news.next
                if await holds():
                    return
                await self._changes.wait(change.wait)

    async def look_up(self, message_id: str) -> Message | None:
        """Read in the order in which a message moves, so that one on the move is not missed."""
        if (letter := await self.waiting.get(message_id)) is not None:
            box = await self.read(letter.to)
            if box is not None and (entry := box.entry(message_id)) is not None:
                return letter.message(**facts_of(entry))
        return (letter := await self.settled.get(message_id)) and letter.message()

    async def letters_of(self, name: str, entries: list[Entry]) -> list[Message]:
        """Return these waiting messages. One whose text is gone is settled, and left out."""
        found = []
        for entry in entries:
            if (letter := await self.waiting.get(entry.id)) is not None:
                found.append(letter.message(**facts_of(entry)))
            else:
                await self.update(name, partial(self._without_text, entry.id))
        return found

    def _without_text(self, message_id: str, box: Mailbox) -> Mailbox:
        why = "the broker has lost its text"
        return rules.settled(box, [message_id], MessageState.FAILED, self._ports.now(), why)

    async def file_away(self, name: str, entry: Entry) -> None:
        """Put a settled message on record. Its entry is dropped after this, so it can repeat."""
        letter = await self.waiting.get(entry.id)
        record = letter or Letter(
            id=entry.id, sender=entry.sender, to=name, text="", sent_at=entry.sent_at
        )
        await self.settled.add(record.model_copy(update=facts_of(entry)))
        if letter is not None:
            await self.waiting.remove(entry.id)

    def _readable(self, name: str, row: Mailbox | Unreadable | None) -> Mailbox | None:
        if isinstance(row, Unreadable):
            raise UnreadableRow(self.table.key_of(name), row)
        if row is not None:
            self.known.add(name)
        return row


def facts_of(entry: Entry) -> dict[str, object]:
    state = MessageState(entry.outcome or MessageState.STORED)
    facts = {"settled_at": entry.settled_at, "detail": entry.detail, "repeat": entry.repeat}
    return {"state": state, **facts}


def _news_of(box: Mailbox) -> object:
    return [entry.id for entry in box.waiting], box.reading
