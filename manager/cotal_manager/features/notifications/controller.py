"""Turns the history's events into notices, and sends them. Each receiver is a key of its own.

One write puts new notices into a receiver's row and moves its position past their events. A notice
is sent only from the row, and is taken out only after the receiver has accepted it. So a crash at
any point loses none, and can repeat only the one that was on its way, with the same id.

Most events make no notice. The position then moves in memory, and is written a minute later.
"""

import contextlib
from functools import partial
from typing import NamedTuple

import anyio

from cotal.errors import CotalError
from cotal.models.notifications import Receiver
from cotal.models.status import Controller as ControllerStatus
from cotal_manager.concurrency import Broadcast
from cotal_manager.feature import Core
from cotal_manager.features.history.follower import HistoryFollower, Position
from cotal_manager.features.notifications import notices, rules, senders, views
from cotal_manager.features.notifications.outcome import Outcome, Verdict
from cotal_manager.features.notifications.rows import RECEIVERS, ReceiverRow, StoredNotice
from cotal_manager.features.notifications.transport import Transport
from cotal_manager.lifecycle.rows import Unreadable
from cotal_manager.log import log
from cotal_manager.redrive.controller import Do
from cotal_manager.redrive.findings import Later, Rest
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.listing import AliasListing

_SAVE_POSITION_S = 60
_STAND_BY_S = 1
_BROKER_PAUSE_S = 0.25


class _Progress(NamedTuple):
    """How far this manager has read past a row's position, without finding a notice."""

    start: Position
    position: Position
    since: float


class Notifier:
    def __init__(self, core: Core, transport: Transport) -> None:
        self._ports = core.ports
        self._bucket = core.bucket
        self._gate = core.reconciler.gate
        self._follower = core.use(HistoryFollower)
        self._transport = transport
        self._table = core.ports.store.table(RECEIVERS)
        self._rows: dict[str, ReceiverRow] = {}
        """The rows as last read, for status and for waking their senders."""
        self._rows_changed = Broadcast()
        self._progress: dict[str, _Progress] = {}
        self._unrecorded: dict[str, tuple[str, Outcome]] = {}
        """Attempts whose outcome the store has yet to take. They must not be made again."""
        self.runner = core.reconciler.runner("notifications", "send notices", self, self._sweep)

    async def _sweep(self, _: AliasListing) -> None:
        for name in {*self._bucket.last_scanned(RECEIVERS.name), *self._rows}:
            self.runner.engine.trigger(name)

    async def after_restore(self) -> None:
        for name in await self._table.scan_bytes():
            self.runner.engine.trigger(name)

    def _sent_from_here(self) -> list[str]:
        return [name for name, row in self._rows.items() if row.sender == self._ports.instance]

    async def watch_history(self) -> None:
        cursor = ""
        with self._gate.waiting():
            while True:
                await self._rows_changed.wait_until(self._sent_from_here)
                try:
                    cursor = await self._follower.wait_past(cursor)
                except CotalError:
                    await anyio.sleep(_BROKER_PAUSE_S)
                for name in self._sent_from_here():
                    self.runner.engine.trigger(name)

    async def examine(self, key: str) -> Rest | Later | Do:
        row, revision = await self._table.read(key)
        if not isinstance(row, ReceiverRow):
            for kept in (self._rows, self._progress, self._unrecorded):
                kept.pop(key, None)
            return Rest()
        self._rows[key] = row
        self._rows_changed.notify()
        if key in self._unrecorded:
            return Do(partial(self._record, key), (revision, "record"))
        if (sender := await self._next_sender(row)) != row.sender:
            return self._write(key, row.model_copy(update={"sender": sender}), revision)
        if sender != self._ports.instance:
            return Later(_STAND_BY_S)
        await self._transport.prepare(row.target)
        turn = rules.next_turn(row, self._ports.now())
        # What is due goes first, so that a summary which a crash has cut short keeps its id.
        if turn is not None and turn.in_s == 0:
            return Do(partial(self._send, key, row, turn.notice), revision)
        with self._gate.waiting():
            return await self._collect(key, row, revision)
        return Rest()

    async def _next_sender(self, row: ReceiverRow) -> str | None:
        directory = self._ports.directory
        if row.sender not in (self._ports.instance, *directory.hosts.peers):
            await directory.refresh()  # The sender may have joined since the last look.
        return senders.next_sender(row, directory.hosts, self._ports.host, directory.lifetime_s)

    async def _collect(self, name: str, row: ReceiverRow, revision: int) -> Rest | Later | Do:
        """Read all new events before any is sent, so that a backlog is seen as the flood it is."""
        if row.position is None:
            at_end = row.model_copy(update={"position": await self._follower.end()})
            return self._write(name, at_end, revision)
        progress = self._progress.get(name)
        if progress is None or progress.start != row.position:
            progress = _Progress(row.position, row.position, anyio.current_time())
        after, position = await self._admit_all(row, progress.position)
        save_in_s = progress.since + _SAVE_POSITION_S - anyio.current_time()
        has_moved = position != row.position
        if after.waiting != row.waiting or (has_moved and save_in_s <= 0):
            return self._write(name, after.model_copy(update={"position": position}), revision)
        if has_moved:
            self._progress[name] = progress._replace(position=position)
        turn = rules.next_turn(row, self._ports.now())
        waits_s = [*([turn.in_s] if turn else []), *([save_in_s] if has_moved else [])]
        return Later(min(waits_s)) if waits_s else Rest()

    async def _admit_all(
        self, row: ReceiverRow, position: Position
    ) -> tuple[ReceiverRow, Position]:
        while True:
            page = await self._follower.page_after(position)
            now = self._ports.now()
            fresh = notices.wanted(page.events, row.target.when)
            if page.after_trimming:
                fresh.append(notices.trimmed(position, self._ports.host, now))
            row, position = rules.admit(row, fresh, now), page.position
            if page.is_last:
                return row, position

    def _write(self, name: str, row: ReceiverRow, revision: int) -> Do:
        async def write() -> None:
            with contextlib.suppress(Conflict):  # The next read shows what the winner wrote.
                await self._table.write(name, row, revision)

        return Do(write, revision)

    async def _send(self, name: str, row: ReceiverRow, notice: StoredNotice) -> None:
        self._ports.lease.require()
        with self._gate.waiting():
            outcome = await self._transport.send(row.target, notice)
            self._unrecorded[name] = notice.id, outcome
            is_news = row.setback is None or row.setback.what != outcome.what
            if outcome.verdict is not Verdict.ACCEPTED and is_news:
                log.warning("a notice failed", receiver=name, id=notice.id, error=outcome.what)
        if name in self._unrecorded:
            await self._record(name)

    async def _record(self, name: str) -> None:
        notice_id, outcome = self._unrecorded[name]

        def settle(row: ReceiverRow | Unreadable | None) -> ReceiverRow | None:
            if not isinstance(row, ReceiverRow) or row.sender != self._ports.instance:
                return None
            return rules.settle(row, notice_id, outcome, self._ports.now())

        await self._table.update(name, settle)
        del self._unrecorded[name]

    def view(self, name: str, row: ReceiverRow) -> Receiver:
        return views.receiver(name, row, self._ports.directory, self._ports.now())

    def status(self) -> ControllerStatus:
        seen = [(self.view(name, row), row) for name, row in sorted(self._rows.items())]
        return views.status(self.runner.status(), seen)
