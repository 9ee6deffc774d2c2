"""Declaring buckets and streams, changing them, and what happens to their data."""

import re
import subprocess

import pytest
from nats.js.errors import APIError

from cotal.models.streams import MAX_CONSUMERS, MAX_NAMED
from smoke.features.streams.test_stream_clients import use_with_nats_py
from smoke.rig import disks, hosts, streams
from smoke.rig.deployment import deployment
from smoke.rig.ladder import Row
from smoke.rig.processes import kill, until

STATE = """
buckets:
  state: {maxSize: 4M, history: 3, maxEntrySize: 490K}
agents:
  user: {command: [sleep, "3600"], buckets: state}
"""


def filled(site):
    """Apply `STATE`, and store 1.5 MB in three values of one key."""
    streams.apply(site, STATE)
    kv = streams.bucket_as(site, "user", "state")
    for _ in range(3):
        site.run(kv.put("k", bytes(500_000)))
    return kv


def is_whole(site, kv):
    return all(site.run(kv.get("k", revision)).value == bytes(500_000) for revision in (1, 2, 3))


def test_apply_shows_creates_and_changes_them_and_never_deletes_one(fleet):
    def plan(body, *flags):
        printed = fleet.cotal("apply", "-f", streams.write(fleet, body), *flags).stdout
        printed = re.sub(";? before nats-server.*", "", printed)
        return [" ".join(line.split()) for line in printed.splitlines()]

    assert plan(STATE, "--dry-run") == ["+ create bucket state", "+ create user"]
    assert streams.stored(fleet) == {}
    filled(fleet)
    pid = fleet.agent("user")["pid"]
    assert plan(STATE)[0] == "= unchanged bucket state"
    changed = STATE.replace("4M, history: 3", "2M, history: 5, maxAge: 1h")
    assert plan(changed)[0] == "~ update bucket state maxSize, maxAge, history"
    assert plan(changed)[0] == "= unchanged bucket state"
    assert (streams.stored(fleet)["state"]["maxSizeBytes"], fleet.agent("user")["pid"]) == (
        2 << 20,
        pid,
    )
    kept = "? keep bucket state not in the file; `cotal bucket rm state` deletes it"
    assert plan(STATE.replace("state", "renamed"), "--prune")[1] == kept
    assert kept in plan("", "--prune")
    assert streams.stored(fleet)["state"]["messages"] == 3


def test_a_limit_is_not_lowered_below_what_is_stored(fleet):
    kv = filled(fleet)
    for old, new, why in (
        ("4M", "1M", "it holds 1.4MiB, and `maxSize` is 1MiB"),
        ("history: 3", "history: 2", "it holds 2 earlier values"),
    ):
        for dry_run in (True, False):
            assert why in streams.refusal(fleet, STATE.replace(old, new), dry_run=dry_run).message
    assert is_whole(fleet, kv)
    fleet.run(kv.put("more", b"x"))


@pytest.mark.slow_except(broker_dies=False)
@pytest.mark.parametrize("broker_dies", [False, True])
def test_workers_keep_their_place_while_a_size_is_lowered(site, broker_dies):
    """The stream has other subjects for a moment, and its consumers filter by the usual ones."""
    row = Row(site)
    site.start(command=row.wired("close-stream", "after", "broker") if broker_dies else None)
    streams.apply(site, streams.USER.replace("1M", "2M"))
    js = streams.connect_as(site, "user").jetstream(timeout=20)
    site.run(js.pull_subscribe("jobs.>", "w"))
    site.run(js.publish("jobs.x", b"before"))
    row.arm()
    site.send("apply", **streams.request(site, streams.USER)).exception(120)
    assert site.flag("armed").exists() is not broker_dies
    site.run(site.client.close())
    site.await_manager()
    streams.apply(site, streams.USER)
    js = streams.connect_as(site, "user").jetstream(timeout=20)
    site.run(js.publish("jobs.x", b"after"))
    work = site.run(js.pull_subscribe_bind("w", "jobs"))
    assert [site.run(work.fetch(1, 20))[0].data for _ in range(2)] == [b"before", b"after"]
    config = site.run(js.stream_info("jobs")).config
    assert (config.max_bytes, config.max_consumers) == (1 << 20, MAX_CONSUMERS)


def test_deleting_one_that_holds_data_or_is_named_needs_force(fleet):
    filled(fleet)
    said = fleet.cotal("bucket", "rm", "state", code=1).stderr
    assert "holds 1.4MiB of data and is named by user" in said
    assert "no stream is named state" in fleet.cotal("stream", "rm", "state", code=1).stderr
    fleet.cotal("bucket", "rm", "state", "--force")
    assert streams.stored(fleet) == {}


def test_two_files_that_declare_the_same_one_do_not_fight(fleet):
    declaration = "streams: {jobs: {maxSize: 1M}}"
    larger = declaration.replace("1M", "2M")
    assert streams.apply(fleet, declaration, name="a.yaml") == {"jobs": "create"}
    assert streams.apply(fleet, declaration, name="b.yaml") == {"jobs": "unchanged"}
    refused = streams.refusal(fleet, larger, name="b.yaml")
    assert (refused.code, "a.yaml, and differs here in maxSize" in refused.message) == (
        "conflict",
        True,
    )
    only_named = 'agents: {w: {command: [sleep, "3600"], streams: jobs}}'
    assert streams.apply(fleet, only_named, name="b.yaml") == {}
    assert streams.apply(fleet, larger, name="b.yaml", adopt=True) == {"jobs": "update"}
    assert streams.refusal(fleet, declaration, name="a.yaml").code == "conflict"


def test_a_name_that_is_not_declared_is_refused_before_anything_changes(fleet):
    refused = streams.refusal(fleet, STATE.replace("buckets: state", "buckets: stat"))
    assert refused.message == "no bucket is named stat"
    said = fleet.cotal("spawn", "a", "--stream", "jobs", "--", "true", code=1).stderr
    assert "no stream is named jobs" in said
    assert "reserved" in fleet.cotal("spawn", "a", "--stream", "cotal", "--", "true", code=2).stderr
    assert (streams.stored(fleet), fleet.call("ps", all=True)["agents"]) == ({}, [])


@pytest.mark.slow
def test_an_agent_can_connect_with_the_most_names_of_the_longest_kind(fleet):
    names = [f"{n:063}" for n in range(MAX_NAMED)]
    declared = ", ".join(f'"{name}": {{maxSize: 1M}}' for name in names)
    streams.apply(fleet, f"buckets: {{{declared}}}\nstreams: {{{declared}}}")
    fleet.spawn("user", buckets=names, streams=names)
    assert fleet.run(streams.bucket_as(fleet, "user", names[-1]).put("k", b"v")) == 1


def test_agents_cannot_fill_the_disk_that_the_store_needs(sites, tmp_path):
    with disks.small_disk(tmp_path / "home", megabytes=128):
        site = sites().start()
        refused = streams.refusal(site, STATE.replace("4M", "32M"))
        assert "cannot afford that" in refused.message
        streams.apply(site, STATE.replace("4M", "20M"))
        second = streams.refusal(site, "streams: {more: {maxSize: 1M}}", name="b.yaml")
        assert "cannot afford that" in second.message
        kv = streams.bucket_as(site, "user", "state")
        with pytest.raises(APIError, match=r"maximum (bytes|messages) exceeded"):
            for n in range(256):
                site.run(kv.put(f"k{n}", bytes(500_000)))
        assert site.spawn("after")["state"] == "running"


def test_a_fleet_that_has_none_makes_no_connection_for_them(fleet):
    assert streams.apply(fleet, 'agents: {a: {command: [sleep, "3600"]}}') == {}
    assert streams.connections(fleet, "cotal-manager-streams") == 0
    streams.apply(fleet, STATE, name="b.yaml")
    assert streams.connections(fleet, "cotal-manager-streams") == 1


def test_they_are_refused_on_an_existing_deployment(site):
    subprocess.run(deployment(site), cwd=site.folder, check=True)
    site.start("--join", "a.join")
    assert "need the fleet's own broker" in streams.refusal(site, STATE).message
    assert streams.stored(site) == {}


@pytest.mark.slow
def test_the_data_outlasts_the_broker(fleet):
    filled(fleet)
    broker = fleet.pid("broker")
    kill(broker)
    until(lambda: fleet.pid("broker") not in (None, broker))
    fleet.run(fleet.client.close())
    fleet.await_manager()
    assert is_whole(fleet, streams.bucket_as(fleet, "user", "state"))


@pytest.mark.slow_except(step="close-stream", when="after")
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("step", ["lock-streams", "create-stream", "close-stream", "lower-limit"])
def test_an_apply_that_is_killed_loses_nothing_and_the_next_finishes_it(site, step, when):
    row = Row(site)
    row.start(row.wired(step, when))
    kv = filled(site)
    changed = "streams: {jobs: {maxSize: 1M}}" + STATE.replace("4M", "2M")
    row.arm()
    site.send("apply", **streams.request(site, changed))
    row.await_kill()
    row.start()
    until(lambda: streams.takes_a_write(site, kv), "the bucket takes writes, with no apply")
    until(lambda: "streams-lock.fleet" not in site.rows().names(), "other hosts can take the lock")
    streams.apply(site, changed)
    sizes = {name: found["maxSizeBytes"] for name, found in streams.stored(site).items()}
    assert sizes == {"state": 2 << 20, "jobs": 1 << 20}
    assert is_whole(site, kv)
    row.check_fleet(user="running")


@pytest.mark.slow
def test_another_host_reopens_a_stream_that_a_lost_host_has_left_closed(sites):
    (a,) = hosts.fleet_of(sites, "a")
    b = hosts.invite(a, sites("b"))
    row = Row(b)
    b.start(command=row.wired("close-stream", "after"))
    declaration = STATE.partition("agents:")[0]
    streams.apply(b, "defaults: {on: a}" + STATE)
    kv = streams.bucket_as(a, "user", "state")
    row.arm()
    b.send("apply", **streams.request(b, declaration.replace("4M", "2M")))
    row.await_kill()
    until(lambda: streams.takes_a_write(a, kv), "the bucket takes writes, with b still down")
    assert streams.apply(a, declaration.replace("4M", "2M"), adopt=True) == {"state": "update"}


def test_an_apply_waits_while_another_host_holds_the_lock_and_its_lease(sites):
    (a,) = hosts.fleet_of(sites, "a")
    b = hosts.invite(a, sites("b"), lease="5m")
    row, declaration = Row(b), "streams: {jobs: {maxSize: 1M}}"
    b.start(command=row.wired("lock-streams", "after"))
    row.arm()
    b.send("apply", **streams.request(b, declaration))
    row.await_kill()
    held_up = a.send("apply", timeout_s=2, **streams.request(a, declaration))
    assert (bool(held_up.exception(120)), streams.stored(a)) == (True, {})
    b.start()
    assert streams.apply(a, declaration) == {"jobs": "create"}


@pytest.mark.slow
def test_two_hosts_that_apply_at_once_take_turns(sites):
    """Were both to plan before either wrote, the later would undo the earlier, data and all."""
    fleet = hosts.fleet_of(sites, "a", "b")
    for n in range(8):
        requests = [
            streams.request(site, f"streams: {{s{n}: {{maxSize: {size}M}}}}", f"{size}.yaml")
            for size, site in enumerate(fleet, 1)
        ]
        sent = [site.send("apply", **each) for site, each in zip(fleet, requests, strict=True)]
        errors = [error for each in sent if (error := each.exception(120))]
        assert ["belongs to the fleet" in str(error) for error in errors] == [True], errors


@pytest.mark.slow
def test_a_home_of_the_last_release_gains_them_and_a_way_back_loses_nothing(site, release):
    def change_to(command):
        site.manager.terminate()
        site.manager.wait()
        site.start(command=command)

    site.start(command=release.manager)
    change_to(None)
    filled(site)
    site.call("rm", names=["user"])
    change_to(release.manager)
    release.cotal(site, "spawn", "x", "--", "sleep", "60")
    release.cotal(site, "stop", "x")
    change_to(None)
    until(lambda: len(site.events("turning JetStream on for the agents' account")) == 2)
    assert streams.stored(site)["state"]["messages"] == 3


def test_they_are_refused_while_a_host_runs_an_earlier_release(sites, release):
    (a,) = hosts.fleet_of(sites, "a")
    hosts.invite_with_keys(a, sites("b")).start(command=release.manager)
    assert "b runs a release that would turn" in streams.refusal(a, STATE).message


@pytest.mark.slow
def test_a_cluster_that_is_upgraded_node_by_node_gains_them(sites, release):
    """Meanwhile, each retirement turns the agents' JetStream on or off, by its host's release."""
    fleet = hosts.cluster_homes(sites, hosts.replicating_server())
    for site in fleet:
        site.launch_manager(command=release.manager)
    for site in fleet:
        site.await_manager()
    for upgraded in fleet:
        upgraded.manager.terminate()
        upgraded.manager.wait()
        upgraded.start()
        for host in "abc":
            release.cotal(upgraded, "spawn", "x", "--on", host, "--", "sleep", "60")
            release.cotal(upgraded, "rm", "x")
    a = fleet[0]
    streams.apply(a, "defaults: {on: a}" + streams.USER)
    a.run(use_with_nats_py(*(streams.connect_as(a, "user") for _ in range(2))))


@pytest.mark.slow
def test_they_work_on_a_cluster_and_outlast_a_node(sites):
    a, b, c = hosts.cluster(sites)
    streams.apply(b, "defaults: {on: a}" + streams.USER)
    a.run(use_with_nats_py(*(streams.connect_as(a, "user") for _ in range(2))))
    lowered = streams.USER.replace("history: 3", "history: 2", 1)
    assert "earlier values" in streams.refusal(c, lowered.partition("agents:")[0]).message
    kv = streams.bucket_as(a, "user", "mine")
    c.kill_manager()
    kill(c.pid("broker"))
    until(lambda: streams.takes_a_write(a, kv))
    assert a.run(kv.get("a")).value == b"2"
