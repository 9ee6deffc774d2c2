"""How a lone host's command writes many names and waits for them all, without a task for each.

A task costs more than a write. So a few tasks write, and one looks at each flight as it ends. Only
a name that its flight has not settled, or that a feature has to wait for, gets a task of its own.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import anyio

from cotal.errors import CotalError
from cotal_manager.concurrency import Wakeup
from cotal_manager.pipeline import pipelined
from cotal_manager.reconcile.snapshot import Snapshot
from cotal_manager.redrive.attempt import Paused
from cotal_manager.redrive.engine import Engine
from cotal_manager.service.outcomes import Outcomes

T = TypeVar("T")


@dataclass
class WatchedWrites(Generic[T]):
    engine: Engine[Snapshot]
    outcomes: Outcomes[T]
    write: Callable[[str], Awaitable[object]]
    is_settled: Callable[[Snapshot], bool]
    """It is given a read that the engine found nothing to do for."""
    settle: Callable[[str], Awaitable[Snapshot]]
    check: Callable[[Snapshot], T]

    def __post_init__(self) -> None:
        self._ended = deque[tuple[str, Snapshot | None]]()
        self._wakeup = Wakeup()

    async def run(self, aliases: Sequence[str], writes_at_once: int) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(pipelined, aliases, self._begin, writes_at_once, name="write names")
            for _ in aliases:
                while not self._ended:
                    await self._wakeup.wait()
                alias, at_rest = self._ended.popleft()
                if at_rest is not None and self.is_settled(at_rest):
                    await self.outcomes.record(partial(self._conclude, at_rest), alias)
                elif alias not in self.outcomes.errors:
                    conclude = partial(self._conclude, None)
                    tasks.start_soon(self.outcomes.record, conclude, alias, name=alias)

    async def _begin(self, alias: str) -> None:
        try:
            await self.write(alias)
        except CotalError as error:
            self.outcomes.errors[alias] = error
            self._note_end(alias, None)
        else:
            self.engine.watch(alias, partial(self._note_end, alias), to_the_end=True)

    def _note_end(self, alias: str, end: Paused[Snapshot] | None) -> None:
        """The flight calls this, perhaps after the command has given up, so it only takes note."""
        self._ended.append((alias, end.at_rest if end else None))
        self._wakeup.set()

    async def _conclude(self, settled: Snapshot | None, alias: str) -> T:
        return self.check(settled or await self.settle(alias))
