"""What status says of jobs, tasks and lanes, of renewals, and of a sync that fails."""

import pytest

from smoke.rig import faulty
from smoke.rig.hosts import fleet_of, invite
from smoke.rig.processes import until


def controller(site, name):
    return next(each for each in site.call("status")["controllers"] if each["name"] == name)


@pytest.mark.slow
def test_a_run_that_cannot_be_dispatched_fails_status_until_it_is_repaired(fleet):
    states = {each["name"]: each["state"] for each in fleet.call("status")["controllers"]}
    assert set(states.values()) == {"idle"}
    assert states.keys() >= {"prompts", "jobs", "schedules", "tasks", "lanes", "notifications"}
    assert "history" in states
    fleet.cotal("queue", "set", "q", "--limit", "1")
    run = fleet.json("run", "--queue", "q", "--detach", "--", "sleep", "1h")["id"]
    until(lambda: [agent for agent in fleet.call("ps")["agents"] if agent["state"] == "running"])
    rows = fleet.rows()
    intact = rows.get(f"run.{run}")
    rows.put(f"run.{run}", b"{not json")
    fleet.call("stop", names=[agent["name"] for agent in fleet.call("ps")["agents"]])

    until(lambda: controller(fleet, "jobs")["state"] == "failed")
    (failure,) = controller(fleet, "jobs")["failures"]
    assert (failure["alias"], failure["reason"]) == (f"q {run}", "row-unreadable")
    assert f"the row of {run} is unreadable" in fleet.cotal("status", "--components", code=4).stdout
    assert "its jobs have failed" in fleet.cotal("hosts").stdout
    rows.put(f"run.{run}", intact)
    until(lambda: controller(fleet, "jobs") == {"name": "jobs", "state": "idle", "failures": []})
    fleet.cotal("status", "--components")


@pytest.mark.slow
def test_a_features_sweep_that_hangs_delays_no_agent_and_fails_under_its_own_name(site, proxy):
    site.configure(task_retention="0s", sweep_interval="1h", broker_timeout="3s")
    agent = site.start().spawn("a")
    site.cotal("task", "cancel", site.call("add-task", title="Old")["id"])
    site.lose_seats()
    # A delete is a purge, and on 2.9 a write before that.
    with proxy.swallowing("STREAM.PURGE"), proxy.swallowing(".task."):
        site.start()
        until(lambda: controller(site, "tasks").get("sweepError"))
        # The manager's own order of events, and so no matter of speed.
        log = site.log()
        assert log.rindex("event=launched") > log.rindex(agent["lifecycleUid"])
        assert log.rindex("event=launched") < log.index("cannot sweep the tasks")
        assert "error" not in site.reconciliation()["lastSweep"]
        assert "tasks=failed" in site.cotal("status", "--components", code=4).stdout
        assert "cannot sweep the tasks" in site.refusal("reconcile").message
    site.call("reconcile")
    assert controller(site, "tasks")["state"] == "idle"


def test_a_credential_that_cannot_be_renewed_fails_status(site):
    path = site.home.agent_creds(site.start().spawn("a")["lifecycleUid"])
    # A new manager looks at each file at once. With a short lifetime instead, the manager's own
    # connection would keep expiring, and lose any request that was under way.
    site.kill_manager()
    path.unlink()
    path.symlink_to(path)
    site.start()
    (problem,) = until(lambda: site.call("status").get("problems"))
    assert (problem["reason"], path.name in problem["message"]) == ("cannot-renew", True)
    site.cotal("status", "--components", code=4)
    site.call("restart", names=["a"])
    site.cotal("status", "--components")


@pytest.mark.parametrize("asked", ["a", "b"])
def test_a_command_whose_sync_fails_is_not_answered_as_durable(sites, asked):
    a = sites("a")
    a.configure(host_name="a")
    a.start(command=faulty.command(a))
    site = a if asked == "a" else invite(a, sites("b")).start()
    site.spawn("x")
    a.flag("sync-fails").touch()
    error = site.json("stop", "x", code=3)["error"]
    assert (error["reason"], "Input/output error" in error["message"]) == ("not-durable", True)
    assert "cannot be synced" in a.cotal("status", "--components", code=4).stdout
    a.flag("sync-fails").unlink()
    until(lambda: "problems" not in a.call("status"))
    site.cotal("stop", "x")


def test_with_no_manager_on_the_brokers_host_a_command_warns_that_it_is_not_synced(sites):
    a, b = fleet_of(sites, "a", "b")
    b.spawn("x", on="b")
    assert b.cotal("restart", "x").stderr == ""
    a.kill_manager()
    assert "no manager answers on a" in b.cotal("stop", "x").stderr
    assert "no manager answers on a" in b.cotal("status", "--components").stdout
