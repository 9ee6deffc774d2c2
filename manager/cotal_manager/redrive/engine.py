"""The engine brings each key to rest: it reads, acts, and reads again until nothing is left to do.

How it works. Whoever thinks that a key needs work calls `trigger`. That starts the key's *flight*,
a task that makes one attempt after another, or joins the flight that is under way. An attempt
(`attempt.py`) asks the `KeyHandler` to read the key afresh, and follows its verdict:

- `Act`: run the action, and read again unless the handler knows that it has left the key at rest.
- `Later`: sleep for the delay, which a trigger cuts short. With no delay, end the flight.
- `Rest` or `Refuse`: end the flight. A refusal is never retried on a timer.

A read or an action that raises spends one attempt of the key's budget (`ledger.py`, `policy.py`),
and the flight sleeps until the retry. Once the budget is spent, a trigger still causes a read, but
the action that failed does not run again until `rearm`.

Why it is safe:

- A key has at most one flight, so two actions on it never overlap in this process.
- A trigger carries only the key, and every action follows its own read. So a trigger that is late
  or repeated costs a read and nothing more, and a new process needs nothing from the last one.
- No trigger is lost. One that arrives after a read began earns another attempt, and no await comes
  between a flight's last look at `triggered` and its end.
- A failure cannot spin. No trigger shortens a retry's delay, and an action counts as failed if the
  next read finds the `Finding.state` that it should have changed.
- A retry never moves on to another incarnation (for an agent, another lifecycle) unless the handler
  expects that change. Otherwise it is refused, for an operator to look at.
- Every attempt passes the stop fence (`gate.py`). A stop cancels all waits and admits no new
  attempt, but lets those that have begun finish.
"""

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
        """An async function that returns once attempts are worth making. It spends no budget."""

    async def examine(self, key: str) -> Finding[About]:
        """Read the key afresh. Only the key is passed, so no stale view can be acted on."""

    def refuse_other_incarnation(self, key: str) -> Refuse:
        """Return the refusal for a retry that finds another incarnation."""

    def on_trouble(self, trouble: Trouble[About]) -> None: ...


@dataclass
class _Pause(Generic[About]):
    """A point at which a flight will pause or end."""

    watchers: list[Callable[[Paused[About]], None]] = field(default_factory=list)

    def reach(self, result: Paused[About]) -> None:
        for tell in self.watchers:
            tell(result)


@dataclass
class _Flight(Generic[About]):
    pause: _Pause[About] = field(default_factory=_Pause)
    end: _Pause[About] = field(default_factory=_Pause)
    triggered: bool = False
    """True if a trigger came after the present read began, which may have missed something."""
    sleep: anyio.CancelScope | None = None
    awaits_retry: bool = False
    """True while the sleep is a retry's delay, which no trigger shortens."""


class Engine(Generic[About]):
    def __init__(
        self,
        handler: KeyHandler[About],
        policy: RetryBudget,
        gate: Gate,
        tasks: TaskGroup,
        now: Callable[[], datetime],
        on_attempt: Callable[[str], None] = lambda outcome: None,
        is_ready: Callable[[], bool] = lambda: False,
    ) -> None:
        """`is_ready` is True if the handler's `ready` would return at once, which saves a wait."""
        self.policy = policy
        self.ledger: Ledger[About] = Ledger(policy, now, handler.on_trouble)
        self._attempts = Attempts(handler.examine, self.ledger, handler.refuse_other_incarnation)
        self._ready = handler.ready
        self._is_ready = is_ready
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
        """Trigger the key, and wait until its flight pauses. A retry's delay is not waited for."""
        return (await self.follow(key, to_the_end=False)).outcome

    async def settle(self, key: str) -> FlightOutcome:
        """Trigger the key, and wait through every delay until its flight ends."""
        return (await self.follow(key, to_the_end=True)).outcome

    async def follow(self, key: str, *, to_the_end: bool) -> Paused[About]:
        """Trigger the key and wait for its flight. Any read in the result began after this call."""
        reached, results = anyio.Event(), []

        def note(result: Paused[About]) -> None:
            results.append(result)
            reached.set()

        self.watch(key, note, to_the_end=to_the_end)
        if not results:
            await reached.wait()
        return results[0]

    def watch(self, key: str, tell: Callable[[Paused[About]], None], *, to_the_end: bool) -> None:
        """Do what `follow` does without a task to wait in: pass the result to `tell`, once."""
        if (flight := self._join(key)) is None:
            tell(_FENCED)
        elif to_the_end:
            flight.end.watchers.append(tell)
        elif flight.awaits_retry:
            tell(Paused(FlightOutcome.RETRY_SCHEDULED))
        else:
            flight.pause.watchers.append(tell)

    def rearm(self, key: str) -> None:
        """Give the key a fresh budget, and attempt it now."""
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
            start_task(self._tasks, f"flight {key}", self._run_flight, key, flight)
        elif flight is not None:
            flight.triggered = True
            if flight.sleep is not None and not flight.awaits_retry:
                flight.sleep.cancel()
        return flight

    async def _run_flight(self, key: str, flight: _Flight[About]) -> None:
        last: Paused[About] = _FENCED
        acted: Acted[About] | None = None
        try:
            while True:
                result = await self._attempt(key, flight, acted)
                acted = result if isinstance(result, Acted) else None
                if isinstance(result, Acted):
                    if result.at_rest is None or flight.triggered:
                        last = _SETTLED  # The outcome if the fence bars the next read.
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
                is_retry = last.outcome is FlightOutcome.RETRY_SCHEDULED
                await self._sleep(flight, result.delay_s, is_retry)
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
        if not self._is_ready():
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

    async def _sleep(self, flight: _Flight[About], delay_s: float, is_retry: bool) -> None:
        flight.awaits_retry = is_retry
        with self._gate.waiting() as flight.sleep:
            await anyio.sleep(delay_s)
        flight.sleep, flight.awaits_retry = None, False

    async def _rearm_later(self, trouble: Trouble[About], delay_s: float) -> None:
        with self._gate.waiting():
            await anyio.sleep(delay_s)
        if self.ledger.get(trouble.key) is trouble:
            self.rearm(trouble.key)
