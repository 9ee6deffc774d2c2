"""Doing the same work for many names, so that the manager, broker and keeper all stay busy.

The event loop takes its tasks in turn. A thousand that begin together would stay in step: all read,
then all write, and the keeper would get its first order when the manager had nearly finished. So
only a few begin in each turn of the loop, and each turn then has some work of every stage.
"""

from collections.abc import Awaitable, Callable, Sequence

import anyio
from anyio.lowlevel import checkpoint

_BEGUN_PER_TURN = 32
_WOKEN_PER_TURN = 32


async def pace(woken: int, per_turn: int = _WOKEN_PER_TURN) -> None:
    """Call this with the count of tasks woken so far, so that few are woken in one loop turn.

    Every task that is awake runs once in a turn, so a command would wait for all of them.
    """
    if woken and woken % per_turn == 0:
        await checkpoint()


async def pipelined(
    names: Sequence[str], act: Callable[[str], Awaitable[None]], at_once: int | None = None
) -> None:
    """Act on each name. Without `at_once`, none waits for another to end."""
    if len(names) == 1:
        await act(names[0])
        return

    queued = iter(names[at_once or len(names) :])

    async def work(first: str) -> None:
        await act(first)
        for name in queued:
            await act(name)

    async with anyio.create_task_group() as tasks:
        for begun, name in enumerate(names[:at_once]):
            await pace(begun, _BEGUN_PER_TURN)
            tasks.start_soon(work, name, name=name)
