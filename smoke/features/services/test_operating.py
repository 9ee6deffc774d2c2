"""Signals, ties to a lifecycle, settings that change under a running process, and spreading."""

import time
from collections import Counter

import psutil
import pytest

from smoke.rig import fleets, hosts, keepers, services
from smoke.rig.fleets import apply, pids
from smoke.rig.ladder import Row
from smoke.rig.processes import kill, until
from smoke.rig.services import PYTHON, signals


def test_a_signal_reaches_the_main_process_on_any_host_and_is_in_the_history(sites, port):
    a, _ = hosts.fleet_of(sites, "a", "b")
    apply(a, f"worker: {{command: {PYTHON} worker.py, replicas: 2, on: b, grace: 0s}}")
    a.call("stop", names=["worker-2"])
    a.flag("signals").unlink(missing_ok=True)
    a.flag("working").unlink(missing_ok=True)
    a.call("restart", names=["worker-1"])
    until(a.flag("working").exists)
    assert a.cotal("signal", "worker", "hup").stdout == "worker-1: sent SIGHUP\n"
    assert until(lambda: signals(a.folder)) == ["main SIGHUP"]
    until(lambda: "signalled" in a.kinds("worker-1"))

    assert "no process of worker-2 runs" in a.cotal("signal", "worker-2", "1", code=1).stderr
    assert "is not a signal" in a.cotal("signal", "worker-1", "RELOAD", code=2).stderr
    assert "signal worker HUP" in a.cotal("signal", "HUP", "worker", code=2).stderr
    a.call("hold", name="worker-1")
    assert "is held" in a.cotal("signal", "worker-1", "KILL", code=1).stderr


def test_a_cancelled_job_is_stopped_by_its_scope(fleet, port):
    line = f"{PYTHON} worker.py"
    run = fleet.cotal("run", "-d", "--stop-scope", "main", "--grace", "1h", "--", "sh", "-c", line)
    until(fleet.flag("working").exists)
    cancelled = fleet.send("cancel", run=run.stdout.strip())
    until(lambda: signals(fleet.folder))
    fleet.flag("finish").touch()
    cancelled.result(60)
    assert signals(fleet.folder) == ["main SIGTERM"]


def test_a_command_that_is_tied_to_a_lifecycle_spares_its_successor(fleet):
    first = fleet.spawn("a")["lifecycleUid"]
    (second,) = fleet.json("restart", "a", "--lifecycle", first)["agents"]
    for command in (["stop", "a"], ["restart", "a"], ["rm", "a"], ["signal", "a", "KILL"]):
        refused = fleet.cotal(*command, "--lifecycle", first, code=1)
        assert "no longer" in refused.stderr
    assert (fleet.agent("a")["pid"], fleet.agent("a")["restarts"]) == (second["pid"], 0)

    uid = second["lifecycleUid"]
    assert "exactly one name" in fleet.cotal("stop", "--all", "--lifecycle", uid, code=2).stderr
    fleet.call("hold", name="a")
    fleet.refusal("restart", names=["a"])  # Its successor is now due.
    assert "no longer" in fleet.refusal("rm", names=["a"], lifecycle=uid).message
    fleet.call("release", name="a")
    third = until(
        lambda: (now := fleet.agent("a"))["lifecycleUid"] != uid and now.get("pid") and now
    )
    fleet.cotal("rm", "a", "--lifecycle", third["lifecycleUid"])
    assert pids(fleet) == {}


def test_the_keeper_goes_by_the_settings_that_changed_in_place(fleet, port):
    agents = "w: {command: [%s, worker.py], tty: true, %s}\n"
    apply(fleet, agents % (PYTHON, "grace: 0s"))
    before = pids(fleet)
    more = "grace: 1h, stopScope: main, stopSignal: HUP, restart: never, stalledAfter: 100ms"
    assert apply(fleet, agents % (PYTHON, more)) == {"w": "update"}
    until(lambda: fleet.agent("w").get("conditions"))
    assert apply(fleet, agents % (PYTHON, more.replace("100ms", "1h"))) == {"w": "update"}
    assert (pids(fleet), fleet.agent("w").get("conditions")) == (before, None)
    assert "updated" in fleet.kinds("w")

    keepers.kill_one(fleet.home, "keeper")
    until(fleet.flag("working").exists)
    stopping = fleet.send("stop", names=["w"])
    until(lambda: signals(fleet.folder))
    fleet.flag("finish").touch()
    assert stopping.result(60)["agents"][0]["lastExit"]["code"] == 0
    assert signals(fleet.folder)[0] == "main SIGHUP"


def test_probes_patterns_and_the_restart_policy_change_in_place(fleet):
    agents = "a: {command: 'echo stuck; exec sleep 3600', tty: true, %s}\n"
    apply(fleet, agents % "blockedWhen: never")
    pid = pids(fleet)["a"]
    apply(fleet, agents % "blockedWhen: stuck")
    assert until(lambda: fleet.agent("a").get("conditions"))[0]["kind"] == "blocked"

    failing = fleets.request(fleet, agents % "ready: {command: test -e up, timeout: 200ms}")
    assert "not ready in time" in fleet.refusal("apply", **failing).message
    fleet.flag("up").touch()
    assert fleet.await_agent("a", ready=True)["pid"] == pid

    apply(fleet, agents % "restart: never, liveness: {command: test -e up, every: 100ms}")
    assert pids(fleet) == {"a": pid}
    fleet.flag("up").unlink()
    assert fleet.await_agent("a", state="failed")["lastExit"]["cause"] == "liveness"


@pytest.mark.slow
def test_a_new_probe_keeps_its_time_through_a_hand_over(fleet):
    agents = "a: {command: [sleep, '3600'], %s}"
    apply(fleet, agents % "")
    process = psutil.Process(pids(fleet)["a"])
    until(lambda: time.time() > process.create_time() + 11, "it is older than the time-out")
    probe = "ready: {command: 'echo >> tries; test -e up', timeout: 10s}"
    applying = fleet.send("apply", **fleets.request(fleet, agents % probe))
    until(fleet.flag("tries").exists)
    keepers.kill_one(fleet.home, "keeper")
    before = fleet.flag("tries").stat().st_size
    until(lambda: fleet.flag("tries").stat().st_size > before + 1)
    fleet.flag("up").touch()
    assert applying.exception(60) is None


@pytest.mark.slow
def test_a_signal_to_a_large_set_does_not_stall_the_keeper(site):
    site.start("--max-agents", "400")
    apply(site, "w: {command: 'cd . && sleep 3600', replicas: 400, grace: 0s}")
    assert site.cotal("signal", "w", "CONT").stdout.count("sent SIGCONT") == 400


@pytest.mark.slow_except(step="update-seat", when="before")
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("step", ["update-seat", "write-active"])
def test_an_update_is_finished_after_a_kill_at_each_step(site, step, when):
    row, agents = Row(site), "a: {command: [sleep, '3600'], restart: %s}"
    row.start(row.wired(step, when))
    apply(site, agents % "always")
    pid = pids(site)["a"]
    row.arm()
    site.send("apply", **fleets.request(site, agents % "never"))
    row.await_kill()
    row.start()
    rows = site.rows()
    until(lambda: rows.get("slot.a")["launch"]["restart"] == "never")
    assert pids(site)["a"] == pid
    kill(pid)
    ended = until(lambda: (a := site.agent("a"))["state"] == "failed" or a["restarts"])
    assert ended is True


def test_an_update_that_reached_only_the_keeper_is_undone_if_it_is_taken_back(site):
    row, agents = Row(site), "a: {command: [sleep, '3600'], restart: %s}"
    row.start(row.wired("update-seat", "after"))
    apply(site, agents % "always")
    rows, pid = site.rows(), pids(site)["a"]
    spec = rows.get("spec.a")
    row.arm()
    site.send("apply", **fleets.request(site, agents % "never"))
    row.await_kill()
    rows.put("spec.a", spec)  # Another host's manager could write this meanwhile.
    row.start()
    site.call("reconcile")
    kill(pid)
    site.await_agent("a", restarts=1)


@pytest.mark.slow_except(when="after")
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_stopped_agents_socket_is_closed_after_a_kill(site, port, when):
    row = Row(site)
    row.start(row.wired("close-sockets", when))
    site.spawn("a", sockets=[f"127.0.0.1:{port}"])
    row.arm()
    site.send("stop", names=["a"])
    row.await_kill()
    row.start()
    site.call("reconcile")
    assert not services.is_open(port)


def test_a_sets_replicas_are_spread_over_the_hosts_whatever_else_runs_there(sites):
    a, _ = hosts.fleet_of(sites, "a", "b")
    busy = "busy: {command: [sleep, '3600'], replicas: 6, on: a}\n"
    apply(a, busy)
    apply(a, busy + "web: {command: [sleep, '3600'], replicas: 4}")

    def spread():
        return Counter(agent["host"] for agent in a.call("ps", names=["web"])["agents"])

    assert spread() == {"a": 2, "b": 2}
    a.call("scale", name="web", replicas=5)
    a.call("scale", name="web", replicas=6)
    assert spread() == {"a": 3, "b": 3}
