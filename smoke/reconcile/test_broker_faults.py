"""A broker that loses, delays or swallows messages costs no agent."""

import contextlib
import json

import pytest

from cotal.errors import CotalError
from smoke.rig.processes import frozen, until


def serves(site):
    with contextlib.suppress(CotalError):
        return "notServing" not in site.call("status", timeout_s=1)


def test_a_lost_acknowledgement_of_any_write_costs_no_agent(site, proxy):
    site.start("--broker-timeout", "1s")
    writes = [("spec.a", ""), ("slot.a", '"provisioning"'), ("slot.a", '"active"')]
    faults = [proxy.drop_acknowledgement(f"$KV.cotal_default.{key}", part) for key, part in writes]
    agent = site.spawn("a")
    assert site.agent_pids() == [agent["pid"]]

    writes = [("slot.a", '"terminalizing"'), ("revocations", ""), ("slot.a", '"retired"')]
    faults += [proxy.drop_acknowledgement(f"$KV.cotal_default.{key}", part) for key, part in writes]
    assert site.call("stop", names=["a"])["agents"][0]["lifecycleUid"] == agent["lifecycleUid"]
    assert all(fault.struck.is_set() for fault in faults)
    assert (len(site.events("launched")), site.events("reconcile")) == (1, [])


def test_a_lost_acknowledgement_of_a_lease_renewal_costs_no_agent(site, proxy):
    agent = site.start("--lease", "1s", "--broker-timeout", "2s").spawn("a")
    assert proxy.drop_acknowledgement("$KV.cotal_default.lease").struck.wait(30)
    assert proxy.notice("$KV.cotal_default.lease").struck.wait(30)
    assert site.spawn("b")["state"] == "running"
    assert site.agent("a")["pid"] == agent["pid"]


def test_a_write_delivered_late_cannot_undo_what_followed(site, proxy):
    site.start("--broker-timeout", "1s")
    late = proxy.hold_write("$KV.cotal_default.slot.a", '"active"')
    site.spawn("a")
    site.call("stop", names=["a"])
    answer = json.loads(proxy.deliver(late).splitlines()[1])
    assert answer["error"]["err_code"] == 10071
    assert (site.agent("a")["phase"], site.agent_pids()) == ("retired", [])


@contextlib.contextmanager
def swallowing(proxy):
    proxy.black_hole = True
    yield
    proxy.black_hole = False


@pytest.mark.slow
@pytest.mark.parametrize("outage", ["frozen", "black hole"])
def test_a_broker_silent_for_many_lease_periods_costs_no_agent(site, proxy, outage):
    site.start("--lease", "1s", "--broker-timeout", "1s")
    ticker = site.spawn("a", ["sh", "-c", "while sleep 0.1; do echo tick; done"])
    once = site.spawn("once", ["sh", "-c", "until [ -e go ]; do sleep 0.05; done"], restart="never")
    with frozen(site.pid("broker")) if outage == "frozen" else swallowing(proxy):
        ticks = site.output("a").count("\n")
        until(lambda: site.events("cannot renew the lease"))
        site.flag("go").touch()
        listed = site.json("ps", "--timeout", "1", code=4)["agents"]
        assert listed[0]["pid"] == ticker["pid"]
        until(lambda: site.output("a").count("\n") > ticks + 50, "five lease periods have passed")

    until(lambda: serves(site))
    assert site.await_agent("once", state="exited")["lifecycleUid"] == once["lifecycleUid"]
    after = site.agent("a")
    assert (after["pid"], after["restarts"]) == (ticker["pid"], 0)
    assert site.reconciliation()["state"] != "failed"


@pytest.mark.slow
def test_with_200_orphans_behind_a_slow_broker_status_shows_progress_and_spawn_works(fleet, proxy):
    orphans = fleet.orphans(*(f"orphan-{number:03}" for number in range(200)))
    # The last orphan's cleanup waits for us, so the sweep cannot be over before we have looked.
    fleet.flag("block.orphan-199").touch()
    proxy.delay_s = 0.15
    fleet.start("--sweep-concurrency", "50")
    progress = []

    def retired():
        reconciliation = fleet.reconciliation()
        progress.append(reconciliation["lastSweep"]["succeeded"])
        assert reconciliation["failures"] == []
        return progress[-1]

    until(retired)
    assert fleet.spawn("unrelated")["state"] == "running"
    until(lambda: retired() == 199, patience_s=90)
    assert fleet.reconciliation()["state"] == "running"
    fleet.flag("block.orphan-199").unlink()
    until(lambda: retired() == 200)
    assert progress == sorted(progress) and len(set(progress)) > 3
    revoked = fleet.rows().get("revocations.agents")["actors"]
    assert revoked.keys() == {agent["actor"] for agent in orphans.values()}
    assert proxy.pushes < 50, "revocations are pushed in batches"


def test_a_spawn_whose_job_is_ended_by_a_failed_launch_does_not_succeed(site, proxy):
    site.start("--broker-timeout", "1s")
    for _ in range(3):
        proxy.hold_write("$KV.cotal_default.slot.job", '"phase":"active"')
    error = site.refusal("spawn", name="job", launch=site.launch(restart="never"))
    assert (error.exit_code, site.agent("job")["state"], site.agent_pids()) == (1, "failed", [])


def test_a_partition_while_a_connection_is_replaced_leaves_no_traceback(site, proxy):
    site.start("--credential-ttl", "2s", "--broker-timeout", "1s", "--lease", "2s")
    assert proxy.notice("$SRV.PING").struck.wait(30)
    proxy.black_hole = True
    for link in ("store", "service"):
        until(lambda link=link: site.events("cannot connect to the broker", link=link))
    site.manager.terminate()
    site.manager.wait(60)
    assert "Traceback" not in site.log()
