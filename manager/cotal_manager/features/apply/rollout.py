"""Carrying out one `apply` or `scale`: rows in dependency order, replacements by a roll.

It keeps no durable state. The rows say how far it came, so the next apply carries on from there.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

import anyio

from cotal.errors import Code, CotalError
from cotal.models.fleet import Action, Change
from cotal_manager.features.agents.ready_waiter import overtaken
from cotal_manager.features.agents.roll import Roller, RollTurns
from cotal_manager.features.apply import membership
from cotal_manager.features.apply.membership import Target
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Spec
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes


@dataclass
class _Group:
    target: Target
    changes: list[Change]
    written: anyio.Event = field(default_factory=anyio.Event)
    """Set once no more of the group's rows will be written."""
    over: anyio.Event = field(default_factory=anyio.Event)
    halted: bool = False


class Rollout:
    def __init__(
        self,
        reconciler: Reconciler,
        turns: RollTurns,
        targets: Mapping[str, Target],
        changes: list[Change],
        *,
        adopt: bool,
    ) -> None:
        """`changes` has the planned changes to the aliases of `targets`."""
        self._turns = turns
        self._changes = Changes(reconciler)
        self._adopt = adopt
        self._groups = {name: _Group(target, []) for name, target in targets.items()}
        for change in changes:
            self._groups[change.group].changes.append(change)
        self.roller = Roller(reconciler, "apply", sum(not change.stopped for change in changes))

    async def run(self) -> None:
        async with self.roller.watching():
            await self._changes.each(self._groups, self._run_group)

    async def _run_group(self, name: str) -> None:
        group = self._groups[name]
        before = [self._groups[n] for n in group.target.member.after if n in self._groups]
        stale = [c.name for c in group.changes if c.action is Action.REPLACE]
        rest = [c for c in group.changes if c.action is not Action.REPLACE]
        group.halted = True
        try:
            for other in before:
                await other.written.wait()
                if other.halted:
                    unfinished = other.target.member.group
                    why = f"{name} was not touched, because {unfinished} is unfinished"
                    raise CotalError(Code.FAILED, why, "apply again once it is finished")
            edited = {c.name: c.action for c in rest if c.action is not Action.UNCHANGED}
            await self._changes.each(edited, partial(self._edit, edited, group.target))
            if not stale:
                # Later groups may now be written: their own rows make them wait for this one.
                group.halted = False
                group.written.set()
            for other in before:
                await other.over.wait()
            await self._roll(group, stale)
            group.halted = False
        finally:
            group.written.set()
            group.over.set()

    async def _roll(self, group: _Group, stale: list[str]) -> None:
        target = group.target
        launches = {change.name: target.launch for change in group.changes if not change.stopped}
        replace = partial(self._write, planned=Action.REPLACE, target=target)
        turn = self._turns.take(target.member.group, gives_way=False) if stale else nullcontext()
        async with turn:
            await self.roller.roll(target.member, launches, stale, replace)

    async def _edit(self, planned: Mapping[str, Action], target: Target, alias: str) -> None:
        async with self.roller.write_limit:
            await self._write(alias, planned[alias], target)
            # Until its flight has read the new row, the old seat would pass for the new one.
            await self._changes.await_engine(alias, until="paused")

    async def _write(self, alias: str, planned: Action, target: Target) -> None:
        def intent(seen: Observation) -> Spec | None:
            change, spec = membership.converge(seen, target, adopt=self._adopt)
            if change.action is Action.CREATE and planned is not Action.CREATE:
                raise overtaken(alias, "apply")
            return spec

        await self._changes.write(await self._changes.read(alias), intent)
