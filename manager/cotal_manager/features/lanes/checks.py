"""A lane's checks, as jobs. Each has its id in the lane's row before it exists, so it runs once."""

import contextlib
from dataclasses import dataclass

from cotal.errors import Code, CotalError
from cotal.models.lanes import Check, Verdict
from cotal.models.launch import MAX_WAIT_MS, MIN_PERIOD_MS
from cotal_manager.features.jobs.controller import JobController
from cotal_manager.features.jobs.rows import NO_QUEUE, RUNS, RunRow
from cotal_manager.features.lanes import views
from cotal_manager.features.lanes.confinement import beside
from cotal_manager.features.lanes.git.sandboxed import folder_of
from cotal_manager.features.lanes.rows import LaneRow
from cotal_manager.lifecycle.ids import new_id
from cotal_manager.reconcile.ports import Ports
from cotal_manager.repositories.repository import MissingObject, remove


@dataclass(frozen=True)
class CheckRunner:
    ports: Ports
    jobs: JobController
    time_scale: float

    def plan(self, lane: LaneRow, commit: str) -> list[Check]:
        return [
            Check(command=shell, commit=commit, host=lane.host, run=new_id("run", self.ports.now()))
            for shell in lane.spec.checks
        ]

    async def advance(self, lane: LaneRow, checks: list[Check], *, merged: bool) -> list[Check]:
        return [c if c.verdict else await self._advance(lane, c, merged) for c in checks]

    async def _advance(self, lane: LaneRow, check: Check, merged: bool) -> Check:
        run, _ = await self.ports.store.table(RUNS).read(check.run)
        folder = folder_of(lane, self.ports.environment)
        if run is None:
            try:
                await self.jobs.check_room(self._run_row(lane, check, "/"))
            except CotalError as error:
                if error.code != Code.NOT_FOUND:
                    raise  # A full queue has room later.
                return _not_measured(check, error)
            try:
                tree = await folder.tree(check.run, check.commit, merged=merged)
            except MissingObject as error:
                await remove(folder.trees / check.run)
                return _not_measured(check, error)
            await self.jobs.submit(self._run_row(lane, check, str(tree)))
        if not isinstance(run, RunRow) or (result := run.results[0]) is None:
            return check
        await remove(folder.trees / check.run)
        return views.judged(check, result)

    def _run_row(self, lane: LaneRow, check: Check, cwd: str) -> RunRow:
        own = lane.spec.launch
        budget_ms = round(lane.spec.check_timeout_ms * self.time_scale)
        keys = {
            "env": own.env | {"COTAL_LANE": lane.spec.name},
            "on": lane.host,
            "readable": folder_of(lane, self.ports.environment).readable(for_check=True),
        }
        launch = beside(own, ["/bin/sh", "-c", check.command], cwd).model_copy(update=keys)
        return RunRow(
            id=check.run,
            queue=lane.spec.queue or NO_QUEUE,
            launch=launch,
            deadline_ms=max(MIN_PERIOD_MS, min(budget_ms, MAX_WAIT_MS)),
            asked=lane.asked,
            submitted_at=self.ports.now(),
            results=[None],
        )

    async def cancel(self, lane: LaneRow, checks: list[Check] | None) -> None:
        if runs := [check.run for check in checks or () if check.verdict is None]:
            with contextlib.suppress(CotalError):  # The jobs then run on, and are ignored.
                await self.jobs.cancel(lane.spec.queue or NO_QUEUE, runs, None)
            for run in runs:
                await remove(folder_of(lane, self.ports.environment).trees / run)


def _not_measured(check: Check, error: CotalError) -> Check:
    return check.model_copy(update={"verdict": Verdict.NOT_MEASURED, "detail": error.message})
