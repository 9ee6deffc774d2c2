"""`restart` of a replica set, which rolls."""

import itertools
import math

import pytest

from cotal_manager.features.agents.roll import batch_size
from smoke.rig import hosts
from smoke.rig.fleets import apply, events, pids, request, versions
from smoke.rig.processes import kill, until


def workers(replicas=3, version="v1", timeout="30s"):
    ready = f"ready: {{log: serving, timeout: {timeout}}}"
    return f"worker: {{SERVER({version}), {ready}, replicas: {replicas}}}\n"


def one_by_one(*names):
    return [step.format(n) for n in names for step in ("stop {}", "start {} v1", "ready {}")]


def changed(site, before):
    return {name for name, _ in pids(site).items() - before.items()}


def test_a_batch_is_a_tenth_and_a_large_set_that_is_late_goes_in_up_to_quarters():
    assert [batch_size(count, count, math.inf) for count in (1, 10, 11, 1000)] == [1, 1, 2, 100]
    assert [batch_size(1000, 700, fit) for fit in (20, 5, 1, -1)] == [100, 200, 250, 250]
    assert batch_size(10, 9, 0) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("more", "most"), [("", 2), (", stagger: 1ms", 1)])
def test_one_replica_goes_first_and_then_batches_unless_they_are_staggered(fleet, more, most):
    apply(fleet, f"w: {{SERVER(v1), ready: {{log: serving}}, replicas: 11{more}}}")
    fleet.flag("events").unlink()
    fleet.flag("unready.w-2").touch()
    rolling = fleet.send("restart", names=["w"], timeout_s=3600)
    until(lambda: {"start w-2 v1", f"start w-{1 + most} v1"} <= set(events(fleet)))
    assert events(fleet)[:3] == one_by_one("w-1")
    fleet.flag("unready.w-2").unlink()
    rolling.result()
    steps = ({"stop": 1, "ready": -1}.get(line.split()[0], 0) for line in events(fleet))
    assert max(itertools.accumulate(steps)) == most


def test_restart_rolls_a_set_after_what_it_depends_on_and_on_any_host(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    worker = "worker: {SERVER(v1), ready: {log: serving}, replicas: 3, after: db, on: b}"
    apply(a, "db: {SERVER(v1), ready: {log: serving}}\n" + worker)
    a.call("stop", names=["worker-3"])
    a.flag("events").unlink()
    done = a.cotal("restart", "worker", "db")
    assert events(a) == one_by_one("db", "worker-1", "worker-2")
    assert [line.split(":")[0] for line in done.stdout.splitlines()] == [
        "worker-1",
        "worker-2",
        "db",
    ]
    assert "/3 ready; worker-" in done.stderr and len(b.agent_pids("worker-1")) > 0


def test_a_rolling_restart_halts_at_a_failure_and_a_hold_refuses_it(fleet):
    apply(fleet, workers(timeout="2s"))
    before = pids(fleet)
    fleet.call("hold", name="worker-3")
    assert "worker-3 is held" in fleet.refusal("restart", names=["worker"]).message
    fleet.call("release", name="worker-3")
    assert pids(fleet) == before

    fleet.flag("unready.v1").touch()
    said = fleet.cotal("restart", "worker", code=1).stderr
    assert "worker-1 was not ready in time" in said and "halted, with 2 not restarted" in said
    assert changed(fleet, before) == {"worker-1"}

    # Neither of these waits for readiness, which nothing can reach now.
    for arguments in (["worker", "--at-once"], ["--all"]):
        before = pids(fleet)
        fleet.cotal("restart", *arguments)
        assert len(changed(fleet, before)) == 3


def test_a_roll_takes_no_more_replicas_while_one_that_it_has_passed_is_down(fleet):
    apply(fleet, workers(timeout="2s"))
    before = pids(fleet)
    fleet.flag("unready.worker-2").touch()
    rolling = fleet.send("restart", names=["worker"])
    until(lambda: events(fleet).count("start worker-2 v1") == 2)
    fleet.flag("unready.worker-1").touch()
    kill(pids(fleet)["worker-1"])
    until(lambda: events(fleet).count("start worker-1 v1") == 3)
    fleet.flag("unready.worker-2").unlink()
    assert "worker-1 was not ready in time" in str(rolling.exception())
    assert pids(fleet)["worker-3"] == before["worker-3"]


def test_two_restarts_of_one_set_take_turns(fleet):
    apply(fleet, workers(2))
    fleet.flag("events").unlink()
    for restarting in [fleet.send("restart", names=["worker"]) for _ in range(2)]:
        restarting.result()
    assert events(fleet) == one_by_one("worker-1", "worker-2") * 2


def test_a_restart_that_hangs_gives_way_to_an_apply_and_starts_nothing_that_was_stopped(fleet):
    apply(fleet, workers(2, timeout="1h"))
    fleet.flag("unready.v1").touch()
    hanging = fleet.send("restart", names=["worker"])
    until(lambda: events(fleet).count("start worker-1 v1") == 2)
    apply(fleet, workers(2, "v2"))
    assert "an apply took over worker" in str(hanging.exception())
    assert set(versions(fleet).values()) == {"v2"}

    fleet.flag("unready.v2").touch()
    rolling = fleet.send("restart", names=["worker"])
    until(lambda: events(fleet).count("start worker-1 v2") == 2)
    fleet.call("stop", names=["worker-2"])
    fleet.flag("unready.v2").unlink()
    assert "worker-2 was stopped or removed meanwhile" in str(rolling.exception())
    assert list(pids(fleet)) == ["worker-1"]


def test_a_replica_that_crashes_after_it_was_ready_halts_the_roll(fleet):
    apply(fleet, workers())
    before = pids(fleet)
    fleet.flag("unready.worker-2").touch()
    rolling = fleet.send("restart", names=["worker"])
    until(lambda: events(fleet).count("start worker-2 v1") == 2)
    kill(pids(fleet)["worker-1"])
    fleet.await_agent("worker-1", restarts=1, ready=True)
    fleet.flag("unready.worker-2").unlink()
    assert "worker-1 was ready, but has crashed since" in str(rolling.exception(60))
    assert pids(fleet)["worker-3"] == before["worker-3"]


def test_an_apply_fails_if_what_it_has_launched_keeps_crashing_by_its_end(fleet):
    fleet.flag("unready.slow").touch()
    agents = "a: {SERVER(v1), ready: {log: serving}}\n"
    agents += "slow: {SERVER(v1), ready: {log: serving}, after: a}"
    applying = fleet.send("apply", **request(fleet, agents))
    until(lambda: "start slow v1" in events(fleet))
    for restarts in (1, 2):
        kill(pids(fleet)["a"])
        fleet.await_agent("a", restarts=restarts, ready=True)
    fleet.flag("unready.slow").unlink()
    assert "a was ready, but has crashed since" in str(applying.exception(60))
