"""A fresh budget for an alias once the thing that it failed on is seen to work again.

Each failed attempt has a reason, and most reasons name something outside the alias: the store, the
keeper, the servers, the disk or another host. While any alias has such a failure, that thing is
probed once a second.

- If a probe fails and a later one works, every alias that failed on it is tried at once.
- A fault can also fall between two probes. So an alias that has used up its budget, wholly or
  partly on requests which went unanswered, gets a new one when the probe is answered. It has waited
  through all of its delays by then, so this cannot spin.

A refusal is an answer, and would be repeated, so only the first rule covers it. But a disk can be
full for less time than lies between two renewals of the lease, so the store's refusal also earns
one more budget, and no third. A cleanup command has no probe at all, and stays exhausted.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

import anyio

from cotal.errors import CotalError, Reason
from cotal.models.status import Disposition
from cotal_manager.concurrency import Wakeup
from cotal_manager.reconcile.ports import Ports
from cotal_manager.reconcile.snapshot import Snapshot
from cotal_manager.redrive.engine import Engine
from cotal_manager.redrive.findings import Trouble

STORE_REASONS = (
    Reason.STORE_UNAVAILABLE, Reason.STORE_REFUSED, Reason.STORE_DAMAGED, Reason.ROW_CHANGED,
    Reason.NO_PROGRESS, Reason.NOT_DURABLE,
)  # fmt: skip
KEEPER_REASONS = (Reason.KEEPER_UNAVAILABLE, Reason.KEEPER_REFUSED)
SERVER_REASONS = (Reason.REVOCATION_UNVERIFIED, Reason.REVOCATION_LIST_FULL)
HOST_REASONS = (Reason.SILENT_HOST, Reason.NOT_TAKEN_BY_HOST)
ROW_REASONS = (Reason.ROW_UNREADABLE, Reason.NEEDS_NEWER_RELEASE)

_REFUSALS = (
    Reason.STORE_REFUSED, Reason.STORE_DAMAGED, Reason.NO_PROGRESS, Reason.KEEPER_REFUSED,
    *ROW_REASONS,
)  # fmt: skip
_PROBE_EVERY_S = 1.0
_KEEPER_PATIENCE_S = 2.0


class _Dependency(NamedTuple):
    reasons: tuple[Reason, ...]
    works: Callable[[], Awaitable[bool]]


def is_refilled(reason: str | None) -> bool:
    """Return True if an alias that failed for this reason is tried again with no operator."""
    passing = (*STORE_REASONS, *KEEPER_REASONS, *SERVER_REASONS, *HOST_REASONS, Reason.DISK_FULL)
    return reason in passing and reason not in _REFUSALS


def _blamed(trouble: Trouble[Snapshot]) -> set[str | None]:
    """Return the trouble's last reason and, for a spent budget, each earlier passing fault."""
    spent = trouble.disposition is Disposition.RETRY_EXHAUSTED
    if not spent or trouble.reason == Reason.CLEANUP_FAILED:
        return {trouble.reason}
    return {trouble.reason, *filter(is_refilled, trouble.earlier_reasons)}


class BudgetRefiller:
    def __init__(self, ports: Ports, engine: Engine[Snapshot]) -> None:
        self._ports = ports
        self._engine = engine
        self._wakeup = Wakeup()
        self._refused_twice: set[str] = set()
        """The aliases that are on, or have used up, their second budget of the store's refusals."""

    def wake(self) -> None:
        self._wakeup.set()

    def refill(self, reasons: tuple[Reason, ...]) -> None:
        """Give a fresh budget to each alias that failed for one of these reasons."""
        for trouble in self._failed_for(reasons):
            self._engine.rearm(trouble.key)

    async def run(self) -> None:
        dependencies = (
            _Dependency((*STORE_REASONS, *HOST_REASONS), self._store_works),
            _Dependency(KEEPER_REASONS, self._keeper_works),
            _Dependency(SERVER_REASONS, self._servers_work),
            _Dependency((Reason.DISK_FULL,), self._disk_has_room),
            _Dependency(ROW_REASONS, self._rows_are_readable),
        )
        down: set[_Dependency] = set()
        while True:
            self._wakeup.clear()
            needed = [each for each in dependencies if self._failed_for(each.reasons)]
            down.intersection_update(needed)
            self._refused_twice = set(filter(self._engine.ledger.unresolved, self._refused_twice))
            if not needed:
                await self._wakeup.wait()
                continue
            for dependency in needed:
                if not await dependency.works():
                    down.add(dependency)
                elif dependency in down:
                    down.remove(dependency)
                    self.refill(dependency.reasons)
                else:
                    self._refill_exhausted(dependency.reasons)
            await anyio.sleep(_PROBE_EVERY_S)

    def _refill_exhausted(self, reasons: tuple[Reason, ...]) -> None:
        for trouble in self._failed_for(reasons):
            if trouble.disposition is not Disposition.RETRY_EXHAUSTED:
                continue
            if any(is_refilled(reason) for reason in _blamed(trouble) if reason in reasons):
                self._engine.rearm(trouble.key)
            elif trouble.reason == Reason.STORE_REFUSED and trouble.key not in self._refused_twice:
                self._refused_twice.add(trouble.key)
                self._engine.rearm(trouble.key)

    def _failed_for(self, reasons: tuple[Reason, ...]) -> list[Trouble[Snapshot]]:
        spending = (Disposition.RETRY_SCHEDULED, Disposition.RETRYING, Disposition.RETRY_EXHAUSTED)
        failed = (each for each in self._engine.ledger.snapshot() if each.disposition in spending)
        return [trouble for trouble in failed if _blamed(trouble) & set(reasons)]

    async def _store_works(self) -> bool:
        try:
            await self._ports.store.leases.read(self._ports.instance)
        except CotalError:
            return False
        return self._ports.lease.held

    async def _keeper_works(self) -> bool:
        seats = self._ports.seats
        return seats.problem is None and await seats.confirm(_KEEPER_PATIENCE_S)

    async def _servers_work(self) -> bool:
        return self._ports.revoker.problem is None

    async def _disk_has_room(self) -> bool:
        return self._ports.disk_problem() is None

    async def _rows_are_readable(self) -> bool:
        return not self._ports.store.unreadable()
