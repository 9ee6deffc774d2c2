"""Changes to what a store holds, each made once, whichever managers race or die.

A migration reads, and returns the writes that are still missing, each a CAS. So two managers cannot
both make one, and whoever comes after a crash makes only the rest. Its end is one more CAS, of a
row that no release ever writes again.
"""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from cotal_manager.features.tasks.rows import BOARD_KEY, Board, Migrated
from cotal_manager.log import log
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.rows import Store


class MigrationStep(NamedTuple):
    what: str
    write: Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class Migration:
    id: str
    """Never changed, and never used again."""
    plan: Callable[[Store], Awaitable[list[MigrationStep]]]


async def _task_board(store: Store) -> list[MigrationStep]:
    board, revision = await store.board.read(BOARD_KEY)
    write = partial(store.board.write, BOARD_KEY, Board(), revision)
    return (
        [MigrationStep("create the board that puts claims in order", write)]
        if board is None
        else []
    )


MIGRATIONS = (Migration("0001-task-board", _task_board),)


async def pending(store: Store, known: Sequence[Migration] = MIGRATIONS) -> list[Migration]:
    """A row that cannot be read is still a row, so its migration is done."""
    return [m for m in known if (await store.migrations.read(m.id)).row is None]


async def migrate(store: Store, by: str, known: Sequence[Migration] = MIGRATIONS) -> list[str]:
    """In order. Returns those that this call has completed."""
    store, completed = Store(store.bucket), []  # Unguarded, since it comes before the lease.
    for migration in known:
        while (end := await store.migrations.read(migration.id)).row is None:
            with contextlib.suppress(Conflict):
                for step in await migration.plan(store):
                    await step.write()
                row = Migrated(at=datetime.now(UTC), by=by)
                await store.migrations.write(migration.id, row, end.revision)
                log.info("migrated the store", migration=migration.id)
                completed.append(migration.id)
                break
    return completed
