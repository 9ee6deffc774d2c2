"""The store's tables, and its format version."""

import json

from cotal.errors import Code, CotalError
from cotal.models.base import Count
from cotal_manager.lifecycle.rows import ReplicaSet, Row, Slot, Spec
from cotal_manager.store.bucket import Bucket
from cotal_manager.store.table import Table

STORE_FORMAT = 1
FORMAT_KEY = "format"


class Lease(Row):
    epoch: Count
    machine: str
    home: str
    released: bool = False


class Revocations(Row):
    issued_at: Count
    """The `iat` of the account JWT that carries this set. It rises with every change."""
    actors: dict[str, int]
    """Each revoked actor, and the time by which its last credential has expired."""


class Store:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self.slots = Table(bucket, "slot", Slot)
        self.specs = Table(bucket, "spec", Spec)
        self.sets = Table(bucket, "set", ReplicaSet)
        self.leases = Table(bucket, "lease", Lease)
        self.revocations = Table(bucket, "revocations", Revocations)

    async def open(self) -> None:
        """Create and stamp a missing store. Refuse, untouched, one that a later release wrote."""
        await self._bucket.open()
        stamp = await self._bucket.get(FORMAT_KEY)
        if stamp.data is None:
            data = json.dumps({"format": STORE_FORMAT}).encode()
            await self._bucket.put(FORMAT_KEY, data, stamp.revision)
            return
        try:
            found = int(json.loads(stamp.data)["format"])
        except (ValueError, KeyError, TypeError):
            found = None
        if found is None or found > STORE_FORMAT:
            raise CotalError(
                Code.NEWER_FORMAT,
                f"the store has {f'format {found}' if found else 'an unknown format'}; "
                f"this release reads up to {STORE_FORMAT}",
                "install the release that wrote it, or a later one",
            )
