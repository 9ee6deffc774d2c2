"""Work that no command asks for: freeing a dead agent's tasks, and finishing after a crash."""

import contextlib
from datetime import timedelta
from functools import partial

from cotal_manager.features.tasks import reviews, rules
from cotal_manager.features.tasks.rows import TASKS, TaskRow
from cotal_manager.features.tasks.writer import TaskWriter
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.redrive.controller import Do
from cotal_manager.redrive.findings import Rest
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.listing import AliasListing


class TaskController:
    def __init__(self, reconciler: Reconciler, writer: TaskWriter, retention_s: float) -> None:
        self._ports = reconciler.ports
        self._writer = writer
        self._reader = reconciler.reader
        self._retention = timedelta(seconds=retention_s)
        self.runner = reconciler.runner("tasks", "release an agent's tasks", self, self._sweep)
        self._processes: dict[str, tuple[str, int, bool]] = {}

    def seat_changed(self, alias: str) -> None:
        seat = self._ports.seats.known.get(alias)
        before = self._processes.pop(alias, None)
        if seat is not None and (seat.restarts or seat.next_start_at):
            self._processes[alias] = seat.uid, seat.restarts, seat.next_start_at is None
            if self._processes[alias] != before:
                self.check(alias)

    def check(self, alias: str) -> None:
        self.runner.engine.trigger(alias)

    async def examine(self, key: str) -> Rest | Do:
        # The claims are read first, so that what is read of their holder is no older than they are.
        claims = [found.claim for found in await self._writer.reservations_of(key)]
        if claims and not self._is_rebuilding():
            holder = (await self._reader.one(key)).seen
            if orphaned := [claim for claim in claims if rules.is_orphaned(claim, holder)]:
                gone = {(claim.lifecycle_uid, claim.process) for claim in orphaned}
                release = partial(self._writer.release, key)
                return Do(partial(release, lambda c: (c.lifecycle_uid, c.process) in gone))
        return Rest()

    def _is_rebuilding(self) -> bool:
        loss = self._ports.directory.loss
        return loss is not None and bool(loss.awaiting)

    async def create_successors(self, task: TaskRow) -> None:
        """Write the rows of the task's successors. A repeat is safe, since their ids are fixed."""
        for outline in task.unborn:
            with contextlib.suppress(Conflict):
                await self._writer.create(TaskRow(**dict(outline)))

        def forget_created(row: TaskRow) -> TaskRow | None:
            rest = [outline for outline in row.unborn if outline not in task.unborn]
            return None if rest == row.unborn else row.model_copy(update={"unborn": rest})

        if task.unborn:
            await self._writer.change(task.id, forget_created)

    async def _sweep(self, listing: AliasListing) -> None:
        ports = self._ports
        backlog = await self._writer.index.read()
        claims = [task.claim for task in backlog.held.values() if task.claim]
        seen = {s.alias: s for s in listing.observe(ports.seats.known, None)} if claims else {}
        for claim in claims:
            absent = Observation(claim.alias, None, None, None)
            if rules.is_orphaned(claim, seen.get(claim.alias, absent)):
                self.check(claim.alias)
        needed = reviews.still_needed(backlog)
        kept_since = ports.now() - self._retention
        for task in backlog.tasks.values():
            if task.unborn:
                await self.create_successors(task)
            elif task.closed_at and task.closed_at <= kept_since and task.id not in needed:
                row, revision = await ports.store.table(TASKS).read(task.id)
                if row == task:
                    await ports.store.table(TASKS).delete(task.id, revision)
