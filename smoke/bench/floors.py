"""What the broker and the disk cost by themselves, with no manager in the way."""

import asyncio
import os
import statistics
import time

from smoke.bench import usage
from smoke.rig import hosts

_AT_ONCE = 256
_ROW = b"x" * 600
WRITES_PER_START = 3
"""An agent's spec, its slot as it is provisioned, and its slot when it is active."""


def writes(sites, count, replicas):
    """Make a start's compare-and-sets for `count` agents, and return the servers' CPU time."""
    fleet = hosts.cluster(sites) if replicas > 1 else [sites().start()]
    bucket, brokers = fleet[0].rows().bucket, [site.pid("broker") for site in fleet]
    for site in fleet:
        site.kill_manager()

    async def write(numbers):
        for number in numbers:
            revision = 0
            for _ in range(WRITES_PER_START):
                revision = await bucket.update(f"floor.{number}", _ROW, revision)

    async def every():
        await asyncio.gather(*(write(range(n, count, _AT_ONCE)) for n in range(_AT_ONCE)))

    before = usage.cpu_s(brokers)
    fleet[0].run(every())
    return {f"writes-on-{replicas}": usage.cpu_s(brokers) - before}


def sync_s(folder):
    """Return the time that the disk takes to sync one appended row."""
    found = []
    with (folder / "synced").open("ab", buffering=0) as file:
        for _ in range(100):
            file.write(_ROW)
            began = time.perf_counter()
            os.fsync(file.fileno())
            found.append(time.perf_counter() - began)
    return statistics.median(found)
