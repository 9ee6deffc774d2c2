"""Sweeps: list the rows, and trigger each alias that seems to need work.

A listing decides nothing. Each alias is read afresh in its own flight before anything is done.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import anyio
from anyio.abc import TaskGroup

from cotal.models.status import Disposition, Sweep, SweepKind
from cotal_manager.concurrency import Wakeup, start_task
from cotal_manager.lifecycle.planner import NoAnswer, Planner
from cotal_manager.lifecycle.plans import Defer, Leave, Refer
from cotal_manager.log import describe, log
from cotal_manager.pipeline import pace
from cotal_manager.reconcile.launching.readiness import Readiness
from cotal_manager.reconcile.ports import Ports
from cotal_manager.reconcile.snapshot import Snapshot
from cotal_manager.redrive.attempt import Paused
from cotal_manager.redrive.engine import Engine
from cotal_manager.redrive.findings import FlightOutcome
from cotal_manager.redrive.gate import Fenced, Gate
from cotal_manager.store.listing import AliasListing

_HAS_OWN_SCHEDULE = (Disposition.RETRY_SCHEDULED, Disposition.RETRYING, Disposition.RETRY_EXHAUSTED)


@dataclass
class _SweepCounts:
    kind: SweepKind
    started_at: datetime
    completed_at: datetime | None = None
    attempted: int = 0
    succeeded: int = 0
    failed: int = 0
    error: str | None = None

    @property
    def under_way(self) -> int:
        return self.attempted - self.succeeded - self.failed

    def add(self, outcome: FlightOutcome) -> None:
        if outcome in (FlightOutcome.SETTLED, FlightOutcome.DEFERRED):
            self.succeeded += 1
        elif outcome is FlightOutcome.FENCED:
            self.attempted -= 1
        else:
            self.failed += 1

    def snapshot(self) -> Sweep:
        return Sweep(**vars(self))


@dataclass
class Sweeper:
    """Sweeps may overlap, so that one slow agent holds up no later sweep. They share one limit."""

    ports: Ports
    planner: Planner
    engine: Engine[Snapshot]
    readiness: Readiness
    gate: Gate
    tasks: TaskGroup
    tick: Callable[[], int]
    concurrency: int

    def __post_init__(self) -> None:
        self._permits = anyio.Semaphore(self.concurrency, fast_acquire=True)
        self._last: _SweepCounts | None = None
        self._startup_pending = True
        """True until the startup sweep has looked at the seats, so it covers an adoption too."""
        self._handing_out = 0
        """The number of sweeps that are listing, or have aliases waiting for a permit."""
        self.running = 0

    @property
    def last(self) -> Sweep | None:
        """The sweep that began last."""
        return None if self._last is None else self._last.snapshot()

    def start(self, kind: SweepKind) -> None:
        if not self.gate.closed:
            # Counted here, so that status never shows a gap before the task has run.
            start_task(self.tasks, "sweep", self._sweep_with_retries, self._begin(kind))

    def on_adopted(self) -> None:
        if not self._startup_pending:
            self.start(SweepKind.POST_ADOPTION)

    async def sweep_now(self) -> Sweep:
        """Sweep, and return after one try. If that cannot list, retries go on in the background."""
        if self.gate.closed:
            raise Fenced
        counts, done = self._begin(SweepKind.REQUESTED), anyio.Event()
        start_task(self.tasks, "sweep", self._sweep_with_retries, counts, done)
        await done.wait()
        return counts.snapshot()

    async def repeat(self, interval_s: float) -> None:
        with self.gate.waiting():
            while True:
                await anyio.sleep(interval_s)
                if not self._handing_out:
                    self.start(SweepKind.PERIODIC)

    def _begin(self, kind: SweepKind) -> _SweepCounts:
        self.running += 1
        self.engine.ledger.forget_recovered()
        self._last = _SweepCounts(kind, self.ports.now())
        return self._last

    async def _sweep_with_retries(
        self, counts: _SweepCounts, first_done: anyio.Event | None = None
    ) -> None:
        for failures in range(1, self.engine.policy.max_attempts + 1):
            try:
                with self.gate.admit("a sweep"):
                    listed = await self._sweep(counts)
            except Fenced as error:
                counts.error = error.message
                return
            finally:
                self.running -= 1
                if first_done is not None:
                    first_done.set()
            delay_s = self.engine.policy.delay_s(failures)
            if listed or delay_s is None:
                return
            with self.gate.waiting():
                await anyio.sleep(delay_s)
            if self.gate.closed or self._last is not counts:
                return
            # The error stays until a listing works: a retry that has only begun has cured nothing.
            self.running += 1
            counts.started_at, counts.completed_at = self.ports.now(), None

    async def _sweep(self, counts: _SweepCounts) -> bool:
        """Sweep once. Return False if the rows could not be listed."""
        began = anyio.current_time()
        aliases = listing = None
        self._handing_out += 1
        with self.gate.waiting():
            try:
                tick = self.tick()
                listing = await self.ports.store.listing()
                # No await between these two, or an adoption there would get no sweep.
                aliases = self._select(listing, tick, counts.kind)
                self._startup_pending = False
                counts.error = None
            except Exception as error:
                counts.error = f"cannot list the slots: {describe(error)}"
                self._startup_pending = False
        async with anyio.create_task_group() as own_tasks:
            # Whoever has asked for a sweep waits for all of it.
            others = own_tasks if counts.kind is SweepKind.REQUESTED else self.tasks
            if listing is not None:
                for sweep in filter(None, (each.sweep for each in self.ports.features)):
                    start_task(others, "sweep a feature", sweep, listing)
            await self._drive(aliases or [], counts)
        if self.gate.closed and (aliases is None or counts.attempted < len(aliases)):
            counts.error = counts.error or Fenced().message
        counts.completed_at = self.ports.now()
        self.ports.metrics.sweep_seconds.observe(anyio.current_time() - began)
        (log.warning if counts.failed or counts.error else log.info)(
            "sweep",
            kind=counts.kind,
            attempted=counts.attempted,
            succeeded=counts.succeeded,
            failed=counts.failed,
            error=counts.error,
        )
        return aliases is not None

    def _select(self, listing: AliasListing, tick: int, kind: SweepKind) -> list[str]:
        seats, now = self.ports.seats, self.ports.now()
        kept_since = now - self.planner.retention
        due = [alias for alias, retired_at in listing.removed.items() if retired_at <= kept_since]
        everything = listing.observe(seats.known, None if seats.adopted else NoAnswer.NOT_YET, due)
        self.readiness.note_listing(everything, tick)
        hosts = self.ports.directory.hosts
        wanted = {
            seen.alias
            for seen in everything
            if not isinstance(self.planner.plan(seen, now, hosts), Leave | Defer | Refer)
        }
        wanted |= seats.sockets.keys() - seats.known.keys()
        revoked = self.ports.revoker.listed
        wanted |= {alias for alias, seat in seats.known.items() if seat.actor in revoked}
        for trouble in self.engine.ledger.snapshot():
            # An alias that is spending or has spent its budget is no work of this sweep's. A read
            # may still show that it has been resolved.
            if trouble.disposition in _HAS_OWN_SCHEDULE:
                wanted.discard(trouble.key)
            if trouble.disposition.needs_operator and trouble.key not in wanted:
                self.engine.trigger(trouble.key)
        if kind is SweepKind.PERIODIC:
            # Joining a slow flight at every interval would give all the permits to waiters.
            return sorted(alias for alias in wanted if not self.engine.is_in_flight(alias))
        return sorted(wanted)

    async def _drive(self, aliases: list[str], counts: _SweepCounts) -> None:
        """Trigger each alias as a permit comes free, and wait until all have paused."""
        all_paused = Wakeup()

        def on_pause(paused: Paused[Snapshot]) -> None:
            self._permits.release()
            counts.add(paused.outcome)
            if not counts.under_way:
                all_paused.set()

        with self.gate.waiting():
            for count, alias in enumerate(aliases, 1):
                await self._permits.acquire()
                counts.attempted += 1
                self.engine.watch(alias, on_pause, to_the_end=False)
                await pace(count)
        self._handing_out -= 1
        while counts.under_way:
            await all_paused.wait()
