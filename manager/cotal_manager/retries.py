"""How the manager tries something again, or waits for something that sends no signal.

These policies are for one call. An agent's retries are different, because their budget outlives the
call and an operator can refill it: see `redrive/policy.py`.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import anyio
import tenacity
from tenacity.stop import stop_base
from tenacity.wait import wait_base

T = TypeVar("T")


@dataclass(frozen=True)
class RetryPolicy:
    wait: wait_base
    stop: stop_base = tenacity.stop_never
    sleep: Callable[[float], Awaitable[None]] = anyio.sleep

    def at_most(self, attempts: int) -> Self:
        return replace(self, stop=tenacity.stop_after_attempt(attempts))

    def within(self, seconds: float) -> Self:
        """Limit the time in which attempts begin. It is real time, even in the simulation."""
        return replace(self, stop=tenacity.stop_after_delay(seconds))

    async def retry(self, attempt: Callable[[], Awaitable[T]], on: type[Exception]) -> T:
        """Call `attempt` until it does not raise `on`. The last attempt's error is raised."""
        return await self._run(attempt, tenacity.retry_if_exception_type(on))

    async def until(self, look: Callable[[], Awaitable[T]]) -> T:
        """Call `look` until it returns neither None nor False, and return its last result."""
        return await self._run(look, _NOT_YET)

    def until_blocking(self, look: Callable[[], T]) -> T:
        """Do what `until` does, in code that runs before the event loop."""
        return tenacity.Retrying(retry=_NOT_YET, **self._options())(look)

    async def _run(self, call: Callable[[], Awaitable[T]], again: tenacity.retry_base) -> T:
        async def awaited() -> T:  # tenacity would not await what a lambda returns.
            return await call()

        # A new one each time, because it holds the state of the call.
        retrying = tenacity.AsyncRetrying(self.sleep, retry=again, **self._options())
        return await retrying(awaited)

    def _options(self) -> dict[str, Any]:
        return {"wait": self.wait, "stop": self.stop, "retry_error_callback": _last_outcome}


def _last_outcome(state: tenacity.RetryCallState) -> Any:
    return state.outcome and state.outcome.result()


async def _no_pause(seconds: float) -> None:
    pass


_NOT_YET = tenacity.retry_if_result(lambda result: result is None or result is False)

LOST_RACE = RetryPolicy(tenacity.wait_none(), sleep=_no_pause).at_most(200)
"""For a compare-and-set. Each loss means that another writer has won, so no pause is needed."""

BUSY_SERVER = RetryPolicy(tenacity.wait_exponential(0.001, max=0.1))
"""For a request that the broker has turned away while it finishes another."""

RECONNECT = RetryPolicy(tenacity.wait_exponential(0.005, max=1, exp_base=1.3))
"""For the broker and the keeper. It starts quickly, since they are usually just starting."""


def every(seconds: float) -> RetryPolicy:
    """Return the policy for polling."""
    return RetryPolicy(tenacity.wait_fixed(seconds))
