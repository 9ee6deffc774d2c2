"""Which syncs may be shared, in virtual time."""

import contextlib
import errno
from types import SimpleNamespace

import anyio
import pytest

from cotal.errors import CotalError
from cotal_manager.hosts.durability import Durability

pytestmark = pytest.mark.anyio


class Disk:
    """Each sync takes its time, and saves what had been written when it began."""

    def __init__(self, takes_s=0.01):
        self._takes_s = takes_s
        self.written = self.saved = self.syncs = 0
        self.is_broken = False
        directory = SimpleNamespace(hosts=SimpleNamespace(peers={}))
        marks = SimpleNamespace(around_sync=contextlib.nullcontext)
        self.durability = Durability(["only"], self._flush, directory, None, marks, None)

    async def _flush(self):
        written = self.written
        await anyio.sleep(self._takes_s)
        if self.is_broken:
            raise OSError(errno.EIO, "Input/output error")
        self.saved, self.syncs = written, self.syncs + 1

    async def sync_after(self, delay_s):
        await anyio.sleep(delay_s)
        with contextlib.suppress(CotalError):
            await self.durability.sync()


@pytest.mark.parametrize("takes_s", [0.01, 1])
async def test_an_unhurried_sync_shares_the_next_one(takes_s):
    disk = Disk(takes_s)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(disk.sync_after, 0.02)
        disk.written = 1
        await disk.durability.sync_unhurried()
        assert disk.saved == 1
    assert disk.syncs == 1


async def test_an_unhurried_sync_does_not_count_on_one_that_had_begun():
    disk = Disk()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(disk.sync_after, 0)
        await anyio.sleep(0.005)
        disk.written = 1
        await disk.durability.sync_unhurried()
        assert disk.saved == 1


async def test_an_unhurried_sync_does_not_count_on_one_that_failed():
    disk = Disk()
    disk.is_broken = True
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(disk.sync_after, 0.02)
        with pytest.raises(CotalError, match="cannot be synced"):
            await disk.durability.sync_unhurried()
