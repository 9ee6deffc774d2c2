"""The retry budget: at once, then 1 s, 5 s and 30 s after each failure."""

from collections.abc import Sequence

from tenacity import AsyncRetrying, RetryCallState, stop_after_attempt, wait_chain, wait_fixed


class RetryBudget:
    def __init__(
        self, delays_s: Sequence[float] = (1, 5, 30), rearm_after_s: float | None = None
    ) -> None:
        self.max_attempts = len(delays_s) + 1
        self.rearm_after_s = rearm_after_s
        self.retrying = AsyncRetrying(
            stop=stop_after_attempt(self.max_attempts),
            wait=wait_chain(*map(wait_fixed, delays_s)),
        )

    def delay_s(self, failures: int) -> float | None:
        """Return the wait after that many failures, or None if the budget is spent.

        The engine asks instead of letting tenacity loop, because a budget outlives the task
        that spends it, and an operator can refill it halfway.
        """
        state = RetryCallState(self.retrying, None, (), {})
        state.attempt_number = failures
        return None if self.retrying.stop(state) else self.retrying.wait(state)
