"""A home's own server comes back by itself after its death or a full disk, and only then."""

import contextlib
import os
import signal
import subprocess
import threading
import time

import anyio
import nats
import pytest

from cotal import subjects
from cotal.errors import CotalError
from cotal_manager.bus import Route
from cotal_manager.store.jetstream import JetStreamBucket
from cotal_manager.trust.keys import Keyring
from cotal_manager.trust.links import Links
from cotal_manager.trust.server_check import Fault, ServerCheck
from smoke.rig import hosts
from smoke.rig.disks import small_disk
from smoke.rig.healing import on_servers, program, quick, takes_work, why_not_serving
from smoke.rig.processes import alive, frozen, kill, until
from smoke.rig.site import BIN

RESTARTING = "restarting the broker"
FULL_FOR_S = float(os.environ.get("FULL_DISK_SECONDS", "0"))
"""By default the disk is freed as soon as the fault shows."""


@pytest.fixture
def disk(tmp_path):
    """Mount a small disk where the home will be. A test must ask for this before `site`."""
    with small_disk(tmp_path / "home") as disk:
        yield disk


def fail_a_write(site, subject="$KV.cotal_default.filler.x"):
    """Send a write that is too large for the room left in the last page of the server's file."""
    connection = site.connect()
    with contextlib.suppress(TimeoutError):
        assert b'"error"' in site.run(connection.request(subject, b"x" * 20_000, timeout=1)).data


@contextlib.contextmanager
def full(disk, site):
    with disk.full():
        freed_at = time.monotonic() + FULL_FOR_S
        until(lambda: "the broker cannot write" in why_not_serving(site))
        yield
        time.sleep(max(0, freed_at - time.monotonic()))


def has_recorded(site, name):
    with contextlib.suppress(CotalError):
        return "started" in site.kinds(name)


@on_servers("2.9", "newest", also=["2.10"])
def test_the_fleet_serves_with_the_same_agents_once_a_full_disk_has_room(disk, site, version):
    agent, broker = quick(site, version).start().spawn("a"), site.pid("broker")
    with full(disk, site):
        until(lambda: site.events("cannot renew the lease"))
        assert "the broker cannot write" in site.cotal("status", "--components", code=2).stdout
    until(lambda: takes_work(site))
    assert (site.agent("a")["pid"], site.agent("a")["restarts"]) == (agent["pid"], 0)
    until(lambda: has_recorded(site, "later"))
    assert len(site.events(RESTARTING)) == (site.pid("broker") != broker) <= (version != "2.10")


@on_servers("newest", also=["2.9", "2.10"])
def test_the_history_takes_writes_again_though_the_lease_never_failed(disk, site, version):
    quick(site, version).configure(lease="10m")
    site.start()
    with full(disk, site):
        fail_a_write(site, subjects.history("default", "filler"))
    until(lambda: takes_work(site))
    until(lambda: has_recorded(site, "later"))


@pytest.mark.slow
@on_servers("2.9", also=["newest"])
def test_a_manager_that_starts_after_the_disk_was_freed_restarts_the_server(disk, site, version):
    agent = quick(site, version).start().spawn("a")
    site.kill_manager()
    with disk.full():
        fail_a_write(site)
    site.start()
    until(lambda: takes_work(site))
    assert (site.agent("a")["pid"], len(site.events(RESTARTING))) == (agent["pid"], 1)


def test_no_server_is_ended_or_started_while_there_is_no_room(disk, site):
    quick(site, "newest").configure(credential_ttl="4s")
    agent, broker = site.start().spawn("a"), site.pid("broker")
    with full(disk, site):
        fail_a_write(site)
        until(lambda: site.events("cannot renew the lease"))
        until(lambda: site.events("cannot renew a credential"))
        assert (site.pid("broker"), site.events(RESTARTING)) == (broker, [])
        kill(broker)
        (refusal,) = until(lambda: site.events("cannot start the broker"))
        assert "No space left" in refusal["error"]
    until(lambda: takes_work(site))
    assert (len(site.events("started the broker")), site.agent("a")["pid"]) == (2, agent["pid"])
    until(lambda: site.accepts(site.creds(agent)))


@contextlib.contextmanager
def broker_unit(site):
    """Run `manager broker`, and start it again whenever it exits, as systemd would."""
    stopped, runs = threading.Event(), []

    def supervise():
        while not stopped.is_set():
            argv = [BIN / "manager", "broker"]
            runs.append(subprocess.Popen(argv, env=site.env, stderr=subprocess.DEVNULL))
            while runs[-1].poll() is None and not stopped.wait(0.05):
                pass

    supervisor = threading.Thread(target=supervise)
    supervisor.start()
    try:
        yield runs
    finally:
        stopped.set()
        supervisor.join()


@pytest.mark.slow
@on_servers("newest", also=["2.9"])
def test_a_server_under_a_unit_of_its_own_is_ended_for_the_unit_to_restart(disk, site, version):
    with broker_unit(quick(site, version)) as runs:
        agent = site.start("--start-broker", "false").spawn("a")
        with full(disk, site):
            fail_a_write(site)
        until(lambda: takes_work(site))
        assert [run.returncode for run in runs] == [-signal.SIGKILL, None]
        assert (site.pid("broker"), site.agent("a")["pid"]) == (runs[1].pid, agent["pid"])


def test_a_server_that_stalls_and_goes_on_is_not_ended(site):
    broker = quick(site, "2.9").start().pid("broker")
    with frozen(broker):
        until(lambda: site.events("cannot examine the broker"))
    until(lambda: takes_work(site))
    assert (site.pid("broker"), site.events(RESTARTING)) == (broker, [])


def cluster(sites, version):
    fleet = hosts.cluster_homes(sites, program(version))
    for site in fleet:
        site.configure(lease="3s", broker_timeout="2s")
    return hosts.start_together(fleet)


def holds_current_copies(site):
    """Return whether the site's node has caught up with both streams."""
    name, connection = f"cotal-{site.home.root.name}", site.connect().jetstream(timeout=1)
    for stream in ("KV_cotal_default", "HISTORY_cotal_default"):
        try:
            members = site.run(connection.stream_info(stream)).cluster
        except (TimeoutError, nats.js.errors.APIError, nats.js.errors.ServiceUnavailableError):
            return False
        current = {peer.name for peer in members.replicas if peer.current and not peer.offline}
        if name not in current | {members.leader}:
            return False
    return True


def listens(site):
    with contextlib.suppress(OSError, nats.errors.NoServersError):
        return site.pid("broker") and site.connect(max_reconnect_attempts=1, reconnect_time_wait=0)


@pytest.mark.slow
@on_servers("2.10", also=["newest"])
def test_a_cluster_hosts_own_server_is_back_each_time_that_it_dies(sites, version):
    a, _, _ = cluster(sites, version)
    for _ in range(2):
        kill(a.pid("broker"))
        until(lambda: listens(a), "its server is back", patience_s=10)
    until(lambda: takes_work(a) and holds_current_copies(a))


@pytest.mark.slow
@on_servers("2.10", also=["newest"])
def test_a_cluster_node_holds_its_copies_again_after_a_full_disk(sites, tmp_path, version):
    with small_disk(tmp_path / "a") as disk:
        a, b, c = cluster(sites, version)
        agent, others = a.spawn("x", on="a"), [b.pid("broker"), c.pid("broker")]
        node = a.pid("broker")
        with full(disk, a):
            until(lambda: a.run(examine(a, node)), "its node has failed")
            a.kill_manager()
        a.start()  # It must not take a node with no store for a broker that is unfit.
        until(lambda: a.events(RESTARTING, pid=str(node)) and listens(a))
        until(lambda: takes_work(a) and holds_current_copies(a))
        assert [b.pid("broker"), c.pid("broker")] == others
        # Only a node that really writes can make a majority with one other.
        with frozen(c.manager.pid), frozen(others[1]):
            until(lambda: can_write(a))
        assert a.agent_pids("x") == [agent["pid"]]


def can_write(site):
    with contextlib.suppress(CotalError):
        site.call("cordon", name="b", timeout_s=3)
        return True


def system_link(site):
    identity = site.home.identity()
    return Links(Keyring.open(site.home), Route([identity.url]), 60, 10).system


async def examine(site, pid, url=None):
    me = site.home.identity()
    examiner = ServerCheck(system_link(site), url or me.url, me.broker.server, site.home.broker, 1)
    return await examiner.examine(pid)


def leaderless(site):
    async def health():
        async with system_link(site).connect_once() as connection:
            return await connection.request("$SYS.REQ.SERVER.PING.HEALTHZ", b"", None, 10)

    return b"meta leader" in site.run(health()).data


@pytest.mark.slow
@on_servers("2.10", also=["newest"])
def test_a_node_whose_cluster_has_no_quorum_is_not_ended(sites, version):
    a, b, c = cluster(sites, version)
    node = a.pid("broker")  # An earlier one may have been ended as the cluster formed without it.
    for site in (b, c):
        site.kill_manager()
        kill(site.pid("broker"))
    until(lambda: "no lease" in why_not_serving(a))
    until(lambda: leaderless(a))
    # The manager has examined it all along, and this is what each examination finds.
    assert a.run(examine(a, node)) is None
    assert alive(node) and a.events(RESTARTING, pid=str(node)) == []


@pytest.mark.slow
def test_what_was_removed_before_a_full_disk_stays_removed(disk, site):
    quick(site, "2.9").start().cotal("queue", "set", "gone", "--limit", "1")
    site.cotal("queue", "rm", "gone")
    with full(disk, site):
        fail_a_write(site)
    until(lambda: site.events(RESTARTING) and takes_work(site))
    assert "gone" not in site.cotal("queue", "ls").stdout

    async def create():
        link = Links(Keyring.open(site.home), Route([site.home.identity().url]), 60, 10).store
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(link.run)
            bucket = JetStreamBucket(link, "cotal_default")
            marker = await bucket.get("queue.gone")
            await bucket.put("queue.gone", b"{}", 0)
            tasks.cancel_scope.cancel()
        return marker

    # It is the marker that has come back, and that keeps nobody from creating the row again.
    marker = site.run(create())
    assert (marker.data, marker.revision > 0) == (None, True)


@pytest.mark.slow
def test_the_homes_copy_of_the_registry_catches_up_once_there_is_room(sites, tmp_path):
    with small_disk(tmp_path / "b") as disk:
        a, b = hosts.fleet_of(sites, "a", "b")
        with disk.full():
            b.call("cordon", name="a")
        until(lambda: '"cordoned":true' in (b.home.mirror / "registry.json").read_text())
        assert a.events(RESTARTING) == b.events(RESTARTING) == []


def test_an_unanswered_question_is_a_hang_only_if_the_process_has_nothing_to_do(fleet, proxy):
    url = fleet.env["COTAL_BROKER_URL"]
    working = subprocess.Popen(["sleep", "1h"])
    idle = subprocess.Popen(["sleep", "1h"])
    # Stopped stands for any state but sleep, such as waiting for the disk. It costs no CPU.
    with frozen(working.pid):
        question = proxy.hold_write(".JSZ")
        slow = fleet.begin(examine(fleet, working.pid, url))
        assert question.struck.wait(30)
        for _ in range(2):
            proxy.hold_write(".JSZ")
            assert fleet.run(examine(fleet, idle.pid, url)) is Fault.HUNG
        assert not slow.done()
        proxy.deliver(question, answer_manager=True)
        assert slow.result(30) is None


def test_a_server_of_another_name_is_not_examined(fleet):
    url = fleet.home.identity().url
    examiner = ServerCheck(system_link(fleet), url, "cotal-another", fleet.home.broker, 1)
    with pytest.raises(CotalError, match="not this home's server"):
        fleet.run(examiner.examine(fleet.pid("broker")))


def test_a_fault_that_a_restart_does_not_cure_is_met_with_ever_longer_pauses(site):
    server = site.folder / "server"
    server.write_text(f'#!/bin/sh\nexec {program("2.10")} "$@"\n')
    server.chmod(0o755)
    quick(site, "2.10").start("--nats-server", str(server))
    without_store = '[ "$1" = -v ] || sed -i /^jetstream/d nats.conf\n'
    server.write_text(server.read_text().replace("exec", without_store + "exec"))
    kill(site.pid("broker"))
    until(lambda: len(site.events(RESTARTING)) == 2)
    assert [event["notAgainFor"] for event in site.events(RESTARTING)] == ["5s", "10s"]
    assert site.events("not restarting the broker yet")


@pytest.mark.slow
def test_a_host_that_starts_while_the_brokers_disk_is_full_waits_for_it(sites, tmp_path):
    with small_disk(tmp_path / "a") as disk:
        a = quick(sites("a"), "2.10").start()
        b = hosts.invite_with_keys(a, sites("b"))  # A full store could redeem no other kind.
        with full(disk, a):
            until(lambda: a.events("cannot renew the lease"))
            b.launch_manager()
            until(lambda: b.events("waiting for the store") or b.manager.poll())
        b.await_manager()
