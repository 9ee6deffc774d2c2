"""A feature's own loop. The feature writes one method, and a `ControllerRunner` does the rest."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, NamedTuple, Protocol, TypeVar

from anyio.abc import TaskGroup

from cotal.models.status import Controller as ControllerStatus
from cotal.models.status import Disposition, Failure, ReconciliationState
from cotal_manager.concurrency import SharedCall
from cotal_manager.log import describe, log
from cotal_manager.redrive.engine import Engine
from cotal_manager.redrive.findings import Act, Finding, Later, Refuse, Rest, Trouble
from cotal_manager.redrive.gate import Fenced, Gate
from cotal_manager.redrive.policy import RetryBudget

_POLICY = RetryBudget((0.25, 1, 5), rearm_after_s=10)
"""A spent budget refills itself: failures come from the store, whose return needs no operator."""


Rows = TypeVar("Rows")


class Do(NamedTuple):
    """Work that a key needs. It fails by raising, and is then tried again from a fresh read."""

    run: Callable[[], Awaitable[None]]
    state: object = None
    """If given, the key is read again afterwards, and an equal state counts as a failure."""
    left_at_rest: Callable[[], bool] = lambda: False
    """Asked after the work. True spares that read, since the key is known to need nothing more."""


class Controller(Protocol):
    async def examine(self, key: str) -> Rest | Later | Do:
        """Read the key's rows afresh, and say what it needs. Calls for one key never overlap."""


@dataclass
class ControllerRunner(Generic[Rows]):
    """Runs a controller on an engine of its own, which never gives up and is shown in status."""

    name: str
    what: str
    controller: Controller
    trigger_due_keys: Callable[[Rows], Awaitable[None]]
    ready: Callable[[], Awaitable[None]]
    gate: Gate
    tasks: TaskGroup
    now: Callable[[], datetime]

    def __post_init__(self) -> None:
        self.engine: Engine[bool] = Engine(self, _POLICY, self.gate, self.tasks, self.now)
        self._exhausted: set[str] = set()
        """The keys that have used up a budget since they last worked."""
        self._sweep_error: str | None = None
        self._newest_listing: Rows | None = None
        self._shared_sweep = SharedCall(self._sweep_newest)
        """All the sweeps that are asked for while one runs become a single next sweep."""

    async def examine(self, key: str) -> Finding[bool]:
        need = await self.controller.examine(key)
        if not isinstance(need, Do):
            return Finding(None, need, False)
        act = Act(need.run, bound=False)
        if need.state is None:
            return Finding(None, act, False, if_at_rest=lambda: True)  # No read need follow.
        at_rest = need.left_at_rest
        return Finding(None, act, False, state=need.state, if_at_rest=lambda: at_rest() or None)

    async def sweep(self, listing: Rows) -> None:
        """Run the feature's sweep. A failure is not raised, but shown in status until one works."""
        self._newest_listing = listing
        with contextlib.suppress(Fenced), self.gate.admit("a sweep"), self.gate.waiting():
            await self._shared_sweep()

    async def _sweep_newest(self) -> None:
        if (listing := self._newest_listing) is not None:
            try:
                await self.trigger_due_keys(listing)
            except Exception as error:
                self._sweep_error = describe(error)
                log.warning(f"cannot sweep the {self.name}", error=self._sweep_error)
            else:
                self._sweep_error = None

    def status(self) -> ControllerStatus:
        ledger = self.engine.ledger
        troubles = [trouble for trouble in ledger.snapshot() if ledger.unresolved(trouble.key)]
        state = ReconciliationState.RETRY_WAIT if troubles else ReconciliationState.IDLE
        if self._sweep_error or any(trouble.key in self._exhausted for trouble in troubles):
            state = ReconciliationState.FAILED
        failures = [
            Failure(
                alias=trouble.key,
                attempts=trouble.attempts,
                max_attempts=_POLICY.max_attempts,
                disposition=trouble.disposition,
                last_error=trouble.last_error,
                reason=trouble.reason,
                next_retry_at=trouble.next_retry_at,
            )
            for trouble in troubles
        ]
        return ControllerStatus(
            name=self.name, state=state, failures=failures, sweep_error=self._sweep_error
        )

    def refuse_other_incarnation(self, key: str) -> Refuse:
        raise AssertionError(f"{key} is bound to no incarnation")

    def on_trouble(self, trouble: Trouble[bool]) -> None:
        if trouble.disposition is Disposition.RETRY_EXHAUSTED:
            self._exhausted.add(trouble.key)
        if trouble.recovered_at is not None:
            self._exhausted.discard(trouble.key)
            self.engine.ledger.forget_recovered()
        elif trouble.next_retry_at is not None:
            log.warning(f"cannot {self.what}", key=trouble.key, error=trouble.last_error)


def status_of_all(runners: Iterable[ControllerRunner[Rows]]) -> ControllerStatus:
    """Return one status for a feature's runners, which have the same name."""
    parts = [runner.status() for runner in runners]
    worst = min(parts, key=lambda part: list(ReconciliationState).index(part.state))
    return ControllerStatus(
        name=worst.name,
        state=worst.state,
        failures=[failure for part in parts for failure in part.failures],
        sweep_error=next((part.sweep_error for part in parts if part.sweep_error), None),
    )
