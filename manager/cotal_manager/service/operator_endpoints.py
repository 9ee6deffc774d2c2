"""The commands as a NATS service.

Its connection may publish to inboxes only. A responder sends wherever a request's reply subject
points, and so could otherwise be made to overwrite a row.
"""

import contextlib
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup
from nats import micro
from nats.aio.msg import Msg
from nats.micro.request import Request

from cotal import __version__, revisions, subjects
from cotal.errors import Code, CotalError
from cotal_manager.bus import BrokerConnection, Unreachable
from cotal_manager.concurrency import start_task
from cotal_manager.hosts.registry import RegistryTable
from cotal_manager.log import log
from cotal_manager.redrive.gate import Fenced
from cotal_manager.service import requester, wire
from cotal_manager.service.responder import Endpoint, Responder
from cotal_manager.service.stats import CountedService, ServiceCounts

MAX_REQUESTS = 4096
"""The most in progress for each command, so that a flood of one leaves the others answering."""


class OperatorEndpoints:
    def __init__(
        self,
        responder: Responder,
        tasks: TaskGroup,
        endpoints: Iterable[Endpoint[Any, Any]],
        registry: RegistryTable,
    ) -> None:
        self._registry = registry
        self._tasks = tasks
        self._endpoints = list(endpoints)
        self._responder = responder
        self._counts = ServiceCounts()
        self.registered = anyio.Event()
        wire.read_earlier_schemas()

    async def run(self) -> None:
        """Register on each new connection, until the stop. Closing a connection unregisters."""
        link, gate = self._responder.link, self._responder.gate
        connection = None
        with contextlib.suppress(Fenced), gate.waiting():
            while True:
                connection = await link.next_connection(after=connection)
                try:
                    with gate.admit("registration"):
                        await self._register(connection)
                except Unreachable:
                    connection.lose()
                else:
                    self.registered.set()

    async def _register(self, connection: BrokerConnection) -> None:
        me = self._responder.identity
        config = micro.service.ServiceConfig(
            name=subjects.SERVICE_NAME,
            version=semantic(__version__),
            description="Keeps a fleet of agents alive",
            metadata={
                "instanceId": me.instance,
                "space": me.space,
                "host": me.host,
                "revision": str(revisions.newest()),
            },
        )
        with connection.within(self._responder.link.timeout_s) as nats:
            service = CountedService(nats, config, self._counts)
            connection.on_lost = service.release
            for endpoint in self._endpoints:
                name = endpoint.command.name
                await service.add_endpoint(
                    name=name,
                    subject=subjects.command(me.space, me.instance, name),
                    handler=partial(self._accept, endpoint),
                    metadata={"outputDigest": revisions.output_digest(name)},
                )
            await service.start()

    async def _accept(self, endpoint: Endpoint[Any, Any], request: Request) -> None:
        # nats.micro runs one handler at a time for each endpoint, so this one must not wait.
        # Its `Request` does not show the reply subject.
        message = request._msg
        if self._responder.replies.take_request_for_part(message):
            return
        counts = self._counts.commands[endpoint.command.name]
        finish = partial(counts.finish, counts.begin())
        if not message.reply.startswith(f"{subjects.INBOX_ROOT}."):
            what = "ignored a request whose reply subject is no inbox"
            log.warning(what, subject=message.subject)
            finish(CotalError(Code.INVALID_INPUT, what, f"use one under {subjects.INBOX_ROOT}"))
        elif endpoint.in_progress >= MAX_REQUESTS:
            what = f"{MAX_REQUESTS} `{endpoint.command.name}` requests are already in progress"
            busy = CotalError(Code.REFUSED, what, "try again later")
            await self._responder.reply_error(message, busy)
            finish(busy)
        elif not self._tasks.cancel_scope.cancel_called:
            endpoint.in_progress += 1
            name = f"answer `{endpoint.command.name}`"
            start_task(self._tasks, name, self._serve, endpoint, message, finish)

    async def _serve(
        self,
        endpoint: Endpoint[Any, Any],
        message: Msg,
        finish: Callable[[CotalError | None], None],
    ) -> None:
        who = requester.identify(self._registry.last, message.reply, message.headers or {})
        try:
            finish(await self._responder.serve(endpoint, message, who))
        finally:
            endpoint.in_progress -= 1


def semantic(version: str) -> str:
    """Return the three numbers that a NATS service needs, also for a version such as 1.0rc1."""
    numbers = re.split(r"\.?[^\d.]", version)[0].split(".")
    return ".".join([*numbers, "0", "0"][:3])
