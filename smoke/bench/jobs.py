"""Short jobs through a queue, against the same commands with no manager."""

import itertools
import statistics
import subprocess
import time

from smoke.bench import floors
from smoke.rig import hosts, jobs

_AT_ONCE = 4
_IN_A_ROW = 30
_STAMP = "date +%s.%N >> stamps"


def _gap_s(folder):
    """From one job's last command to the next one's first."""
    stamps = [*map(float, (folder / "stamps").read_text().split())]
    (folder / "stamps").unlink()
    return statistics.median(b - a for a, b in list(itertools.pairwise(stamps))[1::2])


def _drain_s(site, script, count, limit):
    """Submit them behind runs that hold every place. Return the times to submit and run one."""
    site.call("set-queue", name="q", limit=limit, max_waiting=count)
    site.flag("go").unlink(missing_ok=True)
    for _ in range(limit):
        jobs.submit(site, queue="q")
    began = time.perf_counter()
    runs = [jobs.submit(site, script, queue="q") for _ in range(count)]
    submitted = time.perf_counter()
    site.flag("go").touch()
    for run in runs[: -limit - 1 : -1]:
        assert site.run(site.client.gate(run)).outcome == "succeeded"
    return (submitted - began) / count, (time.perf_counter() - submitted) / count


def queued(sites, count, names):
    site, *_ = hosts.fleet_of(sites, *names, lease="10s")
    _drain_s(site, f"{_STAMP}; {_STAMP}", _IN_A_ROW, 1)
    found = {"gap": _gap_s(site.folder)}
    found["submit"], found["jobs"] = _drain_s(site, "true", count, _AT_ONCE)
    return {f"{key}-on-{len(names)}": value for key, value in found.items()}


def bare(folder, count):
    def xargs_s(script, count, limit):
        began = time.perf_counter()
        argv = ["xargs", "-n1", f"-P{limit}", "sh", "-c", script]
        subprocess.run(argv, input="x\n" * count, text=True, cwd=folder, check=True)
        return (time.perf_counter() - began) / count

    xargs_s(f"{_STAMP}; {_STAMP}", _IN_A_ROW, 1)
    found = {"bare-gap": _gap_s(folder), "bare-jobs": xargs_s("true", count, _AT_ONCE)}
    return found | {"bare-sync": floors.sync_s(folder)}
