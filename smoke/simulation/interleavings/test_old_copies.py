"""Of the copies of an agent that a loss or a takeover leaves, only the right one goes on."""

from functools import partial

import anyio
import pytest

from cotal import commands
from cotal.models import messages
from cotal_keeper.protocol import EndReason
from cotal_manager.lifecycle.planner import NoAnswer
from cotal_manager.seats.channel import KeeperSilent
from cotal_manager.store.rows import Revocations
from smoke.simulation.broker import EMPTY
from smoke.simulation.calm import Calm
from smoke.simulation.leases import LEASE_S
from smoke.simulation.run import play
from smoke.simulation.script import (
    THREE,
    active,
    assert_kept,
    evict,
    failure,
    restart,
    run_twice,
    send,
    spawn,
    stop,
    until,
)


def test_of_two_copies_the_one_without_the_slot_is_ended():
    async def script(world, *hosts):
        old, new = await run_twice(world, hosts)
        await Calm(world).run()
        return world, old, new

    world, old, new = play(script, *THREE)
    assert world.violations == []
    assert [seat.uid for seat in world.seats("a").values()] == [new.lifecycle_uid]
    assert old.lifecycle_uid in world.cleaned


@pytest.mark.parametrize("other_copy", ["gone", "revoked"])
def test_a_copy_does_not_give_way_to_a_slot_that_is_out_of_date(other_copy):
    async def script(world, *hosts):
        first_host, other, _ = await spawn(world, hosts[0])
        first, older = world.slot("a"), world.broker.get("slot.a")
        first_host.network.cut = True
        await evict(other, first_host)
        second = await active(world, after=first)
        await anyio.sleep(10)
        if other_copy == "gone":
            first_host.keeper.replace(EndReason.LOST)
            # Nothing says any longer that it was taken over.
            for host in hosts:
                host.mirrors[Revocations].value = None
            del world.broker.entries["revocations.agents"]
            world.broker.push({})
        # Its host answers for its seats, but has yet to look at the alias.
        first_host.manager.fleet.engine._ready = anyio.sleep_forever
        first_host.bring_back()
        await until(lambda: not other.manager.ports.directory.hosts.peers[first_host.name].evicted)
        await anyio.sleep(10)
        world.broker.entries["slot.a"] = older
        await anyio.sleep(200)
        return world.seats("a").get(second.instance)

    seat = play(script, *THREE)
    assert seat is not None
    assert seat.fate is None


async def stop_unheard_by_the_keeper(host):
    """Ask for a stop, and return once the first order to end the seat has been lost."""
    seats = host.manager.ports.seats
    end = seats.end

    async def unheard(*_, **__):
        seats.end = end
        raise KeeperSilent("no answer")

    seats.end = unheard
    stop(host)
    await until(lambda: seats.end == end)


@pytest.mark.parametrize("lost", ["before the revocation", "after it"], ids=["before", "after"])
def test_a_retirement_that_the_store_has_lost_leaves_no_agent_with_a_revoked_credential(lost):
    async def script(world, host):
        await spawn(world, host, grace_ms=10_000)
        older = world.broker.snapshot()
        await anyio.sleep(LEASE_S)
        await stop_unheard_by_the_keeper(host)
        if lost == "after it":
            await until(lambda: failure(host))
            await host.manager.crash()
            host.socket.cut = True
        world.lose_data(older, servers_too=False)
        host.start_manager()
        await anyio.sleep(LEASE_S)
        host.socket.cut = False
        await Calm(world).run()
        return world

    assert_kept(play(script, "me"), "lives, and is accepted")


@pytest.mark.parametrize("keeper", ["answers", "silent"])
def test_a_host_is_not_rebuilt_while_a_lost_retirement_may_yet_show(keeper):
    async def script(world, host):
        await spawn(world, host, grace_ms=10_000)
        older, ports = world.broker.snapshot(), host.manager.ports
        await anyio.sleep(LEASE_S)

        async def no_answer(_):
            return NoAnswer.SILENT

        if keeper == "silent":
            ports.seats.seat = no_answer
        else:
            await stop_unheard_by_the_keeper(host)
        world.lose_data(older, servers_too=False)
        await until(lambda: ports.directory.hosts.rebuilding)
        await anyio.sleep(5)
        return ports.directory.hosts.rebuilding

    assert play(script, "me")


@pytest.mark.parametrize("fate", [EndReason.ENDED, EndReason.FINISHED, EndReason.LOST])
@pytest.mark.parametrize("name_is", ["finished", "removed"])
def test_an_old_copy_that_outlasts_its_revocation_does_not_get_the_name_back(name_is, fate):
    async def script(world, *hosts):
        old_host, other, _ = await spawn(world, hosts[0], restart="never")
        first, seats = world.slot("a"), old_host.manager.ports.seats
        old_host.network.cut = True
        if fate is EndReason.FINISHED:
            old_host.keeper.exit("a", 0)
        elif fate is EndReason.LOST:
            old_host.keeper.replace(fate)
        await evict(other, old_host)
        await until(lambda: not world.slot("a").taken)
        restart(other)
        world.hosts[(await active(world, after=first)).instance].keeper.exit("a", 0)
        await until(lambda: not world.slot("a").taken)
        if name_is == "removed":
            send(other, commands.RM, messages.RemoveInput(names=["a"]))
            await until(lambda: not world.spec("a"))
        rows = world.slot("a"), world.spec("a")
        about_to_forget = anyio.Event()

        async def unheard(*_):
            about_to_forget.set()
            await anyio.sleep_forever()

        seats.forget = unheard
        old_host.bring_back()
        await until(about_to_forget.is_set)
        await old_host.manager.crash()
        await until(lambda: first.actor not in other.manager.ports.revoker.listed)
        await Calm(world).run()
        return world, rows

    world, rows = play(script, *THREE, credential_ttl_s=120)
    assert (world.violations, world.slot("a"), world.spec("a")) == ([], *rows)


@pytest.mark.parametrize("fate", [None, EndReason.LOST], ids=["running", "power-cut"])
def test_a_seat_that_has_lost_its_credential_file_by_accident_gets_its_rows_back(fate):
    async def script(world, host):
        await spawn(world, host)
        await host.manager.crash()
        host.creds_files.clear()
        if fate is None:
            del world.broker.entries["slot.a"]
        else:
            host.keeper.replace(fate)
            world.lose_data(EMPTY, servers_too=False)
        host.start_manager()
        await anyio.sleep(2 * LEASE_S)
        return world

    world = play(script, "me")
    assert [seat.fate for seat in world.seats("a").values()] == [None]
    assert world.started["a"] == (1 if fate is None else 2)


def test_an_agent_is_replaced_if_a_takeover_that_the_store_has_lost_revokes_it_afterwards():
    async def script(world, *hosts):
        owner, other, _ = await spawn(world, hosts[0])
        first, may_revoke = world.slot("a"), anyio.Event()

        async def held_back(revoke, *arguments):
            await may_revoke.wait()
            await revoke(*arguments)

        for host in hosts:
            revoker = host.manager.ports.revoker
            revoker.revoke = partial(held_back, revoker.revoke)
        owner.network.cut = True
        await evict(other, owner)
        await until(lambda: world.taken_over)
        await anyio.sleep(5)
        world.lose_data(EMPTY, servers_too=False)
        owner.bring_back()
        await active(world)
        await until(lambda: not owner.manager.ports.directory.hosts.rebuilding)
        await anyio.sleep(LEASE_S)
        may_revoke.set()
        await Calm(world).run()
        return world, first

    world, first = play(script, *THREE)
    assert_kept(world, "lives, and is accepted")
    assert world.slot("a").lifecycle_uid != first.lifecycle_uid
