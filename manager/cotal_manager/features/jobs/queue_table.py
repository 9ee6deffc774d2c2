"""Changing a queue's row, and waking each run whose ticket the change affects."""

from collections.abc import Callable
from weakref import WeakValueDictionary

import anyio

from cotal.errors import Code, CotalError
from cotal_manager.features.jobs.rows import QUEUES, QueueRow, is_named
from cotal_manager.lifecycle.rows import Unreadable
from cotal_manager.reconcile.ports import Ports


def no_such_queue(name: str) -> CotalError:
    remedy = f"see `cotal queue ls`, or run `cotal queue set {name} --limit N`"
    return CotalError(Code.NOT_FOUND, f"no queue is named {name}", remedy)


class QueueTable:
    def __init__(self, ports: Ports, on_ticket: Callable[[str, str], None]) -> None:
        self._table = ports.store.table(QUEUES)
        self._on_ticket = on_ticket
        self._locks = WeakValueDictionary[str, anyio.Lock]()
        """One for each queue, so that a write can lose a race only to another manager."""

    async def read(self, name: str) -> QueueRow | None:
        return _readable(name, (await self._table.read(name)).row)

    async def change(
        self, name: str, change: Callable[[QueueRow], QueueRow], default: QueueRow | None = None
    ) -> QueueRow:
        """Apply `change` to the queue's row. After a lost race it is called again."""
        sent: list[tuple[QueueRow, QueueRow]] = []
        after = QueueRow()

        def change_row(row: QueueRow | Unreadable | None) -> QueueRow | None:
            nonlocal after
            found = _readable(name, row)
            if (before := found or default) is None:
                raise no_such_queue(name)
            if (after := change(before)) == found:
                return None
            sent.append((before, after))
            return after

        async with self._locks.setdefault(name, anyio.Lock()):
            try:
                await self._table.update(name, change_row)
            finally:
                for write in sent:  # A write that went unanswered may have landed too.
                    self._wake_runs(name, *write)
        return after

    def _wake_runs(self, name: str, before: QueueRow, after: QueueRow) -> None:
        old = {ticket.run: ticket for ticket in before.tickets}
        for ticket in after.tickets:
            if (ticket.holding or ticket.ending) and ticket is not old.get(ticket.run):
                self._on_ticket(name, ticket.run)


def _readable(name: str, row: QueueRow | Unreadable | None) -> QueueRow | None:
    if isinstance(row, Unreadable):
        what = row.describe(f"the row of the queue {name}")
        remedy = row.remedy(f"run `cotal queue rm {name}`, and set it anew")
        raise CotalError(Code.FAILED, what, remedy, row.reason)
    return row or (None if is_named(name) else QueueRow())
