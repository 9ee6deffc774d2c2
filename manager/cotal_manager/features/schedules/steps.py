"""One fresh read of a schedule, and the next step that it calls for."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

from cotal.models.history import Kind
from cotal.models.jobs import Outcome, Result
from cotal.models.launch import Launch
from cotal_keeper.outbox import Fields, event
from cotal_manager.features.history.journal import Journal
from cotal_manager.features.jobs.controller import JobController
from cotal_manager.features.jobs.rows import NO_LAUNCH, QUEUES, RUNS, RunRow, queue_of, shard_name
from cotal_manager.features.schedules import rules
from cotal_manager.features.schedules.rows import SCHEDULES, RunNote, ScheduleRow
from cotal_manager.lifecycle.intents import is_taken
from cotal_manager.lifecycle.rows import Asked, Slot, Spec, Unreadable
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.redrive.controller import Do
from cotal_manager.redrive.findings import Later, Rest
from cotal_manager.store.bucket import Conflict

_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
_UNTIL_ANOTHER_HOST_IS_DONE_S = 1.0


@dataclass
class ScheduleSteps:
    reconciler: Reconciler
    jobs: JobController
    journal: Journal
    find_job: Callable[[str], Awaitable[Slot | None]]
    """Given a schedule's name, it returns the slot of a job of that schedule which still runs."""
    name: str
    moment: rules.Moment
    row: ScheduleRow | None
    revision: int
    spec: Spec | None
    run: RunRow | None
    """The row of the run in progress, if that has been submitted."""

    def __post_init__(self) -> None:
        self._store = self.reconciler.ports.store
        self._timing = rules.timing_of(self.spec)

    async def next(self) -> Rest | Later | Do:
        row = self.row
        if row and row.current and (step := await self._next_for_run(row, row.current)):
            return step
        if self._timing is None:
            is_left_over = not rules.is_schedule(self.spec)
            return self._do(partial(self._delete, row)) if row and is_left_over else Rest()
        aligned = rules.aligned(row, self._timing, self.moment)
        if row is None or aligned != row:
            return self._do(partial(self._align, aligned))
        if (due := rules.next_due(row)) is None:
            return Rest()
        if due > self.moment.now:
            return Later((due - self.reconciler.ports.now()).total_seconds())
        if await self._tick_must_wait(row):
            return Later(_UNTIL_ANOTHER_HOST_IS_DONE_S)
        return self._do(partial(self._write, rules.ticked(row, self.moment)))

    async def _next_for_run(self, row: ScheduleRow, current: RunNote) -> Later | Do | None:
        if (run := self.run) is None:
            return self._do(partial(self._submit, current))
        result = run.results[0]
        if result is None and self._timing is not None:
            return None
        queue = await self.jobs.queues.read(run.queue)
        ticket = queue.ticket_of(run.id) if queue else None
        if result is not None and ticket is None:
            return self._do(partial(self._record, row, current, result))
        if result is None and (ticket is None or ticket.ending is None):
            asked = self.spec.asked if self.spec else None
            return self._do(partial(self.jobs.cancel_scheduled, run, asked), ticket)
        self.jobs.trigger(run.queue, run.id)  # The manager that was at it may have died.
        return Later(_UNTIL_ANOTHER_HOST_IS_DONE_S)

    async def _tick_must_wait(self, row: ScheduleRow) -> bool:
        """True if something has ended, or is ending, but its rows do not say so yet."""
        if row.current is None:  # The name may have been a service until just now.
            return is_taken((await self._store.slots.read(self.name)).row)
        # A run that ended while no manager was there must not count as an overlap.
        seen = (await self.reconciler.reader.one(shard_name(row.current.id, 0))).seen
        return rules.may_have_ended(seen)

    def _do(self, step: Callable[[], Awaitable[None]], also_changes: object = None) -> Do:
        async def unless_overtaken() -> None:
            with contextlib.suppress(Conflict):  # The next read shows what the winner did.
                await step()

        return Do(unless_overtaken, (self.revision, self.run, also_changes))

    async def _write(self, row: ScheduleRow) -> None:
        await self._store.table(SCHEDULES).write(self.name, row, self.revision)

    async def _align(self, row: ScheduleRow) -> None:
        """Write the row. After a loss of data, it takes in the run that the store has forgotten."""
        loss = self.moment.loss
        is_news = loss is not None and (self.row is None or self.row.loss != loss.id)
        if loss and is_news and loss.raises_alarm(self.moment.now) and row.current is None:
            slot = await self.find_job(self.name)
            if slot and slot.job and all(run.id != slot.job.run for run in row.runs):
                row = rules.with_run(row, slot.job.run, slot.created_at)
        await self._write(row)

    async def _submit(self, note: RunNote) -> None:
        """Create the claimed run's row. One that must not start is created as finished."""
        launch = self.spec.launch if self.spec else NO_LAUNCH
        member = self.spec.member if self.spec else None
        result = await self._result_if_barred(note)
        run = RunRow(
            id=note.id,
            queue=queue_of(self.name),
            schedule=self.name,
            after=member.after if member else None,
            launch=_launch_of_job(self.name, launch),
            asked=note.asked or Asked(requester=f"schedule {self.name}", command="run"),
            submitted_at=note.submitted_at,
            results=[result],
            finished_at=self.moment.now if result else None,
        )
        await self._store.table(RUNS).write(run.id, run, 0)
        self.jobs.trigger(run.queue, run.id)

    async def _result_if_barred(self, note: RunNote) -> Result | None:
        if (await self._store.slots.read(shard_name(note.id, 0))).row is not None:
            return None  # The store has lost only the run's row. The slot bars a second launch.
        if self.moment.loss is not None and note.submitted_at < self.moment.loss.at:
            detail = "the store has lost data, so it may have run already"
            return Result(outcome=Outcome.MISSING, detail=detail, waited_ms=0)
        return Result(outcome=Outcome.CANCELLED, waited_ms=0) if self._timing is None else None

    async def _record(self, row: ScheduleRow, current: RunNote, result: Result) -> None:
        """Note the outcome. That comes last, so that a crash leaves no old run behind."""
        took = timedelta(milliseconds=result.waited_ms + (result.ran_ms or 0))
        after = rules.with_result(row, current, result, current.submitted_at + took)
        if rules.is_schedule(self.spec):
            # The output of a weekly run must still be there six days later.
            now = self.moment.now
            await self._retain_job(current.id, max(now, rules.next_due(row) or now))
        runs = self._store.table(RUNS)
        for dropped in {run.id for run in row.runs} - {run.id for run in after.runs}:
            await self._retain_job(dropped, _LONG_AGO)
            await runs.delete(dropped, (await runs.read(dropped)).revision)
        if rules.has_failed(after.runs[-1]):
            self.journal.record(_failure(self.name, current, result))
        await self._write(after)

    async def _retain_job(self, run: str, since: datetime | None) -> None:
        """Have the retention of the job's rows and log count from this time, or from its end."""

        def change(spec: Spec | Unreadable | None) -> Spec | None:
            if not isinstance(spec, Spec) or spec.retained_from == since:
                return None
            return spec.model_copy(update={"retained_from": since})

        await self._store.specs.update(shard_name(run, 0), change)
        if since is _LONG_AGO:
            self.reconciler.engine.trigger(shard_name(run, 0))

    async def _delete(self, row: ScheduleRow) -> None:
        for run in row.runs:  # The next tick, for which their output was kept, will not come.
            await self._retain_job(run.id, None)
        queues, queue = self._store.table(QUEUES), queue_of(self.name)
        await queues.delete(queue, (await queues.read(queue)).revision)
        await self._store.table(SCHEDULES).delete(self.name, self.revision)


def _failure(name: str, run: RunNote, result: Result) -> Fields:
    return event(
        Kind.SCHEDULE_FAILED,
        alias=name,
        once=run.id,
        cause=result.outcome,
        code=result.code,
        signal=result.signal,
        detail="; ".join(filter(None, (result.detail, f"the run was {run.id}"))),
    )


def _launch_of_job(name: str, launch: Launch) -> Launch:
    variables = launch.env | {"COTAL_SCHEDULE": name}
    return launch.model_copy(update={"schedule": None, "time_zone": None, "env": variables})
