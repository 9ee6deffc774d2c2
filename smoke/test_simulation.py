import os
import subprocess
import sys

import pytest

from smoke.simulation.scenario import simulate


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_fifty_seeds_stay_safe_and_converge(first):
    for seed in range(first, first + 50):
        assert simulate(seed).violations == [], f"see `make simulate ARGS='--replay {seed}'`"


def test_a_seed_replays_exactly_in_another_process():
    replay = [sys.executable, "-m", "smoke.simulation", "--replay", "7"]
    printed = subprocess.check_output(replay, text=True, env=os.environ | {"PYTHONHASHSEED": "1"})
    assert printed.splitlines() == simulate(7).trace != simulate(8).trace
