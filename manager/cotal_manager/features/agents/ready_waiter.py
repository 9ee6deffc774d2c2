"""Waiting for one alias to be ready, or for the reason why it will not be."""

import time
from dataclasses import dataclass

import anyio

from cotal.errors import Code, CotalError
from cotal.models.agents import Exit, Phase
from cotal.models.launch import Launch
from cotal.text import format_exit
from cotal_keeper import protocol, usage
from cotal_keeper.protocol import Seat
from cotal_keeper.view import readiness_note
from cotal_manager.concurrency import start_task
from cotal_manager.lifecycle import intents
from cotal_manager.lifecycle.rows import Desired, Member, Slot
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes

STEADY_S = 1.0
"""How long a process must last, where being ready for an instant would prove too little."""

_MAX_FALSE_STARTS = 3
_UNPROBED_PATIENCE_S = 5
_DEPENDENCY_PATIENCE_S = 2


@dataclass
class ReadyWaiter:
    reconciler: Reconciler
    alias: str
    launch: Launch
    member: Member
    rolling: bool
    command: str
    """The command that waits, which an error tells the user to repeat."""

    def __post_init__(self) -> None:
        self._changes = Changes(self.reconciler)

    async def until_ready(self) -> None:
        if self.launch.schedule is not None:
            await self._changes.settle(self.alias)  # It has no process, but it may have had one.
            return
        watch = self._watch_one_shot if self.launch.one_shot else self._watch_seat
        while not await watch() and not await self._has_succeeded():
            pass

    async def _watch_one_shot(self) -> bool:
        """Wait, for however long, until it has no live seat. Only its slot can say it is ready."""
        alias, readiness = self.alias, self.reconciler.readiness
        while (seat := readiness.seat(alias)) is not None and seat.fate is None:
            if self.reconciler.failure(alias) is not None:
                raise self._changes.stuck(alias, "been updated")
            retries_for_ever = self.launch.restart_limit is None
            if retries_for_ever and seat.last_exit and seat.restarts >= _MAX_FALSE_STARTS:
                raise self._failed(f"keeps failing ({_how(seat.last_exit)})")
            await self._changes.wait(readiness.next_change(alias).wait)
        return False

    async def _watch_seat(self) -> bool:
        """Return True once the agent is ready, or False if it has no seat or loses it."""
        alias, readiness = self.alias, self.reconciler.readiness
        probe = self.launch.ready
        patience_s = probe.timeout_ms / 1000 if probe else _UNPROBED_PATIENCE_S
        # One deadline spans all restarts, since each gives the keeper's own probe a new time-out.
        deadline = anyio.current_time() + patience_s
        steady_at: dict[int, float] = {}  # When each process that was seen ready counts as steady.
        while (seat := readiness.seat(alias)) is not None and seat.fate is None:
            if self.reconciler.failure(alias) is not None:
                raise self._changes.stuck(alias, "been updated")
            now = anyio.current_time()
            if seat.ready and seat.trial is not None:
                if seat.trial == protocol.TRIAL_FAILED:
                    raise self._failed(f"keeps running, but {seat.problem}")
                await self._changes.wait(readiness.next_change(alias).wait)
                continue
            if seat.ready:
                steady_in_s = _steady_in_s(self.launch, seat, rolling=self.rolling)
                if now >= steady_at.setdefault(seat.restarts, now + steady_in_s):
                    return True
            elif seat.overdue or now >= deadline or len(steady_at) >= _MAX_FALSE_STARTS:
                raise self._failed(_why_not_ready(seat))
            look_again_at = steady_at[seat.restarts] if seat.ready else deadline
            await self._changes.wait(readiness.next_change(alias).wait, look_again_at)
        return False

    async def _has_succeeded(self) -> bool:
        """Wait for the engine. Return True if the agent has exited well, False if it has a seat."""
        alias = self.alias
        await self._await_engine()
        slot, spec = intents.readable((await self._changes.read(alias)).seen)
        if spec is None or spec.desired is not Desired.RUNNING:
            raise overtaken(alias, self.command)
        if slot is None or slot.run < spec.run or self.reconciler.failure(alias) is not None:
            raise self._changes.stuck(alias, "started")
        if slot.phase is Phase.RETIRED and not slot.succeeded:
            raise self._failed(f"has failed: {_why_failed(slot)}")
        return slot.succeeded

    async def _await_engine(self) -> None:
        """Wait for the engine, but not for a dependency, which may have failed or been stopped."""
        await self._changes.wait(self.reconciler.ports.seats.wait_until_adopted)
        waiting = self.reconciler.readiness.waits_for(self.member)

        async def give_up_if_held_back() -> None:
            nonlocal waiting
            while True:
                await anyio.sleep(_DEPENDENCY_PATIENCE_S)
                before, waiting = waiting, self.reconciler.readiness.waits_for(self.member)
                if before and waiting:
                    tasks.cancel_scope.cancel()

        failure = None
        async with anyio.create_task_group() as tasks:
            start_task(tasks, f"watch what {self.alias} waits for", give_up_if_held_back)
            try:
                await self._changes.settle(self.alias)
            except CotalError as error:
                failure = error
            waiting = None
            tasks.cancel_scope.cancel()
        if failure is not None:
            raise failure
        if waiting:
            raise not_launched(self.alias, waiting, self.command)

    def _failed(self, what: str) -> CotalError:
        alias = self.alias
        remedy = f"see `cotal logs {alias}`; correct the cause, and {self.command} again"
        if self.command == "apply" and not self.launch.one_shot:
            correction = f"correct the file, or `cotal restart {alias}`"
            remedy = f"see `cotal logs {alias}`; {correction}; apply again"
        return CotalError(Code.FAILED, f"{alias} {what}", remedy)


def is_ready_already(reconciler: Reconciler, alias: str, launch: Launch) -> bool:
    """Return True if, outside a roll, a `ReadyWaiter` would have nothing to wait for."""
    seat = reconciler.readiness.seat(alias)
    if seat is None or launch.one_shot or launch.schedule is not None:
        return False
    serves = seat.ready and seat.fate is None and seat.trial is None
    is_steady = _steady_in_s(launch, seat, rolling=False) <= 0
    return serves and is_steady and reconciler.failure(alias) is None


def _steady_in_s(launch: Launch, seat: Seat, *, rolling: bool) -> float:
    if rolling and launch.max_memory_bytes is not None:
        return STEADY_S + usage.CHECKED_EVERY_S
    if launch.ready is not None:
        if rolling:
            return STEADY_S
        if not seat.restarts:
            return 0
    return min(STEADY_S, STEADY_S + (seat.started_at or 0) - time.time())


def not_launched(name: str, waiting: str, command: str) -> CotalError:
    remedy = f"start or repair what it waits for (see `cotal ps --all`), then {command} again"
    return CotalError(Code.FAILED, f"{name} is {waiting}", remedy)


def overtaken(alias: str, command: str) -> CotalError:
    what = f"{alias} was stopped or removed meanwhile"
    return CotalError(Code.CONFLICT, what, f"{command} again")


def _why_not_ready(seat: Seat) -> str:
    looping = seat.pid is None or (seat.restarts > 1 and not seat.overdue)
    if seat.last_exit is not None and looping:
        return f"is not ready: it keeps exiting ({_how(seat.last_exit)})"
    return f"was not ready in time: {readiness_note(seat, bare=True)}"


def _why_failed(slot: Slot) -> str:
    if slot.detail or slot.last_exit is None:
        return slot.detail or f"its lifecycle ended as {slot.cause}"
    return f"it exited ({_how(slot.last_exit)})"


def _how(last_exit: Exit | protocol.ProcessExit) -> str:
    return format_exit(last_exit.code, last_exit.signal)
