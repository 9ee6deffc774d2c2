"""A store goes back or is wiped, under a read, a write or a command."""

import contextlib

import anyio
import pytest

from cotal import commands
from cotal.models import messages
from cotal.models.launch import Launch
from cotal_manager.features.tasks.rows import BOARD, Board
from cotal_manager.seats.channel import KeeperSilent
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.rows import Lease
from smoke.simulation.broker import EMPTY
from smoke.simulation.calm import Calm
from smoke.simulation.leases import LEASE_S
from smoke.simulation.peers import Reply
from smoke.simulation.run import play
from smoke.simulation.script import (
    send,
    spawn,
    until,
)


@pytest.mark.parametrize("unchanged_reads", [1, 2])
def test_the_host_directory_heeds_every_renewal_that_it_has_read(unchanged_reads):
    async def script(world, watcher, silent):
        directory, broker, reads = watcher.manager.ports.directory, world.broker, []
        await silent.manager.crash()
        await anyio.sleep(2 * LEASE_S)
        await watcher.manager.crash()  # From here on, only the script looks.
        stored = broker.get("lease.silent")
        lease = Lease.model_validate_json(stored.data)
        await directory.registry.change_host("silent", evicted_at_beat=lease.beat)
        assert directory.hosts.peers["silent"].expired
        get, renewed = broker.get, lease.model_copy(update={"renewals": lease.renewals + 1})

        def read(key):
            if key != "lease.silent":
                return get(key)
            reads.append(get(key))
            if len(reads) == unchanged_reads:
                world.leases.written("silent", renewed.encode())
                broker.entries[key] = stored._replace(data=renewed.encode(), revision=10**6)
            return reads[-1]

        broker.get = read
        await directory.refresh()
        return directory.hosts.peers["silent"].expired, reads[-1] == stored

    expired, last_read_was_unchanged = play(script, "watcher", "silent")
    assert expired == last_read_was_unchanged


def test_a_prune_deletes_nothing_from_a_store_that_has_gone_back():
    async def script(world, host):
        spawn = messages.SpawnInput(name="a", launch=Launch(command=["x"], cwd="/"))
        host.manager.command(commands.SPAWN, spawn, lambda: None)
        await anyio.sleep(20)
        older, get = world.broker.snapshot(), world.broker.get
        host.manager.command(commands.RM, messages.RemoveInput(names=["a"]), lambda: None)

        def read(key):
            if key == "slot.a" and get(key).data is None:  # The read that follows its delete.
                world.broker.get = get
                world.lose_data(older, servers_too=False)
            return get(key)

        world.broker.get = read
        await anyio.sleep(300)
        return world

    world = play(script, "me")
    assert world.losses.count
    assert (world.violations, world.spec("a").desired) == ([], "running")


@pytest.mark.parametrize("ending", ["crash", "stop"])
def test_a_loss_of_data_gives_every_host_a_whole_lease(ending):
    async def script(world, watcher, other):
        directory = watcher.manager.ports.directory
        await getattr(other.manager, ending)()
        older = world.broker.snapshot()
        await anyio.sleep(2 * LEASE_S)
        expired = [directory.hosts.peers["other"].expired]
        # For all that the watcher can tell, the other host has just renewed, and that is lost.
        world.lose_data(older, servers_too=False)
        for wait_s in (LEASE_S / 2, LEASE_S):
            await anyio.sleep(wait_s)
            expired.append(directory.hosts.peers["other"].expired)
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


@pytest.mark.parametrize("moment", ["before it is sent", "unanswered"], ids=["unsent", "sent"])
def test_a_write_does_not_replace_another_row_that_has_got_the_same_revision(moment):
    async def script(world, host):
        table, broker = host.manager.ports.store.table(BOARD), world.broker
        await table.write("claims", Board(), 0)
        revision = (await table.read("claims")).revision
        theirs = broker.get("board.claims")._replace(data=Board(write_id="theirs").encode())
        store = broker.snapshot()
        store.entries["board.claims"] = theirs

        async def lose_data():
            world.lose_data(store, servers_too=False)

        if moment == "unanswered":
            world.tasks.start_soon(lose_data)
        else:
            await lose_data()
            await host.manager.ports.lease.wait_until_held()
        with contextlib.suppress(Conflict):
            await table.write("claims", Board(), revision)
        await host.manager.ports.lease.wait_until_held()
        await table.delete("claims", revision)
        return broker.get("board.claims") == theirs

    assert play(script, "me")


def test_a_write_goes_on_after_a_lost_connection_if_its_row_is_as_it_was_read():
    async def script(world, host):
        table = host.manager.ports.store.table(BOARD)
        revision = await table.write("claims", Board(), 0)
        host.lose_connection()
        await host.manager.ports.lease.wait_until_held()
        return revision, await table.write("claims", Board(), revision)

    before, after = play(script, "me")
    assert after > before


@pytest.mark.parametrize(
    ("earlier", "has_slot"),
    [({"env": {"OLD": "1"}}, False), ({"restart": "never"}, True)],
    ids=["spec", "both-rows"],
)
def test_an_agent_does_not_take_the_settings_of_an_earlier_use_of_its_name(earlier, has_slot):
    async def script(world, host):
        await spawn(world, host, **earlier)
        older = world.broker.snapshot()
        send(host, commands.RM, messages.RemoveInput(names=["a"]))
        await until(lambda: not world.spec("a"))
        await spawn(world, host, cleanup="clean")
        running = world.slot("a")
        if not has_slot:
            del older.entries["slot.a"]
        world.lose_data(older, servers_too=False)
        await Calm(world).run()
        return world, running

    world, running = play(script, "me")
    assert (world.violations, world.slot("a").lifecycle_uid) == ([], running.lifecycle_uid)
    assert world.slot("a").launch == world.spec("a").launch == running.launch


def test_a_stop_that_the_store_has_lost_fails_if_it_sees_that_the_agent_still_runs():
    async def script(world, host):
        await spawn(world, host)
        ports, succeeded = host.manager.ports, anyio.Event()
        write = ports.store.specs.write

        async def write_and_lose(*row):
            ports.store.specs.write = write
            revision = await write(*row)
            world.lose_data(EMPTY, servers_too=False)
            return revision

        async def unheard(*_):
            raise KeeperSilent("no answer")

        ports.store.specs.write, ports.seats.origin = write_and_lose, unheard
        request, reply = messages.Selection(names=["a"]), Reply()
        host.manager.accept(commands.STOP, request, 300, reply, succeeded.set)
        await until(reply.sent.is_set)
        return world.seats("a")["me"].fate, succeeded.is_set()

    assert play(script, "me") == (None, False)
