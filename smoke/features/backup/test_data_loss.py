"""A store that was wiped or went back under a live fleet; backups."""

import shutil
import time

import pytest

from cotal.creds import Creds
from smoke.rig import fleets, hosts
from smoke.rig.hosts import copies
from smoke.rig.processes import frozen, kill, until


def facts(site):
    return {a["name"]: (a.get("host"), a.get("pid")) for a in site.call("ps")["agents"]}


def rebuilt(site):
    return (loss := site.call("status").get("storeLoss")) and not loss["awaiting"] and loss


def wipe(site):
    site.run(site.connect().jetstream().delete_stream("KV_cotal_default"))


def test_a_wiped_store_is_rebuilt_and_nothing_launches_until_every_host_has_spoken(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    fleets.apply(a, "w: {command: [sleep, 1h], replicas: 4}")
    a.spawn("x", on="b")
    revoked = a.creds(a.spawn("gone", on="a"))
    a.call("rm", names=["gone"])
    a.call("issue-creds", name="ada", role="admin")
    a.call("cordon", name="b")
    before = facts(a)

    with frozen(b.manager.pid):
        wipe(a)
        until(lambda: a.call("status").get("storeLoss", {}).get("awaiting") == ["b"])
        assert "the store was wiped" in a.cotal("status").stdout
        assert "waiting for b" in a.refusal("spawn", name="x", launch=a.launch()).message
        assert not a.call("ps")["complete"]
    until(lambda: rebuilt(a) and rebuilt(b))
    assert facts(a) == facts(b) == before
    assert sorted(a.agent_pids() + b.agent_pids()) == sorted(pid for _, pid in before.values())
    assert not a.accepts(revoked)
    assert [host["cordoned"] for host in a.call("hosts")["hosts"]] == [False, True]
    assert [operator["name"] for operator in b.call("list-creds")["operators"]] == ["ada"]
    assert len(a.call("resolve", names=["w"])["names"]) == 4


@pytest.mark.slow
def test_a_host_that_came_back_from_an_eviction_is_awaited_and_cannot_be_removed(sites):
    fleet = a, b = hosts.fleet_of(sites, "a", "b")
    with frozen(b.manager.pid):
        until(lambda: hosts.state_of(a, "b") == "expired")
        a.call("evict", name="b")
    until(lambda: "evictedAtBeat" not in a.rows().get("registry.fleet")["hosts"]["b"])
    a.call("hosts")
    pid = a.spawn("x", on="b")["pid"]

    with frozen(b.manager.pid):
        wipe(a)
        until(lambda: a.call("status").get("storeLoss", {}).get("awaiting") == ["b"])
        assert "b may still have agents" in a.refusal("remove-host", name="b").message
        assert copies(fleet, "x") == {"b": [pid]}
        until(lambda: hosts.state_of(a, "b") == "expired")
        a.call("evict", name="b")
        a.call("remove-host", name="b")
    until(lambda: b.manager.poll() == 1)
    assert (copies(fleet, "x"), facts(a)) == ({}, {})


def test_a_revocation_that_only_the_broker_remembers_outlasts_the_credential(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    creds = a.call("issue-creds", name="ada", role="admin")["text"]
    with frozen(a.manager.pid):
        b.call("revoke-creds", name="ada")
        b.kill_manager()
        wipe(a)
        a.kill_manager()
    a.start()
    until(lambda: "revocations.operators" in a.rows().names())
    (listed_until,) = a.rows().get("revocations.operators")["actors"].values()
    assert listed_until > Creds.parse(creds).claims()["exp"] > time.time() + 30 * 86400


def go_back(site, older):
    lease = f"lease.{site.home.identity().instance}"
    renewals = site.rows().revision(lease)
    until(lambda: site.rows().revision(lease) > renewals)
    with frozen(site.manager.pid):
        kill(site.pid("broker"))
        shutil.rmtree(site.home.broker)
        shutil.copytree(older, site.home.broker)
    site.await_manager()  # It may rebuild its rows before it has reconnected for commands.


def test_rows_of_an_earlier_use_of_a_name_do_not_end_its_agent(site):
    site.configure(retention="0s", lease="2s")
    site.start().spawn("x")
    site.call("stop", names=["x"])
    with frozen(site.pid("broker")):
        shutil.copytree(site.home.broker, site.folder / "older")
    site.call("rm", names=["x"])
    site.call("reconcile")
    agent = site.spawn("x")
    assert site.agent("x")["spec"]["run"] == 1

    go_back(site, site.folder / "older")
    until(lambda: site.events("rebuilt this host's rows"))
    site.call("reconcile")
    assert (site.agent("x")["state"], site.agent_pids()) == ("running", [agent["pid"]])


@pytest.mark.slow
def test_a_slot_of_a_host_whose_name_has_been_used_again_is_taken_over(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    a.call("cordon", name="a")
    a.spawn("x")
    a.call("uncordon", name="a")
    with frozen(a.pid("broker")):
        shutil.copytree(a.home.broker, a.folder / "older")
    a.call("drain", name="b")
    a.call("remove-host", name="b")
    b.manager.wait(30)
    (path := a.folder / "again.join").write_text(a.call("invite", name="b")["text"])
    (again := sites("again")).configure(join=path, lease=hosts.LEASE)
    again.start()
    before = facts(a)

    go_back(a, a.folder / "older")
    until(lambda: a.events("rebuilt this host's rows"))
    assert facts(a) == before


@pytest.mark.slow
@pytest.mark.parametrize("managers", ["stay", "restart"])
def test_a_broker_restored_from_an_older_copy_kills_and_doubles_nothing(sites, managers):
    fleet = a, b = hosts.fleet_of(sites, "a", "b")
    a.call("cordon", name="b")
    first = a.spawn("moves")
    a.spawn("same")
    revoked = a.creds(first)
    with frozen(a.pid("broker")):
        shutil.copytree(a.home.broker, a.folder / "older")
    forgotten = a.creds(a.spawn("brief"))
    a.call("rm", names=["brief"])
    a.call("uncordon", name="b")
    a.call("cordon", name="a")
    a.call("restart", names=["moves"])
    a.spawn("new")
    before, renewals = facts(a), a.rows().revision(f"lease.{a.home.identity().instance}")
    until(lambda: a.rows().revision(f"lease.{a.home.identity().instance}") > renewals)

    with frozen(a.manager.pid), frozen(b.manager.pid):
        kill(a.pid("broker"))
        shutil.rmtree(a.home.broker)
        shutil.copytree(a.folder / "older", a.home.broker)
        if managers == "restart":
            for site in fleet:
                site.kill_manager()
    if managers == "restart":
        hosts.start_together(fleet)
    until(lambda: a.events("rebuilt this host's rows") and b.events("rebuilt this host's rows"))
    for site in (a, b):
        site.await_manager()
    assert "older copy" in until(lambda: rebuilt(a))["what"]
    until(lambda: facts(a) == before)
    assert {name: copies(fleet, name) for name in before} == {
        n: {h: [p]} for n, (h, p) in before.items()
    }
    assert len(a.events("launched") + b.events("launched")) == 5
    until(lambda: not a.accepts(revoked) and not a.accepts(forgotten))


def test_a_backup_brings_back_a_host_whose_disk_is_gone(sites):
    a, _ = hosts.fleet_of(sites, "a", "b")
    kept, old = a.spawn("kept", on="b"), a.spawn("returns", on="a", env={"TOKEN": "é"})
    revoked = a.creds(a.spawn("stopped", on="a"))
    a.call("stop", names=["stopped"])
    a.spawn("job", ["sh", "-c", "echo ran >> runs"], restart="never", on="a")
    a.await_agent("job", state="exited")
    a.cotal("backup", "--out", "fleet.backup")
    assert a.flag("fleet.backup").stat().st_mode & 0o777 == 0o600
    assert "exists" in a.cotal("backup", "--out", "fleet.backup", code=1).stderr
    later = a.spawn("later", on="b")

    new = sites("new")
    assert "still runs" in new.cotal("restore", "fleet.backup", code=1).stderr
    a.lose_seats()
    kill(a.pid("broker"))
    shutil.rmtree(a.home.root)
    new.cotal("restore", "fleet.backup", "--lease", hosts.LEASE)
    assert not new.accepts(revoked)
    until(lambda: (now := new.agent("returns")).get("pid") and now["actor"] != old["actor"])
    states = {x["name"]: (x["state"], x.get("pid")) for x in new.call("ps", all=True)["agents"]}
    assert (states["kept"], states["later"]) == (
        ("running", kept["pid"]),
        ("running", later["pid"]),
    )
    assert (states["stopped"][0], states["job"][0]) == ("stopped", "exited")
    assert a.flag("runs").read_text() == "ran\n"
    assert new.json("restore", "fleet.backup")["written"] == 0


def test_a_backup_carries_specs_into_another_fleet_and_a_damaged_one_changes_nothing(sites):
    old, new = sites("old").start(), sites("new")
    old.spawn("x")
    old.cotal("backup", "--out", "fleet.backup")
    text = old.flag("fleet.backup").read_text()
    old.flag("cut").write_text(text[:-200])
    assert "is damaged" in new.cotal("restore", "cut", code=2).stderr and not new.home.root.exists()
    old.flag("windows").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    new.start().cotal("restore", "windows")
    assert new.await_agent("x", state="running")["actor"] != old.agent("x")["actor"]
