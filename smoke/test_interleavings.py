"""Rare interleavings, step by step. A seed would stop reaching one as soon as the code changed."""

import random

import anyio
import pytest
import trio
from trio.testing import MockClock

from cotal import commands
from cotal.models import messages
from cotal.models.launch import Launch
from cotal_manager.store.rows import Lease
from smoke.simulation.leases import LEASE_S
from smoke.simulation.world import World


def play(script, *names):
    async def live():
        async with anyio.create_task_group() as tasks:
            world = World(random.Random(0), tasks, names)
            for host in world.hosts.values():
                host.start_manager()
            await anyio.sleep(20)
            outcome = await script(world, *world.hosts.values())
            tasks.cancel_scope.cancel()
        return outcome

    return trio.run(live, clock=MockClock(autojump_threshold=0))


@pytest.mark.parametrize("unchanged_reads", [1, 2])
def test_a_census_heeds_every_renewal_that_it_has_read(unchanged_reads):
    async def script(world, watcher, silent):
        directory, broker, reads = watcher.manager.ports.directory, world.broker, []
        await silent.manager.crash()
        await anyio.sleep(2 * LEASE_S)
        await watcher.manager.crash()  # From here on, only the script looks.
        stored = broker.get("lease.silent")
        lease = Lease.model_validate_json(stored.data)
        await directory.register.change_host("silent", evicted_at_beat=lease.beat)
        assert directory.census.peers["silent"].expired
        get, renewed = broker.get, lease.model_copy(update={"renewals": lease.renewals + 1})

        def read(key):
            if key != "lease.silent":
                return get(key)
            reads.append(get(key))
            if len(reads) == unchanged_reads:
                broker.entries[key] = stored._replace(data=renewed.encode(), revision=10**6)
            return reads[-1]

        broker.get = read
        await directory.recount()
        return directory.census.peers["silent"].expired, reads[-1] == stored

    expired, last_read_was_unchanged = play(script, "watcher", "silent")
    assert expired == last_read_was_unchanged


def test_a_prune_deletes_nothing_from_a_store_that_has_gone_back():
    async def script(world, host):
        spawn = messages.SpawnInput(name="a", launch=Launch(command=["x"], cwd="/"))
        host.manager.command(commands.SPAWN, spawn, lambda: None)
        await anyio.sleep(20)
        older, get = world.broker.snapshot(), world.broker.get
        host.manager.command(commands.RM, messages.Names(names=["a"]), lambda: None)

        def read(key):
            if key == "slot.a" and get(key).data is None:  # The read that follows its delete.
                world.broker.get = get
                world.lose_data(older, servers_too=False)
            return get(key)

        world.broker.get = read
        await anyio.sleep(300)
        return world

    world = play(script, "me")
    assert world.has_lost_data
    assert (world.violations, world.spec("a").desired) == ([], "running")


@pytest.mark.parametrize("ending", ["crash", "stop"])
def test_a_loss_of_data_gives_every_host_a_whole_lease(ending):
    async def script(world, watcher, other):
        directory = watcher.manager.ports.directory
        await getattr(other.manager, ending)()
        older = world.broker.snapshot()
        await anyio.sleep(2 * LEASE_S)
        expired = [directory.census.peers["other"].expired]
        # For all that the watcher can tell, the other host has just renewed, and that is lost.
        world.lose_data(older, servers_too=False)
        for wait_s in (LEASE_S / 2, LEASE_S):
            await anyio.sleep(wait_s)
            expired.append(directory.census.peers["other"].expired)
        return expired

    assert play(script, "watcher", "other") == [True, False, True]


def test_a_loss_is_declared_again_if_a_second_one_takes_the_declaration():
    async def script(world, host, other):
        older = world.broker.snapshot()
        await other.manager.crash()
        await anyio.sleep(LEASE_S)
        put, losses = world.broker.put, []

        def write(key, *row):
            if key == "lease.me" and not losses:  # The renewal that follows the declaration.
                losses.append(host.manager.ports.directory.loss.awaiting)
                world.lose_data(older, servers_too=False)
            return put(key, *row)

        world.broker.put = write
        world.lose_data(older, servers_too=False)
        await anyio.sleep(LEASE_S)
        return losses, host.manager.ports.directory.loss

    first, last = play(script, "me", "other")
    assert first == [["me", "other"]]
    assert last is not None
    assert last.awaiting == ["other"]
