"""A keeper that does not answer for a while delays work, and loses none."""

import anyio

from smoke.simulation.calm import Calm
from smoke.simulation.run import play
from smoke.simulation.script import (
    ask_for,
    assert_kept,
    spawn,
)


def test_a_keeper_that_falls_silent_costs_no_agent():
    async def script(world, host):
        await spawn(world, host)
        host.socket.cut = True
        host.manager.fleet.engine.trigger("a")
        await anyio.sleep(100)
        host.socket.cut = False
        await Calm(world).run()
        return world

    assert_kept(play(script, "me"), "a wanted, live agent is not retired")


def test_a_launch_waits_for_a_keeper_that_is_halting():
    async def script(world, host):
        host.keeper.halt(lambda: anyio.sleep(25))
        ask_for(host)
        await anyio.sleep(60)
        return world

    world = play(script, "me")
    assert_kept(world, "a halting keeper is waited for")
    assert (len(world.lifecycles), world.slot("a").phase) == (1, "active")
