"""Writing tasks' rows, and the one step that involves more than one of them: taking a task.

Scopes can clash between tasks, which no compare-and-set of one task can prevent. So a claim is
first reserved on the board, by a write that fails if another was reserved since the tasks were
read, and is then put on its task. Whoever finds a reservation not yet on its task puts it there.
"""

from collections.abc import Callable
from datetime import datetime
from functools import partial

import anyio

from cotal.errors import Code, CotalError
from cotal_manager.concurrency import Broadcast, SharedCall
from cotal_manager.features.tasks import rules
from cotal_manager.features.tasks.index import Backlog, TaskIndex
from cotal_manager.features.tasks.rows import (
    BOARD,
    BOARD_KEY,
    TASKS,
    Board,
    Claim,
    Reservation,
    TaskRow,
)
from cotal_manager.lifecycle.rows import Slot, Unreadable
from cotal_manager.reconcile.ports import Ports
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.table import retry_on_conflict

MAX_CLAIMS = 2000


Change = Callable[[TaskRow], TaskRow | None]
Choice = Callable[[Backlog, datetime], tuple[TaskRow, Claim | None] | None]
"""Returns a task and its new claim, a task and None for a repeated request, or None."""


def no_such_task(name: str) -> CotalError:
    return CotalError(Code.NOT_FOUND, f"there is no task {name}", "see `cotal task ls --all`")


class TaskWriter:
    def __init__(self, ports: Ports) -> None:
        self._ports = ports
        self._tasks = ports.store.table(TASKS)
        self._board_lock = anyio.Lock()
        """With it, a write of the board can lose a race only to another manager."""
        self._board = SharedCall(partial(ports.store.table(BOARD).read, BOARD_KEY))
        self.index = TaskIndex(self._tasks)
        self.written = Broadcast()
        """Notified when this manager has written a task."""

    async def create(self, task: TaskRow) -> None:
        await self._tasks.write(task.id, task, 0)
        self.written.notify()

    async def read(self, name: str) -> TaskRow:
        return _existing(name, (await self._tasks.read(name)).row)

    async def change(self, name: str, change: Change) -> TaskRow:
        """Return the row as it is afterwards. After a lost race, `change` is called again."""
        before, after = await self._tasks.update(name, lambda row: change(_existing(name, row)))
        if after is not None:
            self.written.notify()
        return after or _existing(name, before)

    async def take(self, choose: Choice, is_void: Callable[[Claim], bool]) -> TaskRow | None:
        """Claim what `choose` picks, and return its row.

        Void and lapsed claims are first ended by a write, since another host's clock may differ.
        """

        async def attempt() -> TaskRow | None:
            board, revision = await self._board()
            backlog, now = await self.index.read(), self._ports.now()
            if await self._settle_claims(board, backlog, is_void, now):
                raise Conflict(BOARD_KEY)  # What was read is out of date now.
            task, claim = choose(backlog, now) or (None, None)
            if task is None or claim is None:
                return task
            new = Reservation(task=task.id, follows=task.write_id, claim=claim)
            await self._reserve(new, backlog, revision)
            after = await self._complete(new)
            if after is None or after.claim != claim:
                raise Conflict(task.id)
            return after

        async with self._board_lock:
            return await retry_on_conflict("the board", attempt)

    async def _settle_claims(
        self,
        board: Board | Unreadable | None,
        backlog: Backlog,
        is_void: Callable[[Claim], bool],
        now: datetime,
    ) -> bool:
        """Complete pending reservations, and end dead claims. Return True if there were any."""
        pending = []
        for reservation in board.reservations if isinstance(board, Board) else ():
            task = backlog.tasks.get(reservation.task)
            if task is not None and task.write_id == reservation.follows:
                pending.append(reservation)
        for reservation in pending:
            await self._complete(reservation)
        claims = {name: task.claim for name, task in backlog.held.items() if task.claim}
        dead = {name: c for name, c in claims.items() if is_void(c) or rules.has_lapsed(c, now)}
        for name, claim in dead.items():
            await self.change_if_there(name, partial(rules.dropped, claim=claim))
        return bool(pending or dead)

    async def _reserve(self, new: Reservation, backlog: Backlog, revision: int) -> None:
        """Write the board. Nothing is pending now, so it keeps only `new` and the held tasks."""
        if len(backlog.held) >= MAX_CLAIMS and new.task not in backlog.held:
            raise CotalError(Code.REFUSED, f"{MAX_CLAIMS} tasks are held", "finish some first")
        held = [
            Reservation(task=name, follows="-", claim=task.claim)
            for name, task in backlog.held.items()
            if task.claim is not None
        ]
        board = Board(reservations=[*held, new])
        await self._ports.store.table(BOARD).write(BOARD_KEY, board, revision)

    async def _complete(self, reservation: Reservation) -> TaskRow | None:
        def put_on(task: TaskRow) -> TaskRow | None:
            due = task.write_id == reservation.follows
            return rules.taken(task, reservation.claim) if due else None

        return await self.change_if_there(reservation.task, put_on)

    async def change_if_there(self, name: str, change: Change) -> TaskRow | None:
        if not isinstance((await self._tasks.read(name)).row, TaskRow):
            return None
        return await self.change(name, change)

    async def reservations_of(self, alias: str) -> list[Reservation]:
        """Return the reservations that cover the agent's claims. Concurrent calls share a read."""
        board, _ = await self._board()
        every = board.reservations if isinstance(board, Board) else ()
        return [reservation for reservation in every if reservation.claim.alias == alias]

    async def release(self, alias: str, is_over: Callable[[Claim], bool]) -> None:
        def release(task: TaskRow) -> TaskRow | None:
            over = task.claim is not None and task.claim.alias == alias and is_over(task.claim)
            return rules.dropped(task, task.claim) if task.claim and over else None

        for reservation in await self.reservations_of(alias):
            if is_over(reservation.claim):
                await self._complete(reservation)
                await self.change_if_there(reservation.task, release)

    async def release_lifecycle(self, slot: Slot) -> None:
        if slot.job is None:
            await self.release(slot.alias, lambda c: c.lifecycle_uid == slot.lifecycle_uid)


def _existing(name: str, row: TaskRow | Unreadable | None) -> TaskRow:
    if isinstance(row, Unreadable):
        what = row.describe(f"the row of {name}")
        raise CotalError(Code.FAILED, what, row.remedy("add the task anew"), row.reason)
    if row is None:
        raise no_such_task(name)
    return row
