"""One server of three is down. Names are freed on the others, and it catches up when it is back."""

import json

import pytest

from smoke.rig import hosts
from smoke.rig.ladder import Row
from smoke.rig.processes import frozen, kill, until


def three_hosts(sites, **settings):
    """Start a cluster. Return the store's leader, a host that will be silent, and the third."""
    return hosts.by_role(hosts.cluster(sites, broker_timeout="2s", **settings))


def name_of(site):
    return site.home.root.name


def unconfirmed(site):
    return site.call("status").get("unconfirmedServers")


def test_with_one_host_down_a_restart_runs_and_a_stop_says_who_has_yet_to_confirm(sites):
    ours, down, third = three_hosts(sites)
    old = ours.spawn("x", on=name_of(ours))
    creds = [ours.creds(old), ours.creds(ours.spawn("y", on=name_of(ours)))]
    down.kill_manager()
    kill(down.pid("broker"))

    (new,) = ours.json("restart", "x")["agents"]
    assert (new["state"], ours.agent_pids("x")) == ("running", [new["pid"]])
    assert new["lifecycleUid"] != old["lifecycleUid"]
    stopped = third.cotal("stop", "y", "--json", code=4)
    silent = [f"cotal-{name_of(down)}"]
    assert json.loads(stopped.stdout)["unconfirmedServers"] == silent
    assert not any(site.accepts(each) for site in (ours, third) for each in creds)

    ours.kill_manager()
    ours.start()
    until(lambda: unconfirmed(ours) == unconfirmed(third) == silent)
    assert f"unconfirmed on {silent[0]}" in ours.cotal("status").stdout

    down.start()
    until(lambda: not any(map(unconfirmed, (ours, down, third))))
    assert not any(down.accepts(each) for each in creds)
    ours.cotal("stop", "x")


@pytest.mark.slow
def test_a_frozen_server_drops_its_connection_before_the_note_is_cleared(sites):
    ours, theirs, _ = three_hosts(sites)
    creds = ours.creds(ours.spawn("x", on=name_of(ours)))
    connection = theirs.connect(creds)
    ours.call("issue-creds", name="ada", role="admin")
    with frozen(theirs.pid("broker")):
        assert ours.call("stop", names=["x"]).get("unconfirmedServers") == unconfirmed(ours)
        assert unconfirmed(ours) == [f"cotal-{name_of(theirs)}"]
        assert ours.refusal("revoke-creds", name="ada").reason == "revocation-unverified"
    until(lambda: not unconfirmed(ours))
    assert not theirs.accepts(creds)
    until(lambda: connection.is_closed)


@pytest.mark.slow
def test_the_strict_rule_refuses_a_restart_and_finishes_a_stop_when_the_server_is_back(sites):
    ours, theirs, _ = three_hosts(sites, strict_revocation=True, retry_delays="10ms,10ms,10ms")
    running = ours.spawn("x", on=name_of(ours))
    ours.spawn("y", on=name_of(ours))
    with frozen(theirs.pid("broker")):
        refusal = ours.refusal("restart", names=["x"])
        assert (refusal.code, refusal.reason) == ("refused", "revocation-unverified")
        assert ours.agent_pids("x") == [running["pid"]]
        assert "retry-exhausted" in ours.refusal("stop", names=["y"]).message
        assert ours.await_failure("y", "retry-exhausted")["attempts"] == 4
    until(lambda: ours.events("retired", alias="y"))
    assert ours.agent_pids() == [running["pid"]]


@pytest.mark.slow
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_crash_around_the_note_frees_no_name_without_it(sites, when):
    ours, theirs, _ = three_hosts(sites)
    row = Row(ours)
    ours.kill_manager()
    ours.start(command=row.wired("write-unconfirmed", when))
    creds = ours.creds(ours.spawn("x", on=name_of(ours)))
    with frozen(theirs.pid("broker")):
        row.arm()
        ours.send("stop", names=["x"])
        row.await_kill()
        assert ours.rows().get("slot.x")["phase"] == "terminalizing"
        ours.start().await_agent("x", state="stopped")
        assert unconfirmed(ours) == [f"cotal-{name_of(theirs)}"]
    until(lambda: not unconfirmed(ours))
    assert not theirs.accepts(creds)
