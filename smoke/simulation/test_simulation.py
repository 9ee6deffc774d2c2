import os
import subprocess
import sys

import pytest

from smoke.simulation.run import play, simulate
from smoke.simulation.script import spawn


def check(seed, hosts):
    replay = f"see `make simulate ARGS='--hosts {hosts} --replay {seed}'`"
    assert simulate(seed, hosts).violations == [], replay


def replayed(seed, hosts):
    replay = [sys.executable, "-m", "smoke.simulation", f"--hosts={hosts}", f"--replay={seed}"]
    printed = subprocess.check_output(replay, text=True, env=os.environ | {"PYTHONHASHSEED": "1"})
    return printed.splitlines()


@pytest.mark.slow_except(first=0)
@pytest.mark.parametrize("first", range(0, 300, 50))
def test_fifty_seeds_stay_safe_and_converge(first):
    for seed in range(first, first + 50):
        check(seed, hosts=1)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 16, 8))
def test_eight_seeds_on_three_hosts_stay_safe_and_converge(first):
    for seed in range(first, first + 8):
        check(seed, hosts=3)


def test_a_seed_replays_exactly_in_another_process():
    assert replayed(7, hosts=1) == simulate(7).trace != simulate(8).trace


def test_a_seed_also_fixes_the_ids_that_the_product_draws():
    async def script(world, host):
        await spawn(world, host)
        return world.slot("a").write_id, world.slot("a").lifecycle_uid

    assert play(script, "me", seed=7) == play(script, "me", seed=7) != play(script, "me", seed=8)


@pytest.mark.slow
def test_a_seed_on_three_hosts_replays_exactly_in_another_process():
    assert replayed(7, hosts=3) == simulate(7, hosts=3).trace
