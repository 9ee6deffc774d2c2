"""A host that cannot launch for a while: its disk is full, or its keeper is shutting down."""

import os
import resource
import signal
import subprocess

import pytest

from cotal import commands
from smoke.rig.disks import small_disk
from smoke.rig.hosts import fleet_of
from smoke.rig.keepers import pair
from smoke.rig.processes import frozen, until
from smoke.rig.site import BIN

# It ends only once the file `may-end` exists.
SLOW_TO_END = (
    "trap 'until [ -e may-end ]; do sleep 0.02; done; exit' TERM; echo up; sleep 1h & wait"
)


@pytest.mark.slow
def test_a_host_with_a_full_disk_gets_no_work_and_its_agents_return_with_the_room(sites, tmp_path):
    with small_disk(tmp_path / "b", megabytes=8) as disk:
        a, b = fleet_of(sites, "a", "b")
        resident = a.spawn("resident", on="b")
        for number in range(3):
            a.spawn(f"busy-{number}", on="a")
        with disk.full():
            asked = commands.OFFER.input(launch=b.launch(), aliases=[])
            assert "disk is full" in (b.run(b.client.call(commands.OFFER, asked)).objection or "")
            assert [a.spawn(f"new-{number}")["host"] for number in range(2)] == ["a", "a"]
            assert b.json("run", "--", "true")["outcome"] == "succeeded"
            assert "disk is full" in a.call("hosts")["hosts"][1]["note"]
            assert "disk is full" in b.cotal("status", "--components", code=4).stdout
            assert "disk is full" in a.refusal("restart", names=["resident"]).message
            assert b.agent_pids() == [resident["pid"]]

            b.lose_keeper()
            until(lambda: "disk is full" in a.agent("resident").get("blocker", ""))
            assert b.agent_pids() == []
        assert a.await_agent("resident", state="running")["host"] == "b"
        assert "note" not in a.call("hosts")["hosts"][1]
        b.cotal("status", "--components")


def test_an_agent_whose_seat_record_cannot_be_written_returns_once_it_can(fleet):
    """The write fails as it would under a quota, which the free space does not show."""
    fleet.spawn("a")
    fleet.kill_manager()
    fleet.lose_keeper()
    fleet.configure(start_keeper=False)
    subprocess.Popen([BIN / "manager", "keeper"], env=fleet.env)
    pair(fleet.home)
    until(lambda: not fleet.agent_pids())
    # A limit of no bytes for each file is the nearest that a test can come to a spent quota.
    limits = resource.prlimit(fleet.pid("keeper"), resource.RLIMIT_FSIZE)
    resource.prlimit(fleet.pid("keeper"), resource.RLIMIT_FSIZE, (0, limits[1]))
    fleet.start()
    until(lambda: "seat record" in fleet.log())
    resource.prlimit(fleet.pid("keeper"), resource.RLIMIT_FSIZE, limits)
    fleet.await_agent("a", state="running")


def test_a_write_fault_that_the_free_space_does_not_show_costs_one_identity(fleet):
    fleet.spawn("a")
    fleet.home.creds.rename(fleet.folder / "creds")
    fleet.lose_keeper()
    until(lambda: "cannot write in" in fleet.agent("a").get("blocker", ""))
    assert "cannot write in" in fleet.cotal("status", "--components", code=4).stdout
    fleet.home.creds.mkdir()
    fleet.await_agent("a", state="running")
    assert [event["cause"] for event in fleet.events("retired")] == ["lost", "interrupted"]


def test_launches_wait_for_a_keeper_that_is_shutting_down(site):
    site.configure(retry_delays="10ms,10ms,10ms")
    site.start().spawn("slow", ["sh", "-c", SLOW_TO_END], grace_ms=600_000)
    until(lambda: site.output("slow"))
    os.kill(site.pid("keeper"), signal.SIGTERM)

    until(lambda: site.call("status").get("keeperProblem") == "it is shutting down")
    keeper = site.json("status", "--components", code=2)["components"][2]
    assert keeper["verdict"] == "not-serving"
    waited = site.refusal("spawn", name="new", launch=site.launch(), timeout_s=1)
    assert (waited.code, "shutting down" in waited.message) == ("timeout", True)

    site.flag("may-end").touch()
    site.await_agent("new", state="running")
    until(lambda: site.agent("slow")["state"] == "running")
    assert site.events("reconcile") == []


@pytest.mark.slow
def test_an_alias_that_was_exhausted_on_a_frozen_keeper_is_retired_when_that_answers(site):
    site.configure(retry_delays="10ms,10ms,10ms")
    site.start().spawn("a", grace_ms=0)
    with frozen(site.pid("keeper")):
        refusal = site.refusal("stop", names=["a"])
        assert ("retry-exhausted" in refusal.message, refusal.reason) == (
            True,
            "keeper-unavailable",
        )
    site.await_agent("a", state="stopped")
