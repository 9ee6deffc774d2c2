"""The facts about agents that cost a scan: each tree's CPU and memory, and who is connected."""

import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import anyio

from cotal.errors import CotalError
from cotal.home import Home
from cotal.models.agents import Usage
from cotal.models.peers import Measured
from cotal_keeper import procfs, usage
from cotal_keeper.cgroup import Cgroup, name_for
from cotal_keeper.protocol import Seat

_SHORTEST_SPAN_S = 0.25
_LONGEST_SPAN_S = 10
_BROKER_PATIENCE_S = 2


class _Sample(NamedTuple):
    at: float
    trees: dict[int, usage.TreeUsage]


@dataclass
class UsageMeter:
    home: Home
    connections: Callable[[], Awaitable[Mapping[str, datetime]]]
    _earlier: _Sample | None = None

    async def measure(self, seats: list[Seat]) -> dict[str, Measured]:
        """Return the measurements by lifecycle id. What cannot be measured is left out."""
        if not (running := [seat for seat in seats if seat.pid]):
            return {}
        used = await self._usage({seat.uid: seat.pid for seat in running if seat.pid})
        connected = None
        with anyio.move_on_after(_BROKER_PATIENCE_S), contextlib.suppress(CotalError):
            connected = await self.connections()
        return {
            seat.uid: Measured(
                usage=used.get(seat.uid),
                connected=None if connected is None else seat.actor in connected,
                connected_at=(connected or {}).get(seat.actor or ""),
            )
            for seat in running
        }

    async def _usage(self, pids: dict[str, int]) -> dict[str, Usage]:
        inode = os.stat(self.home.root).st_ino
        marks = {procfs.mark_for(inode, uid): uid for uid in pids}

        def sample() -> _Sample:
            cgroups = {m: Cgroup.around(pids[uid], name_for(inode, m)) for m, uid in marks.items()}
            return _Sample(time.monotonic(), usage.measure(cgroups))

        # Whoever asks often, as `top` does, gets the mean since the last time and need not wait.
        before = self._earlier
        if (
            before is None
            or time.monotonic() - before.at > _LONGEST_SPAN_S
            or not marks.keys() <= before.trees.keys()
        ):
            before = await anyio.to_thread.run_sync(sample, abandon_on_cancel=True)
        await anyio.sleep(max(0, before.at + _SHORTEST_SPAN_S - time.monotonic()))
        self._earlier = now = await anyio.to_thread.run_sync(sample, abandon_on_cancel=True)
        found = await anyio.to_thread.run_sync(_between, before, now, abandon_on_cancel=True)
        return {marks[mark]: used for mark, used in found.items()}


def _between(before: _Sample, now: _Sample) -> dict[int, Usage]:
    found = {}
    for mark, tree in now.trees.items():
        # A restart begins at zero. Without a cgroup, a process that leaves takes its time along.
        spent_s = max(0, tree.cpu_s - before.trees.get(mark, usage.TreeUsage()).cpu_s)
        found[mark] = Usage(
            processes=len(tree.resident),
            cpu_percent=round(100 * spent_s / (now.at - before.at), 1),
            memory_bytes=tree.memory_bytes(),
        )
    return found
