"""SIGKILL around each record of an incident. It must arrive, and a repeat must have its id."""

import pytest

from smoke.features.history.test_incidents import QUICK_RETRIES, get_stuck, of_kind
from smoke.rig import hosts, schedules
from smoke.rig.ladder import Row
from smoke.rig.processes import until
from smoke.rig.repos import Repo, commit

WHEN = pytest.mark.parametrize("when", ["before", "after"])


def arm(site, step, when):
    row = Row(site)
    row.start(row.wired(step, when))
    row.arm()
    return row


def check_one_id(site, kind, copies):
    ids = [event["id"] for event in of_kind(site, kind)]
    assert (len(ids), len(set(ids))) == (copies, 1)
    assert site.call("journal-verify")["parity"]


@pytest.mark.slow
@WHEN
def test_a_failure(site, when):
    row = arm(site, "write-retired", when)
    site.send("spawn", name="a", launch=site.launch(["false"], restart="never"))
    row.await_kill()
    row.start()
    row.converge(a="failed")
    until(lambda: site.call("history")["complete"])
    check_one_id(site, "failed", 1)


@pytest.mark.slow_except(step="record-stuck", when="after")
@pytest.mark.parametrize(
    ("step", "when", "copies"),
    [
        ("note-stuck", "before", 1),
        ("note-stuck", "after", 1),
        ("record-stuck", "after", 2),
        ("note-stuck-recorded", "after", 1),
    ],
)
def test_a_stuck_name(site, step, when, copies):
    site.configure(retry_delays=QUICK_RETRIES)
    row = arm(site, step, when)
    get_stuck(site, "a")
    row.await_kill()
    row.start()
    site.await_failure("a", "retry-exhausted")
    check_one_id(site, "stuck", copies)


@pytest.mark.slow
@WHEN
def test_a_failed_scheduled_run(site, when):
    row = arm(site, "write-outcome", when)
    schedules.add(site, script="exit 1")
    schedules.tick(site)
    row.await_kill()
    row.start()
    schedules.last_run(site)
    check_one_id(site, "schedule-failed", 2 if when == "before" else 1)


@pytest.mark.slow
@WHEN
def test_a_verdict(site, when):
    row = arm(site, "write-lane-verdict", when)
    repo = Repo(site)
    repo.begin("x", commit("one"), "true")
    row.await_kill()
    row.start()
    repo.wait("x")
    check_one_id(site, "lane-verdict", 2 if when == "before" else 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "when", "copies"),
    [("record-host-lost", "before", 1), ("write-lost-host", "before", 2)],
)
def test_a_lost_host(sites, step, when, copies):
    a, b = hosts.fleet_of(sites, "a", "b")
    b.kill_manager()
    a.kill_manager()
    row = Row(a)
    row.arm()
    a.start(command=row.wired(step, when))
    row.await_kill()
    a.start()
    until(lambda: any(key.startswith("lost-host.") for key in a.rows().names()))
    check_one_id(a, "host-lost", copies)
