"""The keeper, its standby and the manager are killed at random, and no agent notices."""

import os
import random
import sys
import time

import psutil
import pytest

from cotal_keeper import logs
from smoke.rig.keepers import kill_one, pair
from smoke.rig.processes import alive, kill, until
from smoke.rig.site import CLEANUP
from smoke.rig.terminal import Terminal

COUNTER = """
import itertools, os, time
for number in itertools.count(1):
    if os.path.exists("finish"):
        raise SystemExit(42)
    os.write(1, b"%d\\n" % number)
    time.sleep(0.001)
"""
CRASHER = 'echo "$COTAL_RESTARTS"; sleep 0.1; exit $((COTAL_RESTARTS + 1))'
ECHO = "stty -echo; echo ready; exec cat"


def numbers(site, name):
    files = [file for file in logs.generations(site.home.agent_log(name)) if file.exists()]
    return [int(word) for file in reversed(files) for word in file.read_text().split()]


def keepers(site):
    """Return the processes that hold the keeper's lock, even those that are still starting."""
    inode = str(site.home.lock("keeper").stat().st_ino)
    with open("/proc/locks") as locks:
        rows = [line.split() for line in locks if "->" not in line]
    holders = {int(row[4]) for row in rows if row[5].rpartition(":")[2] == inode}
    return sorted(holders & {process.pid for process in psutil.Process().children(recursive=True)})


def kill_at_random(site, chance):
    """Kill one process. The other of a pair must exist, but need not have finished starting."""
    time.sleep(chance.choice([0, 0.01, 0.05, 0.2]) * chance.random())
    victim = chance.choice([0, 0, 0, 1, 1, 1, "manager"])
    if victim == "manager":
        site.kill_manager()
        site.launch_manager()
    else:
        kill(until(lambda: len(found := keepers(site)) == 2 and found)[victim])


@pytest.mark.slow_except(seed=0)
@pytest.mark.parametrize("seed", range(int(os.environ.get("KILL_SEEDS", "4"))))
def test_nothing_is_lost_or_repeated(fleet, seed):
    chance = random.Random(seed)
    counter = [sys.executable, "-c", COUNTER]
    before = {
        "piped": fleet.spawn("piped", counter, restart="never"),
        "drawn": fleet.spawn("drawn", counter, restart="never", tty=True),
        "echo": fleet.spawn("echo", ["sh", "-c", ECHO], tty=True),
    }
    credentials = {name: fleet.creds(agent) for name, agent in before.items()}
    limit = {"count": 5, "window_ms": 3_600_000}
    fleet.spawn("crasher", ["sh", "-c", CRASHER], restart_limit=limit)
    until(lambda: fleet.output("echo"))

    typed = []
    for word in map(str, range(8)):
        typing = fleet.begin(fleet.client.input("echo", word, timeout_s=120))
        for _ in range(5):
            kill_at_random(fleet, chance)
        if "nothing was typed" in str(typing.exception(120)):
            fleet.await_manager().type("echo", word)
        else:
            typing.result()
        typed.append(word)
    fleet.await_manager()

    for name, agent in before.items():
        fleet.await_agent(name, pid=agent["pid"], lifecycleUid=agent["lifecycleUid"], restarts=0)
        assert fleet.accepts(credentials[name])
    until(lambda: fleet.screen("echo").endswith(typed[-1]))
    assert fleet.screen("echo").split() == fleet.output("echo").split() == ["ready", *typed]

    fleet.flag("finish").touch()
    for name in ("piped", "drawn"):
        assert fleet.await_agent(name, state="failed")["lastExit"]["code"] == 42
        found = numbers(fleet, name)
        wrong = [(n, got) for n, got in enumerate(found, 1) if n != got]
        assert found and not wrong[:3]
    assert fleet.screen("drawn").split()[-20:] == [str(n) for n in found[-20:]]

    fleet.await_agent("crasher", state="failed")
    assert numbers(fleet, "crasher") == list(range(6))
    # An entry is repeated if the keeper dies as it writes it, and the manager delivers it at once.
    events = {(e["kind"], e.get("pid"), e.get("code")): None for e in fleet.history("crasher")}
    seen = [(kind, code) for kind, _, code in events if kind in ("started", "exited")]
    assert seen == [event for n in range(1, 7) for event in (("started", None), ("exited", n))]
    assert not fleet.events("retired", cause="lost")


def test_a_viewer_a_stop_and_a_follower_carry_on(fleet):
    fleet.spawn("echo", ["sh", "-c", ECHO], tty=True)
    slow = fleet.spawn("slow", cleanup=CLEANUP)
    user = Terminal.cotal(fleet, "attach", "echo")
    follower = Terminal.cotal(fleet, "logs", "-f", "echo")
    user.sees("ready")
    fleet.flag("block.slow").touch()
    stop = fleet.send("stop", names=["slow"])
    until(lambda: fleet.cleanups("slow"))
    for number, role in enumerate(["keeper", "standby", "keeper"]):
        kill_one(fleet.home, role)
        user.press(f"line {number}\r")
        user.sees(f"line {number}")
    fleet.flag("block.slow").unlink()

    assert stop.result(60)["agents"][0]["state"] == "stopped"
    assert (fleet.cleanups("slow"), alive(slow["pid"])) == ([slow["lifecycleUid"]], False)
    assert not [event for event in fleet.events("reconcile") if "error" in event]
    expected = ["ready", "line 0", "line 1", "line 2"]
    assert user.text().split("\n")[:4] == follower.sees("line 2").split("\n")[:4] == expected


def test_down_stops_a_keeper_that_is_killed_as_it_shuts_down(fleet):
    script = "trap 'touch told' TERM; touch up; until [ -e go ]; do sleep 0.02; done"
    fleet.spawn("a", ["sh", "-c", script], grace_ms=3_600_000)
    until(fleet.flag("up").exists)
    down = Terminal.cotal(fleet, "down", "--with-agents")
    until(fleet.flag("told").exists)
    kill_one(fleet.home, "keeper")
    pids = pair(fleet.home).values()
    fleet.flag("go").touch()
    assert down.exit_code() == 0 and "no agents remain" in down.text()
    assert (fleet.pid("keeper"), [pid for pid in pids if alive(pid)]) == (None, [])
