"""A lane's agent: starting it, ending it, and telling how it has ended."""

from cotal.text import format_exit
from cotal_manager.features.lanes.own_row import OwnRow
from cotal_manager.lifecycle import intents, planner, plans
from cotal_manager.lifecycle.rows import Desired, Slot, Spec
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.reconcile.snapshot import Snapshot
from cotal_manager.repositories.repository import LaneError

_TASK_VARIABLE = "COTAL_LANE_TASK"
"""The environment variable that tells a lane's own agent from any other of that name."""


class LaneAgent:
    def __init__(self, row: OwnRow, reconciler: Reconciler) -> None:
        self._row = row
        self._reconciler = reconciler
        self._ports = reconciler.ports

    def is_ours(self, row: Spec | Slot | object) -> bool:
        return (
            isinstance(row, Spec | Slot)
            and row.launch.env.get(_TASK_VARIABLE) == self._row.lane.task
        )

    async def start(self) -> None:
        lane = self._row.lane
        snapshot = await Snapshot.read(self._ports, self._row.name)
        start = await self._row.folder.first_commit()
        if not self.is_ours(snapshot.seen.spec):
            if intents.present(snapshot.seen) is not None:
                raise LaneError(f"another agent is named {self._row.name}")
            brief = str(self._row.folder.brief)
            variables = {
                "COTAL_LANE": self._row.name,
                "COTAL_BRIEF": brief,
                _TASK_VARIABLE: lane.task,
            }
            place = {"cwd": lane.checkout, "on": lane.host, "env": lane.spec.launch.env | variables}
            no_input = {"empty_input": True} if lane.empty_input else {}
            shown = {"readable": self._row.folder.readable(for_check=False)}
            launch = lane.spec.launch.model_copy(update=place | no_input | shown)
            spec = intents.next_run(self._row.name, *intents.readable(snapshot.seen), launch, None)
            await snapshot.write_spec(spec.model_copy(update={"asked": lane.asked}))
        self._reconciler.engine.trigger(self._row.name)
        await self._row.update(start=start, stuck=None, blocker=None)

    async def end(self, desired: Desired) -> bool:
        """Ask for the lane's agent to be stopped or removed. True if it had ended already."""
        snapshot = await Snapshot.read(self._ports, self._row.name)
        spec = snapshot.seen.spec
        if not (isinstance(spec, Spec) and self.is_ours(spec)):
            return True
        if spec.desired not in (desired, Desired.REMOVED):
            await snapshot.write_spec(spec.model_copy(update={"desired": desired}))
            self._reconciler.engine.trigger(self._row.name)
            return False
        return not intents.is_taken(snapshot.seen.slot)

    def how_it_ended(self, slot: Slot | None, spec: object) -> tuple[str | None, bool]:
        """Return why the agent cannot finish, if it cannot, and whether it has succeeded."""
        if slot is not None and slot.taken:
            return None, False
        if isinstance(spec, Spec) and self.is_ours(spec) and spec.desired is Desired.RUNNING:
            if planner.next_launch(slot, spec, self._ports.now()) != plans.Leave():
                failure = self._reconciler.failure(self._row.name)
                return failure.last_error if failure else None, False
        elif slot is None or not slot.succeeded:
            return "its agent was stopped", False
        if slot is None or slot.succeeded:
            return None, True
        how = slot.last_exit and format_exit(slot.last_exit.code, slot.last_exit.signal)
        remedy = f"see `cotal logs {self._row.name}`, then `cotal start {self._row.name}`"
        return f"its agent has failed ({slot.detail or how or slot.cause}); {remedy}", False
