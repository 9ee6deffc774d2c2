"""Running one seed in virtual time."""

import random as randomness
from dataclasses import dataclass

import anyio
import structlog
import trio
from trio.testing import MockClock

from smoke.simulation.calm import Calm
from smoke.simulation.excuses import Excuse
from smoke.simulation.many_hosts import ManyHosts
from smoke.simulation.scenario import OneHost
from smoke.simulation.world import World

SCENARIOS = {len(scenario.HOSTS): scenario for scenario in (OneHost, ManyHosts)}


@dataclass
class Result:
    violations: list[str]
    excused: list[Excuse]
    trace: list[str]


def simulate(seed, hosts=1):
    """The same seed gives the same trace."""
    # trio shuffles the tasks that are ready. These switches make it do so repeatably.
    scheduler = trio._core._run
    scheduler._ALLOW_DETERMINISTIC_SCHEDULING = True
    scheduler._r.seed(seed)
    with structlog.testing.capture_logs() as logged:
        clock = MockClock(autojump_threshold=0)
        world = trio.run(_live, SCENARIOS[hosts], randomness.Random(seed), clock=clock)
    errors = [
        f"{line['event']}: {line.get('exc_info')!r}"
        for line in logged
        if line["log_level"] == "error"
    ]
    return Result(world.violations + errors, world.excused, world.trace)


async def _live(scenario, random):
    async with anyio.create_task_group() as tasks:
        world = World(random, tasks, scenario.HOSTS)
        await scenario(world).storm()
        await Calm(world).run()
        tasks.cancel_scope.cancel()
    return world
