"""Builds the engine, the sweeper and their helpers, and says in status how they are doing."""

from collections.abc import Awaitable, Callable
from datetime import timedelta

import anyio
from anyio.abc import TaskGroup

from cotal.models.status import Controller as ControllerStatus
from cotal.models.status import (
    Disposition,
    Failure,
    Reconciliation,
    ReconciliationState,
    Sweep,
    SweepKind,
)
from cotal_manager.alarms import Alarms
from cotal_manager.concurrency import Wakeup, start_task
from cotal_manager.hosts.peers import Peers
from cotal_manager.lifecycle.planner import Planner
from cotal_manager.reconcile import refill
from cotal_manager.reconcile.executor import PlanExecutor
from cotal_manager.reconcile.launching.readiness import Readiness
from cotal_manager.reconcile.launching.scheduler import LaunchScheduler
from cotal_manager.reconcile.multihost.reader import FleetReader
from cotal_manager.reconcile.multihost.rebuilder import RowRebuilder
from cotal_manager.reconcile.multihost.remote_status import RemoteStatusCache
from cotal_manager.reconcile.ports import Ports
from cotal_manager.reconcile.snapshot import Snapshot
from cotal_manager.reconcile.sweep import Sweeper
from cotal_manager.redrive.controller import Controller, ControllerRunner
from cotal_manager.redrive.engine import Engine
from cotal_manager.redrive.gate import Gate
from cotal_manager.redrive.policy import RetryBudget
from cotal_manager.store.listing import AliasListing

_BETWEEN_SWEEPS_S = 0.25


class Reconciler:
    def __init__(
        self,
        ports: Ports,
        gate: Gate,
        tasks: TaskGroup,
        policy: RetryBudget,
        *,
        retention_s: float,
        sweep_concurrency: int,
    ) -> None:
        self.ports = ports
        self.gate = gate
        self._tasks = tasks
        planner = Planner(ports.instance, timedelta(seconds=retention_s))
        self.peers = peers = Peers(ports.transport, ports.directory, tasks)
        self.remote = remote = RemoteStatusCache(peers)
        self.readiness = Readiness(ports.seats, remote, lambda alias: self.engine.trigger(alias))
        self.reader = FleetReader(ports, peers, remote, self.readiness)
        self.scheduler = LaunchScheduler(ports, peers, self.readiness, self.reader)
        self.executor = PlanExecutor(
            ports,
            planner,
            peers,
            self.readiness,
            self.scheduler,
            remote.tick,
            policy.max_attempts,
            Alarms(tasks),
        )
        self.engine: Engine[Snapshot] = Engine(
            self.executor,
            policy,
            gate,
            tasks,
            ports.now,
            ports.metrics.count_attempt,
            self.executor.is_ready,
        )
        self.sweeper = Sweeper(
            ports, planner, self.engine, self.readiness, gate, tasks, remote.tick, sweep_concurrency
        )
        self._rebuilder = RowRebuilder(ports, peers, self.engine)
        self._refiller = refill.BudgetRefiller(ports, self.engine)
        self.executor.on_failure = self._refiller.wake

    def runner(
        self,
        name: str,
        what: str,
        controller: Controller,
        sweep: Callable[[AliasListing], Awaitable[None]],
        *,
        needs_keeper: bool = False,
    ) -> ControllerRunner[AliasListing]:
        """Return a runner for a feature's controller. It examines nothing without the lease.

        Status shows it under `name`, and `what` completes "cannot" in the log. `sweep` triggers
        each key that seems to need work.
        """

        async def ready() -> None:
            await self.ports.lease.wait_until_held()
            if needs_keeper:
                await self.ports.seats.wait_until_adopted()

        runs_on = self.gate, self._tasks, self.ports.now
        return ControllerRunner(name, what, controller, sweep, ready, *runs_on)

    async def watch_hosts(self) -> None:
        directory = self.ports.directory
        hosts_changed = Wakeup()
        directory.on_change = hosts_changed.set
        async with anyio.create_task_group() as tasks:
            start_task(tasks, "read the hosts' leases", directory.run)
            start_task(tasks, "watch agents on other hosts", self.reader.run)
            start_task(tasks, "rebuild lost rows", self._rebuilder.run)
            start_task(tasks, "refill retry budgets", self._refiller.run)
            excused = directory.given_up_servers()
            while True:
                await hosts_changed.wait()
                before, excused = excused, directory.given_up_servers()
                if excused - before:
                    self._refiller.refill(refill.SERVER_REASONS)
                if self.ports.revoker.has_several_servers:
                    self.ports.revoker.recheck()  # A host's server comes and goes with it.
                self._rebuilder.wake()
                self.reader.wake()
                # Whose turn it is has changed, and so may what fits where.
                if directory.hosts.peers or self.engine.ledger.snapshot():
                    self.sweeper.start(SweepKind.PERIODIC)
                await anyio.sleep(_BETWEEN_SWEEPS_S)

    def on_adopted(self) -> None:
        self.readiness.keeper_changed()
        self._refiller.refill(refill.KEEPER_REASONS)
        self.sweeper.on_adopted()

    def on_lease_regained(self) -> None:
        self._refiller.refill(refill.STORE_REASONS)
        self.sweeper.start(SweepKind.PERIODIC)

    def controllers(self) -> list[ControllerStatus]:
        return [feature.status() for feature in self.ports.features if feature.status]

    def own_failure(self, alias: str) -> Failure | None:
        """Return the alias's failure on this host, or None if it has none or has recovered."""
        trouble = self.engine.ledger.unresolved(alias)
        return None if trouble is None else self.executor.report(trouble)

    def failure(self, alias: str) -> Failure | None:
        """Return the alias's failure as last heard from the host that drives it."""
        return self.remote.failure(alias) if self.remote.report(alias) else self.own_failure(alias)

    def waiting(self, alias: str) -> str | None:
        """Return a note on what the alias's launch waits for, from the host that drives it."""
        if self.remote.report(alias):
            return self.remote.waiting(alias)
        return self.scheduler.why_waiting(alias)

    def rearm_unless_bound(self, alias: str) -> None:
        """Refill a budget that went on reads or launches, since a new command is other work."""
        trouble = self.engine.ledger.unresolved(alias)
        if trouble is not None and trouble.bound_to is None:
            self.engine.rearm(alias)

    def reconciliation(self) -> Reconciliation:
        failures = [self.executor.report(trouble) for trouble in self.engine.ledger.snapshot()]
        last = self.sweeper.last
        state = _state_of({f.disposition for f in failures}, last, bool(self.sweeper.running))
        return Reconciliation(state=state, last_sweep=last, failures=failures)


def _state_of(present: set[Disposition], last: Sweep | None, sweeping: bool) -> ReconciliationState:
    if any(disposition.needs_operator for disposition in present) or (last and last.error):
        return ReconciliationState.FAILED
    if Disposition.RETRYING in present:
        return ReconciliationState.RETRYING
    if Disposition.RETRY_SCHEDULED in present:
        return ReconciliationState.RETRY_WAIT
    if sweeping:
        return ReconciliationState.RUNNING
    return ReconciliationState.RECOVERED if present else ReconciliationState.IDLE
