"""One flight per key. Triggers join it; it reads, acts and reads again until the key rests."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, Protocol

import anyio
from anyio.abc import TaskGroup

from cotal.models.status import Disposition
from cotal_manager.concurrency import start_task
from cotal_manager.redrive.attempt import Acted, Attempts, Paused
from cotal_manager.redrive.findings import About, Finding, FlightOutcome, Refuse, Trouble
from cotal_manager.redrive.gate import Fenced, Gate
from cotal_manager.redrive.ledger import Ledger
from cotal_manager.redrive.policy import RetryBudget

_FENCED: Paused[Any] = Paused(FlightOutcome.FENCED)
_SETTLED: Paused[Any] = Paused(FlightOutcome.SETTLED)


class KeyHandler(Protocol[About]):
    @property
    def ready(self) -> Callable[[], Awaitable[None]]:
        """Returns once attempts are worth making. The wait spends no budget."""

    async def examine(self, key: str) -> Finding[About]:
        """A fresh read. It is given only the key, so it cannot act on a stale view."""

    def crossed(self, key: str) -> Refuse:
        """The refusal for a retry that finds another incarnation."""

    def on_trouble(self, trouble: Trouble[About]) -> None: ...


@dataclass
class _Pause(Generic[About]):
    """A point at which a flight will pause or end."""

    reached: anyio.Event = field(default_factory=anyio.Event)
    result: Paused[About] = _FENCED

    def reach(self, result: Paused[About]) -> None:
        self.result = result
        self.reached.set()

    async def wait(self) -> Paused[About]:
        await self.reached.wait()
        return self.result


@dataclass
class _Flight(Generic[About]):
    pause: _Pause[About] = field(default_factory=_Pause)
    end: _Pause[About] = field(default_factory=_Pause)
    triggered: bool = False
    """Since the present attempt began its read, which may therefore have missed something."""
    nap: anyio.CancelScope | None = None
    awaits_retry: bool = False
    """The nap is a retry's delay, which no trigger shortens."""


class Engine(Generic[About]):
    def __init__(
        self,
        work: KeyHandler[About],
        policy: RetryBudget,
        gate: Gate,
        tasks: TaskGroup,
        now: Callable[[], datetime],
        on_attempt: Callable[[str], None] = lambda outcome: None,
    ) -> None:
        self.policy = policy
        self.ledger: Ledger[About] = Ledger(policy, now, work.on_trouble)
        self._attempts = Attempts(work.examine, self.ledger, work.crossed)
        self._ready = work.ready
        self._gate = gate
        self._tasks = tasks
        self._on_attempt = on_attempt
        self._flights: dict[str, _Flight[About]] = {}

    def is_in_flight(self, key: str) -> bool:
        return key in self._flights

    def trigger(self, key: str) -> None:
        """Make sure that a read of `key` begins after now, or that a retry of it is scheduled."""
        self._join(key)

    async def drive(self, key: str) -> FlightOutcome:
        """Trigger, and wait until the flight pauses. A retry's delay is not waited for."""
        return (await self.follow(key, to_the_end=False)).outcome

    async def settle(self, key: str) -> FlightOutcome:
        """Trigger, and wait through every delay until the flight ends."""
        return (await self.follow(key, to_the_end=True)).outcome

    async def follow(self, key: str, *, to_the_end: bool) -> Paused[About]:
        """Either of those. A read that comes with the answer began after this call."""
        if (flight := self._join(key)) is None:
            return _FENCED
        if to_the_end:
            return await flight.end.wait()
        return (
            Paused(FlightOutcome.RETRY_SCHEDULED)
            if flight.awaits_retry
            else await flight.pause.wait()
        )

    def rearm(self, key: str) -> None:
        """A fresh budget, and an attempt now."""
        if self._gate.closed:
            return
        self.ledger.refill(key)
        if flight := self._flights.get(key):
            flight.awaits_retry = False
        self._join(key)

    def _join(self, key: str) -> _Flight[About] | None:
        flight = self._flights.get(key)
        if flight is None and not self._gate.closed:
            flight = self._flights[key] = _Flight()
            start_task(self._tasks, f"flight {key}", self._fly, key, flight)
        elif flight is not None:
            flight.triggered = True
            if flight.nap is not None and not flight.awaits_retry:
                flight.nap.cancel()
        return flight

    async def _fly(self, key: str, flight: _Flight[About]) -> None:
        last: Paused[About] = _FENCED
        acted: Acted[About] | None = None
        try:
            while True:
                result = await self._attempt(key, flight, acted)
                acted = result if isinstance(result, Acted) else None
                if isinstance(result, Acted):
                    if result.at_rest is None or flight.triggered:
                        last = _SETTLED  # What it comes to if the fence bars the next read.
                        continue
                    result = Paused(FlightOutcome.SETTLED, at_rest=result.at_rest)
                last = result
                # After a failure, the scheduled retry is the pass that a trigger has earned.
                failed = last.outcome in (FlightOutcome.RETRY_SCHEDULED, FlightOutcome.EXHAUSTED)
                if flight.triggered and not failed:
                    last = _FENCED
                    continue
                if result.delay_s is None:
                    break
                flight.pause.reach(last)
                flight.pause = _Pause()
                await self._nap(
                    flight, result.delay_s, last.outcome is FlightOutcome.RETRY_SCHEDULED
                )
                last = _FENCED
        except Fenced:
            pass
        finally:
            # No await since the last look at `triggered`, so no trigger falls in between.
            del self._flights[key]
            flight.pause.reach(last)
            flight.end.reach(last)

    async def _attempt(
        self, key: str, flight: _Flight[About], last: Acted[About] | None
    ) -> Acted[About] | Paused[About]:
        with self._gate.waiting():
            await self._ready()
        with self._gate.admit(key):
            flight.triggered = False
            before = self.ledger.get(key)
            result = await self._attempts.run(key, last)
            after = self.ledger.get(key)
            if isinstance(result, Acted):
                self._on_attempt("succeeded")
            elif after is not None and after is not before:
                self._count_trouble(after)
            return result

    def _count_trouble(self, trouble: Trouble[About]) -> None:
        if trouble.disposition in (Disposition.REFUSED, Disposition.REFUSED_FOREIGN):
            self._on_attempt("refused")
        elif trouble.disposition is not Disposition.RECOVERED:
            self._on_attempt("failed")
        if trouble.disposition is Disposition.RETRY_EXHAUSTED and self.policy.rearm_after_s:
            name = f"rearm {trouble.key}"
            start_task(self._tasks, name, self._rearm_later, trouble, self.policy.rearm_after_s)

    async def _nap(self, flight: _Flight[About], delay_s: float, is_retry: bool) -> None:
        flight.awaits_retry = is_retry
        with self._gate.waiting() as flight.nap:
            await anyio.sleep(delay_s)
        flight.nap, flight.awaits_retry = None, False

    async def _rearm_later(self, trouble: Trouble[About], delay_s: float) -> None:
        with self._gate.waiting():
            await anyio.sleep(delay_s)
        if self.ledger.get(trouble.key) is trouble:
            self.rearm(trouble.key)
