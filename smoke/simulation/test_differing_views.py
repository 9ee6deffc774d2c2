"""Hosts learn at different times that one is silent. A command waits until they agree."""

from cotal import commands
from cotal.models import messages
from cotal.models.launch import Launch
from cotal_manager.lifecycle.hosts import rank
from smoke.simulation.peers import Reply
from smoke.simulation.run import play
from smoke.simulation.script import THREE, spawn, until


def alias_stewarded_by(*hosts):
    """Return a name for which the hosts are steward in this order."""

    def in_order(alias):
        return sorted(hosts, key=lambda host: rank(alias, host.name), reverse=True)

    return next(a for a in (f"a{number}" for number in range(100)) if in_order(a) == list(hosts))


async def outcome(host, command, request):
    reply = Reply()
    host.manager.accept(command, request, 300, reply)
    await until(reply.sent.is_set)
    return reply.error


def test_a_restart_waits_for_a_steward_that_has_yet_to_find_another_host_silent():
    async def script(world, asked, steward, silent):
        alias = alias_stewarded_by(silent, steward, asked)
        await spawn(world, asked, alias, on=asked.name)
        silent.network.cut = True
        error = await outcome(asked, commands.RESTART, messages.Selection(names=[alias]))
        return error, world.slot(alias).run, world.slot(alias).phase

    assert play(script, *THREE) == (None, 2, "active")


def test_a_spawn_waits_for_a_steward_that_has_yet_to_find_another_host_silent():
    async def script(world, asked, steward, silent):
        await spawn(world, asked)
        silent.network.cut = True
        alias = alias_stewarded_by(silent, steward, asked)
        request = messages.SpawnInput(name=alias, launch=Launch(command=["x"], cwd="/"))
        return await outcome(asked, commands.SPAWN, request)

    assert play(script, *THREE) is None


def test_a_stop_waits_for_a_steward_that_has_yet_to_read_of_an_eviction():
    async def script(world, asked, steward, silent):
        alias = alias_stewarded_by(silent, steward, asked)
        await spawn(world, asked, alias, on=silent.name)
        silent.network.cut = True
        directory = asked.manager.ports.directory
        await until(lambda: directory.hosts.peers[silent.name].expired)
        beat = directory.sightings[silent.name].lease.beat
        await directory.registry.change_host(silent.name, evicted_at_beat=beat)
        await directory.refresh()
        error = await outcome(asked, commands.STOP, messages.Selection(names=[alias]))
        return error, world.slot(alias).phase

    assert play(script, *THREE) == (None, "retired")


def test_a_launch_that_a_stopping_manager_leaves_undone_is_said_to_be_recorded():
    async def script(world, asked, other):
        put = world.broker.put

        def write(key, *row):
            if key.startswith("spec."):
                asked.manager.gate.close()
            return put(key, *row)

        world.broker.put = write
        alias = alias_stewarded_by(asked, other)
        request = messages.SpawnInput(name=alias, launch=Launch(command=["x"], cwd="/"))
        return await outcome(asked, commands.SPAWN, request)

    assert "the request is recorded" in play(script, "h1", "h2").remedy
