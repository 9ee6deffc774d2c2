"""What can happen to one request on its way to the store, the keeper or the broker's servers."""

import contextlib

import anyio

from cotal.errors import CotalError

TIMEOUT_S = 5


class Wire:
    """One manager process's way to one service. With no `random`, it is perfect."""

    def __init__(self, silence, random=None, tasks=None, rate=lambda: 0):
        self._silence = silence
        self._random = random
        self._tasks = tasks
        self._rate = rate

    async def call(self, effect, *, may_be_late=True):
        """`effect` is the service's side of it, and takes no time."""
        if self._random is None:
            await anyio.lowlevel.checkpoint()
            return effect()
        await anyio.sleep(self._random.choice((0, 0, 0.001, 0.01, 0.2)))
        fault = None
        if self._random.random() < self._rate():
            fault = self._random.choice(("lost", "unacknowledged", "late"))
        if fault is None:
            result = effect()
            # The answer travels too, and the process can die while it does.
            await anyio.sleep(self._random.choice((0, 0, 0.001, 0.2)))
            return result
        if fault == "unacknowledged":
            _unheard(effect)
        elif fault == "late" and may_be_late:
            self._tasks.start_soon(_later, self._random.uniform(0, 4 * TIMEOUT_S), effect)
        await anyio.sleep(TIMEOUT_S)
        raise self._silence("no answer")


async def _later(delay_s, effect):
    await anyio.sleep(delay_s)
    _unheard(effect)


def _unheard(effect):
    with contextlib.suppress(CotalError):
        effect()
