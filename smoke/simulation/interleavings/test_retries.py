"""When a retry goes on, when it gives way, and when its budget is refilled."""

import anyio
import pytest

from cotal import commands
from cotal.errors import Code, CotalError, Reason
from cotal.models import messages
from cotal_keeper.protocol import EndReason
from cotal_manager.bus import Unreachable
from cotal_manager.lifecycle.rows import Desired
from cotal_manager.store.stream import ApiError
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
    send,
    spawn,
    stop,
    until,
)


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
