"""Rows that a later release has written, and rows that nobody can read."""

import json

import pytest

from smoke.rig.hosts import fleet_of
from smoke.rig.processes import until

LATER = {"fromLater": {"kept": [1, 2]}}
GARBAGE = b"{not json"


def stored(rows, site, key):
    return site.run(rows.bucket.get(key)).value


def has_later(row):
    return LATER.items() <= row.items()


def test_fields_of_a_later_release_are_kept_and_written_back(sites):
    a, b = fleet_of(sites, "a", "b")
    a.spawn("x", on="a")
    a.call("cordon", name="b")
    task = a.call("add-task", title="Port it")["id"]
    rows = a.rows()
    a.kill_manager()
    hosts = {name: entry | LATER for name, entry in rows.get("registry.fleet")["hosts"].items()}
    rows.update("registry.fleet", hosts=hosts)
    keys = ("registry.fleet", "revocations.agents", "slot.x", f"task.{task}")
    for key in keys:
        rows.update(key, **LATER)
    before = {key: rows.revision(key) for key in keys}
    a.configure(labels="zone=new")
    a.start()

    assert [host["cordoned"] for host in a.call("hosts")["hosts"]] == [False, True]
    b.call("uncordon", name="b")
    b.call("stop", names=["x"])
    a.cotal("task", "cancel", task)
    for key in keys:
        assert rows.revision(key) > before[key] and has_later(rows.get(key)), key
    assert all(map(has_later, rows.get("registry.fleet")["hosts"].values()))
    a.cotal("status", "--components")


@pytest.mark.parametrize("where", ["spec", "launch"])
def test_a_spec_with_an_unknown_key_needs_a_newer_release(fleet, where):
    agent, rows = fleet.spawn("x"), fleet.rows()
    spec = rows.get("spec.x")
    newer = spec | LATER if where == "spec" else spec | {"launch": spec["launch"] | LATER}
    rows.put("spec.x", newer)
    assert fleet.json("restart", "x", code=1)["error"]["reason"] == "needs-newer-release"
    fleet.cotal("reconcile", code=1)
    failure = fleet.await_failure("x", "refused")
    assert "needs a newer release" in failure["lastError"] and "upgrade" in failure["remedy"]
    assert (rows.get("spec.x"), fleet.agent_pids()) == (newer, [agent["pid"]])


@pytest.mark.parametrize("key", ["registry.fleet", "revocations.agents"])
def test_an_unreadable_row_of_the_fleet_is_replaced_only_when_that_is_asked_for(fleet, key):
    revoked = fleet.creds(fleet.spawn("old"))
    fleet.call("stop", names=["old"])
    fleet.call("issue-creds", name="ada", role="admin")
    agent, rows = fleet.spawn("x"), fleet.rows()
    fleet.kill_manager()
    rows.put(key, GARBAGE)
    fleet.configure(labels="zone=new")
    fleet.start()

    until(lambda: fleet.call("status").get("problems"))
    shown = fleet.cotal("status", "--components", code=4).stdout
    assert f"{key} is unreadable" in shown and "cotal reconcile --discard-unreadable" in shown
    command, request = ("restart", {"names": ["x"]})
    if key == "registry.fleet":
        command, request = ("issue-creds", {"name": "bob", "role": "admin"})
    assert fleet.refusal(command, **request).reason == "row-unreadable"
    assert (stored(rows, fleet, key), fleet.agent_pids()) == (GARBAGE, [agent["pid"]])

    fleet.cotal("reconcile", "--discard-unreadable")
    fleet.cotal("status", "--components")
    assert [each["name"] for each in fleet.call("list-creds")["operators"]] == ["ada"]
    fleet.call(command, **request)
    assert not fleet.accepts(revoked)


def test_a_row_that_another_host_has_discarded_leaves_status(sites):
    a, b = fleet_of(sites, "a", "b")
    a.rows().put("set.web", GARBAGE)
    a.refusal("scale", name="web", replicas=1)
    assert "set.web is unreadable" in a.call("status")["problems"][0]["message"]
    b.call("reconcile", discard_unreadable=True)
    until(lambda: "problems" not in a.call("status"))


def test_a_backup_names_the_rows_that_it_cannot_read(fleet):
    fleet.spawn("x")
    fleet.spawn("y")
    fleet.rows().put("spec.y", GARBAGE)
    done = fleet.cotal("backup", "--out", "fleet.backup", "--json", code=4)
    assert (json.loads(done.stdout)["leftOut"], "spec.y" in done.stderr) == (["spec.y"], True)
    assert "leftOut" not in json.loads(fleet.flag("fleet.backup").read_text())
