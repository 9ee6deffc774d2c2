"""The few primitives that the manager's tasks are started and woken with."""

import math
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar, TypeVarTuple

import anyio
from anyio.abc import TaskGroup

from cotal.errors import CotalError
from cotal_manager.log import log

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


@contextmanager
def move_on_early(seconds: float) -> Iterator[None]:
    """Give up this long before the enclosing deadline, or after a stall that passes both."""
    deadline = anyio.current_effective_deadline()
    try:
        with anyio.move_on_at(deadline - seconds):
            yield
    except anyio.get_cancelled_exc_class():
        if not -math.inf < deadline <= anyio.current_time():
            raise


def start_task(
    tasks: TaskGroup,
    name: str,
    work: Callable[[*Arguments], Awaitable[object]],
    *arguments: *Arguments,
) -> None:
    """Start a task that is not meant to fail. If it does, it is named, and its group ends."""

    async def run() -> None:
        try:
            await work(*arguments)
        except Exception as error:
            log.error("a task died", task=name, error=type(error).__name__)
            error.add_note(f"in the task `{name}`")
            raise

    tasks.start_soon(run, name=name)


class Wakeup:
    """A request for one loop to go round again. It is kept until the loop waits."""

    def __init__(self) -> None:
        self._requested = anyio.Event()

    def set(self) -> None:
        self._requested.set()

    def clear(self) -> None:
        if self._requested.is_set():
            self._requested = anyio.Event()

    async def wait(self, timeout_s: float = math.inf) -> None:
        """Wait for a request or the time-out, and clear the request."""
        with anyio.move_on_after(timeout_s):
            await self._requested.wait()
        self.clear()


class Broadcast:
    """News of a change, for all who wait for it just then."""

    def __init__(self) -> None:
        self.next = anyio.Event()
        """Set by the next `notify`. Take it before a read, so that no change is missed."""

    def notify(self) -> None:
        self.next.set()
        self.next = anyio.Event()

    async def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.next.wait()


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
            tasks.start_soon(one, key, name=key)
    if errors:
        raise errors[0]
    return {key: results[key] for key in keys}


class _SharedRun(Generic[T]):
    def __init__(self) -> None:
        self.done = anyio.Event()
        self.outcome: tuple[T | CotalError] | None = None
        """It stays None if the caller that made the run was cancelled."""


class SharedCall(Generic[T]):
    """Each caller gets the result of a run that began after its call. Those who wait share one.

    The first of them makes the run, and wakes all the others at once.
    """

    def __init__(self, run: Callable[[], Awaitable[T]]) -> None:
        self._run = run
        self._one_at_a_time = anyio.Lock()
        self._next: _SharedRun[T] | None = None
        """The run that has yet to begin, and so can be joined."""
        self.callers = 0

    async def __call__(self) -> T:
        outcome = None
        self.callers += 1
        try:
            while outcome is None:
                if (shared := self._next) is None:
                    shared = self._next = _SharedRun()
                    await self._make(shared)
                else:
                    await shared.done.wait()
                outcome = shared.outcome
        finally:
            self.callers -= 1
        if isinstance(outcome[0], CotalError):
            raise outcome[0]
        return outcome[0]

    async def _make(self, shared: _SharedRun[T]) -> None:
        try:
            async with self._one_at_a_time:
                self._next = None
                shared.outcome = (await self._run(),)
        except CotalError as error:
            shared.outcome = (error,)
        finally:
            if self._next is shared:
                self._next = None
            shared.done.set()
