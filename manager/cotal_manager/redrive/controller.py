"""A feature's own engine. Its attempts are bound to no incarnation, and it never gives up."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import datetime
from typing import Generic, TypeVar

from anyio.abc import TaskGroup

from cotal.models.status import Controller, Disposition, Failure, ReconciliationState
from cotal_manager.concurrency import SharedCall
from cotal_manager.log import describe, log
from cotal_manager.redrive.engine import Engine
from cotal_manager.redrive.findings import Finding, Refuse, Trouble
from cotal_manager.redrive.gate import Fenced, Gate
from cotal_manager.redrive.policy import RetryBudget

_POLICY = RetryBudget((0.25, 1, 5), rearm_after_s=10)
"""Only the store makes it fail, and no operator should have to say when that is back."""


Rows = TypeVar("Rows")


class Chore(ABC, Generic[Rows]):
    def __init__(
        self, name: str, what: str, gate: Gate, tasks: TaskGroup, now: Callable[[], datetime]
    ) -> None:
        """Status shows it under `name`. `what` completes "cannot" in the log."""
        self._name = name
        self._what = what
        self._gate = gate
        self._engine: Engine[bool] = Engine(self, _POLICY, gate, tasks, now)
        self._exhausted: set[str] = set()
        """The keys that have used up a budget since they last worked."""
        self._sweep_error: str | None = None
        self._newest_listing: Rows | None = None
        self._shared_sweep = SharedCall(self._sweep_newest)
        """While one is slow, those that are asked for meanwhile become one."""

    @abstractmethod
    async def ready(self) -> None: ...

    @abstractmethod
    async def examine(self, key: str) -> Finding[bool]: ...

    @abstractmethod
    async def _sweep(self, listing: Rows, /) -> None:
        """Trigger each key that seems to need work."""

    async def sweep(self, listing: Rows) -> None:
        """Its failure is this feature's alone, and stays in status until a sweep works."""
        self._newest_listing = listing
        with contextlib.suppress(Fenced), self._gate.admit("a sweep"), self._gate.waiting():
            await self._shared_sweep()

    async def _sweep_newest(self) -> None:
        if (listing := self._newest_listing) is not None:
            try:
                await self._sweep(listing)
            except Exception as error:
                self._sweep_error = describe(error)
                log.warning(f"cannot sweep the {self._name}", error=self._sweep_error)
            else:
                self._sweep_error = None

    def status(self) -> Controller:
        ledger = self._engine.ledger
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
        return Controller(
            name=self._name, state=state, failures=failures, sweep_error=self._sweep_error
        )

    def crossed(self, key: str) -> Refuse:
        raise AssertionError(f"{key} is bound to no incarnation")

    def on_trouble(self, trouble: Trouble[bool]) -> None:
        if trouble.disposition is Disposition.RETRY_EXHAUSTED:
            self._exhausted.add(trouble.key)
        if trouble.recovered_at is not None:
            self._exhausted.discard(trouble.key)
            self._engine.ledger.forget_recovered()
        elif trouble.next_retry_at is not None:
            log.warning(f"cannot {self._what}", key=trouble.key, error=trouble.last_error)
