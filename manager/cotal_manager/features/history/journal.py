"""This host's journal. It drains the outbox, unasked or on request, and manages lineages."""

import contextlib
import math
import secrets
import shutil
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path

import anyio

from cotal.chronicle import BOOTSTRAPPED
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

_IDLE_S = 60
_RETRY_S = 0.8
_SHORT_WAIT_S = 2.0
_FLUSH_S = 30.0
_READS_AT_ONCE = 256
_LARGE_BURST = 32
"""So many writes of slots in one pause mean that the manager has more urgent work."""
_NO_LINEAGE = ("the journal has been rolled back", "run `cotal journal bootstrap`")
_UNREADABLE = (
    "the broker cannot read the history's files, and must be restarted",
    "run `cotal down` and `cotal up` on its host; agents keep running, and entries wait",
)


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
        self._lock = anyio.Lock()
        self._wakeup = Wakeup()
        self._store_is_open = anyio.Event()
        self._problem: CotalError | None = None
        self._first_pass_done = anyio.Event()
        slot_writer.on_entry = self.wake

    def wake(self) -> None:
        self._wakeup.set()

    async def run(self) -> None:
        """Drain whenever woken. If automatic draining is off, only keep the lineage valid."""
        with self._gate.waiting():
            await self._store_is_open.wait()
            while True:
                self._wakeup.clear()
                done = False
                await self._ports.lease.wait_until_held()
                with contextlib.suppress(CotalError):
                    async with self._lock:
                        done = await self._drain(self._new_drain(), send=bool(self._interval_s))
                self._first_pass_done.set()
                if done and self._outbox.problem is None:
                    await self._wakeup.wait(_IDLE_S)
                else:
                    await anyio.sleep(_RETRY_S)
                await self._gather_events()

    async def _gather_events(self) -> None:
        """Pause, so that a burst's events make one batch. Let a large burst's work go first."""
        latest = anyio.current_time() + _SHORT_WAIT_S
        while True:
            before = self._slot_writer.writes
            await anyio.sleep(self._interval_s or _SHORT_WAIT_S)
            if self._slot_writer.writes - before < _LARGE_BURST or anyio.current_time() >= latest:
                return

    async def begin(self) -> None:
        """Let `run` start, and wait briefly for a new journal's first lineage.

        A row that was written while that lineage begins would be both recorded and found.
        """
        self._store_is_open.set()
        if self._bookmark.position == JournalPosition():
            with anyio.move_on_after(_SHORT_WAIT_S):
                await self._first_pass_done.wait()

    async def flush(self) -> bool:
        """Drain, unless that is off. Return True if all of this host's events are delivered."""
        if self._interval_s is None or self._bookmark.position.archived is not None:
            return not (await self.status()).pending
        with contextlib.suppress(CotalError), self._gate.waiting():
            with anyio.move_on_after(_FLUSH_S):
                async with self._lock:
                    return await self._drain(self._new_drain())
        return False

    async def drain(self, most: int | None) -> Drained:
        if self._bookmark.position.archived is not None:
            raise CotalError(Code.REFUSED, *_NO_LINEAGE)
        drain = self._new_drain(most or math.inf)
        deferred = True
        # A conflict means that a delivery that had been given up on has landed after all.
        with contextlib.suppress(Conflict), anyio.move_on_after(_SHORT_WAIT_S) as patience:
            async with self._lock:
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
        """Refuse to fill the broker's disk: it would hang, and then nothing could be stopped."""
        if self._home.broker.is_dir() and shutil.disk_usage(self._home.broker).free < RESERVE_BYTES:
            what = f"the broker's disk has less than {format_size(RESERVE_BYTES)} free"
            raise CotalError(Code.FAILED, what, "make room; entries wait in the outbox")

    async def _drain(self, drain: Drain, *, send: bool = True) -> bool:
        with self._reporting_problems():
            self._ports.lease.require()
            if self._bookmark.position.archived is not None:
                return True
            extent = await self._history.extent()
            last = await self._history.last_of(self._ports.instance)
            await self._check_lineage(extent, last)
            self._outbox.catch_up()
            return not send or await drain.run(last)

    @contextlib.contextmanager
    def _reporting_problems(self) -> Iterator[None]:
        try:
            yield
        except Conflict:
            raise
        except CotalError as error:
            self._note_problem(error)
            raise
        except Exception as error:
            problem = CotalError(Code.FAILED, describe(error), "check the home's free space")
            self._note_problem(problem)
            raise problem from None
        self._problem = None

    def _note_problem(self, problem: CotalError) -> None:
        if self._problem is None or self._problem.message != problem.message:
            log.warning("the journal is behind", error=problem.message)
        self._problem = problem

    def warnings(self) -> Iterator[CotalError]:
        """Say why events are not delivered, unless the broker is away, which status says anyway."""
        problem = self._problem
        if self._bookmark.position.archived is not None:
            problem = CotalError(Code.REFUSED, *_NO_LINEAGE)
        if problem is not None and problem.code is not Code.UNREACHABLE:
            what = f"the journal is behind, so notifications wait: {problem.message}"
            yield CotalError(problem.code, what, problem.remedy, problem.reason)

    async def _check_lineage(self, extent: Extent, last: Delivery | None) -> None:
        """Record any loss as a gap, and begin a new lineage if the old one cannot continue."""
        position, loss = self._bookmark.position, self._ports.directory.registry.last.loss
        last_sequence = last.sequence if last else 0
        self._outbox.prepare()
        if last and last.batch and self._has_gone_back(last.batch):
            self._skip_to(last.batch, last.sequence)
        if position.lineage is None:
            # Record only our own rows: a host that joins must not excuse the fleet's drift.
            why = "as the journal is new"
            await self._record_slots(why, lambda instance: instance == self._ports.instance)
            self._begin_lineage(extent, why)
        elif loss is not None and loss.id != position.loss:
            if not self._ports.directory.hosts.rebuilding:
                await self._start_over(extent, "store-lost", loss.what)
        elif extent.id != position.stream:
            await self._start_over(extent, "history-lost", "the history was deleted")
        elif last_sequence < position.receipt and position.receipt >= extent.first:
            if await self._history.is_unreadable(extent):
                raise CotalError(Code.FAILED, *_UNREADABLE)
            self._record_gap("history-lost", "the history has lost this host's latest events")
            self._bookmark.move(receipt=last_sequence)

    def _has_gone_back(self, last: Batch) -> bool:
        """True if the journal is older than its last batch. A mere crash leaves that one's file."""
        files = [int(path.stem) for path in self._outbox.sealed()]
        return last.cursor.is_past(self._bookmark.position.cursor) and last.cursor.file not in files

    def _skip_to(self, last: Batch, sequence: int) -> None:
        newest = max((fields.get("at", 0) for fields in last.events), default=0)
        for entry in self._outbox.unsent():
            if (fields := entry.fields()) and fields["at"] <= newest:
                self._outbox.settle(entry, EntryState.ABANDONED)
        what = "this host's journal was lost, or went back to an older copy"
        self._record_gap("outbox-lost", what)
        self._bookmark.move(cursor=last.cursor, receipt=sequence)

    async def _start_over(self, extent: Extent, cause: str, what: str) -> None:
        """Begin a lineage after a loss. Every other live host does this for its own rows."""
        others = set(self._ports.directory.hosts.live) - {self._ports.instance}
        self._record_gap(cause, what)
        self.record(event(BOOTSTRAPPED))
        why = f"as {what}"
        await self._record_slots(why, lambda instance: instance not in others)
        self._begin_lineage(extent, why)

    def _record_gap(self, cause: str, detail: str) -> None:
        self.record(event(Kind.GAP, cause=cause, detail=detail))

    def record(self, fields: Fields) -> bool:
        """Add an event that no write of a slot stands behind. Return False if it became a gap."""
        self.wake()
        return self._outbox.append(fields) is not None

    async def bootstrap(self, why: str, asked: Asked | None) -> int:
        """Begin a new lineage from every slot, and return how many slots that is."""
        async with self._lock:
            with self._reporting_problems():
                extent = await self._history.extent()
                self._outbox.prepare()
                if archived := self._bookmark.position.archived:
                    what = f"a rollback archived {archived} pending entries"
                    self._record_gap("rolled-back", what)
                self.record(event(BOOTSTRAPPED))
                count = await self._record_slots(why, lambda instance: True, asked)
                if self._outbox.problem is not None:
                    what = f"the new lineage could not be recorded: {self._outbox.problem}"
                    raise CotalError(Code.FAILED, what, "make room, by a drain or a rollback")
                self._begin_lineage(extent, why)
                return count

    async def _record_slots(
        self, why: str, covers: Callable[[str], bool], asked: Asked | None = None
    ) -> int:
        """Record a `found` event for each slot whose instance `covers` accepts, and count them."""
        count = 0
        async for _, (row, revision) in every_slot(self._ports.store.slots):
            if isinstance(row, Slot) and covers(row.instance):
                self.record(entries.finding(row, revision, why, asked))
                count += 1
        return count

    def _begin_lineage(self, extent: Extent, why: str) -> None:
        position, loss = self._bookmark.position, self._ports.directory.registry.last.loss
        lineage = secrets.token_hex(8)
        self._bookmark.move(
            lineage=lineage,
            archived=None,
            stream=extent.id,
            loss=loss and loss.id,
            receipt=position.receipt if extent.id == position.stream else 0,
        )
        log.info("began a lineage", lineage=lineage, why=why)

    async def rollback(self, revision: int | None, *, execute: bool) -> RolledBack:
        async with self._lock:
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
                with self._reporting_problems():
                    self._archive(before.pending, archive)
        shown = archive if execute else archive.parent
        return RolledBack(**dict(before), executed=execute, archive=str(shown))

    def _archive(self, pending: int, archive: Path) -> None:
        # The bookmark moves first, so that after a crash no lineage goes on without its entries.
        archived = pending + (self._bookmark.position.archived or 0)
        self._bookmark.move(lineage=None, archived=archived)
        self._outbox.archive(archive)
        log.warning("rolled the journal back", pending=pending, archive=str(archive))

    async def status(self) -> JournalStatus:
        position, unreadable = self._bookmark.position, None
        unsent = self._outbox.unsent(position.cursor.file, position.cursor.offset)
        states = Counter[EntryState]()
        try:
            await anyio.to_thread.run_sync(states.update, (entry.state for entry in unsent))
        except OSError as error:
            unreadable = f"cannot read the outbox: {error.strerror}"
        pending = states.total() - states[EntryState.ABANDONED]
        rolled_back = position.archived is not None
        failure = None if self._problem is None else self._problem.message
        problems = (
            "; ".join(_NO_LINEAGE) if rolled_back else unreadable or failure,
            self._outbox.problem and f"entries are being lost: {self._outbox.problem}",
            self._ports.seats.lacks("outbox")
            and "the keeper is of an earlier release, and records no starts or exits",
        )
        return JournalStatus(
            host=self._ports.host,
            lineage=position.lineage,
            cursor=position.cursor.entries,
            pending=pending,
            prepared_only=states[EntryState.PREPARED],
            revision=position.cursor.entries + pending,
            problem="; ".join(problem for problem in problems if problem) or None,
        )


async def every_slot(
    slots: Table[Slot], among: list[str] | None = None
) -> AsyncIterator[tuple[str, Stored[Slot]]]:
    """Yield each alias with its slot and revision, read afresh and not from a listing."""
    aliases = among or sorted(filter(is_alias, await slots.scan_bytes()))
    for start in range(0, len(aliases), _READS_AT_ONCE):
        found = await side_by_side(aliases[start : start + _READS_AT_ONCE], slots.read)
        for pair in found.items():
            yield pair
