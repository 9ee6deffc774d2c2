"""A tick runs once: through a manager's death at each step, on several hosts, and after a loss."""

import shutil

import pytest

from smoke.features.backup.test_data_loss import go_back
from smoke.rig import hosts, jobs, schedules
from smoke.rig.ladder import Row
from smoke.rig.processes import frozen, until
from smoke.rig.schedules import EVERY_SECOND, last_run, status

TICK = ["write-tick", "write-run", "write-place", "write-spec", "start-seat", "write-result"]
RECORD = ["write-retention", "write-outcome"]


@pytest.mark.slow_except(step="write-tick", when="after")
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("step", TICK + RECORD)
def test_a_kill_at_a_tick(site, step, when):
    row = Row(site)
    site.configure(retention="0s")  # So that nothing is remembered for longer than it must be.
    row.start(row.wired(step, when))
    schedules.add(site)
    row.arm()
    schedules.tick(site)
    row.await_kill()
    for key in (rows := site.rows()).names():
        if key.startswith("run."):  # Long enough ago for a plain submission to be given up on.
            rows.update(key, submittedAt="2020-01-01T00:00:00Z")
    row.start()
    run = last_run(site)
    assert (run["outcome"], jobs.begun(site)) == ("succeeded", [run["id"]])
    row.check_fleet(s="exited")


def test_a_new_manager_takes_up_a_schedule_that_was_at_rest(fleet):
    schedules.add(fleet)
    fleet.kill_manager()
    schedules.miss_ticks(fleet)
    fleet.start()
    until(lambda: jobs.begun(fleet), "the missed tick is caught up")


@pytest.mark.slow
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_kill_as_a_schedule_is_made(site, when):
    row = Row(site)
    row.start(row.wired("write-schedule", when))
    row.arm()
    launch = site.launch(["true"], restart="never", schedule=EVERY_SECOND)
    site.send("spawn", name="s", launch=launch)
    row.await_kill()
    row.start()
    until(lambda: status(site).get("lastRun", {}).get("outcome") == "succeeded")


@pytest.mark.slow_except(step="write-spec")
@pytest.mark.parametrize("step", ["write-spec", "write-ending", "write-outcome"])
def test_a_kill_during_a_removal_still_ends_the_run(site, step):
    row = Row(site)
    row.start(row.wired(step, "after"))
    schedules.add(site, script=jobs.GATED)
    site.call("start", names=["s"])
    (run,) = until(lambda: jobs.begun(site))
    row.arm()
    site.send("rm", names=["s"])
    row.await_kill()
    row.start()
    assert jobs.outcome(site, run) == "cancelled"
    until(lambda: "schedule.s" not in site.rows().names())
    row.check_fleet()


def test_a_finished_run_is_kept_until_its_schedule_has_noted_it(site):
    row = Row(site)
    site.configure(retention="0s")
    row.start(row.wired("write-retention", "before"))
    schedules.add(site)
    row.arm()
    schedules.tick(site)
    row.await_kill()
    rows = site.rows()
    spec = rows.get("spec.s")
    rows.put("spec.s", b"junk")  # The schedule now waits, while the jobs are swept.
    row.start()
    site.refusal("reconcile")
    assert f"run.{jobs.begun(site)[0]}" in rows.names()
    rows.put("spec.s", spec)
    site.call("reconcile")
    assert jobs.begun(site) == [last_run(site)["id"]]


@pytest.mark.slow
def test_on_three_hosts_no_tick_runs_twice_and_the_survivors_carry_on(sites):
    def await_more_runs(site):
        before = len(jobs.begun(site))
        until(lambda: len(jobs.begun(site)) >= before + 3)

    a, b, c = hosts.fleet_of(sites, "a", "b", "c")
    schedules.add(b, script=jobs.NOTING.format("echo $COTAL_RUN_ID"), schedule=EVERY_SECOND, on="c")
    a.call("reconcile")
    await_more_runs(a)
    b.kill_manager()
    await_more_runs(a)
    a.call("stop", names=["s"])
    runs = a.call("runs")["runs"]
    seconds = [run["submittedAt"][:19] for run in runs]
    assert (len(set(seconds)), jobs.overlap(a)) == (len(runs), 1)
    assert len(set(jobs.begun(a))) == len(jobs.begun(a))
    assert {run["shards"][0].get("host", "c") for run in runs} == {"c"}
    assert c.agent_pids() == []
    assert a.cotal("logs", "s").stdout.split()[:6] == jobs.begun(a)[:6]


@pytest.mark.slow
def test_a_schedule_is_refused_while_a_host_runs_the_last_release(sites, release):
    new, old = sites("new").start(), sites("old")
    old.manager_command = release.manager
    hosts.invite_with_keys(new, old).start()
    launch = new.launch(restart="never", schedule="@daily")
    assert "old runs a release that has no" in new.refusal("spawn", name="s", launch=launch).message


def test_a_restored_schedule_catches_nothing_up(sites):
    old, new = sites("old").start(), sites("new").start()
    schedules.add(old)
    schedules.miss_ticks(old)
    old.cotal("backup", "--out", "backup")
    old.call("reconcile")
    last_run(old)
    new.cotal("restore", "backup")
    until(lambda: "schedule.s" in new.rows().names())
    assert status(new)["nextRunAt"] > "2024"
    assert (new.call("runs")["runs"], len(jobs.begun(new))) == ([], 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("when", "finishes"), [("before", True), ("after", True), ("before", False), ("after", False)]
)
def test_a_store_that_goes_back_to_around_a_tick_does_not_run_it_again(site, when, finishes):
    row = Row(site)
    site.configure(lease="2s")
    row.start(row.wired("write-tick", when))
    schedules.add(site, script=jobs.GATED)
    row.arm()
    schedules.tick(site)
    row.await_kill()
    with frozen(site.pid("broker")):
        older = shutil.copytree(site.home.broker, site.folder / "older")
    row.start()
    (run,) = until(lambda: jobs.begun(site))
    if finishes:
        site.flag("go").touch()
        last_run(site)
    go_back(site, older)
    until(lambda: site.events("rebuilt this host's rows"))
    until(lambda: status(site)["nextRunAt"] > "2024")
    if not finishes:
        assert status(site)["currentRun"]["id"] == run
        site.flag("go").touch()
        assert last_run(site)["outcome"] == "succeeded"
    until(lambda: "currentRun" not in status(site))
    assert jobs.begun(site) == [run]
