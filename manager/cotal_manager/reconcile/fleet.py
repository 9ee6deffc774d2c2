"""Reconciliation as one part: the engine, the sweeps, and what status says of them."""

from collections.abc import Callable
from datetime import timedelta

from anyio.abc import TaskGroup

from cotal.models.status import Disposition, Failure, Reconciliation, ReconciliationState, Sweep
from cotal_manager.lifecycle.planner import Planner
from cotal_manager.reconcile.case import Case
from cotal_manager.reconcile.ports import Ports
from cotal_manager.reconcile.readiness import Readiness
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.reconcile.sweep import Sweeper
from cotal_manager.redrive.engine import Engine
from cotal_manager.redrive.gate import Gate
from cotal_manager.redrive.policy import Policy


class Fleet:
    def __init__(
        self,
        ports: Ports,
        gate: Gate,
        tasks: TaskGroup,
        policy: Policy,
        *,
        retention_s: float,
        sweep_concurrency: int,
        on_attempt: Callable[[str], None],
        on_swept: Callable[[float], None],
    ) -> None:
        self.ports = ports
        self.gate = gate
        planner = Planner(ports.instance, timedelta(seconds=retention_s))
        self.readiness = Readiness(ports.seats, lambda alias: self.engine.trigger(alias))
        self._reconciler = Reconciler(ports, planner, self.readiness, policy.max_attempts)
        self.launcher = self._reconciler.launcher
        self.engine: Engine[Case] = Engine(
            self._reconciler, policy, gate, tasks, ports.now, on_attempt
        )
        self.sweeper = Sweeper(
            ports, planner, self.engine, self.readiness, gate, tasks, sweep_concurrency, on_swept
        )

    def on_adopted(self) -> None:
        self.readiness.keeper_changed()
        self.sweeper.on_adopted()

    def failure(self, alias: str) -> Failure | None:
        """Unless it has recovered."""
        trouble = self.engine.ledger.unresolved(alias)
        return None if trouble is None else self._reconciler.report(trouble)

    def reconciliation(self) -> Reconciliation:
        failures = [self._reconciler.report(trouble) for trouble in self.engine.ledger.snapshot()]
        last = self.sweeper.last
        state = state_of({f.disposition for f in failures}, last, bool(self.sweeper.running))
        return Reconciliation(state=state, last_sweep=last, failures=failures)


def state_of(present: set[Disposition], last: Sweep | None, sweeping: bool) -> ReconciliationState:
    """The first that applies."""
    if any(disposition.needs_operator for disposition in present) or (last and last.error):
        return ReconciliationState.FAILED
    if Disposition.RETRYING in present:
        return ReconciliationState.RETRYING
    if Disposition.RETRY_SCHEDULED in present:
        return ReconciliationState.RETRY_WAIT
    if sweeping:
        return ReconciliationState.RUNNING
    return ReconciliationState.RECOVERED if present else ReconciliationState.IDLE
