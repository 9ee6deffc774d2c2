"""Sweeps: list the rows, and trigger each alias that seems to need work.

A listing decides nothing. Each alias is read afresh in its own flight before anything is done.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import anyio
from anyio.abc import TaskGroup

from cotal.models.status import Disposition, Sweep, SweepKind
from cotal_manager.concurrency import start_task
from cotal_manager.lifecycle.planner import NoAnswer, Planner
from cotal_manager.lifecycle.plans import Defer, Leave, Refer
from cotal_manager.log import describe, log
from cotal_manager.reconcile.launching.readiness import Readiness
from cotal_manager.reconcile.ports import Ports
from cotal_manager.reconcile.snapshot import Snapshot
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

    def snapshot(self) -> Sweep:
        return Sweep(**vars(self))


class Sweeper:
    """Sweeps may overlap, so that one slow agent holds up no later sweep. They share one limit."""

    def __init__(
        self,
        ports: Ports,
        planner: Planner,
        engine: Engine[Snapshot],
        readiness: Readiness,
        gate: Gate,
        tasks: TaskGroup,
        tick: Callable[[], int],
        concurrency: int,
    ) -> None:
        self._ports = ports
        self._planner = planner
        self._engine = engine
        self._readiness = readiness
        self._gate = gate
        self._tasks = tasks
        self._tick = tick
        self._places = anyio.Semaphore(concurrency)
        self._last: _SweepCounts | None = None
        self._startup_pending = True
        """Until the startup sweep has looked at the seats, it covers an adoption too."""
        self._dispatching = 0
        """Sweeps that are listing, or have aliases waiting for a place."""
        self.running = 0

    @property
    def last(self) -> Sweep | None:
        """The one that began last."""
        return None if self._last is None else self._last.snapshot()

    def start(self, kind: SweepKind) -> None:
        if not self._gate.closed:
            # Counted here, so that status never shows a gap before the task has run.
            start_task(self._tasks, "sweep", self._sweep_with_retries, self._begin(kind))

    def on_adopted(self) -> None:
        if not self._startup_pending:
            self.start(SweepKind.POST_ADOPTION)

    async def sweep_now(self) -> Sweep:
        """Returns after one try. If that cannot list, the retries go on without the caller."""
        if self._gate.closed:
            raise Fenced
        tally, done = self._begin(SweepKind.REQUESTED), anyio.Event()
        start_task(self._tasks, "sweep", self._sweep_with_retries, tally, done)
        await done.wait()
        return tally.snapshot()

    async def repeat(self, interval_s: float) -> None:
        with self._gate.waiting():
            while True:
                await anyio.sleep(interval_s)
                if not self._dispatching:
                    self.start(SweepKind.PERIODIC)

    def _begin(self, kind: SweepKind) -> _SweepCounts:
        self.running += 1
        self._engine.ledger.forget_recovered()
        self._last = _SweepCounts(kind, self._ports.now())
        return self._last

    async def _sweep_with_retries(
        self, tally: _SweepCounts, first_done: anyio.Event | None = None
    ) -> None:
        for failures in range(1, self._engine.policy.max_attempts + 1):
            try:
                with self._gate.admit("a sweep"):
                    listed = await self._sweep(tally)
            except Fenced as error:
                tally.error = error.message
                return
            finally:
                self.running -= 1
                if first_done is not None:
                    first_done.set()
            delay_s = self._engine.policy.delay_s(failures)
            if listed or delay_s is None:
                return
            with self._gate.waiting():
                await anyio.sleep(delay_s)
            if self._gate.closed or self._last is not tally:
                return
            # The error stays until a listing works: a retry that has only begun has cured nothing.
            self.running += 1
            tally.started_at, tally.completed_at = self._ports.now(), None

    async def _sweep(self, tally: _SweepCounts) -> bool:
        """False if the rows could not be listed."""
        began, aliases, listing = anyio.current_time(), None, None
        self._dispatching += 1
        with self._gate.waiting():
            try:
                tick = self._tick()
                listing = await self._ports.store.listing()
                # No await between these two, or an adoption there would get no sweep.
                aliases = self._select(listing, tick, tally.kind)
                self._startup_pending = False
                tally.error = None
            except Exception as error:
                tally.error = f"cannot list the slots: {describe(error)}"
                self._startup_pending = False
        async with anyio.create_task_group() as flights:
            # Whoever has asked for a sweep waits for all of it.
            others = flights if tally.kind is SweepKind.REQUESTED else self._tasks
            if listing is not None:
                for sweep in filter(None, (each.sweep for each in self._ports.features)):
                    start_task(others, "sweep a feature", sweep, listing)
            with self._gate.waiting():
                for alias in aliases or ():
                    await self._places.acquire()
                    start_task(flights, f"sweep {alias}", self._drive, alias, tally)
            self._dispatching -= 1
        if self._gate.closed and (aliases is None or tally.attempted < len(aliases)):
            tally.error = tally.error or Fenced().message
        tally.completed_at = self._ports.now()
        self._ports.metrics.sweep_seconds.observe(anyio.current_time() - began)
        (log.warning if tally.failed or tally.error else log.info)(
            "sweep",
            kind=tally.kind,
            attempted=tally.attempted,
            succeeded=tally.succeeded,
            failed=tally.failed,
            error=tally.error,
        )
        return aliases is not None

    def _select(self, listing: AliasListing, tick: int, kind: SweepKind) -> list[str]:
        seats, now = self._ports.seats, self._ports.now()
        kept_since = now - self._planner.retention
        due = [alias for alias, retired_at in listing.removed.items() if retired_at <= kept_since]
        everything = listing.observe(seats.known, None if seats.adopted else NoAnswer.NOT_YET, due)
        self._readiness.learn(everything, tick)
        hosts = self._ports.directory.hosts
        wanted = {
            seen.alias
            for seen in everything
            if not isinstance(self._planner.plan(seen, now, hosts), Leave | Defer | Refer)
        }
        for trouble in self._engine.ledger.snapshot():
            # An alias that is spending or has spent its budget is no work of this sweep's. A read
            # may still show that it has been resolved.
            if trouble.disposition in _HAS_OWN_SCHEDULE:
                wanted.discard(trouble.key)
            if trouble.disposition.needs_operator and trouble.key not in wanted:
                self._engine.trigger(trouble.key)
        if kind is SweepKind.PERIODIC:
            # Joining a slow flight at every interval would fill the places with waiters.
            return sorted(alias for alias in wanted if not self._engine.is_in_flight(alias))
        return sorted(wanted)

    async def _drive(self, alias: str, tally: _SweepCounts) -> None:
        try:
            tally.attempted += 1
            outcome = await self._engine.drive(alias)
        finally:
            self._places.release()
        if outcome in (FlightOutcome.SETTLED, FlightOutcome.DEFERRED):
            tally.succeeded += 1
        elif outcome is FlightOutcome.FENCED:
            tally.attempted -= 1
        else:
            tally.failed += 1
