"""One fresh read of a run, and the writes that it calls for.

Any manager may do this at any time, and the order of the writes makes that safe. A shard gets its
place before its spec. At its end, its slot is retired, its result is recorded, its spec is marked
as removed, and only then is its place freed.
"""

import contextlib
import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Self

from cotal.errors import Code, CotalError
from cotal.models.agents import Phase
from cotal.models.jobs import Result
from cotal_manager.concurrency import side_by_side
from cotal_manager.features.jobs import queue_rules, shards
from cotal_manager.features.jobs.queue_table import QueueTable
from cotal_manager.features.jobs.rows import NO_LAUNCH, RUNS, Ending, RunRow, Ticket, shard_name
from cotal_manager.features.jobs.shards import ShardNeed
from cotal_manager.lifecycle.intents import spec_of
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Cause, Desired, Job, Slot, Spec, Unreadable
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.reconcile.snapshot import Snapshot
from cotal_manager.store.bucket import Conflict

JOINING = timedelta(seconds=30)
"""How long a run's row may be without a ticket before its submission counts as cut short."""


async def read_run(reconciler: Reconciler, run_id: str) -> tuple[RunRow | None, int]:
    row, revision = await reconciler.ports.store.table(RUNS).read(run_id)
    if isinstance(row, Unreadable):
        remedy = row.remedy(f"`cotal cancel {run_id}` discards it")
        raise CotalError(Code.FAILED, row.describe(f"the row of {run_id}"), remedy, row.reason)
    return row, revision


@dataclass
class RunSnapshot:
    reconciler: Reconciler
    queues: QueueTable
    queue: str
    id: str
    ticket: Ticket | None
    run: RunRow | None
    revision: int
    by_shard: dict[int, Snapshot]
    at_rest: bool = False
    """True once `carry_out` has done all that the run needs until something else changes it."""

    @classmethod
    async def read(
        cls,
        reconciler: Reconciler,
        queues: QueueTable,
        queue: str,
        run_id: str,
        also: Collection[int] = (),
    ) -> Self:
        """Read the run. `also` names shards that may have rows, though they have no place."""
        # The queue is read before the run. A result is written before its shard leaves the ticket,
        # so a shard that is then in neither is truly missing.
        row = await queues.read(queue)
        ticket = row.ticket_of(run_id) if row else None
        run, revision = await read_run(reconciler, run_id)
        self = cls(reconciler, queues, queue, run_id, ticket, run, revision, {})
        indexes = sorted({*also, *self.holding, *(() if self.joining else self.unaccounted)})
        self.by_shard = await side_by_side(indexes, self._read_shard)
        return self

    async def _read_shard(self, index: int) -> Snapshot:
        """Read a shard's rows. They alone decide what it needs, so the keeper is not asked."""
        ports, alias = self.reconciler.ports, shard_name(self.id, index)
        slot, spec = await ports.store.read_alias(alias)
        seen = Observation(alias, slot.row, spec.row, None)
        readable = slot.row if isinstance(slot.row, Slot) else None
        return Snapshot(ports, seen, readable, slot.revision, spec.revision)

    @property
    def state(self) -> object:
        """A value that differs after any write that this read can lead to."""
        revisions = {n: (s.slot_revision, s.spec_revision) for n, s in self.by_shard.items()}
        return self.ticket, self.revision, revisions

    @property
    def holding(self) -> list[int]:
        return self.ticket.holding if self.ticket else []

    @property
    def ending(self) -> Ending | None:
        return self.ticket.ending if self.ticket else None

    @property
    def unfinished(self) -> list[int]:
        results = self.run.results if self.run else ()
        return [index for index, result in enumerate(results) if not result]

    @property
    def unaccounted(self) -> set[int]:
        return set(self.unfinished) - {*self.holding, *(self.ticket.waiting if self.ticket else ())}

    @property
    def joining(self) -> bool:
        """True if the run is a schedule's, or so new that its submitter may still be queuing it."""
        if self.run is None or self.ticket is not None or any(self.run.results):
            return False
        is_new = abs(self.reconciler.ports.now() - self.run.submitted_at) < JOINING
        return is_new or self.run.schedule is not None

    @property
    def leaving_the_line(self) -> list[int]:
        """The waiting shards that need no place, since the run is ending or they have a result."""
        waiting = self.ticket.waiting if self.ticket else []
        return waiting if self.ending else sorted(set(waiting) - set(self.unfinished))

    def needs(self) -> dict[int, ShardNeed]:
        startable = set(self.holding) & set(self.unfinished)
        found = {
            index: shards.need(snapshot.seen, may_start=index in startable, ending=self.ending)
            for index, snapshot in self.by_shard.items()
        }
        return {index: need for index, need in found.items() if need is not None}

    def _template(self, index: int) -> Spec:
        snapshot = self.by_shard[index]
        if isinstance(snapshot.seen.spec, Spec):
            return snapshot.seen.spec
        if self.run is not None and index < len(self.run.results):
            return self.run.spec_of(index)
        # With every row lost, its place is still freed only by a retired slot.
        job = Job(run=self.id, queue=self.queue, index=index)
        blank = Spec(
            alias=snapshot.seen.alias, desired=Desired.REMOVED, run=1, launch=NO_LAUNCH, job=job
        )
        return spec_of(snapshot.slot) if snapshot.slot else blank

    async def carry_out(self, on_result: Callable[[str, Result], None]) -> None:
        """Make the writes, freeing places last. After a lost race, the next read shows the rest."""
        needs = self.needs()
        over = [index for index, need in needs.items() if need is ShardNeed.FINISH]
        with contextlib.suppress(Conflict):
            won = await side_by_side(needs.keys() - over, lambda n: self._step(n, needs[n]))
            await self._record_results(over, on_result)
            await side_by_side(over, partial(self._set_desired, Desired.REMOVED))
            if self.ticket is not None and (over or self.leaving_the_line):
                await self.queues.change(
                    self.queue,
                    lambda row: queue_rules.free_places(row, self.id, over, self.leaving_the_line),
                )
            self.at_rest = all(won.values()) and self._is_routine(needs.values())

    def _is_routine(self, needs: Collection[ShardNeed]) -> bool:
        """True if shards only begin and end. Whatever follows that triggers the run by itself."""
        is_plain = self.run is not None and self.run.schedule is None
        goes_on = self.ticket is not None and self.ending is None
        return is_plain and goes_on and set(needs) <= {ShardNeed.START, ShardNeed.FINISH}

    async def _step(self, index: int, need: ShardNeed) -> bool:
        """Return False if the write has lost a race."""
        # A conflict would cancel the other shards' writes, and leave their outcomes unknown.
        with contextlib.suppress(Conflict):
            if need is ShardNeed.PREVENT_LAUNCH:
                await self._prevent_launch(index)
            else:
                desired = Desired.RUNNING if need is ShardNeed.START else Desired.STOPPED
                await self._set_desired(desired, index)
            return True
        return False

    async def _set_desired(self, desired: Desired, index: int) -> None:
        snapshot, spec = self.by_shard[index], self._template(index)
        if spec is snapshot.seen.spec and spec.desired is desired:
            return
        asked = self.ending.asked if self.ending and desired is Desired.STOPPED else spec.asked
        try:
            await snapshot.write_spec(spec.model_copy(update={"desired": desired, "asked": asked}))
        finally:
            if desired is not Desired.REMOVED:
                self.reconciler.rearm_unless_bound(spec.alias)
                self.reconciler.engine.trigger(spec.alias)

    async def _prevent_launch(self, index: int) -> None:
        ports, spec = self.reconciler.ports, self._template(index)
        slot = Slot(
            alias=spec.alias,
            lifecycle_uid=secrets.token_hex(16),
            actor=ports.issuer.new_key().public,
            instance=ports.instance,
            host=ports.host,
            phase=Phase.RETIRED,
            launch=spec.launch,
            job=spec.job,
            run=spec.run,
            created_at=ports.now(),
            retired_at=ports.now(),
            cause=Cause.STOPPED,
            detail="it was never launched",
        )
        await self.by_shard[index].write_slot(slot, self.ending.asked if self.ending else None)
        self.reconciler.engine.trigger(spec.alias)

    async def _record_results(
        self, over: list[int], on_result: Callable[[str, Result], None]
    ) -> None:
        if (run := self.run) is None:
            return
        new: dict[int, Result] = {}
        now = self.reconciler.ports.now()
        for index in self.unfinished:
            if index in over and (slot := self.by_shard[index].slot):
                held = index in self.holding
                new[index] = shards.result_of(slot, run.submitted_at, self.ending, held=held)
            elif self.ending is not None and index in self.leaving_the_line:
                new[index] = shards.unlaunched(self.ending, run.submitted_at, now)
        if new:
            results = [new.get(index, old) for index, old in enumerate(run.results)]
            update = {"results": results, "finished_at": now if all(results) else None}
            runs = self.reconciler.ports.store.table(RUNS)
            await runs.write(run.id, run.model_copy(update=update), self.revision)
            for result in new.values():
                on_result(self.queue, result)
