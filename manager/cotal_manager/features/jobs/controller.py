"""The controller that advances each run, keyed by queue and run, and the sweep that finds them."""

import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from datetime import datetime, timedelta
from functools import partial

import anyio

from cotal.errors import Code, CotalError
from cotal.models.jobs import Outcome, Result
from cotal_manager.concurrency import side_by_side
from cotal_manager.features.jobs import queue_rules
from cotal_manager.features.jobs.queue_table import QueueTable, no_such_queue
from cotal_manager.features.jobs.rows import QUEUES, RUNS, Ending, QueueRow, RunRow
from cotal_manager.features.jobs.snapshot import JOINING, RunSnapshot
from cotal_manager.lifecycle.rows import Asked, Desired, Slot, Spec
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.redrive.controller import Do
from cotal_manager.redrive.findings import Later, Rest
from cotal_manager.store.listing import AliasListing

_REBUILDING_S = 1.0
_PRUNES_AT_ONCE = 64


class JobController:
    def __init__(
        self, reconciler: Reconciler, retention_s: float, on_result: Callable[[str, Result], None]
    ) -> None:
        self._reconciler = reconciler
        self._ports = reconciler.ports
        self._retention = timedelta(seconds=retention_s)
        self._on_result = on_result
        self._runs = reconciler.ports.store.table(RUNS)
        self.runner = reconciler.runner("jobs", "dispatch a run", self, self._sweep)
        self._shards_to_read = defaultdict[str, set[int]](set)
        self._finished: dict[str, datetime] = {}
        """When each finished run ended. It saves decoding a day's runs at each sweep."""
        self._watchers = defaultdict[str, set[anyio.Event]](set)
        self.queues = QueueTable(reconciler.ports, self.trigger)
        self.on_scheduled_run_finished: Callable[[str], None] = lambda schedule: None
        self.is_awaited_by_its_schedule: Callable[[RunRow], Awaitable[bool]] | None = None
        """A run for which this returns True is kept past its retention."""

    def trigger(self, queue: str, run: str) -> None:
        self.runner.engine.trigger(f"{queue} {run}")

    async def check_room(self, run: RunRow) -> None:
        if (queue := await self.queues.read(run.queue)) is None:
            raise no_such_queue(run.queue)
        queue_rules.join(queue, run)

    async def submit(self, run: RunRow) -> QueueRow:
        """Write the run's row and add the run to its queue. If that is refused, delete the row."""
        revision = await self._runs.write(run.id, run, 0)
        try:
            return await self.queues.change(run.queue, partial(queue_rules.join, run=run))
        except CotalError as error:
            if error.code in (Code.REFUSED, Code.NOT_FOUND):
                await self._runs.delete(run.id, revision)
            raise

    async def cancel(self, queue: str, runs: list[str] | None, asked: Asked | None) -> None:
        """Cancel these runs of the queue, or all of them. Return once that is recorded."""
        ending = Ending(outcome=Outcome.CANCELLED, asked=asked)
        if await self.queues.read(queue) is not None:
            await self.queues.change(queue, lambda row: queue_rules.end_runs(row, runs, ending))

    async def cancel_scheduled(self, run: RunRow, asked: Asked | None) -> None:
        """Cancel a schedule's run. It joins its queue in the same write, if it has not yet."""
        ending = Ending(outcome=Outcome.CANCELLED, asked=asked)
        end = partial(queue_rules.end_runs, runs=[run.id], ending=ending)
        await self.queues.change(run.queue, lambda row: end(queue_rules.join(row, run)))

    def problem(self, queue: str, run: str) -> str | None:
        trouble = self.runner.engine.ledger.unresolved(f"{queue} {run}")
        return trouble.last_error if trouble else None

    @contextlib.contextmanager
    def watching(self, run: str) -> Iterator[anyio.Event]:
        """Yield an event that is set when this manager next acts on the run. No other sets it."""
        self._watchers[run].add(changed := anyio.Event())
        try:
            yield changed
        finally:
            self._watchers[run].discard(changed)
            if not self._watchers[run]:
                del self._watchers[run]

    def on_retired(self, slot: Slot) -> None:
        if (job := slot.job) is not None:
            self._shards_to_read[job.run].add(job.index)
            self.trigger(job.queue, job.run)

    async def examine(self, key: str) -> Rest | Later | Do:
        loss = self._ports.directory.loss
        if loss is not None and loss.awaiting:
            return Later(_REBUILDING_S)  # Until the store is rebuilt, a shard may run with no row.
        queue, _, run = key.partition(" ")
        also = self._shards_to_read.pop(run, ())
        snapshot = await RunSnapshot.read(self._reconciler, self.queues, queue, run, also)
        if snapshot.needs() or snapshot.leaving_the_line:
            return Do(partial(self._carry_out, snapshot), snapshot.state, lambda: snapshot.at_rest)
        if (row := snapshot.run) is not None and row.schedule is not None:
            if snapshot.joining:  # No submitter waits to hear of a failure, so any manager goes on.
                return Do(partial(self._join, row), snapshot.state)
            if snapshot.ticket is None:
                self.on_scheduled_run_finished(row.schedule)
        return Later(JOINING.total_seconds() / 6) if snapshot.joining else Rest()

    async def _join(self, run: RunRow) -> None:
        await self.queues.change(run.queue, partial(queue_rules.join, run=run))

    async def _carry_out(self, snapshot: RunSnapshot) -> None:
        await snapshot.carry_out(self._on_result)
        for changed in self._watchers.get(snapshot.id, ()):
            changed.set()

    async def _sweep(self, listing: AliasListing) -> None:
        queued = set[str]()
        # A shard whose slot is taken needs no trigger: its host's `on_retired` will give one.
        busy = set[tuple[str, int]]()
        for seen in listing.observe({}, None, listing.stopped):
            if isinstance(spec := seen.spec, Spec) and (job := spec.job) is not None:
                if isinstance(seen.slot, Slot) and seen.slot.taken:
                    busy.add((job.run, job.index))
                elif spec.desired is not Desired.REMOVED:
                    self._shards_to_read[job.run].add(job.index)
                    self.trigger(job.queue, job.run)
        for name, queue in (await self._ports.store.table(QUEUES).scan()).items():
            for ticket in queue.tickets if isinstance(queue, QueueRow) else ():
                queued.add(ticket.run)
                if ticket.ending or any((ticket.run, n) not in busy for n in ticket.holding):
                    self.trigger(name, ticket.run)
        rows = await self._runs.scan_bytes()
        self._finished = {run: at for run, at in self._finished.items() if run in rows}
        for run in rows.keys() - self._finished.keys() - queued:
            if isinstance(row := self._runs.decode(run, rows[run]), RunRow):
                if row.finished_at is None:
                    self.trigger(row.queue, run)
                else:
                    self._finished[run] = row.finished_at
        kept_since = self._ports.now() - self._retention
        due = [run for run, at in self._finished.items() if at <= kept_since and run not in queued]
        for start in range(0, len(due), _PRUNES_AT_ONCE):
            await side_by_side(due[start : start + _PRUNES_AT_ONCE], self._prune)

    async def _prune(self, run: str) -> None:
        """Delete a finished run's row. Its slots and logs go as those of any removed name do."""
        row, revision = await self._runs.read(run)
        if not isinstance(row, RunRow) or row.finished_at is None:
            return
        is_awaited = self.is_awaited_by_its_schedule
        if not (row.schedule and is_awaited and await is_awaited(row)):
            await self._runs.delete(run, revision)
