"""What can happen to one request on its way to the store, the keeper, the servers or a peer."""

import contextlib
import math

import anyio
import trio

from cotal.errors import CotalError

TIMEOUT_S = 5


class Outage:
    """A fault that passes by itself. It is true while it lasts."""

    def __init__(self):
        self.ends_at = -math.inf

    def __bool__(self):
        return anyio.current_time() < self.ends_at

    def begin(self, duration_s=math.inf):
        self.ends_at = anyio.current_time() + duration_s

    def end(self):
        self.ends_at = min(self.ends_at, anyio.current_time())


class Line:
    """The state of one host's way to a service."""

    def __init__(self):
        self.cut = False
        self.connection = 0
        """It rises when the service restarts. No request or answer outlives its connection."""
        self._thawed = None

    @property
    def frozen(self):
        return self._thawed is not None

    def freeze(self):
        """Its manager is paused: what it has sent and what it is told both wait."""
        self._thawed = self._thawed or anyio.Event()

    def thaw(self):
        if self.frozen:
            self._thawed.set()
            self._thawed = None

    async def wait_until_thawed(self):
        while self.frozen:
            await self._thawed.wait()


class Wire:
    """One manager process's way to one service. With no `random`, it is perfect."""

    def __init__(self, silence, random=None, tasks=None, rate=lambda: 0, line=None):
        self._silence = silence
        self._random = random
        self._tasks = tasks
        self._rate = rate
        self._line = line or Line()

    async def call(self, effect, *, may_be_late=True):
        """`effect` is the service's side of it, and takes no time."""
        if self._random is None:
            await anyio.lowlevel.checkpoint()
            return effect()
        line, connection = self._line, self._line.connection

        def is_open():
            return not line.cut and line.connection == connection

        await trio.sleep(self._random.choice((0, 0, 0.001, 0.01, 0.2)))
        await line.wait_until_thawed()
        fault = None if is_open() else "lost"
        if fault is None and self._random.random() < self._rate():
            fault = self._random.choice(("lost", "unacknowledged", "late"))
        if fault is None:
            result = effect()
            # The answer travels too, and the process can die while it does.
            await trio.sleep(self._random.choice((0, 0, 0.001, 0.2)))
            await line.wait_until_thawed()
            if is_open():
                return result
        elif fault == "unacknowledged":
            _unheard(effect)
        elif fault == "late" and may_be_late:
            self._tasks.start_soon(_later, self._random.uniform(0, 4 * TIMEOUT_S), effect, is_open)
        if line.connection == connection:
            await anyio.sleep(TIMEOUT_S)
        await line.wait_until_thawed()
        raise self._silence("no answer")


async def _later(delay_s, effect, is_open):
    await anyio.sleep(delay_s)
    if is_open():
        _unheard(effect)


def _unheard(effect):
    with contextlib.suppress(CotalError):
        effect()
