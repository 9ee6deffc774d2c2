"""A view of every task, which decodes a row only when its bytes have changed."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from anyio.lowlevel import checkpoint

from cotal.models.tasks import State, Verdict
from cotal_manager.concurrency import SharedCall
from cotal_manager.features.tasks.rows import CLOSED, TaskRow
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
    disputed: dict[str, str] = field(default_factory=dict)
    """For each row that says that some work is sent back, this has the id of that work."""

    @cached_property
    def in_doubt(self) -> dict[str, str]:
        """Map work that is sent back, and each done task that builds on it, to that work's id."""
        found = {work: work for work in self.disputed.values()}
        followers = defaultdict(list)
        for task in self.tasks.values() if found else ():
            for earlier in task.predecessors if task.state is State.DONE else ():
                followers[earlier].append(task.id)
        to_visit = list(found)
        for earlier in to_visit:
            new = [name for name in followers[earlier] if name not in found]
            found |= dict.fromkeys(new, found[earlier])
            to_visit += new
        return found


class TaskIndex:
    def __init__(self, table: Table[TaskRow]) -> None:
        self._table = table
        self._bytes: Mapping[str, bytes] = {}
        self.last = Backlog()
        self.read = SharedCall(self._read)

    async def _read(self) -> Backlog:
        stored = await self._table.scan_bytes()
        last = self.last
        if not (news := changed(self._bytes, stored)):
            return last
        tasks, held, disputed = dict(last.tasks), dict(last.held), dict(last.disputed)
        unfinished = [name for name in last.unfinished if name not in news]
        for count, name in enumerate(news, 1):
            tasks.pop(name, None)
            held.pop(name, None)
            disputed.pop(name, None)
            row = self._table.decode(name, stored[name]) if name in stored else None
            if isinstance(row, TaskRow) and row.id == name:
                tasks[name] = row
                held |= {name: row} if row.claim else {}
                disputed |= {name: work} if (work := _work_sent_back(row)) else {}
                unfinished += [] if row.state in CLOSED else [name]
            if count % _DECODES_PER_TURN == 0:
                await checkpoint()
        self._bytes, self.last = stored, Backlog(tasks, sorted(unfinished), held, disputed)
        return self.last


def _work_sent_back(row: TaskRow) -> str | None:
    """A verdict counts from its own write, though the work's row has yet to hear of it."""
    if row.unsettled and row.verdict is Verdict.CHANGES_WANTED:
        return row.review_of
    return row.id if row.sent_back else None
