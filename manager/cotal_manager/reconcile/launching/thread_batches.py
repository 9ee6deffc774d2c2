"""Blocking work that many launches need alike, such as reading one `envFile`.

It runs in a thread, so that a file on a dead mount cannot stall the manager. Going to a thread
costs more than most such work, so those who ask in the same turn of the event loop go together.
Nothing is kept: the work begins after each of them has asked, and waits for no earlier batch.
"""

from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import Generic, TypeVar

import anyio

from cotal_manager.concurrency import SharedCall

Item = TypeVar("Item")
T = TypeVar("T")


class ThreadBatches(Generic[Item, T]):
    def __init__(self, work: Callable[[list[Item]], T]) -> None:
        self._work = work
        self._open: dict[Hashable, tuple[list[Item], SharedCall[T]]] = {}

    async def run(self, kind: Hashable, item: Item) -> T:
        """Add the item to the next batch of its kind. All of that batch get the same result."""
        if kind not in self._open:
            items: list[Item] = []
            self._open[kind] = items, SharedCall(partial(self._begin, kind, items))
        items, call = self._open[kind]
        items.append(item)
        return await call()

    async def _begin(self, kind: Hashable, items: list[Item]) -> T:
        self._open.pop(kind, None)
        return await anyio.to_thread.run_sync(self._work, items, abandon_on_cancel=True)


def shared_read(read: Callable[[Item], T]) -> Callable[[Item], Awaitable[T]]:
    """Return a way to call `read` in a thread, which callers with an equal argument share."""
    batches = ThreadBatches[Item, T](lambda arguments: read(arguments[0]))
    return lambda argument: batches.run(argument, argument)
