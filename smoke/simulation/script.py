"""The steps from which a test writes one interleaving, in virtual time."""

import anyio

from cotal import commands
from cotal.models import messages
from cotal.models.agents import Phase
from cotal.models.hosts import HostName
from cotal.models.launch import Launch
from cotal_manager.lifecycle.rows import Slot
from smoke.rig.outcomes import NotMeasured
from smoke.simulation.broker import EMPTY
from smoke.simulation.leases import LEASE_S

THREE = ("h1", "h2", "h3")

_PATIENCE_S = 300


async def until(condition):
    """For a step on the way to what is tested."""
    with anyio.move_on_after(_PATIENCE_S):
        while not (found := condition()):
            await anyio.sleep(0.05)
        return found
    raise NotMeasured("the script did not reach its next step")


def send(host, command, request, on_success=lambda: None):
    host.manager.command(command, request, on_success)


def ask_for(host, alias="a", **launch):
    request = messages.SpawnInput(name=alias, launch=Launch(command=["x"], cwd="/", **launch))
    send(host, commands.SPAWN, request)


def stop(host, alias="a", on_success=lambda: None):
    send(host, commands.STOP, messages.Selection(names=[alias]), on_success)


def restart(host, alias="a"):
    send(host, commands.RESTART, messages.Selection(names=[alias]))


async def active(world, alias="a", *, after=None):
    """Return the alias's slot once it is active, and of another lifecycle than `after`."""

    def slot_if_active():
        slot = world.slot(alias)
        is_new = slot and (after is None or slot.lifecycle_uid != after.lifecycle_uid)
        return slot if is_new and slot.phase is Phase.ACTIVE else None

    return await until(slot_if_active)


async def spawn(world, host, alias="a", **launch):
    """Return the host that runs it, and then the others."""
    ask_for(host, alias, **launch)
    owner = world.hosts[(await active(world, alias)).instance]
    await anyio.sleep(LEASE_S)
    return owner, *(other for other in world.hosts.values() if other is not owner)


async def evict(host, silent):
    """Return once the mark is in the registry."""
    directory = host.manager.ports.directory
    await until(lambda: directory.hosts.peers[silent.name].expired)
    send(host, commands.EVICT, HostName(name=silent.name))
    await until(lambda: directory.hosts.peers[silent.name].evicted)


async def run_twice(world, hosts):
    """An evicted host keeps its copy through a wipe, and the name is spawned again."""
    old_host, other, _ = await spawn(world, hosts[0], cleanup="clean")
    old = world.slot("a")
    old_host.network.cut = True
    world.lose_data(EMPTY, servers_too=False)
    await evict(other, old_host)
    await anyio.sleep(10)
    ask_for(other)
    return old, await active(world, after=old)


def failure(host, alias="a"):
    return host.manager.fleet.own_failure(alias)


def before_write(world, matches, act):
    """Call `act` once, as the store is about to take the first slot that `matches`."""
    put = world.broker.put

    def write(key, data, revision):
        if key.startswith("slot.") and matches(Slot.model_validate_json(data)):
            world.broker.put = put
            act()
        return put(key, data, revision)

    world.broker.put = write


def assert_kept(world, rule):
    """Only the named rule fails by assertion, so a mutant that is caught has broken that one."""
    trace = "\n".join(world.trace)
    assert not [broken for broken in world.violations if broken.endswith(rule)], trace
    if world.violations:
        raise RuntimeError(f"other rules were broken: {world.violations}\n{trace}")
