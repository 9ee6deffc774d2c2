"""Three managers on a three-node cluster."""

import contextlib
import json

import pytest

from cotal_manager.bus import UnfitServer
from cotal_manager.trust.links import check_greeting
from smoke.rig import hosts
from smoke.rig.hosts import copies
from smoke.rig.processes import frozen, kill, until
from smoke.rig.site import CLEANUP

# Real hosts do not share a hash seed, as forked managers would.
pytestmark = pytest.mark.installed


def spawn_all(site, names, **options):
    spawns = {name: site.send("spawn", name=name, launch=site.launch(**options)) for name in names}
    return {name: spawn.result() for name, spawn in spawns.items()}


def creds_of(fleet, agent):
    return next(site for site in fleet if site.home.root.name == agent["host"]).creds(agent)


@pytest.mark.slow
def test_three_managers_at_once_route_race_and_revoke_correctly(sites):
    fleet = hosts.cluster(sites)
    names = [f"n{number}" for number in range(30)]
    command = ["sh", "-c", 'echo "$COTAL_NAME in ${NATS_CREDS%/creds/*}"; exec sleep 1h']
    launch = fleet[0].launch(command)
    races = [[site.send("spawn", name=name, launch=launch) for site in fleet] for name in names]
    agents = {}
    for name, race in zip(names, races, strict=True):
        answers = [racer.result() for racer in race]
        assert sum(answer["changed"] for answer in answers) == 1
        assert len({answer["lifecycleUid"] for answer in answers}) == 1
        agents[name] = answers[0]
    assert sorted(pid for site in fleet for pid in site.agent_pids()) == sorted(
        a["pid"] for a in agents.values()
    )
    assert {agent["host"] for agent in agents.values()} == set("abc")

    homes = {site.home.root.name: site for site in fleet}
    until(lambda: all(homes[agent["host"]].output(name) for name, agent in agents.items()))
    for number in range(300):
        site, name = fleet[number % 3], names[number // 10]
        if number % 2:
            assert (
                site.run(site.client.logs(name))
                == f"{name} in {homes[agents[name]['host']].home.root}\n"
            )
        else:
            assert site.type(name, "x").process.startswith(agents[name]["lifecycleUid"])

    creds = [creds_of(fleet, agent) for agent in agents.values()]
    connections = [fleet[number % 3].connect(each) for number, each in enumerate(creds)]
    for stop in [fleet[n % 3].send("stop", names=[name]) for n, name in enumerate(names)]:
        stop.result()
    assert fleet[0].rows().get("revocations.agents")["actors"].keys() == {
        a["actor"] for a in agents.values()
    }
    assert not any(site.accepts(each) for site in fleet for each in creds)
    until(lambda: all(connection.is_closed for connection in connections))


@pytest.mark.slow
def test_a_sweep_survives_the_death_of_the_stream_leader(sites):
    fleet = hosts.cluster(sites, retry_delays="1s,3s,10s", sweep_concurrency=2)
    leader = hosts.stream_leader(fleet)
    sweeper, other = (site for site in fleet if site is not leader)
    bystander = sweeper.spawn("bystander", on=leader.home.root.name)
    names = [f"n{number}" for number in range(12)]
    agents = spawn_all(sweeper, names, on=sweeper.home.root.name, restart="never", cleanup=CLEANUP)
    creds = [sweeper.creds(agent) for agent in agents.values()]
    sweeper.lose_seats()
    for name in names[4:]:
        sweeper.flag(f"block.{name}").touch()
    sweeper.launch_manager()
    until(lambda: any(map(sweeper.cleanups, names[4:])))
    kill(hosts.stream_leader(fleet).pid("broker"))
    for name in names[4:]:
        sweeper.flag(f"block.{name}").unlink()

    def states():
        done = other.cotal("ps", "--json", code=None)
        return {a["name"]: a["state"] for a in json.loads(done.stdout).get("agents", ())}

    until(
        lambda: states() == dict.fromkeys(names, "failed") | {"bystander": "running"}, patience_s=90
    )
    assert other.agent("bystander")["pid"] == bystander["pid"]
    assert not any(site.accepts(each) for site in fleet for each in creds)


@pytest.mark.slow
def test_a_client_leaves_a_frozen_node_after_one_unanswered_call(sites):
    site = hosts.cluster(sites)[0]

    def node():
        return site.run(site.client.connect()).connected_url.geturl()

    own = node()
    with frozen(site.pid("broker")):
        assert "does not answer" in site.refusal("status").message
        assert node() != own


@pytest.mark.slow
def test_a_frozen_node_leaves_a_retirement_unverified_and_its_host_can_be_evicted(sites):
    fleet = hosts.cluster(
        sites, retry_delays="1s,1s,1h", broker_timeout="2s", lease="4s", strict_revocation=True
    )
    ours, theirs, _ = hosts.by_role(fleet)
    here, there = ours.home.root.name, theirs.home.root.name
    creds = ours.creds(ours.spawn("x", on=here))
    ours.spawn("z", on=here)
    connection = theirs.connect(creds)
    with frozen(theirs.pid("broker")):
        stopping = ours.send("stop", names=["x"])
        until(lambda: stopping.done() or ours.reconciliation()["failures"])
        assert not stopping.done()
        failure = ours.await_failure("x", "retry-scheduled")
        assert f"unverified: no answer from server cotal-{there}" in failure["lastError"]
        assert ours.agent("x")["phase"] == "terminalizing"
    until(lambda: connection.is_closed)
    ours.call("reconcile", name="x")
    assert ours.agent("x")["state"] == "stopped" and not theirs.accepts(creds)

    # The whole host is cut off: its manager and its node.
    until(lambda: hosts.state_of(ours, there) == "live")
    others = [site.home.root.name for site in fleet if site is not theirs]
    for name in others:
        ours.call("cordon", name=name)
    creds = theirs.creds(ours.spawn("y"))
    ours.call("uncordon", name=here)
    with frozen(theirs.pid("broker")), frozen(theirs.manager.pid):
        ours.send("stop", names=["z"])
        until(lambda: ours.await_failure("z", "retry-scheduled")["attempts"] == 3)
        until(lambda: hosts.state_of(ours, there) == "expired")
        (moved,) = ours.call("evict", name=there)["agents"]
        ours.await_agent("z", state="stopped")  # Its next retry was an hour away.
        assert moved["host"] == here
        ours.call("restart", names=["y"])  # No retirement waits for an evicted host's node.
    until(lambda: list(copies(fleet, "y")) == [here])
    until(lambda: not theirs.accepts(creds))


@pytest.mark.parametrize(
    ("version", "fit"), [("2.9.10", False), ("2.10.0", True), ("2.11.0-dev", True)]
)
def test_a_replicated_store_needs_2_10(version, fit):
    greeting = {"auth_required": True, "nonce": "n", "jetstream": True, "version": version}
    check_greeting(1, greeting)
    with contextlib.nullcontext() if fit else pytest.raises(UnfitServer, match=r"before 2\.10"):
        check_greeting(3, greeting)
