"""Renders screens when someone asks, and when the keeper reports new output.

Everything here is a cache, which can be rebuilt from the output that the keeper holds.
"""

import contextlib
import time
from collections import OrderedDict
from collections.abc import AsyncIterator

import anyio

from cotal_keeper.terminal_buffer import KEYFRAME_EVERY_BYTES
from cotal_manager.concurrency import Wakeup
from cotal_manager.features.terminals.keeper_calls import KeeperTerminals
from cotal_manager.features.terminals.rendering import Rendering
from cotal_manager.log import describe
from cotal_manager.seats.channel import KeeperSilent

_MAX_CACHED = 256
_LOCKS = 64
_PAUSE_S = 0.25
_REST_PER_ROUND = 4
"""Background rendering takes at most a fifth of the manager's time, however much agents print."""
_URGENT_REST_PER_ROUND = 2


class Screens:
    def __init__(self, keeper: KeeperTerminals) -> None:
        self._keeper = keeper
        self._cache: OrderedDict[str, Rendering] = OrderedDict()
        self._locks = [anyio.Lock(fast_acquire=True) for _ in range(_LOCKS)]
        self._queues = {False: _Queue(), True: _Queue()}

    @contextlib.asynccontextmanager
    async def current(self, alias: str) -> AsyncIterator[Rendering]:
        """Yield the agent's screen, with everything that its process had written by this call."""
        async with self._locks[hash(alias) % _LOCKS]:
            try:
                # It leaves the cache meanwhile, because a half-updated rendering is of no use.
                rendering = await self._update(alias, self._cache.pop(alias, None))
            except (anyio.get_cancelled_exc_class(), KeeperSilent):
                self.queue(alias, urgent=False)  # The keeper reports that output only once.
                raise
            self._cache[alias] = rendering
            if len(self._cache) > _MAX_CACHED:
                self._cache.popitem(last=False)
            yield rendering

    def queue(self, alias: str, urgent: bool) -> None:
        self._queues[urgent].add(alias)

    def drop(self, alias: str) -> None:
        self._cache.pop(alias, None)

    async def render_queued(self, *, urgent: bool) -> None:
        queue = self._queues[urgent]
        pause_s, rest = (0, _URGENT_REST_PER_ROUND) if urgent else (_PAUSE_S, _REST_PER_ROUND)
        while True:
            for alias in await queue.take():
                began = time.thread_time()
                try:
                    async with self.current(alias):
                        pass
                except Exception as error:
                    # The process or the keeper has ended. Its successor will report new output.
                    describe(error)
                await anyio.sleep((time.thread_time() - began) * rest)
            await anyio.sleep(pause_s)

    async def _update(self, alias: str, rendering: Rendering | None) -> Rendering:
        since = rendering.position if rendering else None
        excerpt = await self._keeper.read(alias, since, renders=True)
        process = excerpt.start.process
        if rendering is None or rendering.position.process != process:
            rendering = Rendering(process, excerpt.pieces[0].size)
        answers = await rendering.play(excerpt)
        matches = rendering.matches()
        # A resize moves rows, and a replay would skip any size at which nothing was drawn.
        is_due = rendering.position.offset - excerpt.keyframe_at > KEYFRAME_EVERY_BYTES // 2
        keyframe = rendering.keyframe() if is_due or rendering.resized else None
        if answers or keyframe or matches != rendering.reported:
            await self._keeper.report(alias, rendering.position, matches, answers, keyframe)
            rendering.reported = matches
        return rendering


class _Queue:
    def __init__(self) -> None:
        self._aliases: dict[str, None] = {}
        self._filled = Wakeup()

    def add(self, alias: str) -> None:
        self._aliases[alias] = None
        self._filled.set()

    async def take(self) -> list[str]:
        await self._filled.wait()
        taken, self._aliases = list(self._aliases), {}
        return taken
