"""A view of every task, which decodes a row only when its bytes have changed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from anyio.lowlevel import checkpoint

from cotal_manager.concurrency import SharedCall
from cotal_manager.features.tasks.rows import TaskRow
from cotal_manager.features.tasks.rules import CLOSED
from cotal_manager.store.listing import changed
from cotal_manager.store.table import Table

_DECODES_PER_TURN = 200


@dataclass(frozen=True)
class Backlog:
    """All tasks, no older than the call that read them. The object is reused until one changes."""

    tasks: dict[str, TaskRow] = field(default_factory=dict)
    unfinished: list[str] = field(default_factory=list)
    """The ids of the tasks that are neither done nor cancelled, oldest first."""
    held: dict[str, TaskRow] = field(default_factory=dict)


class TaskIndex:
    def __init__(self, table: Table[TaskRow]) -> None:
        self._table = table
        self._bytes: Mapping[str, bytes] = {}
        self._last = Backlog()
        self.read = SharedCall(self._read)

    async def _read(self) -> Backlog:
        stored = await self._table.scan_bytes()
        last = self._last
        if not (news := changed(self._bytes, stored)):
            return last
        tasks, held = dict(last.tasks), dict(last.held)
        unfinished = [name for name in last.unfinished if name not in news]
        for count, name in enumerate(news, 1):
            tasks.pop(name, None)
            held.pop(name, None)
            row = self._table.decode(name, stored[name]) if name in stored else None
            if isinstance(row, TaskRow) and row.id == name:
                tasks[name] = row
                held |= {name: row} if row.claim else {}
                unfinished += [] if row.state in CLOSED else [name]
            if count % _DECODES_PER_TURN == 0:
                await checkpoint()
        self._bytes, self._last = stored, Backlog(tasks, sorted(unfinished), held)
        return self._last
