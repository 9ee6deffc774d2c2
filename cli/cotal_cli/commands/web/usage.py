"""Agents' recent CPU and memory, and their plots. The manager knows only the present values."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from cotal.errors import CotalError
from cotal.models.agents import Agent
from cotal.text import format_duration, format_size
from cotal_cli.commands.web.reader import FleetReader

_SPAN_S = 15 * 60
_SHORTEST_SPAN_S = 30
_EVERY_S = 8.0
"""If it is asked again within 10 s, the manager gives the mean since then, and so misses no CPU."""
_CLOSEST_S = 1.5
_GAP_S = 4 * _EVERY_S
_WIDTH, _HEIGHT = 300, 60


class _Sample(NamedTuple):
    at: float
    cpu_percent: float
    memory_bytes: int


class Plot(NamedTuple):
    title: str
    latest: str
    peak: str
    span: str
    path: str
    """This is an SVG path, in a box of 300 by 60. It has a gap where nothing was measured."""


class UsageSamples:
    def __init__(self) -> None:
        self._by_name: dict[str, deque[_Sample]] = {}

    async def keep_sampling(self, reader: FleetReader) -> None:
        while True:
            with contextlib.suppress(CotalError):
                self.add((await reader.agents(wide=True)).agents)
            self._drop_old()
            await asyncio.sleep(_EVERY_S)

    def add(self, agents: Iterable[Agent]) -> None:
        now = time.monotonic()
        for agent in agents:
            if agent.usage is not None:
                samples = self._by_name.setdefault(agent.name, deque())
                if not samples or now - samples[-1].at >= _CLOSEST_S:
                    samples.append(_Sample(now, agent.usage.cpu_percent, agent.usage.memory_bytes))

    def _drop_old(self) -> None:
        oldest = time.monotonic() - _SPAN_S
        for samples in self._by_name.values():
            while samples and samples[0].at < oldest:
                samples.popleft()
        self._by_name = {name: samples for name, samples in self._by_name.items() if samples}

    def plots(self, name: str) -> list[Plot]:
        if (samples := self._by_name.get(name)) is None:
            return []
        cpu = [(sample.at, sample.cpu_percent) for sample in samples]
        memory = [(sample.at, float(sample.memory_bytes)) for sample in samples]
        return [
            _plot("CPU", cpu, 10, lambda percent: f"{percent:.0f}%"),
            _plot("Memory", memory, 1, lambda size: format_size(int(size))),
        ]


def _plot(
    title: str, points: list[tuple[float, float]], least_top: float, say: Callable[[float], str]
) -> Plot:
    now, peak = time.monotonic(), max(value for _, value in points)
    span_s, top = max(now - points[0][0], _SHORTEST_SPAN_S), max(peak * 1.1, least_top)
    steps, before = [], None
    for at, value in points:
        place = f"{_WIDTH * (1 - (now - at) / span_s):.1f} {_HEIGHT * (1 - value / top):.1f}"
        steps.append(f"M{place}h0" if before is None or at - before > _GAP_S else f"L{place}")
        before = at
    return Plot(title, say(points[-1][1]), say(peak), format_duration(int(span_s)), "".join(steps))
