"""The store's tables, and its format version."""

import json
from datetime import datetime, timedelta
from typing import Any

from pydantic import Field

from cotal.errors import Code, CotalError
from cotal.models.base import Count, Time
from cotal.models.hosts import Operator
from cotal_manager.lifecycle.rows import Asked, ReplicaSet, Row, RowPart, Slot, Spec
from cotal_manager.store.bucket import Bucket
from cotal_manager.store.listing import Lister
from cotal_manager.store.table import LeaseGuard, R, Stored, Table, TableKind, UnreadableRow

STORE_FORMAT = 1
FORMAT_KEY = "format"


HARMLESS_PREFIX = "unsynced-"
"""It begins a harmless loss's id. The first release would overwrite a registry with a new field."""

_LOSS_SHOWN_FOR = timedelta(hours=24)


class Lease(Row):
    epoch: Count
    machine: str
    home: str
    released: bool = False
    renewals: Count = 0
    lifetime_ms: Count = 10_000

    @property
    def beat(self) -> tuple[int, int]:
        """A number pair that rises with each write. A lower one shows that the store went back."""
        return self.epoch, self.renewals


class Mark(Row):
    """How many syncs a host has asked for. `losses.py` says what that shows."""

    count: Count


class Revocations(Row):
    issued_at: Count
    """The `iat` of the account JWT that carries this set. It rises with every change."""
    actors: dict[str, int]
    """Each revoked actor, and the time by which its last credential has expired."""
    released: list[str] | None = None
    """The actors whose time was brought forward. For any other, the latest known time holds."""


class Unconfirmed(Row):
    """The servers that were silent when a credential was revoked on the others."""

    servers: dict[str, Count] = Field(default_factory=dict)
    """For each server, the `issued_at` of the revocation list that it has yet to be seen with."""


class HostEntry(RowPart):
    serial: Count = 0
    """It rises with each change, so that two copies of the registry can be merged."""
    instance: str
    version: str
    revision: Count
    labels: dict[str, str]
    max_agents: Count
    server: str | None = None
    cordoned: bool = False
    evicted_at_beat: tuple[int, int] | None = None
    """The eviction holds until the host's lease has passed this `Lease.beat`."""
    evicted_by: Asked | None = None
    removed: bool = False


class OperatorEntry(Operator, RowPart):
    serial: Count = 0


class Loss(RowPart):
    id: str
    at: Time
    what: str
    awaiting: list[str]
    """The instances that have yet to write their rows again."""

    @property
    def harmless(self) -> bool:
        """True if only writes that were never acknowledged are lost."""
        return self.id.startswith(HARMLESS_PREFIX)

    def raises_alarm(self, now: datetime) -> bool:
        return not self.harmless and (bool(self.awaiting) or now - self.at < _LOSS_SHOWN_FOR)


class Registry(Row):
    """Who belongs to the fleet. It is one row, so that each host can watch it with one read."""

    hosts: dict[str, HostEntry] = Field(default_factory=dict)
    operators: dict[str, OperatorEntry] = Field(default_factory=dict)
    loss: Loss | None = None


class Migrated(Row):
    at: Time
    by: str


class Store:
    def __init__(self, bucket: Bucket) -> None:
        self.bucket = bucket
        self.guard = guard = LeaseGuard()
        self.slots = Table(bucket, "slot", Slot, guard)
        self.specs = Table(bucket, "spec", Spec, guard)
        self._lister = Lister(self.slots, self.specs)
        self.listing = self._lister.read
        self.sets = Table(bucket, "set", ReplicaSet, guard)
        self.migrations = Table(bucket, "migration", Migrated, guard)
        # A lease that has stood still for its lifetime is vacant, whatever it says.
        self.leases = Table(bucket, "lease", Lease, None, may_overwrite_unreadable=True)
        self.marks = Table(bucket, "mark", Mark, guard, may_overwrite_unreadable=True)
        # These come before the lease, to put back what a store has lost. Each write merges.
        self.registry = Table(bucket, "registry", Registry, None)
        self.revocations = Table(bucket, "revocations", Revocations, None)
        self.unconfirmed = Table(bucket, "unconfirmed", Unconfirmed, None)
        self._replaceable: list[Table[Any]] = [
            self.registry, self.revocations, self.unconfirmed, self.sets,
        ]  # fmt: skip
        self._opened: dict[str, Table[Any]] = {}

    def table(self, kind: TableKind[R]) -> Table[R]:
        """Return a feature's table. Only one that has been opened is checked for damaged rows."""
        if kind.name not in self._opened:
            table = self._opened[kind.name] = Table(self.bucket, kind.name, kind.model, self.guard)
            if kind.replaceable:
                self._replaceable.append(table)
        return self._opened[kind.name]

    async def read_alias(self, alias: str) -> tuple[Stored[Slot], Stored[Spec]]:
        """Read the slot and then the spec. Many such reads at once share their requests."""
        slots, specs = self.slots, self.specs
        slot, spec = await self.bucket.get_all([slots.key_of(alias), specs.key_of(alias)])
        self._lister.lend(alias)
        return slots.take(alias, slot), specs.take(alias, spec)

    @property
    def names_in_use(self) -> int | None:
        """The fleet's count of names that are neither stopped nor removed, or None if unlisted."""
        return self._lister.live_count

    def unreadable(self) -> list[UnreadableRow]:
        """Return an error for each unreadable row in a replaceable table."""
        return [error for table in self._replaceable for error in table.unreadable()]

    async def reread_unreadable(self) -> None:
        """Read the unreadable rows again, since another host may have discarded them."""
        for table in self._replaceable:
            await table.reread_unreadable()

    async def discard_damaged(self) -> list[str]:
        """Delete the replaceable tables' unreadable rows, except a newer release's. Name them."""
        return [key for table in self._replaceable for key in await table.discard_damaged()]

    async def open(self) -> None:
        """Create and stamp a missing store. Refuse, untouched, one that a later release wrote."""
        await self.bucket.open()
        stamp = await self.bucket.get(FORMAT_KEY)
        if stamp.data is None:
            data = json.dumps({"format": STORE_FORMAT}).encode()
            await self.bucket.put(FORMAT_KEY, data, stamp.revision)
        else:
            check_format(stamp.data)


def check_format(stamp: bytes) -> None:
    try:
        found = int(json.loads(stamp)["format"])
    except (ValueError, KeyError, TypeError):
        found = None
    if found is None or found > STORE_FORMAT:
        raise CotalError(
            Code.NEWER_FORMAT,
            f"the store has {f'format {found}' if found else 'an unknown format'}; "
            f"this release reads up to {STORE_FORMAT}",
            "install the release that wrote it, or a later one",
        )
