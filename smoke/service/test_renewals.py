"""What the manager keeps of a connection that it has replaced."""

import gc
from types import SimpleNamespace

import anyio
from nats import micro

from cotal import commands
from cotal_manager.redrive.gate import Gate
from cotal_manager.service.operator_endpoints import OperatorEndpoints
from cotal_manager.service.responder import Endpoint
from smoke.rig.links import link_to


def count_endpoints():
    return sum(type(each) is micro.service.Endpoint for each in gc.get_objects())


def test_the_endpoints_of_a_closed_connection_are_freed_without_the_collector(fleet):
    endpoints = [Endpoint(command, None) for command in commands.ALL]

    async def count_while_open_and_after():
        async with link_to(fleet, "service") as link, anyio.create_task_group() as tasks:
            responder = SimpleNamespace(link=link, gate=Gate(), identity=fleet.home.identity())
            service = OperatorEndpoints(responder, tasks, endpoints, None)
            tasks.start_soon(service.run)
            await service.registered.wait()
            while_open = count_endpoints()
            tasks.cancel_scope.cancel()
        with anyio.move_on_after(10):
            while count_endpoints():
                await anyio.sleep(0.05)
        return while_open, count_endpoints()

    gc.collect()
    gc.disable()
    try:
        assert anyio.run(count_while_open_and_after) == (len(endpoints), 0)
    finally:
        gc.enable()
