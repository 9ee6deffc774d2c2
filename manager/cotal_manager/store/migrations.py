"""Changes to what a store holds, each made once, whichever managers race or die.

A migration reads, and returns the writes that are still missing, each a CAS. So two managers cannot
both make one, and whoever comes after a crash makes only the rest. Its end is one more CAS, of a
row that no release ever writes again.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from cotal_manager.log import log
from cotal_manager.store.rows import Migrated, Store
from cotal_manager.store.table import retry_on_conflict


class MigrationStep(NamedTuple):
    what: str
    write: Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class Migration:
    id: str
    """An id is never changed, and never used for another migration."""
    plan: Callable[[Store], Awaitable[list[MigrationStep]]]


async def pending(store: Store, known: Sequence[Migration]) -> list[Migration]:
    """Return the migrations that have no row. Even an unreadable row means that one is done."""
    return [m for m in known if (await store.migrations.read(m.id)).row is None]


async def migrate(store: Store, by: str, known: Sequence[Migration]) -> None:
    store = Store(store.bucket)  # A new one has no lease to wait for, which comes only later.
    for migration in known:
        await retry_on_conflict("the store", partial(_finish, store, by, migration))


async def _finish(store: Store, by: str, migration: Migration) -> None:
    done, revision = await store.migrations.read(migration.id)
    if done is None:
        for step in await migration.plan(store):
            await step.write()
        await store.migrations.write(migration.id, Migrated(at=datetime.now(UTC), by=by), revision)
        log.info("migrated the store", migration=migration.id)
