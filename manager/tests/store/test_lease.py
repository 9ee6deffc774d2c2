"""Releasing the lease, which is how other hosts tell a stop from a loss."""

import anyio
import pytest

from cotal_manager.store.bucket import BucketEntry, Conflict
from cotal_manager.store.lease import LeaseHolder
from cotal_manager.store.mirror import Mirror
from cotal_manager.store.rows import Lease
from cotal_manager.store.table import Table


class OneRow:
    def __init__(self):
        self.entry = BucketEntry(data=None, revision=0)
        self.stop, self.lands = None, True

    async def get(self, key):
        return self.entry

    async def put(self, key, data, revision):
        if revision != self.entry.revision:
            raise Conflict(key)
        stop, self.stop = self.stop, None
        if stop is None or self.lands:
            self.entry = BucketEntry(data=data, revision=revision + 1)
        if stop is not None:
            stop.cancel()
            await anyio.sleep_forever()
        return self.entry.revision


class NoLosses:
    async def weigh(self, shown):
        return None


@pytest.mark.parametrize("lands", [True, False])
def test_a_stop_in_the_middle_of_a_renewal_still_releases_the_lease(lands):
    bucket = OneRow()
    leases = Table(bucket, "lease", Lease, None)

    async def stop_while_renewing():
        holder = LeaseHolder(leases, "a", 1, "machine", "/home", 10, Mirror(Lease), NoLosses())
        await holder.renew()
        with anyio.CancelScope() as stop:
            bucket.stop, bucket.lands = stop, lands
            await holder.renew()
        await holder.release()
        return (await leases.read("a")).row

    assert anyio.run(stop_while_renewing).released
