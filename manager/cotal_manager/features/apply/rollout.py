"""Carrying out one `apply` or `scale`: rows in dependency order, replacements one at a time.

It keeps no durable state. The rows say how far it came, so the next apply carries on from there.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import anyio

from cotal.errors import Code, CotalError
from cotal.models.fleet import Action, Change, Progress
from cotal_keeper.protocol import Seat
from cotal_keeper.view import readiness_note
from cotal_manager.features.apply import membership
from cotal_manager.features.apply.membership import Target
from cotal_manager.features.apply.ready_waiter import ReadyWaiter, not_launched, overtaken
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Spec
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import WRITES_AT_ONCE, Changes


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
        targets: Mapping[str, Target],
        changes: list[Change],
        *,
        adopt: bool,
    ) -> None:
        """`changes` has the planned changes to the aliases of `targets`."""
        self._reconciler = reconciler
        self._changes = Changes(reconciler)
        self._adopt = adopt
        self._groups = {name: _Group(target, []) for name, target in targets.items()}
        for change in changes:
            self._groups[change.group].changes.append(change)
        self._total = sum(not change.stopped for change in changes)
        self._done = 0
        self._write_limit = anyio.Semaphore(WRITES_AT_ONCE, fast_acquire=True)
        self._waiting: dict[str, None] = {}

    def progress(self) -> Progress:
        alias = next(iter(self._waiting), None)
        seat = alias and self._reconciler.readiness.seat(alias)
        note = readiness_note(seat) if isinstance(seat, Seat) else None
        return Progress(
            done=self._done, total=self._total, waiting=f"{alias}: {note}" if note else alias
        )

    async def run(self) -> None:
        with self._reconciler.reader.watching():
            if not self._reconciler.ports.directory.hosts.alone:
                await self._reconciler.reader.refresh()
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
            await self._changes.each(edited, partial(self._write_limited, edited, group.target))
            if not stale:
                # Later groups may now be written: their own rows make them wait for this one.
                group.halted = False
                group.written.set()
            for other in before:
                await other.over.wait()
            await self._await_and_roll(group.target, [c.name for c in rest if not c.stopped], stale)
            group.halted = False
        finally:
            group.written.set()
            group.over.set()

    async def _await_and_roll(self, target: Target, current: list[str], stale: list[str]) -> None:
        readiness, group = self._reconciler.readiness, target.member.group
        # Replicas that are not ready go first, since they serve nobody. `pop` takes from the end.
        stale = sorted(stale, key=self._is_ready)[::-1]
        await_ready = partial(self._await_ready, target, rolling=bool(stale))
        try:
            # A replica that an earlier roll left failing halts this one too.
            await self._changes.each(current, await_ready)
            while stale:
                # The stagger is waited out now, while the old process still serves.
                await self._changes.sleep(readiness.stagger.pause_left_s(target.member))
                if waiting := readiness.waits_for(target.member):
                    raise not_launched(group, waiting)
                await self._write(stale[-1], Action.REPLACE, target)
                await self._changes.each([stale.pop()], await_ready)
        except CotalError as error:
            if not stale:
                raise
            halt = f"the roll of {group} halted, with {len(stale)} on the old spec"
            remedy = "apply again to carry on" if error.code == Code.TIMEOUT else error.remedy
            raise CotalError(error.code, f"{error.message}; {halt}", remedy) from None

    def _is_ready(self, alias: str) -> bool:
        seat = self._reconciler.readiness.seat(alias)
        return seat is not None and seat.ready

    async def _write_limited(
        self, planned: Mapping[str, Action], target: Target, alias: str
    ) -> None:
        async with self._write_limit:
            await self._write(alias, planned[alias], target)

    async def _write(self, alias: str, planned: Action, target: Target) -> None:
        def intent(seen: Observation) -> Spec | None:
            change, spec = membership.converge(seen, target, adopt=self._adopt)
            if change.action is Action.CREATE and planned is not Action.CREATE:
                raise overtaken(alias)
            return spec

        await self._changes.write(await self._changes.read(alias), intent)
        # Until its flight has read the new row, the old seat would pass for the new one.
        await self._changes.await_engine(alias, until="paused")

    async def _await_ready(self, target: Target, alias: str, *, rolling: bool) -> None:
        self._waiting[alias] = None
        try:
            await ReadyWaiter(self._reconciler, alias, target, rolling=rolling).until_ready()
        finally:
            del self._waiting[alias]
        self._done += 1
