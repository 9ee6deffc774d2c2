"""A manager that has been told to stop finishes what it has begun, and begins nothing more."""

import signal

import nats
import pytest

from smoke.rig.processes import alive, frozen, until
from smoke.rig.site import CLEANUP

# These tests send signals, some of them while the manager starts.
pytestmark = pytest.mark.installed


def begin_stop(site):
    site.manager.send_signal(signal.SIGTERM)
    until(lambda: site.events("stopping"))


def assert_unregistered(site):
    with pytest.raises(nats.errors.NoRespondersError):
        site.run(site.connect().request("$SRV.PING", timeout=10))


def test_stop_waits_for_an_admitted_retirement(fleet):
    survivor = fleet.spawn("survivor")
    fleet.spawn("a", cleanup=CLEANUP)
    fleet.flag("block.a").touch()
    stop = fleet.send("stop", names=["a"])
    until(lambda: fleet.cleanups("a"))
    begin_stop(fleet)
    assert "it is stopping" in fleet.cotal("status", "--components", code=2).stdout

    fleet.flag("block.a").unlink()
    assert fleet.manager.wait(30) == 0
    assert fleet.rows().get("slot.a")["phase"] == "retired"
    assert stop.result()["agents"][0]["state"] == "stopped"
    assert alive(survivor["pid"])
    assert_unregistered(fleet)


def test_stop_starts_no_later_retirement_and_refuses_sweeps_and_commands(fleet):
    fleet.orphans("a", "b")
    fleet.flag("block.a").touch()
    fleet.start("--sweep-concurrency", "1")
    until(lambda: fleet.cleanups("a"))
    begin_stop(fleet)
    assert fleet.refusal("reconcile").code == "stopping"
    assert fleet.refusal("spawn", name="late", launch=fleet.launch()).code == "stopping"

    fleet.flag("block.a").unlink()
    assert fleet.manager.wait(30) == 0
    rows = fleet.rows()
    assert [rows.get(f"slot.{name}")["phase"] for name in "ab"] == ["retired", "active"]
    assert (fleet.cleanups("b"), fleet.agent_pids()) == ([], [])
    assert fleet.events("sweep", attempted="1", succeeded="1", error="the manager is stopping")


def test_stop_cancels_a_retrys_wait(site):
    site.configure(retry_delays="1h,1h,1h")
    site.start("--drain-timeout", "1h").spawn("a", cleanup="exit 1")
    stop = site.send("stop", names=["a"])
    site.await_failure("a", "retry-scheduled")
    site.manager.send_signal(signal.SIGINT)
    assert site.manager.wait(30) == 0
    assert stop.exception().exit_code == 3


def test_past_its_deadline_stop_names_what_is_left_and_the_next_manager_finishes_it(site):
    site.start("--drain-timeout", "200ms").spawn("slowpoke", cleanup=CLEANUP)
    site.flag("block.slowpoke").touch()
    site.send("stop", names=["slowpoke"])
    until(lambda: site.cleanups("slowpoke"))
    begin_stop(site)
    assert site.manager.wait(30) == 1
    assert "slowpoke" in site.log().partition("left over:")[2]
    assert_unregistered(site)

    site.start()
    site.flag("block.slowpoke").unlink()
    site.await_agent("slowpoke", state="stopped")


def test_start_up_cannot_register_after_stop(site, proxy):
    site.start().kill_manager()
    lease, registration = proxy.hold_write("lease"), proxy.notice("$SRV.PING")
    site.launch_manager("--broker-timeout", "1h")
    assert lease.struck.wait(30)
    # The signal and the answer that start-up waits for reach the manager in the same instant.
    with frozen(site.manager.pid):
        site.manager.send_signal(signal.SIGTERM)
        proxy.deliver(lease, answer_manager=True)
    assert site.manager.wait(30) == 0
    assert not registration.struck.is_set()


def test_a_start_up_that_hangs_cannot_hang_stop(fleet):
    agent = fleet.spawn("a")
    fleet.kill_manager()
    with frozen(fleet.pid("broker")):
        fleet.launch_manager("--drain-timeout", "1h", "--broker-timeout", "1h")
        until(lambda: len(fleet.events("adopted the keeper")) == 2)
        begin_stop(fleet)
        assert fleet.manager.wait(30) == 0
    assert alive(agent["pid"])
    assert_unregistered(fleet)
