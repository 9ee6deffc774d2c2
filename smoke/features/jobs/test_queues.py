"""What a queue promises: its limit and its order, through crashes and across hosts."""

import contextlib
import random

import pytest

from cotal.errors import CotalError
from smoke.rig import hosts, jobs
from smoke.rig.ladder import Row
from smoke.rig.processes import until
from smoke.rig.proxy import Proxy
from smoke.rig.site import CLEANUP


def test_a_queue_is_set_shown_filled_and_removed(fleet):
    fleet.cotal("queue", "set", "q", "--limit", "1", "--max-waiting", "2")
    runs = [jobs.submit(fleet, queue="q") for _ in range(3)]
    assert "the queue q is full" in fleet.cotal("run", "--queue", "q", "--", "true", code=1).stderr
    assert "no queue is named r" in fleet.cotal("run", "--queue", "r", "--", "true", code=1).stderr
    shown = fleet.call("show-queue", name="q")
    assert [entry["run"] for entry in shown["places"] + shown["line"]] == runs
    assert [run.get("ahead") for run in fleet.call("runs")["runs"]] == [None, 0, 1]
    assert fleet.cotal("queue", "ls").stdout.split()[-5:] == ["q", "1", "1", "2", "2"]
    assert "unfinished runs" in fleet.cotal("queue", "rm", "q", code=1).stderr
    fleet.cotal("queue", "set", "q", "--limit", "0", code=2)

    assert fleet.call("set-queue", name="q", limit=2)["maxWaiting"] == 100
    until(lambda: sorted(jobs.begun(fleet)) == runs[:2])
    fleet.call("set-queue", name="q", limit=1)
    fleet.flag(f"go.{runs[0]}").touch()
    assert (jobs.outcome(fleet, runs[0]), jobs.look(fleet, runs[2])["state"]) == (
        "succeeded",
        "waiting",
    )
    fleet.flag("go").touch()
    jobs.outcome(fleet, runs[2])
    fleet.cotal("queue", "rm", "q")
    assert fleet.call("list-queues")["queues"] == []


def test_per_shard_each_index_is_a_line_of_its_own(fleet):
    fleet.call("set-queue", name="q", limit=1, per_shard=True)
    slow = jobs.NOTING.format("until [ $COTAL_SHARD_INDEX != 0 -o -e go ]; do sleep 0.02; done")
    first, second = (jobs.submit(fleet, slow, queue="q", shards=4) for _ in range(2))
    states = ["waiting", "finished", "finished", "finished"]
    until(lambda: [shard["state"] for shard in jobs.look(fleet, second)["shards"]] == states)
    fleet.flag("go").touch()
    assert {jobs.outcome(fleet, run) for run in (first, second)} == {"succeeded"}
    assert [jobs.overlap(fleet, index) for index in range(4)] == [1] * 4


def test_a_stuck_retirement_keeps_its_place_and_shows_its_remedy(site):
    site.start("--retry-delays", "10ms,10ms,10ms").call("set-queue", name="q", limit=1)
    stuck = jobs.submit(site, "touch fail.$COTAL_NAME", {"cleanup": CLEANUP}, queue="q")
    after = jobs.submit(site, "true", queue="q")
    site.await_failure(f"{stuck}-0", "retry-exhausted")
    site.refusal("reconcile")
    shown = site.cotal("queue", "show", "q").stdout
    assert "the disk is on fire" in shown and f"cotal reconcile {stuck}-0" in shown
    assert "the disk is on fire" in site.refusal("cancel", run=stuck, timeout_s=1).message
    assert jobs.look(site, after)["state"] == "waiting"
    site.cotal("reconcile", f"{stuck}-0", "--skip-cleanup")
    assert jobs.outcome(site, after) == "succeeded"


def test_a_launch_that_is_under_way_cannot_land_after_its_cancellation(sites):
    a, b = hosts.fleet_of(sites, "a", "b", lease="1m")
    proxy = Proxy(b)
    b.kill_manager()
    b.start("--broker-timeout", "1m")
    held = proxy.hold_write("slot.run-")
    run = jobs.submit(a, launch={"on": "b"})
    assert held.struck.wait(30)
    assert a.call("cancel", run=run, timeout_s=20)["outcome"] == "cancelled"
    assert b"wrong last sequence" in proxy.deliver(held, answer_manager=True)
    a.call("reconcile")
    assert jobs.begun(a) == []


@pytest.mark.slow
def test_overlap_stays_within_the_limit_on_two_hosts_through_manager_kills(sites):
    fleet = a, b = hosts.fleet_of(sites, "a", "b")
    a.call("set-queue", name="q", limit=3)
    held = [jobs.submit(a, queue="q") for _ in range(3)]
    brief = jobs.NOTING.format("sleep 0.1")
    runs = [jobs.submit(fleet[n % 2], brief, queue="q", shards=1 + n % 2) for n in range(40)]
    until(lambda: len(jobs.begun(a)) == 3)
    a.flag("go").touch()
    choose = random.Random(0)
    for progress in range(8, 56, 8):
        until(lambda progress=progress: len(jobs.begun(a)) >= progress)
        (victim := choose.choice(fleet)).kill_manager()
        victim.start()
    assert {jobs.outcome(b, run) for run in held + runs} == {"succeeded"}
    started = [name for sign, name, _ in jobs.marks(a) if sign == "+"]
    assert (jobs.overlap(a), len(started), len(set(started))) == (3, 63, 63)
    assert {s["host"] for run in a.call("runs")["runs"] for s in run["shards"]} == {"a", "b"}


JOB = ["write-spec", "write-provisioning", "start-seat", "write-active"]
RELEASE = ["write-retired", "write-result", "write-removal", "write-place"]


@pytest.mark.slow_except(step="write-result", when="after")
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("step", JOB + RELEASE)
def test_a_kill_between_one_job_and_the_next_is_repaired_by_the_sweep(site, step, when):
    row = Row(site)
    row.start(row.wired(step, when))
    site.call("set-queue", name="q", limit=1)
    runs = [jobs.submit(site, queue="q") for _ in range(3)]
    until(lambda: site.events("launched", alias=f"{runs[0]}-0"))
    row.arm()
    site.flag(f"go.{runs[0]}").touch()
    row.await_kill()
    row.start()
    until(lambda: len(jobs.begun(site)) == 2)
    second = f"{runs[1]}-0", "active"
    until(lambda: second in [(a["name"], a.get("phase")) for a in site.call("ps")["agents"]])
    site.flag("go").touch()
    assert [jobs.outcome(site, run) for run in runs] == ["succeeded"] * 3
    assert (jobs.begun(site), jobs.overlap(site)) == (runs, 1)
    row.check_fleet()


@pytest.mark.slow_except(step="write-ending")
@pytest.mark.parametrize(
    ("step", "when", "outcome"),
    [
        ("write-run", "after", "missing"),
        ("write-ticket", "after", "succeeded"),
        ("write-ending", "after", "cancelled"),
    ],
)
def test_a_kill_during_a_submission_or_a_cancellation(site, step, when, outcome):
    row = Row(site)
    row.start(row.wired(step, when))
    site.call("set-queue", name="q", limit=1)
    first = jobs.submit(site, queue="q")
    row.arm()
    with contextlib.suppress(CotalError):
        site.send("cancel", run=jobs.submit(site, queue="q"))
    row.await_kill()
    rows = site.rows()
    (key,) = (key for key in rows.names() if key.startswith("run.") and first not in key)
    rows.update(key, submittedAt="2020-01-01T00:00:00Z")  # Long enough ago to have given up on.
    site.flag("go").touch()
    row.start()
    assert jobs.outcome(site, key.removeprefix("run.")) == outcome
    assert jobs.outcome(site, first) == "succeeded"
    assert len(jobs.begun(site)) == 1 + (outcome == "succeeded")


def test_a_backup_has_the_queues_and_no_job(sites):
    old, new = sites("old").start(), sites("new").start()
    old.call("set-queue", name="q", limit=1)
    jobs.submit(old, queue="q")
    until(lambda: jobs.begun(old))
    old.cotal("backup", "--out", "backup")
    new.cotal("restore", "backup")
    assert [(q["name"], q["running"]) for q in new.call("list-queues")["queues"]] == [("q", 0)]
    assert (new.call("runs")["runs"], new.call("ps", all=True)["agents"]) == ([], [])


@pytest.mark.parametrize("names", ["a", "ab"])
def test_a_shard_waits_for_room_on_a_host(sites, names):
    site, *_ = fleet = hosts.fleet_of(sites, *names)
    site.kill_manager()
    site.start("--max-agents", "2").call("set-queue", name="q", limit=4)
    run = jobs.submit(site, launch={"on": "a"}, queue="q", shards=6)
    until(lambda: f"cotal cancel {run}" in fleet[-1].cotal("queue", "show", "q").stdout)
    until(lambda: len(jobs.begun(site)) == 2)
    site.flag("go").touch()
    assert (jobs.outcome(site, run), jobs.overlap(site)) == ("succeeded", 2)


def test_a_run_whose_row_is_unreadable_gives_its_place_back_when_it_is_cancelled(fleet):
    fleet.call("set-queue", name="q", limit=1)
    first, broken, last = (jobs.submit(fleet, queue="q") for _ in range(3))
    fleet.rows().put(f"run.{broken}", b"junk")
    fleet.flag("go").touch()
    until(lambda: f"cotal cancel {broken}" in fleet.cotal("queue", "show", "q").stdout)
    assert "discarded" in fleet.refusal("cancel", run=broken).message
    assert (jobs.outcome(fleet, last), jobs.begun(fleet)) == ("succeeded", [first, last])


def test_a_cancellation_reaches_a_shard_that_another_host_is_launching(sites):
    a, b = hosts.fleet_of(sites, "a", "b", lease="1m")
    proxy = Proxy(b)
    b.kill_manager()
    b.start("--broker-timeout", "1m")
    rows = a.rows()

    def steward_of_a_cancelled_shard():
        held = proxy.hold_write("slot.run-", '"phase":"active"')
        run = jobs.submit(a, launch={"on": "b"})
        assert held.struck.wait(30)
        cancelling = a.send("cancel", run=run, timeout_s=20)
        until(lambda: rows.get(f"spec.{run}-0")["desired"] == "stopped")
        a.call("runs")  # By now it has found the slot provisioning, and left the rest to b.
        proxy.deliver(held, answer_manager=True)
        assert cancelling.exception() is None and cancelling.result()["outcome"] == "cancelled"
        return hosts.steward_of(f"{run}-0", a, b)

    # The run's random id picks the steward. If that is a, it looks again, and nudges b.
    assert any(steward_of_a_cancelled_shard() is b for _ in range(40))


def test_a_job_that_has_already_succeeded_is_not_cancelled(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    run = jobs.submit(a, launch={"on": "b"})
    a.await_agent(f"{run}-0", phase="active")
    b.kill_manager()
    a.flag("go").touch()
    until(lambda: any(b'"finished"' in seat.read_bytes() for seat in b.home.seats.glob("*.json")))
    assert a.refusal("cancel", run=run, timeout_s=1).code == "timeout"
    b.start()
    assert jobs.outcome(a, run) == "succeeded"
