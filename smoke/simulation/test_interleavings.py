"""Rare interleavings, step by step. A seed would stop reaching one as soon as the code changed."""

import contextlib
from functools import partial

import anyio
import pytest

from cotal import commands
from cotal.errors import Code, CotalError, Reason
from cotal.models import messages
from cotal.models.agents import Phase
from cotal.models.launch import Launch
from cotal_keeper.protocol import EndReason
from cotal_manager.bus import Unreachable
from cotal_manager.features.tasks.rows import BOARD, Board
from cotal_manager.lifecycle.rows import Desired
from cotal_manager.seats.channel import KeeperSilent
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.rows import Lease, Revocations
from cotal_manager.store.stream import ApiError
from smoke.simulation.broker import EMPTY
from smoke.simulation.calm import Calm
from smoke.simulation.leases import LEASE_S
from smoke.simulation.peers import Reply
from smoke.simulation.run import play
from smoke.simulation.script import (
    active,
    ask_for,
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

THREE = ("h1", "h2", "h3")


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


def is_exhausted(host):
    return failure(host) is not None and failure(host).disposition == "retry-exhausted"


async def refusals_within(seconds, host):
    """Return each refusal that the host's status shows in that time."""
    seen = set()
    with anyio.move_on_after(seconds):
        while True:
            if (found := failure(host)) and found.disposition == "refused":
                seen.add(found.last_error)
            await anyio.sleep(0.1)
    return seen


@pytest.mark.parametrize("noticed", [True, False], ids=["noticed", "unnoticed"])
def test_a_retry_goes_on_in_a_store_that_has_gone_back(noticed):
    async def script(world, host):
        await spawn(world, host, cleanup="clean", grace_ms=0)
        first, older = world.slot("a"), world.broker.snapshot()
        restart(host)
        await active(world, after=first)
        world.broken_cleanups.add("a")
        stop(host)
        await until(lambda: is_exhausted(host))
        broker = world.broker
        if noticed:
            # Revisions are used again, so these rows need not look any older.
            broker.sequence += 1
            rows = {k: row._replace(revision=broker.sequence) for k, row in older.entries.items()}
        else:
            rows = older.entries | {"lease.me": broker.get("lease.me")}
        world.lose_data(older._replace(entries=rows, sequence=broker.sequence), servers_too=False)
        await Calm(world).run()
        return world.violations, host.manager.ports.directory.loss is not None

    assert play(script, "me") == ([], noticed)


def test_a_retry_gives_way_to_a_takeover():
    async def script(world, *hosts):
        owner, other, _ = await spawn(world, hosts[0], cleanup="clean", grace_ms=0)
        world.broken_cleanups.add("a")
        restart(owner)
        await until(lambda: failure(owner))
        owner.network.cut = True
        world.broken_cleanups.clear()
        for server in world.broker.servers.values():
            server.silence.begin()  # So the takeover is still under way when its host returns.
        await evict(other, owner)
        await until(lambda: world.taken_over)
        owner.bring_back()
        refusals = await refusals_within(2 * LEASE_S, owner)
        await Calm(world).run()
        return refusals, world.violations

    assert play(script, *THREE) == (set(), [])


@pytest.mark.parametrize("change", ["deleted", "another lifecycle"])
def test_a_retry_is_refused_for_a_slot_that_an_outsider_has_changed(change):
    async def script(world, *hosts):
        owner, *_ = await spawn(world, hosts[0], cleanup="clean")
        world.broken_cleanups.add("a")
        stop(owner)
        await until(lambda: is_exhausted(owner))
        broker, slot = world.broker, world.slot("a")
        stored = broker.entries.pop("slot.a")
        if change != "deleted":
            changes = {"lifecycle_uid": "f" * 32, "frozen_by": None}
            broker.sequence += 1
            data = slot.model_copy(update=changes).encode()
            broker.entries["slot.a"] = stored._replace(data=data, revision=broker.sequence)
        changed = broker.get("slot.a")
        owner.manager.fleet.engine.trigger("a")
        await anyio.sleep(5)
        refused = failure(owner)
        owner.lose_connection()
        await anyio.sleep(200)
        return refused and refused.disposition, broker.get("slot.a") == changed

    assert play(script, *THREE) == ("refused", True)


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


@pytest.mark.parametrize("refusals", [4, 1000])
def test_a_store_that_refused_every_attempt_but_takes_the_lease_gets_one_more_budget(refusals):
    async def script(world, host):
        await spawn(world, host)
        put, refused = world.broker.put, []

        def write(key, *row):
            if key == "slot.a" and len(refused) < refusals:
                refused.append(key)
                raise ApiError({"description": "no space left on device"})
            return put(key, *row)

        world.broker.put = write
        stop(host)
        await anyio.sleep(1000)
        return len(refused), world.slot("a").phase

    assert play(script, "me") == ((4, "retired") if refusals == 4 else (8, "active"))


@pytest.mark.parametrize("last", [None, Reason.CLEANUP_FAILED], ids=["untyped", "cleanup"])
def test_a_budget_that_went_partly_on_lost_requests_is_refilled_unless_a_cleanup_ended_it(last):
    async def script(world, host):
        await spawn(world, host)
        errors = [Unreachable("no answer")] * 3 + [CotalError(Code.FAILED, "no", "", last)]
        writer = host.manager.ports.features[0].slot_writer
        write = writer.write

        async def fail_four_times(*arguments):
            if errors:
                raise errors.pop(0)
            return await write(*arguments)

        writer.write = fail_four_times
        stop(host)
        await anyio.sleep(200)
        return errors, world.slot("a").phase

    assert play(script, "me") == ([], "active" if last else "retired")


@pytest.mark.parametrize("lost", ["before the revocation", "after it"], ids=["before", "after"])
def test_a_retirement_that_the_store_has_lost_leaves_no_agent_with_a_revoked_credential(lost):
    async def script(world, host):
        await spawn(world, host, grace_ms=10_000)
        older, seats = world.broker.snapshot(), host.manager.ports.seats
        await anyio.sleep(LEASE_S)
        end = seats.end

        async def unheard(*_, **__):
            seats.end = end
            raise KeeperSilent("no answer")

        seats.end = unheard
        stop(host)
        await until(lambda: seats.end == end)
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


def test_a_failing_cleanup_stays_exhausted_whatever_else_returns():
    async def script(world, host):
        await spawn(world, host, cleanup="clean")
        world.broken_cleanups.add("a")
        stop(host)
        await until(lambda: is_exhausted(host))
        for outage in (host.full_disk, world.broker.full_disk, world.broker.servers["me"].silence):
            outage.begin(2 * LEASE_S)
        await anyio.sleep(200)
        host.keeper.replace(EndReason.LOST)
        await anyio.sleep(200)
        return world, failure(host)

    world, last = play(script, "me")
    assert_kept(world, "a cleanup has four attempts")
    assert (last.disposition, last.reason) == ("retry-exhausted", Reason.CLEANUP_FAILED)


def test_a_launch_waits_for_a_keeper_that_is_halting():
    async def script(world, host):
        host.keeper.halt(lambda: anyio.sleep(25))
        ask_for(host)
        await anyio.sleep(60)
        return world

    world = play(script, "me")
    assert_kept(world, "a halting keeper is waited for")
    assert (len(world.lifecycles), world.slot("a").phase) == (1, "active")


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


def test_a_retry_gives_way_to_a_takeover_whose_name_has_been_pruned_since():
    async def script(world, *hosts):
        owner, other, _ = await spawn(world, hosts[0], cleanup="clean", grace_ms=0)
        stopped = world.spec("a").model_copy(update={"desired": Desired.STOPPED})
        world.broken_cleanups.add("a")
        send(owner, commands.RM, messages.RemoveInput(names=["a"]))
        await until(lambda: failure(owner))
        owner.network.cut = True
        await evict(other, owner)
        await until(lambda: not world.spec("a"))
        # The name is used again, so its spec's revision has not fallen.
        await other.manager.ports.store.specs.write("a", stopped, 0)
        await Calm(world).run()
        return world.violations

    assert play(script, *THREE) == []
