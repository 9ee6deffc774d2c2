"""Each excuse of the simulation covers its own case, and the rule still fails just outside it.

The first half plays each excused case. The second plays, for each rule that has an excuse, a case
that is close to the excused one and that the product must get right. A mutant fails each of those.
"""

import anyio
import pytest

from cotal.models.agents import Phase
from cotal_keeper.protocol import EndReason
from smoke.simulation.broker import EMPTY
from smoke.simulation.calm import Calm
from smoke.simulation.excuses import Excuse
from smoke.simulation.leases import LEASE_S
from smoke.simulation.run import play
from smoke.simulation.script import (
    THREE,
    active,
    ask_for,
    assert_kept,
    before_write,
    evict,
    restart,
    run_twice,
    spawn,
    stop,
    until,
)

HOUR_S = 3600


def played(script, *names, **options):
    """Return the world after the script and the calm."""

    async def with_calm(world, *hosts):
        await script(world, *hosts)
        await Calm(world).run()
        return world

    return play(with_calm, *names, **options)


def renew(world, host):
    """The store takes a renewal now, as if the host had been heard for a moment."""
    stored = world.broker.get(f"lease.{host.name}")
    lease = host.manager.ports.lease._mine
    lease = host.manager.ports.lease._mine = lease.model_copy(
        update={"renewals": lease.renewals + 1}
    )
    world.broker.put(f"lease.{host.name}", lease.encode(), stored.revision)


def lose_only(world, older, *keys):
    """The store goes back for these keys alone, so no lease shows it unless one of them is one."""
    present = world.broker.snapshot()
    rows = {key: row for key, row in present.entries.items() if key not in keys}
    rows |= {key: older.entries[key] for key in keys if key in older.entries}
    world.lose_data(present._replace(entries=rows), servers_too=False)


def on_first_call(owner, name, act):
    """Call `act` just before the next call of that method."""
    method = getattr(owner, name)

    def call(*arguments):
        setattr(owner, name, method)
        act()
        return method(*arguments)

    setattr(owner, name, call)


def all_clocks(world):
    return [each.clock for each in (*world.hosts.values(), *world.broker.servers.values())]


async def late_takeover(world, *hosts):
    owner, *_ = await spawn(world, hosts[0], reschedule_after_ms=1000)
    owner.network.cut = True
    before_write(world, lambda slot: slot.left_on, lambda: renew(world, owner))
    await until(lambda: world.taken_over)


async def renewal_lost(world, *hosts):
    owner, *_ = await spawn(world, hosts[0], reschedule_after_ms=1000)
    owner.network.cut = True
    await anyio.sleep(LEASE_S / 2)
    older = world.broker.snapshot()
    renew(world, owner)
    lose_only(world, older, f"lease.{owner.name}")
    await until(lambda: world.taken_over)


async def return_lost(world, *hosts):
    owner, other, _ = await spawn(world, hosts[0])
    owner.network.cut = True
    world.lose_data(EMPTY, servers_too=False)
    await evict(other, owner)
    await anyio.sleep(10)
    older = world.broker.snapshot()
    renew(world, owner)
    lose_only(world, older, f"lease.{owner.name}")
    await anyio.sleep(10)
    ask_for(other)
    await active(world)


async def evicted_unseen(world, *hosts):
    await run_twice(world, hosts)


async def loss_unseen(world, *hosts):
    older = world.broker.snapshot()
    owner, other, _ = await spawn(world, hosts[0])
    owner.network.cut = True
    lose_only(world, older, "slot.a", "spec.a")
    await anyio.sleep(2 * LEASE_S)
    ask_for(other)
    await active(world)


async def job_forgotten(world, *hosts):
    older = world.broker.snapshot()
    owner, *_ = await spawn(world, hosts[0], restart="never")
    owner.keeper.exit("a", 0)
    await until(lambda: not world.seats("a"))
    lose_only(world, older, "slot.a")


async def request_lost(world, *hosts):
    owner, *_ = await spawn(world, hosts[0])
    older = world.broker.snapshot()
    stop(owner)
    await until(lambda: not world.seats("a"))
    lose_only(world, older, "spec.a")


async def row_lost_under_stop(world, *hosts):
    older = world.broker.snapshot()
    owner, other, _ = await spawn(world, hosts[0])
    owner.network.cut = True
    stop(other, on_success=world.expect_retirement("a"))
    lose_only(world, older, "slot.a")
    await anyio.sleep(2 * LEASE_S)


async def withdraw_and_crash(world, host):
    """Return the store as it was before a retirement that gets as far as the credential's file."""
    owner, *_ = await spawn(world, host, grace_ms=0)
    older = world.broker.snapshot()

    def cut_off():
        owner.socket.cut = owner.network.cut = True

    on_first_call(owner.manager.ports.issuer, "withdraw", cut_off)
    before_write(world, lambda slot: slot.cause, lambda: setattr(owner.socket, "cut", True))
    stop(owner)
    await until(lambda: not owner.creds_files)
    await owner.manager.crash()
    owner.socket.cut = False
    return older


async def retirement_lost(world, *hosts):
    lose_only(world, await withdraw_and_crash(world, hosts[0]), "slot.a", "spec.a")


async def orphan_credential(world, *hosts):
    host = hosts[0]
    on_first_call(host.manager.ports.seats, "start", lambda: setattr(host.socket, "cut", True))
    ask_for(host, on=host.name)
    await until(lambda: host.creds_files)
    await host.manager.crash()
    host.socket.cut = False
    world.lose_data(EMPTY, servers_too=False)


async def every_clock_fast(world, *hosts):
    owner, *_ = await spawn(world, hosts[0])
    stop(owner)
    await until(lambda: not world.seats("a"))
    for host in hosts:
        await host.manager.crash()
    for clock in all_clocks(world):
        clock.lead_s = 48 * HOUR_S
    owner.start_manager()
    await anyio.sleep(LEASE_S)


@pytest.mark.parametrize("excuse", Excuse, ids=lambda excuse: excuse.name.lower())
def test_the_case_that_an_excuse_describes_occurs_and_needs_no_other(excuse):
    world = played(globals()[excuse.name.lower()], *THREE)
    assert (set(world.excused), world.violations) == ({excuse}, []), "\n".join(world.trace)


def test_a_taker_looks_at_the_lease_again_after_it_has_read_the_slot():
    async def script(world, *hosts):
        owner, taker = await spawn(world, hosts[0], reschedule_after_ms=1000)
        owner.network.cut = True
        directory, store = taker.manager.ports.directory, taker.manager.ports.store
        read = store.read_alias

        async def read_and_renew(alias):
            if directory.hosts.peers[owner.name].expired:
                store.read_alias = read
                renew(world, owner)
            return await read(alias)

        store.read_alias = read_and_renew
        await until(lambda: store.read_alias == read)
        await anyio.sleep(10)

    world = played(script, "h1", "h2")
    assert_kept(world, "the lease still stands still when a takeover lands")


def test_a_taker_that_knows_of_a_loss_waits_for_another_whole_lease():
    async def script(world, *hosts):
        owner, taker = await spawn(world, hosts[0], reschedule_after_ms=1000)
        owner.network.cut = True
        await anyio.sleep(5)
        older = world.broker.snapshot()
        await anyio.sleep(LEASE_S / 3)
        # Between two looks, since one that fails would start the count anew by itself.
        await until(lambda: not taker.manager.ports.directory.refresh.callers)
        renew(world, owner)
        world.lose_data(older, servers_too=False)
        await until(lambda: world.taken_over)

    assert_kept(played(script, "h1", "h2"), "a takeover waits for the lease to expire")


def test_an_eviction_that_was_seen_to_be_spent_does_not_return_with_an_older_store():
    async def script(world, *hosts):
        host, other, _ = hosts
        host.network.cut = True
        await evict(other, host)
        older = world.broker.snapshot()
        host.bring_back()
        await anyio.sleep(LEASE_S)
        await spawn(world, other, on=host.name)
        host.network.cut = True
        lose_only(world, older, f"lease.{host.name}")
        await anyio.sleep(3 * LEASE_S)

    assert_kept(played(script, *THREE), "a takeover follows an evict or the spec's opt-in")


def test_no_second_copy_starts_while_a_loss_is_known_and_the_first_ones_host_is_awaited():
    async def script(world, *hosts):
        owner, other, _ = await spawn(world, hosts[0])
        owner.network.cut = True
        world.lose_data(EMPTY, servers_too=False)
        await anyio.sleep(2 * LEASE_S)
        ask_for(other)
        await anyio.sleep(LEASE_S)

    assert_kept(played(script, *THREE), "a name has two live copies only after a takeover")


def test_a_launch_is_not_judged_by_an_earlier_grant_that_came_to_nothing():
    async def script(world, *hosts):
        for host in hosts:
            host.granted_on_seeing["a"] = host.manager._bucket.view()
        owner, other, third = await spawn(world, hosts[0])
        await third.manager.crash()  # So the host that is left chooses itself.
        owner.network.cut = True
        world.lose_data(EMPTY, servers_too=False)
        await evict(other, owner)
        await evict(other, third)
        ask_for(other)
        await active(world)

    world = played(script, *THREE)
    assert (set(world.excused), world.violations) == ({Excuse.EVICTED_UNSEEN}, [])


def test_a_never_agent_whose_row_has_outlived_a_loss_does_not_run_again():
    async def script(world, host):
        await spawn(world, host, restart="never")
        older = world.broker.snapshot()
        await anyio.sleep(LEASE_S)
        world.lose_data(older, servers_too=False)
        host.keeper.replace(EndReason.LOST)

    assert_kept(played(script, "me"), "`never` runs once")


def test_an_agent_whose_slot_is_known_to_have_gone_back_to_provisioning_is_kept():
    async def script(world, host):
        snapshots = []
        is_active = lambda slot: slot.phase is Phase.ACTIVE  # noqa: E731
        before_write(world, is_active, lambda: snapshots.append(world.broker.snapshot()))
        await spawn(world, host)
        world.lose_data(snapshots[0], servers_too=False)

    assert_kept(played(script, "me"), "a wanted, live agent is not retired")


def test_a_stop_after_a_loss_still_succeeds_only_once_the_lifecycle_is_retired():
    async def script(world, host):
        await spawn(world, host, cleanup="clean")
        world.lose_data(EMPTY, servers_too=False)
        await anyio.sleep(LEASE_S)
        world.broken_cleanups.add("a")
        stop(host, on_success=world.expect_retirement("a"))
        await anyio.sleep(2 * LEASE_S)

    assert_kept(played(script, "me"), "a stop that succeeds has retired the lifecycle")


def test_an_agent_returns_if_the_spec_that_replaced_it_is_lost():
    async def script(world, host):
        await spawn(world, host)
        older = world.broker.snapshot()
        restart(host)
        await until(lambda: world.slot("a").cause)
        lose_only(world, older, "spec.a")

    assert_kept(played(script, "me"), "is wanted, and has a reason not to run")


def test_a_retirement_that_is_known_to_be_lost_is_finished_once_it_has_removed_the_file():
    async def script(world, host):
        await withdraw_and_crash(world, host)
        world.lose_data(EMPTY, servers_too=False)

    assert_kept(played(script, "me"), "lives, and has its credential file")


@pytest.mark.parametrize(
    "rule",
    ["has leaked no credential file", "is refused, and is not connected"],
    ids=["file", "revocation"],
)
def test_a_copy_that_ran_and_lost_its_row_leaves_no_credential(rule):
    assert_kept(played(evicted_unseen, *THREE), rule)


ENTRY_OUTLASTS = "an entry outlasts every credential that was issued"


def test_an_entry_outlasts_a_credential_from_a_clock_that_has_been_corrected():
    async def script(world, host):
        host.clock.lead_s = HOUR_S
        await spawn(world, host)
        host.clock.lead_s = 0
        stop(host)
        await anyio.sleep(2 * HOUR_S)

    world = played(script, "me", credential_ttl_s=120)
    assert_kept(world, ENTRY_OUTLASTS)
    assert world.broker.servers["me"].refused == {}, "the entry does leave in the end"


@pytest.mark.parametrize("fast", ["all", "the host's, from its start"], ids=["step", "start"])
def test_an_entry_is_not_pruned_by_a_clock_that_has_been_set_forward(fast):
    async def script(world, host):
        await spawn(world, host)
        stop(host)
        await until(lambda: not world.seats("a"))
        for clock in all_clocks(world) if fast == "all" else [host.clock]:
            clock.lead_s = 48 * HOUR_S
        if fast != "all":
            await host.manager.crash()
            host.start_manager()
        await anyio.sleep(200)

    assert_kept(played(script, "me"), ENTRY_OUTLASTS)
