"""The time by which a revocation's entry is judged to have expired. It errs towards the past.

An entry that leaves the list early lets its credential in again. So this clock follows the slowest
of this host's and the servers' clocks, steps back at once, and is slow to believe a step forward.
"""

import math
from collections.abc import Callable

import anyio

DOUBTS_FOR_S = 86400
"""How long a clock that has stepped forward must stay there. Time asleep counts as such a step."""

_SMALLEST_STEP_S = 2


class CautiousClock:
    def __init__(self, wall_clock: Callable[[], float]) -> None:
        self._wall_clock = wall_clock
        # Each offset is a clock's lead over the event loop's, which never steps.
        self._servers_offset = self._believed_offset = math.inf
        self._agreed_at = -math.inf

    def note_servers(self, time: float) -> None:
        self._servers_offset = time - anyio.current_time()

    def now(self) -> float:
        elapsed = anyio.current_time()
        offset = min(self._wall_clock() - elapsed, self._servers_offset)
        stepped_forward = offset > self._believed_offset + _SMALLEST_STEP_S
        if not stepped_forward or elapsed - self._agreed_at > DOUBTS_FOR_S:
            self._believed_offset, self._agreed_at = offset, elapsed
        return elapsed + self._believed_offset
