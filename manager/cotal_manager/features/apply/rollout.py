"""Carrying out one `apply` or `scale`: rows in dependency order, replacements by a roll.

What leaves the fleet is stopped first, so that its ports are free. Then each group's rows are
written once those of the groups in its `after` are. A one-shot holds back more: until it has
succeeded, nothing that comes after it is written or stopped.

It keeps no durable state. The rows say how far it came, so the next apply carries on from there.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

import anyio

from cotal.errors import Code, CotalError
from cotal.models.agents import Phase
from cotal.models.fleet import Action, Change
from cotal_manager.features.agents.ready_waiter import overtaken
from cotal_manager.features.agents.roll import LAUNCHES_AT_ONCE, Roller, RollTurns
from cotal_manager.features.agents.selection import member_of
from cotal_manager.features.agents.stopping import stop_in_reverse
from cotal_manager.features.apply import membership
from cotal_manager.features.apply.membership import Target
from cotal_manager.features.apply.planning import FleetPlan
from cotal_manager.lifecycle import intents
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Desired, Member, ReplicaSet, Slot, Spec
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes


@dataclass
class _Leavers:
    """The aliases that the file no longer names, and the sets of those that it has dropped."""

    aliases: list[str] = field(default_factory=list)
    sets: list[str] = field(default_factory=list)


@dataclass
class _Group:
    target: Target
    changes: list[Change] = field(default_factory=list)
    leavers: _Leavers = field(default_factory=_Leavers)
    """For a one-shot, what is dismissed only once it has succeeded."""
    written: anyio.Event = field(default_factory=anyio.Event)
    """Set once no more of the group's rows will be written."""
    over: anyio.Event = field(default_factory=anyio.Event)
    halted: bool = False


class Rollout:
    def __init__(self, reconciler: Reconciler, turns: RollTurns, plan: FleetPlan) -> None:
        self._reconciler = reconciler
        self._sets = reconciler.ports.store.sets
        self._changes = Changes(reconciler)
        self._turns = turns
        self._plan = plan
        self._goal = plan.goal
        self._groups = {name: _Group(target) for name, target in plan.goal.targets.items()}
        for change in plan.named:
            self._groups[change.group].changes.append(change)
        self._old_sets: dict[str, object] = {}
        self.roller = Roller(reconciler, "apply", sum(not change.stopped for change in plan.named))

    async def run(self) -> None:
        if not self._plan.only_scales:
            self._old_sets = dict(await self._sets.scan())
        await self._dismiss(self._share_out_leavers())
        async with self.roller.watching():
            await self._changes.each(self._groups, self._run_group)

    def _share_out_leavers(self) -> _Leavers:
        """Give each leaver to the last one-shot that it waits for. Return those that have none."""
        at_once, owns = _Leavers(), self._goal.owner.owns
        gates: dict[str, _Group | None] = {}

        def gate_of(member: Member | None) -> _Group | None:
            found = filter(None, map(gates.get, member.after if member else ()))
            return max(found, key=lambda group: group.target.member.depth, default=None)

        def leavers_of(name: str, old: Member | None) -> _Leavers:
            gate = gate_of(self._groups[name].target.member if name in self._groups else old)
            return gate.leavers if gate else at_once

        for name, group in self._groups.items():
            gates[name] = group if self._has_yet_to_succeed(group) else gate_of(group.target.member)
        for change in self._plan.dismissed:
            old = member_of(self._plan.seen[change.name])
            leavers_of(change.group, old).aliases.append(change.name)
        for name, row in self._old_sets.items():
            is_dropped = name not in self._groups
            if is_dropped and isinstance(row, ReplicaSet) and owns(row.member.fleet):
                leavers_of(name, row.member).sets.append(name)
        return at_once

    def _has_yet_to_succeed(self, group: _Group) -> bool:
        def has_succeeded(change: Change) -> bool:
            slot = None if change.action is Action.CREATE else self._plan.seen[change.name].slot
            return change.action is not Action.REPLACE and isinstance(slot, Slot) and slot.succeeded

        return bool(group.target.launch.one_shot) and not all(map(has_succeeded, group.changes))

    async def _dismiss(self, leavers: _Leavers) -> None:
        def intent(seen: Observation) -> Spec | None:
            dismissal = membership.dismiss(seen, self._goal)
            return None if dismissal is None else dismissal[1]

        async def keep(alias: str) -> None:
            """Give an agent that stays the fleet's present id, so that `--prune` finds it later."""
            if intent(self._plan.seen[alias]) is not None:
                await self._changes.write(await self._changes.read(alias), intent)

        kept = {c.name for c in self._plan.dismissed if c.action is Action.KEEP}
        await self._changes.each(kept.intersection(leavers.aliases), keep)
        leaving = [alias for alias in leavers.aliases if alias not in kept]
        snapshots = await self._changes.each(leaving, self._changes.read)
        await stop_in_reverse(self._reconciler, snapshots, intent)
        for name in leavers.sets:
            row, revision = await self._sets.read(name)
            if self._goal.prune:
                await self._sets.delete(name, revision)
            elif isinstance(row, ReplicaSet) and row.member.fleet != self._goal.owner.id:
                member = row.member.model_copy(update={"fleet": self._goal.owner.id})
                await self._sets.write(name, row.model_copy(update={"member": member}), revision)

    async def _run_group(self, name: str) -> None:
        group = self._groups[name]
        before = [self._groups[n] for n in group.target.member.after if n in self._groups]
        stale = [c.name for c in group.changes if c.action is Action.REPLACE]
        rest = [c for c in group.changes if c.action is not Action.REPLACE]
        order_only = group.target.member.order_only
        group.halted = True
        try:
            for other in before:
                must_succeed = other.target.launch.one_shot and not order_only
                await (other.over if must_succeed else other.written).wait()
                if other.halted and not order_only:
                    unfinished = other.target.member.group
                    why = f"{name} was not touched, because {unfinished} is unfinished"
                    raise CotalError(Code.FAILED, why, "apply again once it is finished")
            await self._write_set(name, group.target)
            edited = {c.name: c.action for c in rest if c.action is not Action.UNCHANGED}
            edit = partial(self._edit, edited, group.target)
            await self._changes.each(edited, edit, LAUNCHES_AT_ONCE)
            if not stale:
                # Later groups may now be written: their own rows make them wait for this one.
                group.halted = bool(group.target.launch.one_shot)
                group.written.set()
            for other in before:
                await other.over.wait()
            await self._roll(group, stale)
            if group.leavers != _Leavers():
                await self._dismiss(group.leavers)
            group.halted = False
        finally:
            group.written.set()
            group.over.set()

    async def _write_set(self, name: str, target: Target) -> None:
        old = self._old_sets.get(name)
        if target.replicas is None:
            if old is not None:
                await self._sets.delete(name, (await self._sets.read(name)).revision)
            return
        is_current = isinstance(old, ReplicaSet) and old.matches(target.template)
        if not is_current and not self._plan.only_scales:
            await self._sets.write(name, target.template, (await self._sets.read(name)).revision)

    async def _roll(self, group: _Group, stale: list[str]) -> None:
        target = group.target
        for alias in stale:
            spec = self._plan.seen[alias].spec
            if isinstance(spec, Spec) and spec.launch.one_shot:
                await self.roller.let_finish(alias)
        launches = {change.name: target.launch for change in group.changes if not change.stopped}
        replace = partial(self._write, planned=Action.REPLACE, target=target)
        turn = self._turns.take(target.member.group, gives_way=False) if stale else nullcontext()
        created = [change.name for change in group.changes if change.action is Action.CREATE]
        async with turn:
            await self.roller.roll(target.member, launches, stale, replace, created)

    async def _edit(self, planned: Mapping[str, Action], target: Target, alias: str) -> None:
        async with self.roller.write_limit:
            await self._write(alias, planned[alias], target)
            # Until its flight has read the new row, the old seat would pass for the new one.
            await self._changes.await_engine(alias, until="paused")
            if planned[alias] is Action.UPDATE:
                await self._confirm_update(alias)

    async def _confirm_update(self, alias: str) -> None:
        """Raise unless a live lifecycle has its spec's settings, which its slot then shows."""
        if not _is_behind((await self._changes.read(alias)).seen):
            return
        snapshot = await self._changes.settle(alias)
        if snapshot.slot is None or not _is_behind(snapshot.seen):
            return
        if self._reconciler.gate.closed or self._reconciler.failure(alias) is not None:
            raise self._changes.stuck(alias, "been updated")
        host = snapshot.slot.host
        raise CotalError(
            Code.FAILED,
            f"{alias} still has its old settings: the manager on {host} did not take the update",
            f"run `cotal upgrade` on {host}, or `cotal restart {alias}`",
        )

    async def _write(self, alias: str, planned: Action, target: Target) -> None:
        def intent(seen: Observation) -> Spec | None:
            change, spec = membership.converge(seen, target, self._goal)
            if change.action is Action.CREATE and planned is not Action.CREATE:
                raise overtaken(alias, "apply")
            return spec

        if alias in self._plan.unused:
            await self._changes.create(alias, intent)
        else:
            await self._changes.write(await self._changes.read(alias), intent)


def _is_behind(seen: Observation) -> bool:
    slot, spec = intents.readable(seen)
    if slot is None or spec is None or (slot.phase, slot.run) != (Phase.ACTIVE, spec.run):
        return False
    return spec.desired is Desired.RUNNING and bool(slot.launch.differences(spec.launch))
