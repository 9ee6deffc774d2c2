"""Schedules: an agent whose spec has `schedule` is never launched, and each tick runs as a job.

How it works. The spec says when, and whether the schedule is stopped. The schedule's own row says
up to what time its ticks have been dealt with, and lists its latest runs. Every manager sleeps
until the next tick, and then takes these steps (`steps.py`), each after a fresh read:

1. It claims the tick: one compare-and-set moves the row's time on, and adds a new run's id.
2. It creates the run's row under that id. From there on the run is a job like any other.
3. Once the run has finished, it copies the outcome to the schedule's row, and drops old runs.

Why a tick runs once:

- Of the managers that race for a tick, one wins the claim, and the others then read its run's id.
- A claim outlives its manager, since any manager takes step 2, and only one creation can land.
- A run's row is kept until step 3, so a claimed run that has no row has never been submitted.
- A store that has lost data may have forgotten claims, so no tick from before the loss is caught
  up. Nor is any for a schedule that has no row, which is why a backup leaves these rows out.
"""

from cotal_manager.feature import Core, Feature
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.features.history.journal import Journal
from cotal_manager.features.jobs.controller import JobController
from cotal_manager.features.schedules.commands import ScheduleCommands
from cotal_manager.features.schedules.controller import ScheduleController
from cotal_manager.features.schedules.logs import ScheduleLogs


def install(core: Core) -> Feature:
    jobs = core.use(JobController)
    controller = ScheduleController(core.reconciler, jobs, core.use(Journal))
    schedules = ScheduleCommands(core.reconciler, controller)
    jobs.on_scheduled_run_finished = controller.runner.engine.trigger
    jobs.is_awaited_by_its_schedule = controller.awaits
    return Feature(
        sweep=controller.runner.sweep,
        status=controller.runner.status,
        on_retired=controller.on_retired,
        on_spec_written=controller.on_spec_written,
        wait_for_name=schedules.wait_for,
        describe=schedules.describe,
        after_start=schedules.after_start,
        read_log=ScheduleLogs(core.reconciler, core.use(AgentQueries)).read,
        jobs_of=schedules.jobs_of,
        after_restore=controller.after_restore,
    )
