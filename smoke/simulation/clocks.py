"""The true time, and wall clocks that can be stepped away from it."""

from datetime import UTC, datetime

import anyio


def true_time():
    return 1_900_000_000 + anyio.current_time()


class Clock:
    def __init__(self):
        self.lead_s = 0

    def time(self):
        return true_time() + self.lead_s

    def now(self):
        return datetime.fromtimestamp(round(self.time(), 3), UTC)
