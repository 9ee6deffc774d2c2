"""Work that no command asks for: delivering, expiring, recording and clearing up after a name."""

import contextlib
import time
from functools import partial

from cotal.errors import Code, CotalError
from cotal.models.history import Kind
from cotal.models.mail import OPERATOR, MessageState
from cotal.models.messages import Empty, Name
from cotal_keeper.outbox import event
from cotal_manager.feature import Core
from cotal_manager.features.agents import views
from cotal_manager.features.history.journal import Journal
from cotal_manager.features.mail import rules, texts
from cotal_manager.features.mail.mailboxes import Mailboxes
from cotal_manager.features.mail.prompter import MailPrompter
from cotal_manager.features.mail.rights import Limits
from cotal_manager.features.mail.rows import Entry, Mailbox
from cotal_manager.features.mail.writer import MailWriter
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Desired, Slot, Spec, Unreadable
from cotal_manager.redrive.findings import Later, Rest
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.listing import AliasListing
from cotal_manager.store.table import UnreadableRow

READS_WITHIN_S = 15.0
"""Mail that a reader has not marked as read comes back after this long."""


class MailController:
    def __init__(
        self,
        core: Core,
        boxes: Mailboxes,
        prompter: MailPrompter,
        writer: MailWriter,
        limits: Limits,
    ) -> None:
        self._ports = core.ports
        self._peers = core.reconciler.peers
        self._journal = core.use(Journal)
        self._boxes = boxes
        self._prompter = prompter
        self._writer = writer
        self._limits = limits
        self._readers: dict[str, tuple[str, float]] = {}
        """Each mailbox's reader, and when this manager first saw it. An outage is not counted."""
        self._has_swept = False
        self.runner = core.reconciler.runner(
            "mail", "deliver mail", self, self._sweep, needs_keeper=True
        )
        boxes.on_change = self.runner.engine.trigger

    def check(self, name: str) -> None:
        if name in self._boxes.known:
            self.runner.engine.trigger(name)

    async def changed_elsewhere(self, request: Name) -> Empty:
        self._boxes.notify(request.name)
        if request.name in self._ports.seats.known:
            self.check(request.name)
        return Empty()

    def spec_written(self, before: Spec | Unreadable | None, after: Spec) -> None:
        if after.desired is Desired.REMOVED:
            self.check(after.alias)

    async def before_freeing(self, slot: Slot) -> None:
        if not self._has_swept:
            self._boxes.known.update(await self._boxes.table.scan_bytes())
        if slot.alias in self._boxes.known:
            with contextlib.suppress(UnreadableRow):  # Status shows it, and it holds no name.
                await self._prompter.settle(slot.alias)

    async def before_reuse(self, name: str) -> None:
        if name != OPERATOR:
            with contextlib.suppress(UnreadableRow):
                await self._boxes.update(name, lambda b: rules.closed(b, name, self._ports.now()))

    async def examine(self, key: str) -> Rest | Later:
        again_s = None if key == OPERATOR else await self._prompter.deliver(key)
        box, revision = await self._boxes.table.read(key)
        if isinstance(box, Unreadable):
            return Rest()  # The store reports it.
        if box is None:
            self._forget(key)
            return Rest()
        if (tidied := await self._tidied(key, box)) != box:
            with contextlib.suppress(Conflict):
                if tidied is None:
                    await self._boxes.table.delete(key, revision)
                else:
                    await self._boxes.write(key, box, tidied, revision)
            return Later(0)
        await self._report_failures(key, box)
        if done := {e.id: e for e in box.entries if await self._pass_on(key, e)}:
            await self._boxes.update(key, partial(_after_passing_on, done))
            return Later(0)
        delays = [delay for delay in (again_s, self._next_lapse_s(key, box)) if delay is not None]
        return Later(min(delays)) if delays else Rest()

    async def _tidied(self, name: str, box: Mailbox) -> Mailbox | None:
        """Return the mailbox without what has run out, or None if it is of no more use."""
        now = self._ports.now()
        if await self._is_gone(name):
            if box.waiting:
                return rules.closed(box, name, now)
            return box if box.entries else None
        if self._reader_has_s(name, box) == 0:
            box = rules.without_reader(box)
        return None if self._is_unused(box) else rules.expired(box, self._limits.max_age, now)

    async def _is_gone(self, name: str) -> bool:
        loss, store = self._ports.directory.loss, self._ports.store
        if name == OPERATOR or name in self._ports.seats.known or (loss and loss.awaiting):
            return False
        slot, spec = (await store.slots.read(name)).row, (await store.specs.read(name)).row
        return views.is_gone(Observation(name, slot, spec, None))

    def _is_unused(self, box: Mailbox) -> bool:
        return not box.entries and box.used_at + self._limits.reply_within <= self._ports.now()

    def _reader_has_s(self, name: str, box: Mailbox) -> float | None:
        if box.reading is None:
            self._readers.pop(name, None)
            return None
        if self._readers.get(name, ("", 0))[0] != box.reading.reader:
            self._readers[name] = box.reading.reader, time.monotonic()
        return max(0, self._readers[name][1] + READS_WITHIN_S - time.monotonic())

    def _next_lapse_s(self, name: str, box: Mailbox) -> float | None:
        if box.reading is not None or box.typing is not None or not box.waiting:
            return self._reader_has_s(name, box)
        oldest = min(entry.sent_at for entry in box.waiting)
        return max(0, (oldest + self._limits.max_age - self._ports.now()).total_seconds())

    async def _report_failures(self, name: str, box: Mailbox) -> None:
        """Tell the operators before failed mail is filed away, as its senders may never ask.

        Messages expire one by one, so those that fail for one reason in one hour share a notice.
        """
        failures: dict[str, list[Entry]] = {}
        for entry in box.entries:
            if entry.outcome == MessageState.FAILED and name != OPERATOR:
                key = f"failed.{box.epoch}.{entry.settled_at:%F.%H}.{entry.detail}"
                failures.setdefault(key, []).append(entry)
        for key, entries in failures.items():
            notice = texts.failure_notice(name, entries)
            try:
                await self._writer.post(key, name, OPERATOR, notice, notice=True)
            except CotalError as error:
                if error.code != Code.REFUSED:  # A full inbox must not hold up this one.
                    raise

    async def _pass_on(self, name: str, entry: Entry) -> bool:
        """Record the message in the history, or else file it away. Return False if neither."""
        if entry.announcer is None:
            if entry.outcome is not None:
                await self._boxes.file_away(name, entry)
            return entry.outcome is not None
        if entry.announcer in self._peers.worth_asking():
            return False
        letter = await self._boxes.waiting.get(entry.id)
        facts = {"cause": entry.id, "once": entry.id, "detail": letter and letter.excerpt}
        notice = letter and letter.notice
        self._journal.record(event(Kind.MAIL, alias=entry.sender, notice=notice, **facts))
        return True

    def _forget(self, name: str) -> None:
        self._boxes.known.discard(name)
        self._readers.pop(name, None)
        self._prompter.forget(name)

    async def _sweep(self, listing: AliasListing) -> None:
        boxes = await self._boxes.table.scan()
        self._boxes.known.update(boxes)
        self._has_swept = True
        if not self._boxes.known:
            return
        present = {seen.alias for seen in listing.observe({}, None)}.union(listing.stopped)
        for name in self._boxes.known:
            box = boxes.get(name)
            is_left_over = name != OPERATOR and name not in present
            if not isinstance(box, Mailbox) or box.entries or self._is_unused(box) or is_left_over:
                self.runner.engine.trigger(name)


def _after_passing_on(done: dict[str, Entry], box: Mailbox) -> Mailbox:
    kept = [e for e in box.entries if e.id not in done or done[e.id].announcer is not None]
    return box.changed(entries=[e.changed(announcer=None) if e.id in done else e for e in kept])
