"""`backup` and `restore`. A restore only adds: no row that the store has is replaced."""

import base64
import contextlib
import zlib
from types import GenericAlias
from typing import Any, TypeVar

from pydantic import ValidationError, create_model

from cotal.errors import Code, CotalError
from cotal.home import BACKED_UP
from cotal.models.base import Alias, Wire
from cotal.models.hosts import MAX_BACKUP_BYTES, Backup, Restored, RestoreInput
from cotal.models.messages import Empty
from cotal_manager.feature import BackedUp, Core
from cotal_manager.lifecycle.rows import ReplicaSet, Row, Slot, Spec, Unreadable
from cotal_manager.service.changes import Changes
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.rows import Registry
from cotal_manager.store.table import Table

R = TypeVar("R", bound=Row)

MAX_UNPACKED_BYTES = 256 * 1024 * 1024


class _Rows(Wire):
    """The core's part of a backup. Each of the features' tables adds a field."""

    fleet: str
    """The public key of the fleet's control account."""
    specs: dict[Alias, Spec]
    slots: dict[Alias, Slot]
    sets: dict[Alias, ReplicaSet]
    registry: Registry
    revoked: dict[str, dict[str, int]]


class BackupCommands:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._store = core.ports.store
        self._registry = core.ports.directory.registry
        self._account = core.keys.control.public

    def _tables(self) -> list[BackedUp[Any]]:
        return [table for feature in self._core.features for table in feature.backed_up]

    def _rows_model(self) -> type[_Rows]:
        fields: dict[str, Any] = {
            saved.name: (GenericAlias(dict, (saved.key_type, saved.table.model)), {})
            for saved in self._tables()
        }
        return create_model("Rows", __base__=_Rows, **fields)

    async def backup(self, _: Empty) -> Backup:
        store = self._store
        left_out: list[str] = []
        # Slots are read first, so that no spec is older than its slot.
        slots = await _readable(store.slots, left_out)
        specs = await _readable(store.specs, left_out)
        of_features: dict[str, Any] = {}
        for saved in self._tables():
            found = await _readable(store.table(saved.table), left_out)
            to_save = {key: saved.to_save(key, row) for key, row in found.items()}
            of_features[saved.name] = {key: row for key, row in to_save.items() if row}
        rows = self._rows_model()(
            fleet=self._account,
            slots={alias: slot for alias, slot in slots.items() if not slot.job},
            specs={alias: spec for alias, spec in specs.items() if not spec.job},
            sets=await _readable(store.sets, left_out),
            registry=await self._registry.read(),
            revoked={name: await revoker.read() for name, revoker in self._core.revokers.items()},
            **of_features,
        )
        # If a row of these tables is unreadable, the backup has this home's copy of it.
        for table in (store.registry, store.revocations):
            left_out += (error.key for error in table.unreadable())
        # A release that lacks a feature refuses a backup with its table, even an empty one.
        unused = {name for name, saved_rows in of_features.items() if not saved_rows}
        document = rows.model_dump_json(exclude_none=True, exclude=unused)
        packed = base64.b64encode(zlib.compress(document.encode())).decode()
        if len(packed) > MAX_BACKUP_BYTES - 1024:
            what = f"the rows, compressed, pass the limit of {MAX_BACKUP_BYTES >> 20} MiB"
            raise CotalError(Code.TOO_LARGE, what, "keep large values in `envFile`, not in `env`")
        paths = {name: self._core.home.root / name for name in BACKED_UP}
        files = {name: path.read_text() for name, path in paths.items() if path.exists()}
        return Backup(
            files=files, rows=packed, spec_count=len(rows.specs), left_out=sorted(left_out) or None
        )

    async def restore(self, request: RestoreInput) -> Restored:
        rows = _unpack(request.rows, self._rows_model())
        reconciler = self._core.reconciler
        changes = Changes(reconciler)
        await changes.wait(reconciler.ports.lease.wait_until_held)
        same_fleet = rows.fleet == self._account
        if same_fleet:
            await self._registry.update(lambda ours: self._registry.merged(ours, rows.registry))
            for account, actors in rows.revoked.items():
                await self._core.revokers[account].revoke_all({**actors})
            # Hosts may run agents newer than the backup. Nothing is launched until they report.
            await self._registry.declare_loss("the store was restored from a backup")
            await reconciler.peers.announce()
        # Another fleet's lifecycles are not ours to end, but its finished jobs have still run.
        slots = {a: slot for a, slot in rows.slots.items() if same_fleet or not slot.taken}
        written = await _add_missing(changes, self._store.slots, slots)
        written += await _add_missing(changes, self._store.sets, rows.sets)
        for saved in self._tables():
            table = self._store.table(saved.table)
            written += await _add_missing(changes, table, getattr(rows, saved.name))
        written += await _add_missing(changes, self._store.specs, rows.specs)
        for alias in rows.specs:
            reconciler.engine.trigger(alias)
        lineage = None
        for feature in self._core.features:
            if feature.after_restore is not None:
                lineage = await feature.after_restore() or lineage
        return Restored(written=sum(written), kept=written.count(False), lineage=lineage)


async def _readable(table: Table[R], left_out: list[str]) -> dict[str, R]:
    """Return the table's readable rows, and add the keys of the others to `left_out`."""
    rows = await table.scan()
    left_out += (table.key_of(name) for name, row in rows.items() if isinstance(row, Unreadable))
    return {name: row for name, row in rows.items() if not isinstance(row, Unreadable)}


async def _add_missing(changes: Changes, table: Table[R], rows: dict[str, R]) -> list[bool]:
    async def add(key: str) -> bool:
        present, revision = await table.read(key)
        with contextlib.suppress(Conflict):
            if present is None:
                await table.write(key, rows[key], revision)
                return True
        return False

    return await changes.each(rows, add)


def _unpack(packed: str, model: type[_Rows]) -> _Rows:
    try:
        inflater = zlib.decompressobj()
        data = inflater.decompress(base64.b64decode(packed), MAX_UNPACKED_BYTES)
        if inflater.eof:
            return model.model_validate_json(data)
    except (ValueError, zlib.error, ValidationError):
        pass
    what = "the backup's rows are damaged, too large, or of a later release"
    raise CotalError(Code.INVALID_INPUT, what, "use another backup, or the release that wrote it")
