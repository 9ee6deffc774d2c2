"""Doing several things at once."""

from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Generic, TypeVar

import anyio

from cotal.errors import CotalError

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


async def side_by_side(keys: Iterable[K], act: Callable[[K], Awaitable[T]]) -> dict[K, T]:
    """In the order of `keys`. The first `CotalError` ends the rest, and is raised as it is."""
    keys = list(keys)
    results: dict[K, T] = {}
    errors: list[CotalError] = []

    async def one(key: K) -> None:
        try:
            results[key] = await act(key)
        except CotalError as error:
            errors.append(error)
            tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        for key in keys:
            tasks.start_soon(one, key)
    if errors:
        raise errors[0]
    return {key: results[key] for key in keys}


class SharedCall(Generic[T]):
    """Each caller gets the result of a run that began after its call. Those who wait share one."""

    def __init__(self, run: Callable[[], Awaitable[T]]) -> None:
        self._run = run
        self._lock = anyio.Lock()
        self._begun = 0
        self._last: tuple[int, T | CotalError] | None = None
        self.callers = 0

    async def __call__(self) -> T:
        begun_before, self.callers = self._begun, self.callers + 1
        try:
            async with self._lock:
                if self._last is None or self._last[0] <= begun_before:
                    self._begun += 1
                    try:
                        self._last = (self._begun, await self._run())
                    except CotalError as error:
                        self._last = (self._begun, error)
                result = self._last[1]
        finally:
            self.callers -= 1
        if isinstance(result, CotalError):
            raise result
        return result
