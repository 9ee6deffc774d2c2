"""What the keeper's standby costs in memory, and how soon either of the two is replaced."""

import os
import signal
import statistics
import subprocess
import sys
import time

import psutil

from cotal_keeper import client
from smoke.bench import usage
from smoke.rig import fleets, keepers

_KILLS = 3
_IDLE_PYTHON = [sys.executable, "-S", "-c", "print(flush=True); input()"]


def kills(site, count):
    """Time each kill until a `hello` lists every seat, from a new keeper that has a standby."""
    fleets.apply(site.start(), f"a: {{command: [sleep, 1d], replicas: {count}}}")
    pids, results = site.agent_pids(), {}
    for role in ("keeper", "standby"):
        results[f"{role}-back"] = statistics.median(_back_s(site, role) for _ in range(_KILLS))
    assert sorted(seat.pid for seat in client.hello(site.home, 30).seats) == pids
    results["standby-memory"] = _resident_mib(keepers.pair(site.home)["standby"])
    began = time.perf_counter()
    with subprocess.Popen(_IDLE_PYTHON, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as python:
        python.stdout.readline()
        results["python-start"] = time.perf_counter() - began
        results["python-memory"] = _resident_mib(python.pid)
        python.communicate(b"\n")
    return results


def _back_s(site, role):
    usage.settle([site.manager.pid])  # It checks every agent after a keeper has returned.
    before = keepers.pair(site.home)
    began = time.perf_counter()
    os.kill(before[role], signal.SIGKILL)
    while keepers.pair(site.home)["keeper"] == before["keeper"]:
        assert time.perf_counter() - began < 60, "no new keeper has come"
        time.sleep(0.001)
    return time.perf_counter() - began


def _resident_mib(pid):
    return psutil.Process(pid).memory_info().rss / 2**20
