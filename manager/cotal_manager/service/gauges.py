"""The facts about agents that cost a scan: each tree's CPU and memory, and who is connected."""

import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

import anyio

from cotal.errors import CotalError
from cotal.home import Home
from cotal.models.agents import Agent, Usage
from cotal_keeper import procfs, usage

A = TypeVar("A", bound=Agent)

_SHORTEST_SPAN_S = 0.25
_LONGEST_SPAN_S = 10
_BROKER_PATIENCE_S = 2


class _Sample(NamedTuple):
    at: float
    trees: dict[int, usage.Tree]


class Gauges:
    def __init__(
        self, home: Home, connections: Callable[[], Awaitable[Mapping[str, datetime]]]
    ) -> None:
        self._home = home
        self._connections = connections
        self._earlier: _Sample | None = None

    async def add_to(self, agents: list[A]) -> list[A]:
        """What cannot be measured is left out."""
        running = {a.lifecycle_uid: a for a in agents if a.pid and a.lifecycle_uid}
        if not running:
            return agents
        facts: dict[str | None, dict[str, Any]] = {uid: {} for uid in running}
        for uid, used in (await self._usage(list(running))).items():
            facts[uid]["usage"] = used
        with anyio.move_on_after(_BROKER_PATIENCE_S), contextlib.suppress(CotalError):
            connected = await self._connections()
            for uid, agent in running.items():
                since = connected.get(agent.actor or "")
                facts[uid] |= {"connected": since is not None, "connected_at": since}
        return [agent.model_copy(update=facts.get(agent.lifecycle_uid)) for agent in agents]

    async def _usage(self, uids: list[str]) -> dict[str, Usage]:
        inode = os.stat(self._home.root).st_ino
        marks = {procfs.mark_for(inode, uid): uid for uid in uids}

        def sample() -> _Sample:
            return _Sample(time.monotonic(), usage.measure(marks))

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
        # A process that has left the tree takes its time along.
        spent_s = max(0, tree.cpu_s - before.trees.get(mark, usage.Tree()).cpu_s)
        found[mark] = Usage(
            processes=len(tree.resident),
            cpu_percent=round(100 * spent_s / (now.at - before.at), 1),
            memory_bytes=tree.memory_bytes(),
        )
    return found
