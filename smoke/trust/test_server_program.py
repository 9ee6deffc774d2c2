"""Which nats-server a home starts, and where a cluster's node may listen."""

import json
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from smoke.rig import hosts
from smoke.rig.hosts import debian_server
from smoke.rig.outcomes import NotMeasured
from smoke.rig.processes import kill, until
from smoke.rig.site import BIN
from smoke.rig.snapshots import files_of, refusal_of

STARTERS = ["run", "broker", "migrate"]


def use_by_default(site, server):
    """Put `server` first on PATH, as if it were the machine's own, and drop the setting for it."""
    site.env.pop("COTAL_NATS_SERVER", None)
    site.env["PATH"] = f"{Path(server).parent}:{site.env['PATH']}"


def program_of(site):
    return Path(psutil.Process(site.pid("broker")).exe())


@pytest.mark.slow
def test_a_home_starts_the_program_that_it_last_used(site):
    old, new = debian_server("bookworm"), debian_server("trixie")
    use_by_default(site, old)
    site.cotal("up", "--nats-server", new)
    site.cotal("down")
    site.cotal("up")
    assert program_of(site).samefile(new)
    site.cotal("down")
    subprocess.run([BIN / "manager", "migrate"], env=site.env, check=True)
    assert "Version:  2.9" not in site.home.own_log("broker").read_text()
    subprocess.Popen([BIN / "manager", "broker"], env=site.env)
    until(lambda: site.pid("broker") and program_of(site).samefile(new))


@pytest.mark.slow
def test_a_remembered_program_that_is_gone_gives_way_to_one_that_is_new_enough(site):
    (moved := site.flag("server")).symlink_to(debian_server("trixie"))
    use_by_default(site, debian_server("bookworm"))
    site.cotal("up", "--nats-server", moved)
    site.cotal("down")
    moved.unlink()
    assert "is version 2.9" in site.cotal("up", code=1).stderr
    use_by_default(site, debian_server("sid"))
    site.cotal("up")
    assert program_of(site).samefile(debian_server("sid"))


@pytest.mark.slow
@pytest.mark.parametrize("made_by", ["today", "release"])
def test_a_program_older_than_the_store_is_refused_before_it_starts(site, release, made_by):
    site.configure(nats_server=debian_server("trixie"))
    site.start(command=release.manager if made_by == "release" else None).spawn("x")
    site.cotal("down")
    site.configure(nats_server=debian_server("bookworm"))
    before = files_of(site)
    for command in STARTERS:
        error = refusal_of(site, command)
        assert "is version 2.9" in error["message"] and "written by 2.10" in error["message"]
        assert "--nats-server" in error["remedy"]
    assert files_of(site) == before


@pytest.mark.slow
def test_2_9_is_never_started_as_a_node_of_a_cluster(sites):
    site = hosts.cluster_homes(sites, debian_server("bookworm"))[0]
    for command in ("run", "broker"):
        assert "before 2.10" in refusal_of(site, command)["message"]
    assert not site.home.root.exists()


def test_a_program_that_is_replaced_under_a_running_manager_is_checked_again(site):
    (program := site.flag("server")).symlink_to(debian_server("trixie"))
    site.start("--nats-server", program)
    program.unlink()
    program.symlink_to(debian_server("bookworm"))
    kill(site.pid("broker"))
    log = site.home.own_log("broker")
    until(lambda: "is version 2.9" in site.log() or "Version:  2.9" in log.read_text())
    assert "Version:  2.9" not in log.read_text()
    program.unlink()
    program.symlink_to(debian_server("trixie"))
    until(lambda: site.cotal("ps", code=None).returncode == 0)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo nats-server: v2.9.9", "2.9.10 or later"),
        ("echo nats-server version 1.4.1", "2.9.10 or later"),
        ("echo something else", "does not say its version"),
    ],
)
def test_a_program_that_is_no_supported_server_is_refused(site, script, words):
    (program := site.flag("server")).write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    site.configure(nats_server=program)
    assert words in refusal_of(site, "run")["message"]
    assert not site.home.root.exists()


def invitations(site, *nodes):
    argv = [BIN / "manager", "cluster", *nodes, "--out", site.folder, "--json"]
    return subprocess.run(argv, capture_output=True, text=True, check=True)


def test_only_a_cluster_on_port_4222_is_warned_of_debians_own_server(site):
    warning = invitations(site, "a=192.0.2.1", "b=192.0.2.2:5222", "c=192.0.2.3:4222").stderr
    assert "a, c" in warning and "systemctl disable --now nats-server" in warning
    assert invitations(site, *(f"n{n}=192.0.2.{n}:5222" for n in (1, 2, 3))).stderr == ""


def test_a_node_whose_port_debians_own_server_holds_is_refused_with_the_cure(site):
    """The test runs in a network namespace, so that this machine's port 4222 is never touched."""
    isolated = ["unshare", "--map-root-user", "--net"]
    if subprocess.run([*isolated, "ip", "link", "set", "lo", "up"]).returncode != 0:
        raise NotMeasured("this account cannot make a network namespace")
    invitations(site, "a=127.0.0.1", "b=127.0.0.2", "c=127.0.0.3")
    server = Path(debian_server("trixie"))
    script = """
        ip link set lo up
        "$0" -c "$1" -l theirs.log >/dev/null 2>&1 &
        until grep -qs 'Server is ready' theirs.log; do sleep 0.02; done
        exec "$2" run --json --join a.join --nats-server "$0"
    """
    packaged = server.parents[2] / "etc/nats-server.conf"
    argv = [*isolated, "sh", "-ec", script, server, packaged, BIN / "manager"]
    done = subprocess.run(argv, env=site.env, cwd=site.folder, stdout=subprocess.PIPE, timeout=60)
    error = json.loads(done.stdout)["error"]
    assert "port 4222" in error["message"]
    assert "systemctl disable --now nats-server" in error["remedy"]
    assert "--broker-port" not in error["remedy"] and not site.home.root.exists()


def test_a_nodes_ports_are_those_of_its_invitation(sites):
    site = hosts.cluster_homes(sites, debian_server("trixie"))[0]
    route_port = json.loads(site.flag("a.join").read_text())["network"]["routePort"]
    with socket.create_server(("127.0.0.1", route_port)):
        assert f"port {route_port}" in refusal_of(site, "run")["message"]
    site.configure(broker_port=hosts.free_ports(7)[-1])
    assert "its invitation" in refusal_of(site, "run")["message"]
    assert not site.home.root.exists()
