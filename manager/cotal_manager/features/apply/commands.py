"""`apply` and `scale`: work out the difference, refuse what cannot work, then carry it out."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import anyio

from cotal.errors import Code, CotalError
from cotal.models.fleet import (
    Action,
    Applied,
    ApplyInput,
    Change,
    Progress,
    ScaleInput,
    name_problems,
)
from cotal.models.launch import Launch
from cotal_manager.features.agents import selection
from cotal_manager.features.agents.preflight import check_startable
from cotal_manager.features.agents.roll import RollTurns
from cotal_manager.features.agents.stopping import stop_in_reverse
from cotal_manager.features.apply import membership
from cotal_manager.features.apply.membership import Target
from cotal_manager.features.apply.rollout import Rollout
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import ReplicaSet, Spec
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes


@dataclass
class _RunningApply:
    """The one apply or scale that may change a fleet now."""

    sets: set[str]
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    over: anyio.Event = field(default_factory=anyio.Event)
    rollout: Rollout | None = None


class ApplyCommands:
    def __init__(self, reconciler: Reconciler, turns: RollTurns) -> None:
        self._turns = turns
        self._reconciler = reconciler
        self._store = reconciler.ports.store
        self._changes = Changes(reconciler)
        self._running: dict[str, _RunningApply] = {}

    def progress(self, request: ApplyInput | ScaleInput) -> Progress | None:
        if isinstance(request, ApplyInput):
            running = None if request.dry_run else self._running.get(request.fleet.id)
        else:
            running = next((r for r in self._running.values() if request.name in r.sets), None)
        return running.rollout.roller.progress() if running and running.rollout else None

    async def apply(self, request: ApplyInput) -> Applied:
        fleet, targets = request.fleet.id, membership.targets_of(request.fleet)
        plan = partial(self._plan, fleet, targets, prune=request.prune, adopt=request.adopt)
        if request.dry_run:
            named, dismissed = await plan()
            return Applied(fleet=fleet, dry_run=True, changes=named + dismissed)
        # The latest apply wins: a roll that hangs must not hold up its own correction.
        while (earlier := self._running.get(fleet)) is not None:
            earlier.scope.cancel()
            await earlier.over.wait()
        with self._exclusively(fleet, set(targets)) as running:
            named, dismissed = await plan()
            await self._dismiss(fleet, targets, dismissed, prune=request.prune)
            await self._write_sets(fleet, targets, prune=request.prune)
            running.rollout = Rollout(
                self._reconciler, self._turns, targets, named, adopt=request.adopt
            )
            await running.rollout.run()
        return Applied(fleet=fleet, dry_run=False, changes=named + dismissed)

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
        with self._exclusively(fleet, {name}) as running:
            named, dismissed = await self._plan(fleet, targets, scaling=True)
            await self._dismiss(fleet, targets, dismissed, prune=False)
            running.rollout = Rollout(self._reconciler, self._turns, targets, named, adopt=False)
            await running.rollout.run()
        return Applied(fleet=fleet, dry_run=False, changes=named + dismissed)

    @contextmanager
    def _exclusively(self, fleet: str, sets: set[str]) -> Iterator[_RunningApply]:
        running = self._running[fleet] = _RunningApply(sets)
        try:
            with running.scope:
                yield running
        finally:
            del self._running[fleet]
            running.over.set()
        if running.scope.cancelled_caught:
            raise CotalError(Code.CONFLICT, f"a newer apply of {fleet} took over", "see `cotal ps`")

    async def _plan(
        self,
        fleet: str,
        targets: Mapping[str, Target],
        *,
        prune: bool = False,
        adopt: bool = False,
        scaling: bool = False,
    ) -> tuple[list[Change], list[Change]]:
        """Return the changes to the targets' aliases, and to the fleet's others. Write nothing."""
        seen = {found.alias: found for found in await selection.every_name(self._store)}
        membership.check_names(fleet, targets, seen, await self._store.sets.scan(), adopt=adopt)
        slots = {alias: found.slot for alias, found in seen.items()}
        named, dismissed = [], []
        for target in targets.values():
            for alias in target.aliases:
                found = seen.pop(alias, Observation(alias, None, None, None))
                named.append(membership.converge(found, target, adopt=adopt)[0])
        for alias in selection.in_order(seen):
            if dismissal := membership.dismiss(seen[alias], fleet, targets, prune=prune):
                dismissed.append(dismissal[0])
        if scaling:
            # Only the count changes: replicas that a halted roll left on the old spec stay there.
            named = [c for c in named if c.action is Action.CREATE or (c.stopped and c.fields)]
            dismissed = [change for change in dismissed if change.action is Action.STOP]
        membership.check_holds(named + dismissed, slots)
        launching = [c for c in named if c.action in (Action.CREATE, Action.REPLACE)]
        wanted: dict[str, tuple[Launch, list[str]]] = {}
        for change in launching:
            _, aliases = wanted.setdefault(change.group, (targets[change.group].launch, []))
            aliases.append(change.name)
        leaving = [c.name for c in dismissed if c.action is not Action.KEEP]
        replaces = any(c.action is Action.REPLACE for c in launching)
        await check_startable(self._reconciler, wanted, leaving, replaces=replaces)
        return named, dismissed

    async def _dismiss(
        self, fleet: str, targets: Mapping[str, Target], changes: list[Change], *, prune: bool
    ) -> None:
        def intent(seen: Observation) -> Spec | None:
            dismissal = membership.dismiss(seen, fleet, targets, prune=prune)
            return None if dismissal is None else dismissal[1]

        leaving = (change.name for change in changes if change.action is not Action.KEEP)
        snapshots = await self._changes.each(leaving, self._changes.read)
        await stop_in_reverse(self._reconciler, snapshots, intent)

    async def _write_sets(self, fleet: str, targets: Mapping[str, Target], *, prune: bool) -> None:
        sets = await self._store.sets.scan()
        for name in sorted(sets.keys() | {n for n, t in targets.items() if t.replicas is not None}):
            target, old = targets.get(name), sets.get(name)
            if target is not None and target.replicas is not None:
                if not (isinstance(old, ReplicaSet) and old.matches(target.template)):
                    revision = (await self._store.sets.read(name)).revision
                    await self._store.sets.write(name, target.template, revision)
            elif target or (prune and isinstance(old, ReplicaSet) and old.member.fleet == fleet):
                await self._store.sets.delete(name, (await self._store.sets.read(name)).revision)
