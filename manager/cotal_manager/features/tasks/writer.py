"""Writing tasks' rows, and the one step that needs more than one of them: taking a task.

Scopes are a matter between tasks, which no task's own CAS can cover. So a claim is first added to
the board, by a CAS that fails if any other has been added since the tasks were read, and is then
put on its task. Whoever finds a reservation that is not yet on its task puts it there.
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
"""A task and its new claim; a task alone, for a repeat; or nothing."""


def no_such_task(name: str) -> CotalError:
    return CotalError(Code.NOT_FOUND, f"there is no task {name}", "see `cotal task ls --all`")


class TaskWriter:
    def __init__(self, ports: Ports) -> None:
        self._ports = ports
        self._tasks = ports.store.table(TASKS)
        self._turn = anyio.Lock()
        """So that only other managers can make a write of the board lose."""
        self._board = SharedCall(partial(ports.store.table(BOARD).read, BOARD_KEY))
        self.index = TaskIndex(self._tasks)
        self.written = Broadcast()
        """Notified when this manager has written a task."""

    async def create(self, task: TaskRow) -> None:
        await self._tasks.write(task.id, task, 0)
        self.written.notify()

    async def change(self, name: str, change: Change) -> TaskRow:
        """Return the row as it is afterwards. After a lost race, `change` is called again."""
        before, after = await self._tasks.update(name, lambda row: change(_existing(name, row)))
        if after is not None:
            self.written.notify()
        return after or _existing(name, before)

    async def take(self, choose: Choice, is_void: Callable[[Claim], bool]) -> TaskRow | None:
        """Void and lapsed claims are ended first, by a write: another host's clock may differ."""

        async def attempt() -> TaskRow | None:
            board, revision = await self._board()
            backlog, now = await self.index.read(), self._ports.now()
            if await self._clear_the_way(board, backlog, is_void, now):
                raise Conflict(BOARD_KEY)  # What was read is out of date now.
            task, claim = choose(backlog, now) or (None, None)
            if task is None or claim is None:
                return task
            new = Reservation(task=task.id, follows=task.write_id, claim=claim)
            await self._reserve(new, backlog, revision)
            if (after := await self._put_on(new)) is None or after.claim != claim:
                raise Conflict(task.id)
            return after

        async with self._turn:
            return await retry_on_conflict("the board", attempt)

    async def _clear_the_way(
        self,
        board: Board | Unreadable | None,
        backlog: Backlog,
        is_void: Callable[[Claim], bool],
        now: datetime,
    ) -> bool:
        """Whether there was anything in it."""
        pending = [
            reservation
            for reservation in (board.reservations if isinstance(board, Board) else ())
            if (task := backlog.tasks.get(reservation.task))
            and task.write_id == reservation.follows
        ]
        for reservation in pending:
            await self._put_on(reservation)
        void = [
            (n, t.claim)
            for n, t in backlog.held.items()
            if t.claim and (is_void(t.claim) or rules.has_lapsed(t.claim, now))
        ]
        for name, claim in void:
            await self.drop(name, claim)
        return bool(pending or void)

    async def _reserve(self, new: Reservation, backlog: Backlog, revision: int) -> None:
        """None is pending, so the tasks that are held are all that the board need keep."""
        if len(backlog.held) >= MAX_CLAIMS and new.task not in backlog.held:
            raise CotalError(Code.REFUSED, f"{MAX_CLAIMS} tasks are held", "finish some first")
        held = [
            Reservation(task=name, follows="-", claim=task.claim)
            for name, task in backlog.held.items()
            if task.claim is not None
        ]
        await self._ports.store.table(BOARD).write(
            BOARD_KEY, Board(reservations=[*held, new]), revision
        )

    async def _put_on(self, reservation: Reservation) -> TaskRow | None:
        def put_on(task: TaskRow) -> TaskRow | None:
            due = task.write_id == reservation.follows
            return rules.taken(task, reservation.claim) if due else None

        return await self.change_if_there(reservation.task, put_on)

    async def drop(self, name: str, claim: Claim) -> None:
        await self.change_if_there(name, partial(rules.dropped, claim=claim))

    async def change_if_there(self, name: str, change: Change) -> TaskRow | None:
        if not isinstance((await self._tasks.read(name)).row, TaskRow):
            return None
        return await self.change(name, change)

    async def reservations_of(self, alias: str) -> list[Reservation]:
        """They cover every claim that it has. Retirements that come together share the read."""
        board, _ = await self._board()
        every = board.reservations if isinstance(board, Board) else ()
        return [reservation for reservation in every if reservation.claim.alias == alias]

    async def release(self, alias: str, is_over: Callable[[Claim], bool]) -> None:
        def release(task: TaskRow) -> TaskRow | None:
            over = task.claim is not None and task.claim.alias == alias and is_over(task.claim)
            return rules.dropped(task, task.claim) if task.claim and over else None

        for reservation in await self.reservations_of(alias):
            if is_over(reservation.claim):
                await self._put_on(reservation)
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
