"""Changing a queue's row, and telling each run whose ticket that has changed."""

from collections.abc import Callable
from weakref import WeakValueDictionary

import anyio

from cotal.errors import Code, CotalError
from cotal_manager.features.jobs.rows import NO_QUEUE, QueueRow
from cotal_manager.lifecycle.rows import Unreadable
from cotal_manager.reconcile.ports import Ports
from cotal_manager.store.bucket import Conflict

_MAX_WRITES = 50


def no_such_queue(name: str) -> CotalError:
    remedy = f"see `cotal queue ls`, or run `cotal queue set {name} --limit N`"
    return CotalError(Code.NOT_FOUND, f"no queue is named {name}", remedy)


class QueueTable:
    def __init__(self, ports: Ports, on_ticket: Callable[[str, str], None]) -> None:
        self._ports = ports
        self._on_ticket = on_ticket
        self._turns = WeakValueDictionary[str, anyio.Lock]()
        """So that only other managers can make a write lose."""

    async def read(self, name: str) -> tuple[QueueRow | None, int]:
        row, revision = await self._ports.store.queues.read(name)
        if isinstance(row, Unreadable):
            what = row.describe(f"the row of the queue {name}")
            remedy = row.remedy(f"run `cotal queue rm {name}`, and set it anew")
            raise CotalError(Code.FAILED, what, remedy, row.reason)
        return row or (QueueRow() if name == NO_QUEUE else None), revision

    async def change(
        self, name: str, change: Callable[[QueueRow], QueueRow], default: QueueRow | None = None
    ) -> QueueRow:
        """`change` may be called again, on a newer row."""
        async with self._turns.setdefault(name, anyio.Lock()):
            for _ in range(_MAX_WRITES):
                found, revision = await self.read(name)
                if (before := found or default) is None:
                    raise no_such_queue(name)
                if (after := change(before)) == found:
                    return after
                try:
                    await self._ports.store.queues.write(name, after, revision)
                except Conflict:
                    continue
                finally:
                    # Also if it went unanswered: it may have landed.
                    self._tell(name, before, after)
                return after
        raise CotalError(
            Code.CONFLICT, f"other writers keep changing the queue {name}", "try again"
        )

    def _tell(self, name: str, before: QueueRow, after: QueueRow) -> None:
        old = {ticket.run: ticket for ticket in before.tickets}
        for ticket in after.tickets:
            if (ticket.holding or ticket.ending) and ticket is not old.get(ticket.run):
                self._on_ticket(name, ticket.run)
