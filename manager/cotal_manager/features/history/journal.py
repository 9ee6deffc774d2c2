"""This host's journal: draining it by itself or on request, and ending and beginning lineages."""

import contextlib
import math
import secrets
import shutil
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path

import anyio

from cotal.errors import Code, CotalError
from cotal.models.history import Drained, JournalStatus, Kind, RolledBack
from cotal.text import format_size, is_alias
from cotal_keeper.outbox import EntryState, Fields, Outbox, event
from cotal_manager.concurrency import Wakeup, side_by_side
from cotal_manager.feature import Core
from cotal_manager.features.history import entries
from cotal_manager.features.history.bookmark import Bookmark, JournalPosition
from cotal_manager.features.history.drain import Drain
from cotal_manager.features.history.slot_writer import RecordingSlotWriter
from cotal_manager.features.history.stream import Batch, Delivery, Extent, HistoryStream
from cotal_manager.lifecycle.rows import Asked, Slot
from cotal_manager.log import describe, log
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.table import Stored, Table

RESERVE_BYTES = 16 * 1024 * 1024

_UNASKED_S = 60
_TURN_S = 2.0
_FLUSH_S = 30.0
_READS_AT_ONCE = 256
_NO_LINEAGE = ("the journal has been rolled back", "run `cotal journal bootstrap`")


class Journal:
    def __init__(
        self, core: Core, outbox: Outbox, slot_writer: RecordingSlotWriter, history: HistoryStream
    ) -> None:
        self._home = core.home
        self._ports = core.ports
        self._gate = core.reconciler.gate
        self._outbox = outbox
        self._slot_writer = slot_writer
        self._history = history
        self._interval_s = core.settings.journal_interval
        self._bookmark = Bookmark(outbox.bookmark)
        self._turn = anyio.Lock()
        self._wanted = Wakeup()
        self._store_is_open = anyio.Event()
        self._problem: str | None = None
        self._looked = anyio.Event()
        slot_writer.on_entry = self.wake

    def wake(self) -> None:
        self._wanted.set()

    async def run(self) -> None:
        """Even if it may not drain, it looks after the lineage."""
        with self._gate.waiting():
            await self._store_is_open.wait()
            while True:
                self._wanted.clear()
                done = False
                await self._ports.lease.wait_until_held()
                with contextlib.suppress(CotalError):
                    async with self._turn:
                        done = await self._drain(self._new_drain(), send=bool(self._interval_s))
                self._looked.set()
                if done and self._outbox.problem is None:
                    await self._wanted.wait(_UNASKED_S)
                await anyio.sleep(self._interval_s or _TURN_S)

    async def begin(self) -> None:
        """Let `run` start, and wait briefly for a new journal's first lineage.

        A row that was written during that would be both recorded and found.
        """
        self._store_is_open.set()
        if self._bookmark.place == JournalPosition():
            with anyio.move_on_after(_TURN_S):
                await self._looked.wait()

    async def flush(self) -> bool:
        """Whether all that has happened here is in the history. It drains, unless that is off."""
        if self._interval_s is None or self._bookmark.place.archived is not None:
            return not (await self.status()).pending
        with contextlib.suppress(CotalError), self._gate.waiting():
            with anyio.move_on_after(_FLUSH_S):
                async with self._turn:
                    return await self._drain(self._new_drain())
        return False

    async def drain(self, most: int | None) -> Drained:
        if self._bookmark.place.archived is not None:
            raise CotalError(Code.REFUSED, *_NO_LINEAGE)
        drain, deferred = self._new_drain(most or math.inf), True
        # A conflict: a delivery that had been given up on has landed after all.
        with contextlib.suppress(Conflict), anyio.move_on_after(_TURN_S) as patience:
            async with self._turn:
                patience.deadline = math.inf
                await self._drain(drain)
                deferred = False
        after = dict(await self.status())
        return Drained(
            **after, delivered=drain.delivered, replayed=drain.replayed, deferred=deferred
        )

    def _new_drain(self, most: float = math.inf) -> Drain:
        parts = self._outbox, self._bookmark, self._slot_writer, self._history
        return Drain(*parts, self._ports.instance, self._ports.host, self._check_room, most)

    def _check_room(self) -> None:
        """A broker whose disk fills up hangs, and then nothing can be stopped."""
        if self._home.broker.is_dir() and shutil.disk_usage(self._home.broker).free < RESERVE_BYTES:
            what = f"the broker's disk has less than {format_size(RESERVE_BYTES)} free"
            raise CotalError(Code.FAILED, what, "make room; entries wait in the outbox")

    async def _drain(self, drain: Drain, *, send: bool = True) -> bool:
        with self._noting_problems():
            self._ports.lease.require()
            if self._bookmark.place.archived is not None:
                return True
            extent = await self._history.extent()
            last = await self._history.last_of(self._ports.instance)
            await self._check_lineage(extent, last)
            self._outbox.catch_up()
            return not send or await drain.run(last)

    @contextlib.contextmanager
    def _noting_problems(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if (problem := describe(error)) != self._problem and not isinstance(error, Conflict):
                log.warning("the journal is behind", error=problem)
                self._problem = problem
            if isinstance(error, CotalError):
                raise
            raise CotalError(Code.FAILED, problem, "check the home's free space") from None
        self._problem = None

    async def _check_lineage(self, extent: Extent, last: Delivery | None) -> None:
        """What has been lost is recorded, and nothing is continued that no longer leads here."""
        place, loss = self._bookmark.place, self._ports.directory.registry.last.loss
        self._outbox.prepare()
        if last and last.batch and self._has_gone_back(last.batch):
            self._skip_to(last.batch, last.sequence)
        if place.lineage is None:
            # Only its own rows: a host that joins must not excuse the fleet's drift.
            await self._find(why := "as the journal is new", lambda i: i == self._ports.instance)
            self._begin(extent, why)
        elif loss is not None and loss.id != place.loss:
            if not self._ports.directory.hosts.rebuilding:
                await self._start_over(extent, "store-lost", loss.what)
        elif extent.id != place.stream:
            await self._start_over(extent, "history-lost", "the history was deleted")
        elif (last.sequence if last else 0) < place.receipt >= extent.first:
            self._gap("history-lost", "the history has lost this host's latest events")
            self._bookmark.move(receipt=last.sequence if last else 0)

    def _has_gone_back(self, last: Batch) -> bool:
        """After a mere crash, the file of a batch whose cursor was not saved is still there."""
        files = [int(path.stem) for path in self._outbox.sealed()]
        return last.cursor.is_past(self._bookmark.place.cursor) and last.cursor.file not in files

    def _skip_to(self, last: Batch, sequence: int) -> None:
        newest = max((fields.get("at", 0) for fields in last.events), default=0)
        for entry in self._outbox.unsent():
            if (fields := entry.fields()) and fields["at"] <= newest:
                self._outbox.settle(entry, EntryState.ABANDONED)
        self._gap("outbox-lost", "this host's journal was lost, or went back to an older copy")
        self._bookmark.move(cursor=last.cursor, receipt=sequence)

    async def _start_over(self, extent: Extent, cause: str, what: str) -> None:
        """Every live host does this for its own rows."""
        others = set(self._ports.directory.hosts.live) - {self._ports.instance}
        self._gap(cause, what)
        self._record(event(entries.BOOTSTRAPPED))
        await self._find(why := f"as {what}", lambda instance: instance not in others)
        self._begin(extent, why)

    def _gap(self, cause: str, detail: str) -> None:
        self._record(event(Kind.GAP, cause=cause, detail=detail))

    def _record(self, fields: Fields) -> None:
        self._outbox.append(fields)
        self.wake()

    async def bootstrap(self, why: str, asked: Asked | None) -> int:
        """The number of rows that the new lineage starts from."""
        async with self._turn:
            with self._noting_problems():
                extent = await self._history.extent()
                self._outbox.prepare()
                if archived := self._bookmark.place.archived:
                    self._gap("rolled-back", f"a rollback archived {archived} pending entries")
                self._record(event(entries.BOOTSTRAPPED))
                count = await self._find(why, lambda instance: True, asked)
                if self._outbox.problem is not None:
                    what = f"the new lineage could not be recorded: {self._outbox.problem}"
                    raise CotalError(Code.FAILED, what, "make room, by a drain or a rollback")
                self._begin(extent, why)
                return count

    async def _find(
        self, why: str, covers: Callable[[str], bool], asked: Asked | None = None
    ) -> int:
        """Record the slots of the instances that it `covers`."""
        count = 0
        async for _, (row, revision) in every_slot(self._ports.store.slots):
            if isinstance(row, Slot) and covers(row.instance):
                self._record(entries.finding(row, revision, why, asked))
                count += 1
        return count

    def _begin(self, extent: Extent, why: str) -> None:
        place, loss = self._bookmark.place, self._ports.directory.registry.last.loss
        lineage = secrets.token_hex(8)
        self._bookmark.move(
            lineage=lineage,
            archived=None,
            stream=extent.id,
            loss=loss and loss.id,
            receipt=place.receipt if extent.id == place.stream else 0,
        )
        log.info("began a lineage", lineage=lineage, why=why)

    async def rollback(self, revision: int | None, *, execute: bool) -> RolledBack:
        async with self._turn:
            before = await self.status()
            if revision != before.revision and (execute or revision is not None):
                raise CotalError(
                    Code.CONFLICT if revision is not None else Code.INVALID_INPUT,
                    f"the journal is at revision {before.revision}, "
                    + ("and none was given" if revision is None else f"not {revision}"),
                    "preview it with `cotal journal rollback`, and give the revision that it shows",
                )
            stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
            archive = self._home.journal / "archive" / f"{stamp}-{secrets.token_hex(2)}"
            if execute:
                with self._noting_problems():
                    self._archive(before.pending, archive)
        shown = archive if execute else archive.parent
        return RolledBack(**dict(before), executed=execute, archive=str(shown))

    def _archive(self, pending: int, archive: Path) -> None:
        # First, so that after a crash no lineage goes on without its entries.
        self._bookmark.move(lineage=None, archived=pending + (self._bookmark.place.archived or 0))
        self._outbox.archive(archive)
        log.warning("rolled the journal back", pending=pending, archive=str(archive))

    async def status(self) -> JournalStatus:
        place, unreadable = self._bookmark.place, None
        unsent = self._outbox.unsent(place.cursor.file, place.cursor.offset)
        states = Counter[EntryState]()
        try:
            await anyio.to_thread.run_sync(states.update, (entry.state for entry in unsent))
        except OSError as error:
            unreadable = f"cannot read the outbox: {error.strerror}"
        pending = states.total() - states[EntryState.ABANDONED]
        problems = (
            "; ".join(_NO_LINEAGE) if place.archived is not None else unreadable or self._problem,
            self._outbox.problem and f"entries are being lost: {self._outbox.problem}",
            self._ports.seats.lacks("outbox")
            and "the keeper is of an earlier release, and records no starts or exits",
        )
        return JournalStatus(
            host=self._ports.host,
            lineage=place.lineage,
            cursor=place.cursor.entries,
            pending=pending,
            prepared_only=states[EntryState.PREPARED],
            revision=place.cursor.entries + pending,
            problem="; ".join(problem for problem in problems if problem) or None,
        )


async def every_slot(
    slots: Table[Slot], among: list[str] | None = None
) -> AsyncIterator[tuple[str, Stored[Slot]]]:
    """Each read afresh, with its revision."""
    aliases = among or sorted(filter(is_alias, await slots.scan_bytes()))
    for start in range(0, len(aliases), _READS_AT_ONCE):
        found = await side_by_side(aliases[start : start + _READS_AT_ONCE], slots.read)
        for pair in found.items():
            yield pair
