"""One round of the rows that every contender has."""

import os
import signal
import statistics
import time
from pathlib import Path

import psutil

_KILLS = 7
_LISTINGS = 3


def timed(start):
    began = time.perf_counter()
    process = start()
    assert process.wait() == 0, process.args
    return time.perf_counter() - began


def await_closely(condition, every_s):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, "never came true"
        time.sleep(every_s)


def _identify(pid):
    """Its name and its parent. None if it is gone."""
    try:
        head, _, rest = Path(f"/proc/{pid}/stat").read_text().rpartition(")")
    except OSError:
        return None
    return head.partition("(")[2], int(rest.split()[1])


class Births:
    """The agents that a contender has started since now, once they have got as far as `exec`.

    Only new pids are read. A scan of all would take longer than the restart that it times.
    """

    def __init__(self, contender):
        self._contender, self._before = contender, set(psutil.pids())
        self._seen, self._open, self._found = self._latest(), [], []
        self._wrap = int(Path("/proc/sys/kernel/pid_max").read_text())

    def _latest(self):
        return int(Path("/proc/loadavg").read_text().split()[-1])

    def __call__(self):
        count = (self._latest() - self._seen) % self._wrap
        fresh = {(self._seen + 1 + n) % self._wrap for n in range(count)} - self._before
        self._seen = (self._seen + count) % self._wrap
        pids, self._open, agent = [*self._open, *fresh], [], ("sleep", self._contender.parent())
        for pid in pids:
            if (identity := _identify(pid)) == agent:
                self._found.append(pid)
            elif identity or pid in fresh:  # A pid is given out a moment before /proc shows it.
                self._open.append(pid)
        return self._found

    def alive(self):
        return [pid for pid in self() if _identify(pid) == ("sleep", self._contender.parent())]


def cpu_s(pids):
    """From the scheduler's own count, which is finer than ticks."""
    threads = (task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir())
    return sum(int((task / "schedstat").read_text().split()[0]) for task in threads) / 1e9


def start_and_restart(contender, born, kills=_KILLS):
    began = time.perf_counter()
    command = contender.up()
    await_closely(lambda: len(born()) >= contender.count, 0.01)
    up_s = time.perf_counter() - began
    assert command is None or command.wait() == 0
    time.sleep(2)  # For whatever each does after a start.
    restart_s = statistics.median(_replacement_s(contender, pid) for pid in born.alive()[:kills])
    return {"up": up_s, "restart": restart_s}


def race(contender):
    born, count = Births(contender), contender.count
    results = start_and_restart(contender, born)
    if contender.ps is not None:
        results["ps"] = statistics.median(timed(contender.ps) for _ in range(_LISTINGS))
    idle_s = max(10, count / 50)  # Node takes a while to give back memory after a large listing.
    before = cpu_s(contender.daemons())
    time.sleep(idle_s)
    results["idle"] = 100 * (cpu_s(contender.daemons()) - before) / idle_s
    results["memory"] = (
        sum(psutil.Process(p).memory_full_info().pss for p in contender.daemons()) / 2**20
    )
    if contender.stop_all is not None:
        assert len(born.alive()) == count
        results["stop"] = timed(contender.stop_all)
        assert not born.alive()
    return results


def _replacement_s(contender, pid):
    time.sleep(0.2)
    born = Births(contender)
    began = time.perf_counter()
    os.kill(pid, signal.SIGKILL)
    await_closely(born, 0.0002)
    return time.perf_counter() - began
