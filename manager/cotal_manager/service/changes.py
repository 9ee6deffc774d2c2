"""How a command changes an agent: it writes a row, lets the engine act, and reads the result."""

import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar

import anyio

from cotal.errors import Code, CotalError
from cotal_keeper.protocol import Activity
from cotal_keeper.view import readiness_note
from cotal_manager import retries
from cotal_manager.concurrency import move_on_early
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Slot, Spec, Unreadable
from cotal_manager.pipeline import pipelined
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.reconcile.snapshot import Snapshot
from cotal_manager.redrive.findings import FlightOutcome
from cotal_manager.redrive.gate import Fenced
from cotal_manager.service.across_hosts import AcrossHosts, Rearm, Until
from cotal_manager.service.outcomes import Outcomes
from cotal_manager.service.requester import asked
from cotal_manager.service.watched_writes import WatchedWrites
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.table import retry_on_conflict

T = TypeVar("T")
Intent = Callable[[Observation], Spec | Slot | None]

READS_AT_ONCE = 128
"""A task costs more than a read, so a command reads its names in so many tasks."""

WRITES_AT_ONCE = 128
"""This many keep broker and keeper busy. More only cost memory, which Python does not return."""

_TIME_TO_ANSWER_S = 0.2
_TIME_TO_EXPLAIN_S = 0.02


class Changes:
    def __init__(self, reconciler: Reconciler) -> None:
        self._reconciler = reconciler
        self._reader = reconciler.reader
        self._ports = reconciler.ports

    async def read(self, alias: str) -> Snapshot:
        await self._await_lease()
        snapshot = await self._reader.one(alias)
        self._check_known(snapshot)
        return snapshot

    async def create(self, alias: str, intent: Intent) -> None:
        """Apply the intent to a name that a listing has shown to have no rows.

        That takes no read. The write fails if the name has a spec by now, and `write` then reads.
        """
        await self._await_lease()
        unused = Observation(alias, None, None, None)
        await self.write(Snapshot(self._ports, unused, None, 0, 0), intent)

    async def _await_lease(self) -> None:
        if not self._ports.lease.held or self._reconciler.gate.closed:
            await self.wait(self._ports.lease.wait_until_held)

    def _check_known(self, snapshot: Snapshot) -> None:
        slot, hosts = snapshot.slot, self._ports.directory.hosts
        if slot and slot.taken and slot.instance not in (hosts.me, *hosts.peers):
            raise CotalError(
                Code.REFUSED,
                f"{slot.alias} belongs to instance {slot.instance} on {slot.host}, "
                "which is no host of this fleet",
                "see `cotal hosts`",
            )

    async def write(
        self, snapshot: Snapshot, intent: Intent
    ) -> tuple[Snapshot, Spec | Slot | None]:
        """Apply the intent, reading again after a conflict. Return that read and the new row."""
        alias = snapshot.seen.alias
        self._check_known(snapshot)

        async def attempt() -> Spec | Slot | None:
            nonlocal snapshot
            if (row := intent(snapshot.seen)) is None:
                return None
            try:
                if isinstance(row, Spec):
                    await self._write_spec(snapshot, row)
                else:
                    await snapshot.write_slot(row, asked.get())
            except Conflict:
                snapshot = await self.read(alias)
                raise
            except BaseException:
                # Timed out or unacknowledged, the write may have landed, and must not sit unseen.
                self._reconciler.engine.trigger(alias)
                raise
            self._reconciler.rearm_unless_bound(alias)
            self._reconciler.engine.trigger(alias)
            return row

        written = await retry_on_conflict(alias, attempt)
        return snapshot, written

    async def _write_spec(self, snapshot: Snapshot, spec: Spec) -> None:
        try:
            await snapshot.write_spec(_with_requester(spec, snapshot.seen.spec))
        finally:
            for feature in self._ports.features:
                feature.on_spec_written(snapshot.seen.spec, spec)

    async def await_engine(self, alias: str, *, until: Until) -> None:
        """Wait as `settle` does, for a caller who has no use for the read."""
        if self._ports.directory.hosts.peers:
            await self.settle(alias, until=until)
        else:
            await self.drive_here(alias, until, None)

    async def settle(
        self, alias: str, *, until: Until = "settled", rearm: Rearm = "if-unbound"
    ) -> Snapshot:
        """Return a fresh read once the engine, on whichever hosts, has done all that it can."""
        if self._ports.directory.hosts.peers:
            across = AcrossHosts(self._reconciler, self.drive_here, self.wait)
            snapshot = await across.settle(alias, until, rearm)
        elif at_rest := await self.drive_here(alias, until, rearm if rearm == "always" else None):
            snapshot = replace(at_rest)
        else:
            snapshot = await Snapshot.read(self._ports, alias)
        for wait in self._waits_of_features(snapshot.seen) if until == "settled" else ():
            await wait()
        return snapshot

    def _waits_of_features(self, seen: Observation) -> list[Callable[[], Awaitable[object]]]:
        hooks = (feature.wait_for_name for feature in self._ports.features)
        return [wait for hook in hooks if hook is not None and (wait := hook(seen))]

    async def write_and_settle(
        self, snapshots: Mapping[str, Snapshot], intent: Intent, check: Callable[[Snapshot], T]
    ) -> list[T]:
        """Do `write`, `settle` and then `check` for all aliases side by side, as `each` would."""
        aliases, write_limit = list(snapshots), anyio.Semaphore(WRITES_AT_ONCE, fast_acquire=True)

        def write(alias: str) -> Awaitable[object]:
            return self.write(snapshots[alias], intent)

        async def one(alias: str) -> T:
            async with write_limit:
                await write(alias)
            return check(await self.settle(alias))

        def is_settled(at_rest: Snapshot) -> bool:
            return not self._waits_of_features(at_rest.seen)

        if len(aliases) == 1 or self._ports.directory.hosts.peers:
            return await self.each(aliases, one)
        engine, outcomes = self._reconciler.engine, Outcomes[T]()
        writes = WatchedWrites(engine, outcomes, write, is_settled, self.settle, check)
        with move_on_early(_TIME_TO_EXPLAIN_S):
            await writes.run(aliases, WRITES_AT_ONCE)
        return outcomes.of(aliases, self._timed_out)

    async def drive_here(self, alias: str, until: Until, rearm: Rearm | None) -> Snapshot | None:
        """Wait for this host's engine. Return its last read, if that found nothing to do.

        Other commands that wait for the same flight get the same object.
        """
        engine, to_the_end = self._reconciler.engine, until == "settled"
        if rearm == "always":
            engine.rearm(alias)
        elif rearm is not None:
            self._reconciler.rearm_unless_bound(alias)
        while True:
            paused = await engine.follow(alias, to_the_end=to_the_end)
            awaits_keeper = to_the_end or not self._ports.seats.adopted
            if paused.outcome is not FlightOutcome.DEFERRED or not awaits_keeper:
                return paused.at_rest
            await self.wait(self._ports.seats.wait_until_adopted)

    def stuck(self, alias: str, goal: str) -> CotalError:
        """Return the error that says why a settled alias is not where the command wanted it."""
        if self._reconciler.gate.closed:
            return CotalError(
                Code.UNREACHABLE,
                f"the manager is stopping, and {alias} has not {goal} yet",
                "run `cotal up`: the request is recorded, and the next manager carries it out",
            )
        failure = self._reconciler.failure(alias) or self._reconciler.own_failure(alias)
        if failure is None:
            message = f"{alias} has not {goal}: another command or a fault overtook this one"
            return CotalError(Code.CONFLICT, message, f"see `cotal inspect {alias}`")
        return CotalError(
            Code.FAILED if failure.disposition.startswith("retry") else Code.REFUSED,
            f"{alias} has not {goal} ({failure.disposition}): {failure.last_error}",
            f"the request is recorded; {failure.remedy or 'it will be tried again'}",
            failure.reason,
        )

    async def each(
        self, aliases: Iterable[str], act: Callable[[str], Awaitable[T]], at_once: int | None = None
    ) -> list[T]:
        """Act on all aliases side by side, or on `at_once` of them at a time.

        One failure stops no other, and all are raised together.
        """
        aliases = list(dict.fromkeys(aliases))
        if not aliases:
            return []
        outcomes = Outcomes[T]()
        # Give up just before the request's own time-out, which could not say what is in the way.
        with move_on_early(_TIME_TO_EXPLAIN_S):
            await pipelined(aliases, partial(outcomes.record, act), at_once)
        return outcomes.of(aliases, self._timed_out)

    def _timed_out(self, alias: str) -> CotalError:
        failure = self._reconciler.failure(alias)
        seat = self._reconciler.remote.seat(alias) or self._ports.seats.known.get(alias)
        blocker, remedy = "", f"what was recorded is still carried out; see `cotal inspect {alias}`"
        if problem := self._ports.lease.problem:
            blocker = f": {problem}"
            remedy = "it may not be recorded: see `cotal status --components`, then repeat it"
        elif failure is not None:
            blocker = f": {failure.last_error}"
        elif waiting := self._reconciler.waiting(alias):
            blocker = f": it is {waiting}"
        elif not self._ports.seats.adopted:
            blocker = ": the keeper does not answer"
        elif problem := self._ports.seats.problem:
            blocker = f": no keeper: {problem}"
        elif seat is not None and seat.activity is Activity.ENDING:
            blocker = ": its processes have not ended yet"
        elif seat is not None and (note := readiness_note(seat)):
            blocker = f": {note}"
        return CotalError(Code.TIMEOUT, f"timed out waiting for {alias}{blocker}", remedy)

    async def wait(
        self, until: Callable[[], Awaitable[object]], deadline: float = math.inf
    ) -> None:
        """Wait for `until`. A stop raises `Fenced`, so that no command's wait holds it up."""
        with self._reconciler.gate.waiting() as scope:
            scope.deadline = deadline
            await until()
        if self._reconciler.gate.closed:
            raise Fenced

    async def sleep(self, seconds: float) -> None:
        await self.wait(partial(anyio.sleep, seconds))

    async def poll(self, every_s: float, look: Callable[[], Awaitable[T]]) -> T:
        """Call `look` until it returns neither None nor False. A stop raises `Fenced`."""
        return await replace(retries.every(every_s), sleep=self.sleep).until(look)


def leaving_time_to_answer(most_s: float) -> anyio.CancelScope:
    """Return a scope that ends after `most_s`, or just before the command's deadline."""
    deadline = anyio.current_effective_deadline() - _TIME_TO_ANSWER_S
    return anyio.move_on_at(min(anyio.current_time() + most_s, deadline))


def _with_requester(spec: Spec, before: Spec | Unreadable | None) -> Spec:
    same = isinstance(before, Spec) and (before.desired, before.run) == (spec.desired, spec.run)
    return spec if same else spec.model_copy(update={"asked": asked.get()})
