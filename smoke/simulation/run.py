"""Running one seed in virtual time."""

import random as randomness
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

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

_SETTLE_S = 10
"""Long enough for each manager to adopt its keeper, and to see the others."""

_IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None
"""For the homes, whose record of expiries is synced at each write."""


@dataclass
class Result:
    violations: list[str]
    excused: list[Excuse]
    trace: list[str]


def simulate(seed, hosts=1):
    """The same seed gives the same trace."""
    scenario = SCENARIOS[hosts]

    async def live(world, *_):
        await scenario(world).storm()
        await Calm(world).run()
        return world

    with structlog.testing.capture_logs() as logged:
        # In odd seeds credentials expire, and their entries are pruned.
        world = play(live, *scenario.HOSTS, seed=seed, credential_ttl_s=120 if seed % 2 else 86400)
    errors = [
        f"{line['event']}: {line.get('exc_info')!r}"
        for line in logged
        if line["log_level"] == "error"
    ]
    return Result(world.violations + errors, world.excused, world.trace)


def play(script, *names, seed=0, **options):
    """Return `await script(world, *hosts)`. It begins once every host's manager serves."""

    async def live(folder):
        async with anyio.create_task_group() as tasks:
            world = World(randomness.Random(seed), tasks, names, folder, **options)
            for host in world.hosts.values():
                host.start_manager()
            while not all(host.manager.fleet for host in world.hosts.values()):
                await anyio.sleep(1)
            await anyio.sleep(_SETTLE_S)
            outcome = await script(world, *world.hosts.values())
            tasks.cancel_scope.cancel()
        return outcome

    # trio shuffles the tasks that are ready. These switches make it do so repeatably.
    scheduler = trio._core._run
    scheduler._ALLOW_DETERMINISTIC_SCHEDULING = True
    scheduler._r.seed(seed)
    ids = randomness.Random(f"ids {seed}")
    with (
        # The product draws its ids from `secrets`, and a fault may show only with one of them.
        mock.patch.multiple("secrets", token_bytes=ids.randbytes, randbits=ids.getrandbits),
        tempfile.TemporaryDirectory(prefix="simulation-", dir=_IN_MEMORY) as folder,
    ):
        return trio.run(live, Path(folder), clock=MockClock(autojump_threshold=0))
