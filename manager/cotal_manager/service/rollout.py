"""Carrying out one `apply` or `scale`: rows in dependency order, replacements one at a time.

It keeps no durable state. The rows say how far it came, so the next apply carries on from there.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import anyio

from cotal.errors import Code, CotalError
from cotal.models.agents import Phase
from cotal.models.fleet import Action, Change, Progress
from cotal_keeper.protocol import Seat
from cotal_keeper.view import readiness_note
from cotal_manager.lifecycle import intents, membership
from cotal_manager.lifecycle.membership import Target
from cotal_manager.lifecycle.rows import Desired, Slot
from cotal_manager.reconcile.fleet import Fleet
from cotal_manager.service.changes import Changes

STEADY_S = 1.0
"""With no probe, a process counts as ready here once it has run for this long."""
_UNPROBED_PATIENCE_S = 5.0


@dataclass
class _Group:
    target: Target
    changes: list[Change]
    written: anyio.Event = field(default_factory=anyio.Event)
    """No more of its rows will be written."""
    over: anyio.Event = field(default_factory=anyio.Event)
    halted: bool = False


class Rollout:
    def __init__(
        self, fleet: Fleet, targets: Mapping[str, Target], changes: list[Change], *, adopt: bool
    ) -> None:
        """`changes` are those for the aliases of `targets`."""
        self._fleet = fleet
        self._changes = Changes(fleet)
        self._adopt = adopt
        self._groups = {name: _Group(target, []) for name, target in targets.items()}
        for change in changes:
            self._groups[change.group].changes.append(change)
        self._total = sum(not change.stopped for change in changes)
        self._done = 0
        self._waiting: dict[str, None] = {}

    def progress(self) -> Progress:
        alias = next(iter(self._waiting), None)
        seat = alias and self._fleet.readiness.seat(alias)
        note = readiness_note(seat) if isinstance(seat, Seat) else None
        return Progress(
            done=self._done, total=self._total, waiting=f"{alias}: {note}" if note else alias
        )

    async def run(self) -> None:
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
                    raise _failed(
                        f"{name} was left as it was, since {other.target.member.group} is"
                    )
            edited = [change.name for change in rest if change.action is not Action.UNCHANGED]
            await self._changes.each(edited, lambda alias: self._write(alias, group.target))
            if not stale:
                # Those that come after it may now be written: they wait, also with no manager.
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
        # Those that serve nobody go first. The list is used from its end.
        stale = sorted(stale, key=self._is_ready)[::-1]
        try:
            # A replica that an earlier roll left failing halts this one too.
            await self._changes.each(current, lambda alias: self._await_ready(alias, target))
            while stale:
                if waiting := self._fleet.readiness.waits_for(target.member):
                    raise _failed(f"{target.member.group} is {waiting}")
                alias = stale.pop()
                await self._write(alias, target)
                await self._changes.each([alias], lambda alias: self._await_ready(alias, target))
        except CotalError as error:
            if not stale:
                raise
            halt = f"the roll of {target.member.group} halted, with {len(stale)} on the old spec"
            raise CotalError(error.code, f"{error.message}; {halt}", error.remedy) from None

    def _is_ready(self, alias: str) -> bool:
        seat = self._fleet.readiness.seat(alias)
        return seat is not None and seat.ready

    async def _write(self, alias: str, target: Target) -> None:
        case = await self._changes.read(alias)
        await self._changes.write(
            case, lambda seen: membership.converge(seen, target, adopt=self._adopt)[1]
        )
        # Until its flight has read the new row, the old seat would pass for the new one.
        await self._fleet.engine.drive(alias)

    async def _await_ready(self, alias: str, target: Target) -> None:
        self._waiting[alias] = None
        try:
            while not await self._await_seat(alias, target) and not await self._is_over(
                alias, target
            ):
                pass
        finally:
            del self._waiting[alias]
        self._done += 1

    async def _await_seat(self, alias: str, target: Target) -> bool:
        """True once it is ready; False if it has no seat, or loses it."""
        probe, readiness = target.launch.ready, self._fleet.readiness
        # Across restarts, each of which gives the keeper's own probe a new time-out.
        deadline = anyio.current_time() + (
            probe.timeout_ms / 1000 if probe else _UNPROBED_PATIENCE_S
        )
        while (seat := readiness.seat(alias)) is not None and seat.fate is None:
            if self._fleet.failure(alias) is not None:
                raise self._changes.stuck(alias, "been updated")
            unsteady_s = (
                0.0 if probe else min(STEADY_S, STEADY_S + (seat.started_at or 0) - time.time())
            )
            if seat.ready and unsteady_s <= 0:
                return True
            wait_s = unsteady_s if seat.ready else deadline - anyio.current_time()
            if seat.overdue or wait_s <= 0:
                raise _failed(f"{alias} {_why_not_ready(seat)}", alias)
            with anyio.move_on_after(wait_s):
                await self._changes.wait(readiness.next_change(alias).wait)
        return False

    async def _is_over(self, alias: str, target: Target) -> bool:
        """After the engine has done what it can: True if it needs no seat, False if it has one."""
        if waiting := self._fleet.readiness.waits_for(target.member):
            slot, spec = intents.readable((await self._changes.read(alias)).seen)
            if spec is not None and (slot is None or slot.run < spec.run or not slot.succeeded):
                raise _failed(f"{alias} is {waiting}")
        slot, spec = intents.readable((await self._changes.settle(alias)).seen)
        if spec is None or spec.desired is not Desired.RUNNING:
            return True
        unsettled = self._fleet.failure(alias) is not None or self._fleet.gate.closed
        if slot is None or slot.run < spec.run or unsettled:
            raise self._changes.stuck(alias, "started")
        if slot.phase is Phase.RETIRED and not slot.succeeded:
            raise _failed(f"{alias} has failed: {_why_failed(slot)}", alias)
        return slot.succeeded


def _why_not_ready(seat: Seat) -> str:
    if seat.last_exit is not None and not seat.overdue:
        how = seat.last_exit.signal or f"code {seat.last_exit.code}"
        return f"is not ready: it keeps exiting ({how})"
    return f"was not ready in time: {readiness_note(seat, bare=True)}"


def _why_failed(slot: Slot) -> str:
    if slot.detail or slot.last_exit is None:
        return slot.detail or f"its lifecycle ended as {slot.cause}"
    return f"it exited ({slot.last_exit.signal or f'code {slot.last_exit.code}'})"


def _failed(message: str, alias: str | None = None) -> CotalError:
    look = f"`cotal logs {alias}`" if alias else "`cotal ps --all`"
    again = f", or run `cotal restart {alias}`" if alias else ""
    return CotalError(
        Code.FAILED, message, f"see {look}; correct the file{again}; then apply again"
    )
