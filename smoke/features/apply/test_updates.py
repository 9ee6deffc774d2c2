"""Changes that `apply` makes in place, and changes to an `envFile`."""

import hashlib
import json
import sys
from pathlib import Path

import pytest

from smoke.rig import fleets, hosts, keepers
from smoke.rig.fleets import apply, changes, pids
from smoke.rig.peers import Peer, add
from smoke.rig.processes import kill, until

READY = "SERVER(v1), ready: {log: serving}"


def variables(site, name):
    environ = Path(f"/proc/{pids(site)[name]}/environ").read_text()
    return dict(pair.split("=", 1) for pair in environ.split("\0") if pair)


def test_what_a_process_cannot_see_changes_in_place_and_takes_effect_on_any_host(sites):
    a, _ = hosts.fleet_of(sites, "a", "b")
    apply(a, f"w: {{{READY}, on: b, replicas: 2}}")
    before = pids(a)
    a.call("hold", name="w-2")
    new = "restart: never, grace: 1s, description: hello, cleanup: touch cleaned.$COTAL_NAME"
    agents = f"w: {{{READY}, on: b, replicas: 2, {new}}}"
    fields = ["restart", "grace", "cleanup", "description"]
    assert changes(a, agents) == dict.fromkeys(before, ("update", fields))
    assert a.rows().get("slot.w-1")["launch"] == a.rows().get("spec.w-1")["launch"]
    assert (pids(a), set(apply(a, agents).values())) == (before, {"unchanged"})

    kill(before["w-1"])
    a.await_agent("w-1", state="failed")
    assert a.flag("cleaned.w-1").exists()
    assert apply(a, agents.replace("hello", "again")) == {"w-1": "replace", "w-2": "update"}


def test_a_changed_probe_is_passed_anew_and_only_a_start_can_pass_a_log_probe(fleet):
    apply(fleet, f"a: {{{READY}}}")
    before = pids(fleet)
    probed = "a: {SERVER(v1), ready: {command: test -e go, timeout: %s}}"
    error = fleet.refusal("apply", **fleets.request(fleet, probed % "300ms"))
    assert ("a was not ready in time" in error.message, pids(fleet)) == (True, before)
    assert changes(fleet, f"a: {{{READY}}}", dry_run=True) == {"a": ("replace", ["ready"])}
    apply(fleet, f"a: {{{READY}}}")

    before = pids(fleet)
    fleet.flag("go").touch()
    assert apply(fleet, probed % "30s") == apply(fleet, f"a: {{{READY}}}") == {"a": "update"}
    assert pids(fleet) == before


def test_a_new_liveness_probe_ends_nothing_until_it_has_passed_and_apply_waits_for_that(sites):
    a, _ = hosts.fleet_of(sites, "a", "b")
    agents = f"w: {{{READY}, replicas: 2, %s}}"
    probed = agents % "liveness: {command: test -e alive, every: 100ms, failures: 1}"
    apply(a, agents % "")
    before = pids(a)
    for _ in range(2):
        said = a.refusal("apply", **fleets.request(a, probed)).message
        assert all(f"{name} keeps running, but its new liveness" in said for name in before)
        assert pids(a) == before
    assert set(apply(a, agents % "").values()) == {"update"}
    a.refusal("apply", **fleets.request(a, probed))
    keepers.kill_one(a.home, "keeper")
    probed = probed.replace("replicas", "maxMemory: 1G, replicas")
    assert "keeps running" in a.refusal("apply", **fleets.request(a, probed)).message

    a.flag("alive").touch()
    until(lambda: not any(a.agent(name).get("note") for name in before))
    assert (set(apply(a, probed).values()), pids(a)) == ({"unchanged"}, before)
    a.flag("alive").unlink()
    until(lambda: a.agent("w-1").get("lastExit", {}).get("cause") == "liveness")


def test_a_memory_ceiling_that_a_replica_is_over_rolls_and_so_costs_only_one(fleet):
    hog = "import time; held = b'x' * 40_000_000; print('up', flush=True); time.sleep(3600)"
    command = f'command: [{sys.executable}, -c, "{hog}"], ready: {{log: up, timeout: 3s}}'
    agents = f"w: {{{command}, replicas: 2, restart: never, maxMemory: %s}}"
    apply(fleet, agents % "1G")
    before = pids(fleet)
    assert (set(apply(fleet, agents % "500M").values()), pids(fleet)) == ({"update"}, before)
    error = fleet.refusal("apply", **fleets.request(fleet, agents % "20M"))
    assert ("with 1 on the old spec" in error.message, pids(fleet)["w-2"]) == (True, before["w-2"])


def test_an_agents_rights_change_in_place_and_it_keeps_its_tasks(fleet):
    peer, first = Peer(fleet, "a"), add(fleet, "first")
    needy = add(fleet, "needy", needs=["gpu"])
    peer.do("claim", first)
    peer.refusal("claim", needy)
    rights = "capabilities: gpu, queues: q, resumes: true"
    assert apply(fleet, f'a: {{command: [sleep, "3600"], {rights}}}', adopt=True) == {"a": "update"}
    assert peer.do("finish", first).state == "done"
    assert peer.do("claim", needy).holder == "a"
    fleet.call("set-queue", name="q", limit=1)
    assert fleet.run(peer.client.run(["true"], queue="q", cwd=fleet.folder)).queue == "q"
    assert pids(fleet)["a"] == peer.agent["pid"]


def test_an_edited_env_file_rolls_on_any_host_and_leaves_no_trace_of_its_values(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    agents = f"w: {{{READY}, on: b, envFile: .env, env: {{OWN: '1'}}}}\nother: {{{READY}}}"
    a.flag(".env").write_text("TOKEN=hunter2\nMODE=x\nOWN=2\n")
    apply(a, agents)
    a.flag(".env").write_text("# Reordered.\nexport MODE='x'\nOWN=3\nTOKEN=hunter2\n")
    assert set(apply(a, agents).values()) == {"unchanged"}

    a.flag(".env").write_text("TOKEN=hunter3\n")
    assert changes(a, agents) == {"w": ("replace", ["envFile"]), "other": ("unchanged", [])}
    assert variables(a, "w")["TOKEN"] == "hunter3"
    a.flag(".env").write_text("TOKEN=hunter4\n")
    a.call("restart", names=["w"])
    assert set(apply(a, agents).values()) == {"unchanged"}

    before = pids(a)
    a.flag(".env").unlink()
    assert "no such envFile" in a.refusal("apply", **fleets.request(a, agents)).message
    assert pids(a) == before

    record = b.home.root / "launched/w.json"
    digest = json.loads(record.read_text())["resolved"]["variables"]
    assert digest != hashlib.sha256(b'{"TOKEN": "hunter4"}').hexdigest()
    b.cotal("backup", "--out", "fleet.backup")
    homes = [path for site in (a, b) for path in site.home.root.rglob("*") if path.is_file()]
    kept = [a.flag("fleet.backup"), a.log_file, b.log_file, *homes]
    assert [path for path in kept if digest.encode() in read(path)] == [record]
    assert not [path for path in kept if b"hunter" in read(path)]


def read(path):
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def test_a_record_that_is_damaged_ends_no_process_and_goes_with_its_name(site):
    site.configure(retention="1ms", sweep_interval="1s")
    site.start().flag(".env").write_text("TOKEN=1")
    agents = f"w: {{{READY}, envFile: .env}}"
    apply(site, agents)
    record = site.home.root / "launched/w.json"
    record.write_text("{")
    assert apply(site, agents) == {"w": "unchanged"}
    site.flag(".env").write_text("TOKEN=2")
    assert apply(site, agents) == {"w": "replace"}
    site.call("rm", names=["w"])
    until(lambda: not record.exists())


@pytest.mark.slow
def test_a_host_of_the_release_gets_a_new_process_instead_of_an_update(sites, release):
    new, old = sites("new"), sites("old")
    old.manager_command = release.manager
    new.configure(host_name="new", lease=hosts.LEASE)
    hosts.invite_with_keys(new.start(), old).start()
    agents = f"here: {{{READY}, on: new, grace: %s}}\nthere: {{{READY}, on: old, grace: %s}}"
    apply(new, agents % ("5s", "5s"))
    assert set(apply(new, agents % ("5s", "5s")).values()) == {"unchanged"}
    assert apply(new, agents % ("1s", "1s")) == {"here": "update", "there": "replace"}
    assert hosts.state_of(new, "old") == hosts.state_of(new, "new")
