"""Replacing a set's replicas while the rest keep serving. `apply` and `restart` both do it.

One replica goes first, so that a change which cannot work costs only that one. The rest follow in
batches of a tenth of the set, which is one at a time for up to ten replicas. A batch begins once
the one before has stayed ready for a second and the earlier ones are still ready, and the first
failure halts the roll. If a larger set would miss the command's time-out at that pace, its batches
grow to a quarter.

A replica that has failed is left running, for the operator to look at, unless it has sockets. It
would then go on taking connections from the replicas that work, so it is stopped.
"""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import Literal

import anyio

from cotal.errors import Code, CotalError
from cotal.models.fleet import Progress
from cotal.models.launch import Launch
from cotal_keeper.view import readiness_note
from cotal_manager.features.agents.failed_replicas import CrashWatch, set_aside
from cotal_manager.features.agents.ready_waiter import ReadyWaiter, is_ready_already, not_launched
from cotal_manager.lifecycle.rows import Member
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes
from cotal_manager.service.outcomes import combined

LAUNCHES_AT_ONCE = 128
"""The keeper takes its orders some dozens at a time. With few more than that under way, it and the
manager would take turns. Each costs memory while it lasts.
"""

_BATCHES = 10
"""Each batch takes over a second, and a roll of any size should fit in a time-out of a minute."""
_FEWEST_BATCHES = 4
_SHARE_OF_TIME = 0.7
"""Only this much of the time that is left is planned for, since a larger batch takes longer."""


def batch_size(set_size: int, left: int, time_for_batches: float) -> int:
    """Return how many go next. `time_for_batches` is how many like the last fit in the time-out."""
    usual = math.ceil(set_size / _BATCHES)
    if usual == 1:
        return 1
    needed = math.ceil(left / max(1, time_for_batches * _SHARE_OF_TIME))
    return max(usual, min(needed, set_size // _FEWEST_BATCHES))


class Roller:
    """Rolls the groups of one command, and says how far they have come."""

    def __init__(
        self, reconciler: Reconciler, command: Literal["apply", "restart"], total: int
    ) -> None:
        self._reconciler = reconciler
        self._changes = Changes(reconciler)
        self._command = command
        self._total = total
        self._done = 0
        self._waiting: dict[str, str | None] = {}
        """Each alias that is waited for, with the reason unless its seat gives that."""
        self._crashes = CrashWatch(reconciler, command)
        self.write_limit = anyio.Semaphore(LAUNCHES_AT_ONCE, fast_acquire=True)

    def progress(self) -> Progress:
        alias = next(iter(self._waiting), None)
        seat = self._reconciler.readiness.seat(alias) if alias else None
        note = self._waiting.get(alias or "") or (readiness_note(seat) if seat else None)
        return Progress(
            done=self._done, total=self._total, waiting=f"{alias}: {note}" if note else alias
        )

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Keep track of readiness on the other hosts. Every roll belongs inside this block."""
        with self._reconciler.reader.watching():
            if not self._reconciler.ports.directory.hosts.alone:
                await self._reconciler.reader.refresh()
            yield
            self._crashes.raise_if_any_keeps_crashing()

    async def let_finish(self, alias: str) -> None:
        """Wait for a one-shot's process to end, since half a migration is worse than none."""
        readiness = self._reconciler.readiness
        self._waiting[alias] = "waiting for its earlier run to end"
        try:
            # What it comes after may have just become ready, and so have let it start.
            await self._changes.await_engine(alias, until="paused")
            first = readiness.seat(alias)
            while first and first.pid and (seat := readiness.seat(alias)) and seat.pid == first.pid:
                await self._changes.wait(readiness.next_change(alias).wait)
        finally:
            del self._waiting[alias]

    async def roll(
        self,
        member: Member,
        launches: Mapping[str, Launch],
        stale: list[str],
        replace: Callable[[str], Awaitable[None]],
        created: Collection[str] = (),
    ) -> None:
        """Call `replace` for each stale alias, and wait until all of `launches` are ready."""
        readiness, untouched = self._reconciler.readiness, set(stale)
        passed = [alias for alias in launches if alias not in untouched]
        launched, failed = {*stale, *created}, set[str]()

        async def await_ready(alias: str) -> None:
            try:
                await self._await_ready(member, launches, alias, rolling=bool(stale))
            except CotalError as error:
                if error.code == Code.FAILED and not self._is_ready(alias):
                    failed.add(alias)
                raise

        def count(alias: str) -> None:
            if alias in launched:
                self._crashes.begin(alias)
            self._done += 1

        async def await_and_count(alias: str) -> None:
            await await_ready(alias)
            count(alias)

        async def replace_and_await(alias: str) -> None:
            async with self.write_limit:
                await replace(alias)
            untouched.discard(alias)
            # Until its flight has read the new row, the old seat would pass for the new one.
            await self._changes.await_engine(alias, until="paused")
            await await_and_count(alias)

        try:
            unproven = []
            for alias in passed:
                if not stale and is_ready_already(self._reconciler, alias, launches[alias]):
                    count(alias)
                else:
                    unproven.append(alias)
            # A replica that an earlier roll left failing halts this one too.
            await self._changes.each(unproven, await_and_count)
            # Replicas that are not ready go first, since they serve nobody.
            left, size = sorted(stale, key=self._is_ready), 1
            while left:
                began = anyio.current_time()
                # The stagger is waited out now, while the old process still serves.
                await self._changes.sleep(readiness.stagger.pause_left_s(member))
                await self._changes.each(filterfalse(self._is_ready, passed), await_ready)
                if crashed := self._crashes.crashed(passed, times=1):
                    failed.update(crashed)
                    raise combined(list(crashed.values()))
                if waiting := readiness.waits_for(member):
                    raise not_launched(member.group, waiting, self._command)
                batch, left = left[:size], left[size:]
                await self._changes.each(batch, replace_and_await)
                passed += batch
                if not member.stagger_ms:  # A staggered batch would wait without serving.
                    now, deadline = anyio.current_time(), anyio.current_effective_deadline()
                    size = batch_size(len(launches), len(left), (deadline - now) / (now - began))
        except CotalError as error:
            others_work = any(self._is_ready(alias) for alias in launches.keys() - failed)
            harmful = [a for a in failed & launched if launches[a].sockets and others_work]
            stopped = await set_aside(self._reconciler, harmful)
            raise self._halted(member.group, len(untouched), stopped, error) from None

    def _halted(
        self, group: str, untouched: int, stopped: list[str], error: CotalError
    ) -> CotalError:
        left, if_timed_out = "on the old spec", "apply again to carry on"
        if self._command == "restart":
            left, if_timed_out = "not restarted", "restart again, with a longer --timeout"
        what, remedy = error.message, error.remedy
        if untouched:
            what += f"; the roll of {group} halted, with {untouched} {left}"
            remedy = if_timed_out if error.code == Code.TIMEOUT else remedy
        if stopped:
            what += f"; stopped {', '.join(stopped)}, so that only the others take connections"
        return CotalError(error.code, what, remedy, error.reason)

    def _is_ready(self, alias: str) -> bool:
        seat = self._reconciler.readiness.seat(alias)
        return seat is not None and seat.ready

    async def _await_ready(
        self, member: Member, launches: Mapping[str, Launch], alias: str, *, rolling: bool
    ) -> None:
        self._waiting[alias] = None
        try:
            launch = launches[alias]
            waiter = ReadyWaiter(self._reconciler, alias, launch, member, rolling, self._command)
            await waiter.until_ready()
        finally:
            del self._waiting[alias]


@dataclass
class _Turn:
    gives_way: bool
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    over: anyio.Event = field(default_factory=anyio.Event)


class RollTurns:
    """Lets one roll at a time work on a group. Two at once could end all of its replicas."""

    def __init__(self) -> None:
        self._turns: dict[str, _Turn] = {}

    @asynccontextmanager
    async def take(self, group: str, *, gives_way: bool) -> AsyncIterator[None]:
        """Wait for the group. A turn that does not give way ends one that does."""
        while (earlier := self._turns.get(group)) is not None:
            if earlier.gives_way and not gives_way:
                earlier.scope.cancel()
            await earlier.over.wait()
        turn = self._turns[group] = _Turn(gives_way)
        try:
            with turn.scope:
                yield
        finally:
            del self._turns[group]
            turn.over.set()
        if turn.scope.cancelled_caught:
            raise CotalError(Code.CONFLICT, f"an apply took over {group}", "see `cotal ps`")
