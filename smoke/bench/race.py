"""The rows that every contender has. While one is timed, this process sleeps."""

import contextlib
import os
import random
import signal
import statistics
import time

from smoke.bench import usage
from smoke.rig import processes

_REST_S = 60
"""This holds one of cotal's sweeps, two of pm2's periodic checks, and twelve of circus's."""


def median_of(measure, most, within_s):
    """Measure up to `most` times, but begin no more after `within_s`. Return the median."""
    deadline, found = time.monotonic() + within_s, [measure()]
    while len(found) < most and time.monotonic() < deadline:
        found.append(measure())
    return statistics.median(found)


def finish(command):
    assert command is None or command.wait() == 0, command.args


def timed(start):
    began = time.perf_counter()
    finish(start())
    return time.perf_counter() - began


def race(contender):
    """Run one fleet from its start to its stop, alone on the machine."""
    with contextlib.closing(contender.agents):
        began = time.perf_counter()
        command = contender.up()
        pids = contender.agents.await_new(contender.count)
        found = {"up": time.perf_counter() - began}
        finish(command)
        daemons = contender.daemons()
        usage.settle(daemons, 3 if "up" in contender.rows else 0.2)
        if "restart" in contender.rows:
            found["restart"] = median_of(lambda: _replacement_s(contender, pids), 9, 1.5)
        if "ps" in contender.rows:
            usage.settle(daemons)
            found["ps"] = median_of(lambda: timed(contender.ps), 9, 1.5)
        if "json" in contender.rows:
            found["json"] = median_of(lambda: timed(contender.ps_as_json), 3, 0.6)
        if "stop" in contender.rows:
            assert all(map(processes.alive, pids))
            found["stop"] = timed(contender.stop_all)
            assert not any(map(processes.alive, pids))
    return {row: value for row, value in found.items() if row in contender.rows}


def _replacement_s(contender, pids):
    """Kill the oldest agent, at a moment that is in step with no contender's timer."""
    time.sleep(random.uniform(0.05, 0.1))
    began = time.perf_counter()
    os.kill(pids.pop(0), signal.SIGKILL)
    pids += contender.agents.await_new(1)
    return time.perf_counter() - began


def rest(contenders):
    """Leave all the fleets alone for the same minute. Neither figure depends on the neighbours."""
    with contextlib.ExitStack() as stack:
        commands, agents = [contender.up() for contender in contenders], set()
        for contender, command in zip(contenders, commands, strict=True):
            stack.callback(contender.agents.close)
            agents.update(contender.agents.await_new(contender.count))
            finish(command)
        daemons = {contender: contender.daemons() for contender in contenders}
        everyone = [pid for pids in daemons.values() for pid in pids]
        usage.settle(everyone)
        before = {contender: usage.cpu_s(pids) for contender, pids in daemons.items()}
        time.sleep(_REST_S)
        found = {}
        for contender, pids in daemons.items():
            fleet = contender.name, contender.count
            found["idle", *fleet] = 100 * (usage.cpu_s(pids) - before[contender]) / _REST_S
        for contender, pids in daemons.items():
            found["memory", contender.name, contender.count] = usage.memory_mib(pids)
        running = {process.pid for process in processes.descendants()}
        assert running == {*agents, *everyone}, "a process has ended, or one was not counted"
    return found
