"""Claiming the next task, from a short backlog and from a long one."""

import statistics
import time
from datetime import UTC, datetime, timedelta

from cotal_manager.features.tasks.rows import TaskRow
from cotal_manager.lifecycle.ids import new_id
from smoke.bench.recovery import in_batches
from smoke.rig.peers import Peer

_FEW = 100


def claims(site, count):
    peer, bucket, now = Peer(site.start(), "a"), site.rows().bucket, datetime.now(UTC)

    async def plant(number):
        name = new_id("task", now + timedelta(milliseconds=number))
        row = TaskRow(id=name, title="work", scopes=[f"src/{number}"], created_at=now)
        await bucket.put(f"task.{name}", row.encode())

    def claim_s():
        began = time.perf_counter()
        task = peer.do("claim")
        took_s = time.perf_counter() - began
        peer.do("finish", task.id)
        return took_s

    found = {}
    for name, numbers in (("claim-few", range(_FEW)), ("claim-many", range(_FEW, _FEW + count))):
        in_batches(site, plant, numbers)
        found[name] = statistics.median(claim_s() for _ in range(_FEW))
    return found
