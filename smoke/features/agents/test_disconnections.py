"""`ps` says how long an agent that uses the bus has been disconnected.

The agents only sleep. Each test connects with an agent's credential, so it decides when that ends.
"""

import contextlib
import re
import time
from datetime import datetime

import pytest

from cotal.errors import CotalError
from smoke.rig import hosts
from smoke.rig.processes import kill, until


def losses(site):
    """Return each disconnected agent's `disconnectedAt`, and the earliest moment if it has one."""
    keys = ("disconnectedAt", "disconnectedEarliestAt")
    return {
        agent["name"]: [datetime.fromisoformat(agent[k]).timestamp() for k in keys if k in agent]
        for agent in site.call("ps")["agents"]
        if "disconnectedAt" in agent
    }


def during(action):
    began = time.time()
    action()
    return began - 0.001


def let_time_pass(seconds):
    """Make an outage long enough to tell its beginning from its end."""
    end = time.time() + seconds
    until(lambda: time.time() > end)


def connect(site, name, /, **options):
    return site.connect(site.creds(site.agent(name)), **options)


def await_saved(site, name):
    path, actor = site.home.mirror / "connections.json", site.agent(name)["actor"]
    until(lambda: path.exists() and actor in path.read_text())


def test_only_an_agent_that_uses_the_bus_is_ever_disconnected(fleet):
    for name in ("plain", "caller", "user"):
        fleet.spawn(name)
    started = fleet.spawn("granted", subscribe=["work"])["startedAt"]
    fleet.run(connect(fleet, "caller", name="cotal").close())
    first, second = connect(fleet, "user"), connect(fleet, "user")
    fleet.run(first.close())
    granted = {"granted": [datetime.fromisoformat(started).timestamp()]}
    assert losses(fleet) == granted

    connect(fleet, "granted")
    until(lambda: not losses(fleet))
    closed = during(lambda: fleet.run(second.close()))
    (at,) = until(lambda: losses(fleet))["user"]
    assert closed <= at <= time.time() and losses(fleet) == {"user": [at]}
    assert re.findall(r"(?m)^(\w+) .* disconnected \d+s$", fleet.cotal("ps").stdout) == ["user"]
    assert re.search(r"(?m)^disconnected +for \d+s$", fleet.cotal("inspect", "user").stdout)

    fleet.call("restart", names=["user"])
    assert losses(fleet) == {}


def test_the_time_is_right_across_restarts_of_the_manager_and_the_broker(fleet):
    for name in ("early", "late"):
        fleet.spawn(name)
    connect(fleet, "late")
    creds = fleet.creds(fleet.agent("early"))
    fleet.kill_manager()
    closed = during(lambda: fleet.run(fleet.connect(creds).close()))
    let_time_pass(0.2)
    restarted = during(fleet.start)
    (early,) = until(lambda: losses(fleet))["early"]
    assert closed <= early < restarted and losses(fleet) == {"early": [early]}

    killed = during(lambda: kill(fleet.pid("broker")))
    until(lambda: len(fleet.events("started the broker")) == 2)
    fleet.await_manager()
    (late,) = until(lambda: losses(fleet))["late"]
    assert killed <= late and losses(fleet) == {"early": [early], "late": [late]}
    fleet.cotal("down")
    fleet.start()
    assert until(lambda: losses(fleet)) == {"early": [early], "late": [late]}


@pytest.mark.slow
@pytest.mark.parametrize("how", ["down", "killed"])
def test_a_loss_that_nobody_saw_has_bounds_unless_down_caused_it(fleet, how):
    fleet.spawn("a")
    connect(fleet, "a")
    await_saved(fleet, "a")
    began = time.time()
    if how == "down":
        fleet.cotal("down")
    else:
        fleet.kill_manager()
        kill(fleet.pid("broker"))
    ended = time.time()
    let_time_pass(3)
    fleet.start()
    at, *earliest = until(lambda: losses(fleet))["a"]
    if how == "down":
        assert began <= at <= ended
    else:
        assert len(earliest) == 1 and earliest[0] <= ended < at
        assert re.search(r"disconnected \d+s\+", fleet.cotal("ps").stdout)
        assert "for between" in fleet.cotal("inspect", "a").stdout


@pytest.mark.slow
def test_a_loss_is_found_behind_more_than_a_page_of_closed_calls(fleet):
    lost, busy = (fleet.creds(fleet.spawn(name)) for name in ("lost", "busy"))
    fleet.kill_manager()
    closed = during(lambda: fleet.run(fleet.connect(lost).close()))
    for _ in range(1100):
        fleet.run(fleet.connect(busy, name="cotal").close())
    restarted = during(fleet.start)
    (at,) = until(lambda: losses(fleet))["lost"]
    assert closed <= at < restarted and list(losses(fleet)) == ["lost"]


def test_every_host_gives_the_same_answer(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    a.spawn("there", on="b")
    b.run(connect(b, "there").close())
    assert until(lambda: losses(a)) == losses(b)
    assert a.agent("there")["disconnectedAt"] == b.agent("there")["disconnectedAt"]
    connect(b, "there")
    until(lambda: not losses(a))


@pytest.mark.slow
def test_the_death_of_another_hosts_server_is_noticed(sites):
    a, b, _ = hosts.cluster(sites)
    b.connect(a.creds(a.spawn("x", on="a")))
    await_saved(a, "x")
    b.kill_manager()
    killed = during(lambda: kill(b.pid("broker")))

    def noticed():
        with contextlib.suppress(CotalError):  # The store may have to elect a leader.
            return losses(a)

    at, *earliest = until(noticed, patience_s=90)["x"]
    assert killed <= at and all(moment <= killed for moment in earliest)
