"""What the agents' commands do in addition when a name is a schedule's."""

from collections.abc import Awaitable, Callable
from functools import partial

from cotal.errors import Code, CotalError
from cotal.models.agents import Agent
from cotal_manager.features.jobs.rows import queue_of, shard_name
from cotal_manager.features.schedules import rules, views
from cotal_manager.features.schedules.controller import ScheduleController
from cotal_manager.features.schedules.rows import SCHEDULES, ScheduleRow
from cotal_manager.lifecycle.ids import new_id
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Unreadable
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes
from cotal_manager.service.requester import asked

_LOOK_EVERY_S = 0.1


class ScheduleCommands:
    def __init__(self, reconciler: Reconciler, controller: ScheduleController) -> None:
        self._ports = reconciler.ports
        self._changes = Changes(reconciler)
        self._controller = controller
        self._engine = controller.runner.engine
        self._table = reconciler.ports.store.table(SCHEDULES)

    async def describe(self, agents: list[Agent]) -> list[Agent]:
        if not any(agent.schedule for agent in agents):
            return agents
        stored, now = await self._table.scan_bytes(), self._ports.now()

        def described(agent: Agent) -> Agent:
            if agent.schedule is None:
                return agent
            data = stored.get(agent.name)
            row = None if data is None else self._table.decode(agent.name, data)
            return views.described(agent, agent.schedule, row, now)

        return list(map(described, agents))

    async def jobs_of(self, name: str) -> list[str]:
        """Return the names of the jobs of a schedule's kept runs, or none for any other name."""
        row = (await self._table.read(name)).row
        return [shard_name(run.id, 0) for run in row.runs] if isinstance(row, ScheduleRow) else []

    def wait_for(self, seen: Observation) -> Callable[[], Awaitable[object]] | None:
        """The wait ends once the schedule counts its ticks or, if it is not to, has no run left."""
        if rules.is_schedule(seen.spec) or self._engine.is_in_flight(seen.alias):
            return partial(self._changes.poll, _LOOK_EVERY_S, partial(self._is_settled, seen.alias))
        return None

    async def _is_settled(self, name: str) -> bool:
        await self._engine.drive(name)
        timing = rules.timing_of((await self._ports.store.specs.read(name)).row)
        row, _ = await self._controller.read(name)
        if timing is None:
            return row is None or row.current is None
        return row is not None and row.timing == timing

    async def after_start(self, name: str, restarts: bool) -> None:
        """`start` runs the schedule now. `restart` does so only in place of a run that it ends."""
        row, _ = await self._controller.read(name)
        if restarts:
            if row is None or row.current is None:
                return
            run = row.current.id
            await self._changes.poll(_LOOK_EVERY_S, partial(self._cancel, name, run))
        await self._table.update(name, partial(self._with_a_run, name))
        await self._engine.drive(name)

    async def _cancel(self, name: str, run: str) -> bool:
        """Cancel the run, which may not be in its queue yet. Return True once it is over."""
        await self._controller.jobs.cancel(queue_of(name), [run], asked.get())
        await self._engine.drive(name)
        row, _ = await self._controller.read(name)
        return row is None or row.current is None or row.current.id != run

    def _with_a_run(self, name: str, row: ScheduleRow | Unreadable | None) -> ScheduleRow | None:
        if not isinstance(row, ScheduleRow):
            what = f"{name} has not run: another command or a fault overtook this one"
            raise CotalError(Code.CONFLICT, what, f"see `cotal inspect {name}`")
        now = self._ports.now()
        return None if row.current else rules.with_run(row, new_id("run", now), now, asked.get())
