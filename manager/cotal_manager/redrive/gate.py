"""The stop fence: one gate admits all mutating work."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from cotal.errors import Code, CotalError


class Fenced(CotalError):
    def __init__(self) -> None:
        super().__init__(
            Code.STOPPING, "the manager is stopping", "run `cotal up`, then repeat the command"
        )


class Gate:
    def __init__(self) -> None:
        self._closed = False
        self._admitted: Counter[str] = Counter()
        self._waits: set[anyio.CancelScope] = set()
        self._drained = anyio.Event()

    @property
    def closed(self) -> bool:
        return self._closed

    @property
    def in_flight(self) -> list[str]:
        return sorted(self._admitted)

    @contextmanager
    def admit(self, label: str) -> Iterator[None]:
        """Count the block as work that a stop waits for. Raise `Fenced` once a stop has begun."""
        # Not async: no await can come between the check and the count.
        if self._closed:
            raise Fenced
        self._admitted[label] += 1
        try:
            yield
        finally:
            self._admitted[label] -= 1
            if not self._admitted[label]:
                del self._admitted[label]
            self._check_drained()

    @contextmanager
    def waiting(self) -> Iterator[anyio.CancelScope]:
        """Mark the block as a wait that a stop cuts short. The caller carries on after it."""
        with anyio.CancelScope() as scope:
            if self._closed:
                scope.cancel()
            self._waits.add(scope)
            try:
                yield scope
            finally:
                self._waits.discard(scope)

    def close(self) -> None:
        self._closed = True
        for scope in list(self._waits):
            scope.cancel()
        self._check_drained()

    async def drain(self, timeout_s: float) -> list[str]:
        """Close the gate and wait for admitted work. Return what is left at the deadline."""
        self.close()
        with anyio.move_on_after(timeout_s):
            await self._drained.wait()
        return self.in_flight

    def _check_drained(self) -> None:
        if self._closed and not self._admitted:
            self._drained.set()
