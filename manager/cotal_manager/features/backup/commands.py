"""`backup` and `restore`. A restore only adds: no row that the store has is replaced."""

import base64
import contextlib
import zlib
from typing import TypeVar

from pydantic import Field, ValidationError

from cotal.errors import Code, CotalError
from cotal.home import BACKED_UP, Home
from cotal.models.base import Alias, Wire
from cotal.models.hosts import MAX_BACKUP_BYTES, Backup, Restored, RestoreInput
from cotal.models.messages import Empty
from cotal_manager.features.history.journal import Journal
from cotal_manager.features.jobs.rows import NO_QUEUE, QueueRow
from cotal_manager.features.tasks.rows import TaskRow
from cotal_manager.lifecycle.rows import ReplicaSet, Row, Slot, Spec, Unreadable
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes
from cotal_manager.service.requester import asked
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.rows import Registry
from cotal_manager.store.table import Table
from cotal_manager.trust.revoker import Revoker

R = TypeVar("R", bound=Row)

MAX_UNPACKED_BYTES = 256 * 1024 * 1024


class _Rows(Wire):
    fleet: str
    """The public key of its control account."""
    specs: dict[Alias, Spec]
    slots: dict[Alias, Slot]
    sets: dict[Alias, ReplicaSet]
    queues: dict[Alias, QueueRow] = Field(default_factory=dict)
    """Only their bounds. A job that came back from a backup would run again."""
    tasks: dict[str, TaskRow] = Field(default_factory=dict)
    """With no claims."""
    registry: Registry
    revoked: dict[str, dict[str, int]]


class BackupCommands:
    def __init__(
        self,
        home: Home,
        reconciler: Reconciler,
        account: str,
        revokers: dict[str, Revoker],
        journal: Journal,
    ) -> None:
        self._journal = journal
        self._home = home
        self._reconciler = reconciler
        self._store = reconciler.ports.store
        self._registry = reconciler.ports.directory.registry
        self._account = account
        self._revokers = revokers

    async def backup(self, _: Empty) -> Backup:
        store, left_out = self._store, list[str]()
        # Slots first, so that no spec is older than its slot.
        rows = _Rows(
            fleet=self._account,
            slots={
                a: row for a, row in (await _readable(store.slots, left_out)).items() if not row.job
            },
            specs={
                a: row for a, row in (await _readable(store.specs, left_out)).items() if not row.job
            },
            queues={
                name: row.model_copy(update={"tickets": []})
                for name, row in (await _readable(store.queues, left_out)).items()
                if name != NO_QUEUE
            },
            tasks={
                name: row.model_copy(update={"claim": None})
                for name, row in (await _readable(store.tasks, left_out)).items()
            },
            sets=await _readable(store.sets, left_out),
            registry=await self._registry.read(),
            revoked={book: await revoker.read() for book, revoker in self._revokers.items()},
        )
        # For these, the backup has this home's copies.
        for table in (store.registry, store.revocations):
            left_out += (error.key for error in table.unreadable())
        packed = base64.b64encode(zlib.compress(rows.encode())).decode()
        if len(packed) > MAX_BACKUP_BYTES - 1024:
            what = f"the rows, compressed, pass the limit of {MAX_BACKUP_BYTES >> 20} MiB"
            raise CotalError(Code.TOO_LARGE, what, "keep large values in `envFile`, not in `env`")
        paths = {name: self._home.root / name for name in BACKED_UP}
        files = {name: path.read_text() for name, path in paths.items() if path.exists()}
        return Backup(
            files=files, rows=packed, spec_count=len(rows.specs), left_out=sorted(left_out) or None
        )

    async def restore(self, request: RestoreInput) -> Restored:
        rows, changes = _unpack(request.rows), Changes(self._reconciler)
        await changes.wait(self._reconciler.ports.lease.wait_until_held)
        same_fleet = rows.fleet == self._account
        if same_fleet:
            await self._registry.update(lambda ours: self._registry.merged(ours, rows.registry))
            for book, actors in rows.revoked.items():
                await self._revokers[book].revoke_all({**actors})
            # Hosts may run what has come since. Nothing is launched before they have said so.
            await self._registry.declare_loss("the store was restored from a backup")
            await self._reconciler.peers.announce()
        # Another fleet's lifecycles are not ours to end, but its finished jobs have still run.
        slots = {a: slot for a, slot in rows.slots.items() if same_fleet or not slot.taken}
        outcomes = [
            *await _add(changes, self._store.slots, slots),
            *await _add(changes, self._store.sets, rows.sets),
            *await _add(changes, self._store.queues, rows.queues),
            *await _add(changes, self._store.tasks, rows.tasks),
            *await _add(changes, self._store.specs, rows.specs),
        ]
        for alias in rows.specs:
            self._reconciler.engine.trigger(alias)
        lineage = None
        with contextlib.suppress(CotalError):  # `journal verify` would then show the new rows.
            await self._journal.bootstrap("as a backup was restored", asked.get())
            lineage = (await self._journal.status()).lineage
        return Restored(written=sum(outcomes), kept=outcomes.count(False), lineage=lineage)


async def _readable(table: Table[R], left_out: list[str]) -> dict[str, R]:
    """The keys of the other rows are added to `left_out`."""
    rows = await table.scan()
    left_out += (table.key_of(name) for name, row in rows.items() if isinstance(row, Unreadable))
    return {name: row for name, row in rows.items() if not isinstance(row, Unreadable)}


async def _add(changes: Changes, table: Table[R], rows: dict[str, R]) -> list[bool]:
    async def add(key: str) -> bool:
        present, revision = await table.read(key)
        with contextlib.suppress(Conflict):
            if present is None:
                await table.write(key, rows[key], revision)
                return True
        return False

    return await changes.each(rows, add)


def _unpack(packed: str) -> _Rows:
    try:
        inflater = zlib.decompressobj()
        data = inflater.decompress(base64.b64decode(packed), MAX_UNPACKED_BYTES)
        if inflater.eof:
            return _Rows.model_validate_json(data)
    except (ValueError, zlib.error, ValidationError):
        pass
    what = "the backup's rows are damaged, too large, or of a later release"
    raise CotalError(Code.INVALID_INPUT, what, "use another backup, or the release that wrote it")
