"""`make soak`: thousands of spawn, crash and stop cycles, after which nothing may have grown.

The first third warms up. Each gauge's peak in the last third is held against the second's.
"""

import os
import signal
import time

import psutil
import pytest

from smoke.rig.keepers import pair
from smoke.rig.processes import until

# A forked manager would start with its server's memory.
pytestmark = pytest.mark.installed

CYCLES = int(os.environ.get("SOAK_CYCLES", 4500))
AT_ONCE = 15
MIB = 1024 * 1024

# By a gauge's name, or its end: how many times its earlier peak it may reach, and what more.
ALLOWANCES = {
    "manager memory": (1, MIB // 2),
    "keeper memory": (1.05, 2 * MIB),  # It remembers its last 20,000 ended uids.
    "broker memory": (1.25, 0),  # Go's collector makes it a sawtooth.
    "descriptors": (1, 4),
    "consumers": (1, 1),  # A sweep's own, for a moment.
    "revocations": (1.5, 0),  # It follows the rate of cycles, which follows the machine's load.
    "standby memory": (1.05, 0),
    "rows": (1.5, 0),
    "files": (1.5, 0),
    "disk": (1.25, 4 * MIB),  # The store frees its blocks whole.
}


def gauges(site, rows):
    found = {}
    pids = {name: site.pid(name) for name in ("manager", "broker")} | pair(site.home)
    for name, pid in pids.items():
        process = psutil.Process(pid)
        found[f"{name} memory"] = process.memory_info().rss
        found[f"{name} descriptors"] = process.num_fds()
    stream = site.run(rows.bucket.status()).stream_info.state
    sizes = []
    for folder, _, names in os.walk(site.home.root):
        for name in names:
            try:
                sizes.append(os.stat(os.path.join(folder, name)).st_size)
            except FileNotFoundError:
                continue
    return found | {
        "consumers": stream.consumer_count,
        "rows": stream.messages,
        "revocations": len(rows.get("revocations.agents")["actors"]),
        "files": len(sizes),
        "disk": sum(sizes),
    }


def cycle(site, names):
    launch = site.launch(["sh", "-c", "echo started; exec sleep 3600"], cleanup="true")
    spawns = [site.send("spawn", name=name, launch=launch) for name in names]
    for spawn in spawns:
        os.kill(spawn.result()["pid"], signal.SIGKILL)

    def restarted():
        agents = site.call("ps")["agents"]
        return [(agent["state"], agent["restarts"]) for agent in agents] == [("running", 1)] * len(
            names
        )

    until(restarted)
    site.call("stop", names=names)
    site.call("rm", names=names)


@pytest.mark.timeout(1800)
def test_nothing_grows(site):
    site.configure(history_retention="5s")
    site.start("--credential-ttl", "4s", "--retention", "2s", "--sweep-interval", "2s")
    rows, samples, began = site.rows(), [], time.monotonic()
    for first in range(0, CYCLES, AT_ONCE):
        cycle(site, [f"agent-{number}" for number in range(first, first + AT_ONCE)])
        samples.append(gauges(site, rows))

    third, grown = len(samples) // 3, []
    print(f"\n{CYCLES} cycles in {time.monotonic() - began:.0f} s; peaks by third:")
    for name in samples[0]:
        peaks = [max(s[name] for s in samples[n * third : (n + 1) * third]) for n in range(3)]
        factor, slack = ALLOWANCES.get(name) or ALLOWANCES[name.split()[-1]]
        print(f"{name:20}", *(f"{peak:12,}" for peak in peaks))
        if peaks[2] > peaks[1] * factor + slack:
            grown.append(name)
    assert grown == []
    assert (site.agent_pids(), site.events("reconcile")) == ([], [])
    assert list(site.home.creds.iterdir()) == list(site.home.seats.iterdir()) == []
