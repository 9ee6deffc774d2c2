"""Callbacks at set times. One task serves them all, so one that never rings costs little."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio
from anyio.abc import TaskGroup

from cotal_manager.concurrency import Wakeup, start_task


class Alarms:
    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._due: dict[Callable[[], None], float] = {}
        self._wakes_at: float | None = None
        """When the task will look next. It is None while there is no task."""
        self._changed = Wakeup()

    @contextmanager
    def at(self, when: float, ring: Callable[[], None]) -> Iterator[None]:
        """Call `ring` at that time of the loop's clock, if the block is still running."""
        self._due[ring] = when
        if self._wakes_at is None:
            self._wakes_at = math.inf
            start_task(self._tasks, "ring alarms", self._run)
        elif when < self._wakes_at:
            self._changed.set()
        try:
            yield
        finally:
            self._due.pop(ring, None)
            if not self._due:
                self._changed.set()

    async def _run(self) -> None:
        while self._due:
            self._wakes_at = min(self._due.values())
            await self._changed.wait(self._wakes_at - anyio.current_time())
            now = anyio.current_time()
            for ring in [ring for ring, when in self._due.items() if when <= now]:
                del self._due[ring]
                ring()
        self._wakes_at = None
