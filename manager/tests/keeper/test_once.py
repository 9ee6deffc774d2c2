"""One command in a sandbox of its own, as the manager runs a lane's git and hooks."""

import os
import subprocess

import pytest

from cotal_keeper.protocol import Limits, ProcessConfig
from cotal_keeper.sandbox import once
from smoke.rig.sandboxes import bare_sandbox

CROWD = "for n in $(seq 300); do sleep 60 & done"


def run(line):
    limited = {"sandbox": bare_sandbox(), "limits": Limits(processes=256)}
    program = once.wrapped(ProcessConfig(["sh", "-c", line], "/", {"PATH": os.defpath}, **limited))
    return subprocess.run(program.argv, env=program.env, input="", capture_output=True, text=True)


@pytest.mark.slow
def test_its_limits_count_its_own_processes_and_none_of_the_hosts(reaper):
    subprocess.run(CROWD, shell=True, check=True)

    beside_a_crowd, with_its_own = run("sleep 2.5"), run(f"{CROWD}; wait")

    assert (beside_a_crowd.returncode, beside_a_crowd.stderr) == (0, "")
    assert "more than 256 processes" in with_its_own.stderr
