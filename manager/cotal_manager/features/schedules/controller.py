"""The controller that keeps each schedule, keyed by its name, and the sweep that finds them.

Between ticks a schedule's flight sleeps, and a sweep wakes it only if something has changed.
"""

import time
from collections.abc import Mapping
from functools import partial

from cotal_manager.concurrency import SharedCall
from cotal_manager.features.history.journal import Journal
from cotal_manager.features.jobs.controller import JobController
from cotal_manager.features.jobs.rows import RunRow
from cotal_manager.features.jobs.snapshot import read_run
from cotal_manager.features.schedules import rules
from cotal_manager.features.schedules.rows import SCHEDULES, ScheduleRow
from cotal_manager.features.schedules.steps import ScheduleSteps
from cotal_manager.lifecycle.rows import Slot, Spec, Unreadable
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.redrive.controller import Do
from cotal_manager.redrive.findings import Later, Rest
from cotal_manager.store.listing import AliasListing, changed
from cotal_manager.store.table import UnreadableRow

_REBUILDING_S = 1.0
_CLOCK_STEP_S = 1.0


class ScheduleController:
    def __init__(self, reconciler: Reconciler, jobs: JobController, journal: Journal) -> None:
        self._reconciler = reconciler
        self._ports = reconciler.ports
        self.jobs = jobs
        self._journal = journal
        self._table = reconciler.ports.store.table(SCHEDULES)
        self.runner = reconciler.runner("schedules", "keep a schedule", self, self._sweep)
        self._running_jobs = SharedCall(self._list_running_jobs)
        self._swept_rows: Mapping[str, bytes] = {}
        self._swept_specs: dict[str, Spec] = {}
        self._swept_loss: str | None = None
        self._clock_offset_s = self._read_clock_offset_s()
        self._with_a_run: set[str] = set()
        """The schedules that had a run in progress when they were last examined."""

    def moment(self) -> rules.Moment:
        directory = self._ports.directory
        loss = directory.registry.last.loss
        real_loss = None if loss is None or loss.harmless else loss
        return rules.Moment(self._ports.now(), directory.hosts, real_loss)

    async def read(self, name: str) -> tuple[ScheduleRow | None, int]:
        row, revision = await self._table.read(name)
        if isinstance(row, Unreadable):
            raise UnreadableRow(self._table.key_of(name), row)
        return row, revision

    async def examine(self, key: str) -> Rest | Later | Do:
        loss = self._ports.directory.loss
        if loss is not None and loss.awaiting:
            return Later(_REBUILDING_S)  # Until the store is rebuilt, a job may run with no row.
        # The spec is read after the row. So either a claim is followed by a read that shows a stop,
        # or the command that wrote the stop finds the claim, and waits for its run to be cancelled.
        row, revision = await self.read(key)
        spec = (await self._ports.store.specs.read(key)).row
        if isinstance(spec, Unreadable):
            return Rest()  # The agents' own engine reports it.
        run = None
        self._with_a_run.discard(key)
        if row is not None and row.current is not None:
            self._with_a_run.add(key)
            run, _ = await read_run(self._reconciler, row.current.id)
        steps = partial(ScheduleSteps, self._reconciler, self.jobs, self._journal, self._find_job)
        return await steps(key, self.moment(), row, revision, spec, run).next()

    async def awaits(self, run: RunRow) -> bool:
        """True if the run's schedule has yet to note its outcome, and would submit it again."""
        row = (await self._table.read(run.schedule or "")).row
        return isinstance(row, ScheduleRow) and row.current is not None and row.current.id == run.id

    def on_spec_written(self, before: Spec | Unreadable | None, after: Spec) -> None:
        if rules.is_schedule(before) or rules.is_schedule(after):
            self.runner.engine.trigger(after.alias)

    def on_retired(self, slot: Slot) -> None:
        if self.runner.engine.is_in_flight(slot.alias):  # A service has become a schedule.
            self.runner.engine.trigger(slot.alias)

    async def after_restore(self) -> None:
        await self.runner.sweep(await self._ports.store.listing())

    async def _find_job(self, name: str) -> Slot | None:
        return (await self._running_jobs()).get(name)

    async def _list_running_jobs(self) -> dict[str, Slot]:
        slots = (seen.slot for seen in (await self._ports.store.listing()).observe({}, None))
        taken = (slot for slot in slots if isinstance(slot, Slot) and slot.taken)
        return {slot.job.schedule: slot for slot in taken if slot.job and slot.job.schedule}

    async def _sweep(self, listing: AliasListing) -> None:
        rows = await self._table.scan_bytes()
        listed = (seen.spec for seen in listing.observe({}, None))
        specs = {s.alias: s for s in listed if isinstance(s, Spec) and rules.is_schedule(s)}
        before, loss_id = self._swept_specs, self.moment().loss_id
        due = changed(self._swept_rows, rows) | self._with_a_run
        due |= {name for name in specs | before if specs.get(name) != before.get(name)}
        # A sleep is timed by a clock that neither a step of the date nor a suspension moves.
        offset_s = self._read_clock_offset_s()
        if abs(offset_s - self._clock_offset_s) > _CLOCK_STEP_S or loss_id != self._swept_loss:
            self._clock_offset_s = offset_s
            due |= specs.keys()
        ticking = (name for name, spec in specs.items() if rules.timing_of(spec))
        due |= {name for name in ticking if not self.runner.engine.is_in_flight(name)}
        self._swept_rows, self._swept_specs, self._swept_loss = rows, specs, loss_id
        for name in due:
            self.runner.engine.trigger(name)

    def _read_clock_offset_s(self) -> float:
        return self._ports.now().timestamp() - time.monotonic()
