"""What the keeper's standby costs, and how soon either of the two is replaced."""

import os
import signal
import statistics
import subprocess
import sys
import time

import psutil

from cotal_keeper import client
from smoke.bench import race
from smoke.rig import fleets, keepers

_KILLS = 5
_IDLE_PYTHON = [sys.executable, "-S", "-c", "print(flush=True); input()"]


def kills(site, count):
    """Time each kill until a `hello` lists every seat, from a new keeper that has a standby."""
    fleets.apply(site.start(), f"a: {{command: [sleep, 1d], replicas: {count}}}")
    pids, results = site.agent_pids(), {}
    for role in ("keeper", "standby"):
        results[f"{role}-back"] = statistics.median(_back_s(site.home, role) for _ in range(_KILLS))
    assert sorted(seat.pid for seat in client.hello(site.home, 30).seats) == pids
    results["standby-memory"] = _resident_mib(keepers.pair(site.home)["standby"])
    began = time.perf_counter()
    with subprocess.Popen(_IDLE_PYTHON, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as python:
        python.stdout.readline()
        results["python-start"] = time.perf_counter() - began
        results["python-memory"] = _resident_mib(python.pid)
        python.communicate(b"\n")
    return results


def _back_s(home, role):
    time.sleep(2)  # The manager checks every agent after a keeper has returned.
    before = keepers.pair(home)
    began = time.perf_counter()
    os.kill(before[role], signal.SIGKILL)
    race.await_closely(lambda: keepers.pair(home)["keeper"] != before["keeper"], 0.001)
    return time.perf_counter() - began


def _resident_mib(pid):
    return psutil.Process(pid).memory_info().rss / 2**20


def costs(contender):
    results = race.start_and_restart(contender, race.Births(contender), kills=31)
    flood = "head -c 200000000 /dev/zero; touch flooded"
    start = ["spawn", "flood", "--restart", "never", "--", "sh", "-c", f"touch began; {flood}"]
    contender.command(*contender.cotal, *start).wait()
    began, flooded = contender.folder / "began", contender.folder / "flooded"
    race.await_closely(flooded.exists, 0.05)
    results["flood"] = flooded.stat().st_mtime - began.stat().st_mtime
    return {f"{row}-{contender.name}": value for row, value in results.items()}
