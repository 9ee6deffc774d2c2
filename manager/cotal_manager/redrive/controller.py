"""A feature's own loop. The feature writes one method, and a `ControllerRunner` does the rest."""

import contextlib
from collections.abc import Awaitable, Callable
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
"""Only the store makes it fail, and no operator should have to say when that is back."""


Rows = TypeVar("Rows")


class Do(NamedTuple):
    """Work that a key needs. It fails by raising, and is then tried again from a fresh read."""

    run: Callable[[], Awaitable[None]]
    state: object = None
    """If given, the key is read again afterwards, and an equal state counts as a failure."""


class Controller(Protocol):
    async def examine(self, key: str) -> Rest | Later | Do:
        """Read the key's rows afresh, and say what it needs. Calls for one key never overlap."""


class ControllerRunner(Generic[Rows]):
    """Runs a controller on an engine of its own, which never gives up and is shown in status."""

    def __init__(
        self,
        name: str,
        what: str,
        controller: Controller,
        sweep: Callable[[Rows], Awaitable[None]],
        ready: Callable[[], Awaitable[None]],
        gate: Gate,
        tasks: TaskGroup,
        now: Callable[[], datetime],
    ) -> None:
        self._name = name
        self._what = what
        self._controller = controller
        self._sweep = sweep
        self.ready = ready
        self._gate = gate
        self.engine: Engine[bool] = Engine(self, _POLICY, gate, tasks, now)
        self._exhausted: set[str] = set()
        """The keys that have used up a budget since they last worked."""
        self._sweep_error: str | None = None
        self._newest_listing: Rows | None = None
        self._shared_sweep = SharedCall(self._sweep_newest)
        """While one is slow, those that are asked for meanwhile become one."""

    async def examine(self, key: str) -> Finding[bool]:
        need = await self._controller.examine(key)
        if not isinstance(need, Do):
            return Finding(None, need, False)
        is_last = need.state is None
        return Finding(None, Act(need.run, bound=False), False, lambda: is_last or None, need.state)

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
            name=self._name, state=state, failures=failures, sweep_error=self._sweep_error
        )

    def crossed(self, key: str) -> Refuse:
        raise AssertionError(f"{key} is bound to no incarnation")

    def on_trouble(self, trouble: Trouble[bool]) -> None:
        if trouble.disposition is Disposition.RETRY_EXHAUSTED:
            self._exhausted.add(trouble.key)
        if trouble.recovered_at is not None:
            self._exhausted.discard(trouble.key)
            self.engine.ledger.forget_recovered()
        elif trouble.next_retry_at is not None:
            log.warning(f"cannot {self._what}", key=trouble.key, error=trouble.last_error)
