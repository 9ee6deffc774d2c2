"""When a credential is revoked, on how many servers, and for how long."""

import anyio
import pytest

from cotal.models.agents import Phase
from smoke.simulation.broker import EMPTY
from smoke.simulation.calm import Calm
from smoke.simulation.run import play
from smoke.simulation.script import (
    THREE,
    assert_kept,
    evict,
    spawn,
    stop,
    until,
)


@pytest.mark.parametrize("silent", [1, 2])
def test_a_name_is_freed_on_a_majority_of_the_servers_and_not_before(silent):
    async def script(world, *hosts):
        owner, *_ = await spawn(world, hosts[0])
        for name in THREE[:silent]:
            world.broker.servers[name].silence.begin()
        stop(owner)
        await anyio.sleep(200)
        meanwhile = world.slot("a").phase
        await Calm(world).run()
        return world, meanwhile

    world, meanwhile = play(script, *THREE)
    assert_kept(world, "a majority refuses it, or all the servers that are not given up")
    assert meanwhile == ("retired" if silent == 1 else "terminalizing")


@pytest.mark.parametrize(
    "rule",
    ["each other server is in the note", "a server stays in the note until it has confirmed"],
    ids=["written", "kept"],
)
def test_a_silent_server_is_noted_until_it_confirms(rule):
    async def script(world, *hosts):
        owner, *_ = await spawn(world, hosts[0])
        world.broker.servers["h1"].silence.begin()
        stop(owner)
        await until(lambda: world.slot("a").phase is Phase.RETIRED)
        await anyio.sleep(100)
        await Calm(world).run()
        return world

    assert_kept(play(script, *THREE), rule)


def test_an_agent_keeps_the_bus_for_its_grace_and_no_longer_though_its_end_takes_longer():
    async def script(world, host):
        await spawn(world, host, grace_ms=5000)
        actor, refused = world.slot("a").actor, []
        (server,) = world.broker.servers.values()
        host.manager.ports.seats.end = lambda *_, **__: anyio.sleep_forever()
        stop(host)
        await until(lambda: world.slot("a").phase is Phase.TERMINALIZING)
        for wait_s in (4, 3):
            await anyio.sleep(wait_s)
            refused.append(actor in server.refused)
        return refused

    assert play(script, "h1") == [False, True]


@pytest.mark.parametrize("ended_by", ["a stop", "a takeover"], ids=["stop", "takeover"])
def test_an_entry_that_only_the_servers_still_have_keeps_its_end(ended_by):
    async def script(world, owner, other, third):
        if ended_by == "a stop":
            owner.clock.lead_s = 3600
        await spawn(world, owner, on=owner.name)
        await third.manager.crash()  # So that its home gets no copy of the entry.
        if ended_by == "a stop":
            stop(owner)
        else:
            owner.network.cut = True
            await evict(other, owner)
        await until(lambda: not world.slot("a").taken)
        actor = world.slot("a").actor
        owner.network.cut = other.network.cut = True
        world.lose_data(EMPTY, servers_too=False)
        third.start_manager()
        await anyio.sleep(600)
        return world, actor

    world, actor = play(script, *THREE, credential_ttl_s=120)
    assert_kept(world, "an entry outlasts every credential that was issued")
    assert all(actor in server.refused for server in world.broker.servers.values())
