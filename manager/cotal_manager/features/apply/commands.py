"""`apply` and `scale`: work out the difference, refuse what cannot work, then carry it out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import anyio

from cotal.errors import Code, CotalError
from cotal.models.fleet import Applied, ApplyInput, Progress, ScaleInput, name_problems
from cotal.models.streams import StreamChange
from cotal_manager.feature import Feature
from cotal_manager.features.agents.roll import RollTurns
from cotal_manager.features.apply.membership import Goal, Target
from cotal_manager.features.apply.ownership import Owner
from cotal_manager.features.apply.planning import FleetPlan, FleetPlanner
from cotal_manager.features.apply.rollout import Rollout
from cotal_manager.lifecycle.rows import ReplicaSet
from cotal_manager.reconcile.launching.seat_config import sockets_of
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.seats.link import KeeperLink


@dataclass
class _RunningApply:
    """The one apply or scale that may change a fleet now."""

    request: ApplyInput | ScaleInput
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    over: anyio.Event = field(default_factory=anyio.Event)
    rollout: Rollout | None = None


class ApplyCommands:
    def __init__(
        self,
        reconciler: Reconciler,
        planner: FleetPlanner,
        turns: RollTurns,
        keeper: KeeperLink,
        features: Sequence[Feature],
    ) -> None:
        self._features = features
        self._keeper = keeper
        self._reconciler = reconciler
        self._store = reconciler.ports.store
        self._planner = planner
        self._turns = turns
        self._running: dict[str, _RunningApply] = {}

    def progress(self, request: ApplyInput | ScaleInput) -> Progress | None:
        running = next((r for r in self._running.values() if r.request is request), None)
        return running.rollout.roller.progress() if running and running.rollout else None

    async def apply(self, request: ApplyInput) -> Applied:
        owner = await self._planner.identify(request.fleet)
        if request.dry_run:
            plan = await self._planner.plan_apply(request, owner)
            return _answer(plan, await self._declare(request, owner), dry_run=True)
        # The latest apply wins: a roll that hangs must not hold up its own correction.
        while earlier := next((r for i, r in self._running.items() if owner.owns(i)), None):
            earlier.scope.cancel()
            await earlier.over.wait()
        with self._exclusively(owner.id, request) as running:
            plan = await self._planner.plan_apply(request, owner)
            streams = await self._declare(request, owner)
            running.rollout = Rollout(self._reconciler, self._turns, plan)
            # A socket may pass to other names, as when an agent gets `replicas`.
            sockets = {each for group in request.fleet.groups for each in sockets_of(group.launch)}
            async with self._keeper.keeping_open(sockets):
                await running.rollout.run()
        return _answer(plan, streams, dry_run=False)

    async def _declare(self, request: ApplyInput, owner: Owner) -> list[StreamChange]:
        steps = [feature.declare for feature in self._features if feature.declare is not None]
        return [change for step in steps for change in await step(request, owner.id, owner.owns)]

    async def scale(self, request: ScaleInput) -> Applied:
        name = request.name
        template = (await self._store.sets.read(name)).row
        if not isinstance(template, ReplicaSet):
            remedy = "give it `replicas` in a fleet file, and apply that"
            raise CotalError(Code.NOT_FOUND, f"no replica set is named {name}", remedy)
        for _, problem in name_problems({name: request.replicas}):
            raise CotalError(Code.INVALID_INPUT, f"{name}: {problem}", "give fewer replicas")
        fleet = template.member.fleet
        if fleet in self._running:
            raise CotalError(Code.CONFLICT, f"the fleet {fleet} is being changed", "wait for that")
        targets = {name: Target(template.launch, template.member, request.replicas)}
        with self._exclusively(fleet, request) as running:
            plan = await self._planner.plan_scale(Goal(Owner(fleet), targets))
            running.rollout = Rollout(self._reconciler, self._turns, plan)
            await running.rollout.run()
        return _answer(plan, [], dry_run=False)

    @contextmanager
    def _exclusively(self, fleet: str, request: ApplyInput | ScaleInput) -> Iterator[_RunningApply]:
        running = self._running[fleet] = _RunningApply(request)
        try:
            with running.scope:
                yield running
        finally:
            del self._running[fleet]
            running.over.set()
        if running.scope.cancelled_caught:
            raise CotalError(Code.CONFLICT, f"a newer apply of {fleet} took over", "see `cotal ps`")


def _answer(plan: FleetPlan, streams: list[StreamChange], *, dry_run: bool) -> Applied:
    fleet, changes = plan.goal.owner.id, plan.named + plan.dismissed
    return Applied(fleet=fleet, dry_run=dry_run, changes=changes, streams=streams or None)
