"""A fleet file under a `current` link, which each release moves."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from cotal.manifest import load
from cotal.models.fleet import Fleet
from cotal_manager.features.apply.ownership import is_another_release
from smoke.rig import fleets, hosts
from smoke.rig.fleets import pids
from smoke.rig.processes import kill, until
from smoke.rig.site import BIN

AGENTS = """\
  web: {command: echo up; exec sleep 3600, ready: {log: up}, replicas: 2, envFile: .env%s}
  once: {command: pwd -P >> ../../ran, restart: never, ready: {log: never printed}}
"""
FILE = "current/fleet.yaml"


def deploy(site, number, header="", more=""):
    """Make a release if it is new, and point `current` at it."""
    folder = site.folder / f"releases/{number}"
    if not folder.exists():
        folder.mkdir(parents=True)
        (folder / "fleet.yaml").write_text(f"{fleets.HEADER}{header}agents:\n{AGENTS % more}")
        (folder / ".env").write_text("TOKEN=1\n")
    site.flag("next").symlink_to(f"releases/{number}")
    site.flag("next").replace(site.flag("current"))


def applied(site, file=FILE, *flags):
    return {c["name"]: c["action"] for c in site.json("apply", "-f", file, *flags)["changes"]}


def running_in(site):
    return {Path(f"/proc/{pid}/cwd").resolve().name for pid in pids(site).values() if pid}


def releases_in(site, name):
    return [Path(line).name for line in site.flag(name).read_text().splitlines()]


def test_paths_stay_as_typed_and_keep_their_meaning(tmp_path, monkeypatch):
    (tmp_path / "releases/1/sub").mkdir(parents=True)
    current, real = tmp_path / "current", tmp_path / "releases/1"
    current.symlink_to(real)
    agents = "a: {command: x, cwd: ../common, envFile: sub/../.env, sockets: ./s.sock}"
    (real / "f.yaml").write_text(f"{fleets.HEADER}agents: {{{agents}}}")
    monkeypatch.chdir(current / "sub")
    monkeypatch.setenv("PWD", str(current / "sub"))
    fleet = load.load(Path("../f.yaml"))
    launch, resolved = fleet.groups[0].launch, fleet.with_real_paths()
    assert (fleet.id, resolved.id) == (f"{current}/f.yaml", f"{real}/f.yaml")
    assert (launch.cwd, launch.env_files) == (f"{current}/../common", [f"{current}/.env"])
    assert resolved.groups[0].launch.cwd == os.path.realpath(launch.cwd)
    assert launch.sockets == [f"{real}/s.sock"]

    monkeypatch.setenv("PWD", str(tmp_path))  # A name that no longer means this directory.
    assert load.load(Path("../f.yaml")) == resolved


@pytest.mark.parametrize(
    ("link", "target", "other", "is_release"),
    [
        ("/srv/current", "/srv/releases/green", "/srv/releases/blue", True),
        ("/srv/live", "/srv/releases/9f3a1c/app", "/srv/releases/b07e22/app", True),
        ("/srv/current", "/srv/builds/v12", "/srv/builds/v9", True),
        ("/srv/shop", "/srv/shop-1.10", "/srv/shop-1.9", True),
        ("/srv/current", "/srv/v2", "/srv/blog", False),
        ("/home/me/shop", "/home/me/code/shop", "/home/me/code/blog", False),
        ("/home/me/app", "/home/me/code/shop", "/home/me/code/blog", False),
        ("/srv/current", "/srv/releases/2", "/opt/releases/1", False),
        ("/srv/releases/2", "/srv/releases/2", "/srv/releases/1", False),
        ("/link/v2", "/real/v2", "/real/v1", False),
    ],
)
def test_only_what_looks_like_a_release_is_taken_for_one(link, target, other, is_release):
    assert is_another_release(f"{other}/f", f"{link}/f", f"{target}/f") == is_release


@pytest.mark.slow_except(header="")
@pytest.mark.parametrize("header", ["", "name: shop\n"])
def test_restart_and_apply_follow_the_link_on_any_host(sites, header):
    a, _ = hosts.fleet_of(sites, "a", "b")
    deploy(a, 1, header, ", on: b")
    applied(a)
    deploy(a, 2, header, ", on: b")
    a.call("restart", names=["web"], at_once=True)
    assert running_in(a) == {"2"}
    assert applied(a) == {"web-1": "unchanged", "web-2": "unchanged", "once": "replace"}

    before = pids(a)
    for path in ("releases/2/fleet.yaml", FILE):
        assert (set(applied(a, path).values()), pids(a)) == ({"update"}, before)

    deploy(a, 1)
    assert (set(applied(a).values()), running_in(a)) == ({"replace"}, {"1"})
    assert releases_in(a, "ran") == ["1", "2", "1"]


def test_a_crash_follows_the_link_and_apply_knows_where_it_led(fleet):
    deploy(fleet, 1)
    applied(fleet)
    deploy(fleet, 2)
    kill(pids(fleet)["web-1"])
    fleet.await_agent("web-1", restarts=1, ready=True)
    assert applied(fleet, FILE, "--dry-run")["web-1"] == "unchanged"
    deploy(fleet, 1)
    assert applied(fleet) == {"web-1": "replace", "web-2": "unchanged", "once": "unchanged"}
    assert running_in(fleet) == {"1"}


@pytest.mark.parametrize("agent", ["[./run]", "./run, restartLimit: {count: 0, window: 1m}"])
def test_an_agent_that_failed_in_one_release_is_tried_in_the_next(fleet, agent):
    def release(number, script):
        deploy(fleet, number, more=f"}}\n  app: {{ready: {{log: up}}, command: {agent}")
        fleet.flag("current/run").write_bytes(script)
        fleet.flag("current/run").chmod(0o755)

    release(1, b"\x7fELF for another machine")
    fleet.cotal("apply", "-f", FILE, code=1)
    fleet.await_agent("app", state="failed")
    release(2, b"#!/bin/sh\necho up; exec sleep 3600\n")
    assert applied(fleet)["app"] == "replace"


def test_a_switch_is_seen_in_an_agent_whose_paths_need_no_record(fleet):
    more = "}\n  plain: {command: [sleep, '3600']"
    deploy(fleet, 1, more=more)
    applied(fleet)
    assert not (fleet.home.root / "launched/plain.json").exists()
    deploy(fleet, 2, more=more)
    assert (applied(fleet)["plain"], running_in(fleet)) == ("replace", {"2"})


def test_a_crash_does_not_take_an_agent_past_a_migration_that_has_failed(fleet):
    more = ", after: migrate}\n  migrate: {command: test ! -e broken, oneShot: true"
    deploy(fleet, 1)
    applied(fleet)
    fleet.flag(FILE).write_text(f"{fleets.HEADER}agents:\n{AGENTS % more}")
    assert applied(fleet)["web-1"] == "update"
    deploy(fleet, 2, more=more)
    fleet.flag("current/broken").touch()
    fleet.cotal("apply", "-f", FILE, code=1)
    kill(pids(fleet)["web-1"])
    fleet.await_agent("web-1", restarts=1, ready=True)
    assert running_in(fleet) == {"1"}

    fleet.flag("releases/1").rename(fleet.flag("releases/gone"))
    kill(pids(fleet)["web-1"])
    fleet.await_agent("web-1", restarts=2, ready=True)
    assert running_in(fleet) == {"2", "gone"}


def test_probes_and_the_cleanup_stay_in_the_release_that_the_process_runs_in(fleet):
    probe = "{command: pwd -P >> ../../probed, every: 100ms}"
    deploy(fleet, 1, more=f", liveness: {probe}, cleanup: pwd -P >> ../../cleaned")
    applied(fleet)
    deploy(fleet, 2)
    fleet.flag("probed").write_text("")
    until(lambda: len(releases_in(fleet, "probed")) > 4)
    fleet.call("stop", names=["web"])
    assert (set(releases_in(fleet, "probed")), releases_in(fleet, "cleaned")) == ({"1"}, ["1", "1"])


def test_another_fleet_beside_the_releases_is_left_alone(fleet):
    deploy(fleet, 1)
    other = "other: {command: echo up; exec sleep 3600, ready: {log: up}}"
    (fleet.folder / "releases/0").mkdir()
    fleets.apply(fleet, other, name="releases/0/fleet.yaml")
    assert "other" not in applied(fleet, FILE, "--prune")


@pytest.mark.parametrize(
    ("link", "ours", "theirs"), [("current", "code/shop", "code/blog"), ("app", "site1", "site2")]
)
def test_a_neighbour_with_an_agent_of_the_same_name_is_no_release(fleet, link, ours, theirs):
    agent = "{command: echo up; exec sleep 3600, ready: {log: up}}"
    for folder in (ours, theirs):
        fleet.flag(folder).mkdir(parents=True)
    fleet.flag(link).symlink_to(ours)
    fleets.apply(fleet, f"web: {agent}\ndb: {agent}", name=f"{theirs}/fleet.yaml")
    request = fleets.request(fleet, f"web: {agent}", name=f"{link}/fleet.yaml", prune=True)
    assert "web belongs to the fleet" in fleet.refusal("apply", **request).message


def test_a_program_may_build_its_own_fleet_from_what_it_has_loaded(fleet):
    deploy(fleet, 1)
    applied(fleet, "releases/1/fleet.yaml")
    before, loaded = pids(fleet), load.load(fleet.flag(FILE), os.defpath)
    fleet.call("apply", fleet=Fleet(id=loaded.id, groups=loaded.groups))
    assert pids(fleet) == before

    renamed = loaded.model_copy(update={"id": "another", "groups": []})
    assert renamed.with_real_paths().id == "another"


def test_a_link_that_only_the_caller_has_leaves_a_fleet_on_its_real_paths(fleet):
    deploy(fleet, 1)
    loaded = load.load(fleet.flag(FILE), os.defpath)
    fleet.call("apply", fleet=loaded.with_real_paths())  # The first release sent this.
    before = pids(fleet)
    fleet.flag("current").unlink()
    for _ in range(2):
        assert fleet.send("apply", fleet=loaded).exception() is None
        assert (pids(fleet), releases_in(fleet, "ran")) == (before, ["1"])
    fleet.call("restart", names=["web"], at_once=True)
    assert running_in(fleet) == {"1"}


def test_spawn_keeps_the_shells_path_and_a_repeat_by_the_real_one_changes_nothing(fleet):
    deploy(fleet, 1)
    line = 'cd current && "$0" spawn a --json -- sleep 3600'
    spawned = subprocess.check_output(
        ["sh", "-c", line, BIN / "cotal"], env=fleet.env, cwd=fleet.folder
    )
    again = fleet.json("spawn", "a", "--cwd", "releases/1", "--", "sleep", "3600")
    assert (again["changed"], again["pid"]) == (False, json.loads(spawned)["pid"])
    deploy(fleet, 2)
    fleet.call("restart", names=["a"])
    assert running_in(fleet) == {"2"}


@pytest.mark.slow_except(since="nothing")
@pytest.mark.parametrize("since", ["nothing", "a switch", "an edit"])
def test_a_fleet_of_the_release_is_recognised_and_recorded_in_place(site, release, since):
    site.start(command=release.manager)
    deploy(site, 1)
    file = site.flag(FILE)
    text = file.read_text()
    file.write_text(text + '  dropped: {command: [sleep, "3600"], replicas: 1}\n')
    release.cotal(site, "apply", "-f", FILE)
    file.write_text(text)
    assert set(applied(site).values()) == {"unchanged", "keep"}, "today's CLI, with that manager"
    before = pids(site)
    release.cotal(site, "down")
    site.start()
    assert release.runs(site.pid("keeper"))

    web = "replace"
    if since == "a switch":
        deploy(site, 2)
    elif since == "an edit":
        site.flag("current/.env").write_text("TOKEN=2\n")
    else:
        web = "update"
    once = "replace" if since == "a switch" else "update"
    assert applied(site) == {"web-1": web, "web-2": web, "once": once, "dropped-1": "keep"}
    assert (pids(site) == before) == (since == "nothing")
    assert {site.agent(name)["spec"]["fleet"] for name in before} == {str(file)}
    assert applied(site, FILE, "--prune")["dropped-1"] == "remove"

    deploy(site, 3)
    site.call("restart", names=["web"], at_once=True)
    assert running_in(site) == {"3"}
    file.write_text(text.replace("replicas: 2", "replicas: 1, grace: 1s"))
    assert applied(site)["web-1"] == "replace", "that keeper cannot change its grace"
    assert release.json(site, "ps")["complete"]


def test_a_shell_that_is_left_in_the_old_release_is_told_so(fleet):
    deploy(fleet, 1)
    deploy(fleet, 2)
    site_folder, fleet.env["PWD"] = fleet.folder, str(fleet.flag("current"))
    for release, is_warned in (("1", True), ("2", False)):
        fleet.folder = site_folder / "releases" / release
        said = fleet.cotal("apply", "-f", "fleet.yaml", "--dry-run").stderr
        assert ("now leads elsewhere" in said) is is_warned
