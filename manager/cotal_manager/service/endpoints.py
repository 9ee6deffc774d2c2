"""The commands as a NATS service.

Its connection may publish to inboxes only. A responder sends wherever a request's reply subject
points, and so could otherwise be made to overwrite a row.
"""

import contextlib
import json
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic

import anyio
from anyio.abc import TaskGroup
from nats import micro
from nats.aio.msg import Msg
from nats.micro.request import ERROR_CODE_HEADER, ERROR_HEADER, Request

from cotal import __version__, revisions, subjects
from cotal.commands import Command, In, Out
from cotal.errors import Code, CotalError
from cotal.home import Identity
from cotal.models.base import Wire
from cotal.text import format_duration
from cotal_manager.bus import Connection, Link, Unreachable
from cotal_manager.hosts.register import Register
from cotal_manager.lifecycle.rows import Asked
from cotal_manager.log import describe, log
from cotal_manager.redrive.gate import Fenced, Gate
from cotal_manager.service import requester, wire

MAX_REQUESTS = 4096
"""In progress at once, for each command: a flood of one leaves the others answering."""

_HEADER_ROOM = 1024
_SYNC_S = 0.5


@dataclass
class Endpoint(Generic[In, Out]):
    command: Command[In, Out]
    handle: Callable[[In], Awaitable[Out]]
    progress: Callable[[In], Wire | None] = lambda request: None
    writes_rows: bool = True
    """If it mutates at all. Its answer then waits for the disk."""
    elsewhere: Callable[[In], Awaitable[str | None]] | None = None
    """The instance that must answer instead, if any."""
    in_progress: int = 0


class Service:
    def __init__(
        self,
        identity: Identity,
        link: Link,
        gate: Gate,
        tasks: TaskGroup,
        endpoints: Iterable[Endpoint[Any, Any]],
        make_durable: Callable[[], Awaitable[None]],
        forwarding: Link,
        register: Register,
    ) -> None:
        self._members = register
        self._forwarding = forwarding
        self._identity = identity
        self._link = link
        self._gate = gate
        self._tasks = tasks
        self._endpoints = list(endpoints)
        self._make_durable = make_durable
        self.registered = anyio.Event()
        # Read now: an upgrade on disk must not change what a running manager says that it serves.
        revisions.load_all()

    async def run(self) -> None:
        """Registers on each new connection, until the fence. Closing a connection unregisters."""
        connection = None
        with contextlib.suppress(Fenced), self._gate.waiting():
            while True:
                connection = await self._link.next_connection(after=connection)
                try:
                    with self._gate.admit("registration"):
                        await self._register(connection)
                except Unreachable:
                    connection.lose()
                else:
                    self.registered.set()

    async def _register(self, connection: Connection) -> None:
        me = self._identity
        with connection.within(self._link.timeout_s) as nats:
            service = micro.service.Service(
                nats,
                micro.service.ServiceConfig(
                    name=subjects.SERVICE_NAME,
                    version=__version__,
                    description="Keeps a fleet of agents alive",
                    metadata={
                        "instanceId": me.instance,
                        "space": me.space,
                        "host": me.host,
                        "revision": str(revisions.newest()),
                    },
                ),
            )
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
        if not message.reply.startswith(f"{subjects.INBOX_ROOT}."):
            log.warning(
                "ignored a request whose reply subject is no inbox", subject=message.subject
            )
        elif endpoint.in_progress >= MAX_REQUESTS:
            busy = f"{MAX_REQUESTS} `{endpoint.command.name}` requests are already in progress"
            await self._reply_error(message, CotalError(Code.REFUSED, busy, "try again later"))
        elif not self._tasks.cancel_scope.cancel_called:
            endpoint.in_progress += 1
            self._tasks.start_soon(self._serve, endpoint, message)

    async def _serve(self, endpoint: Endpoint[Any, Any], message: Msg) -> None:
        command = endpoint.command
        admission = self._gate.admit(f"`{command.name}`") if command.mutates else None
        try:
            # The reply is part of the admitted work, so that a stop does not close the link on it.
            with admission or contextlib.nullcontext():
                await self._answer(endpoint, message)
        except Fenced as error:
            await self._reply_error(message, error)
        finally:
            endpoint.in_progress -= 1

    async def _answer(self, endpoint: Endpoint[Any, Any], message: Msg) -> None:
        async with anyio.create_task_group() as pulse:
            try:
                if not await self._forwarded(endpoint, message):
                    await self._reply(message, await self._execute(endpoint, message, pulse))
            except CotalError as error:
                await self._reply_error(message, error)
            except Exception as error:
                internal = CotalError(Code.INTERNAL, describe(error), "see the manager's log")
                await self._reply_error(message, internal)
            pulse.cancel_scope.cancel()

    async def _forwarded(self, endpoint: Endpoint[Any, Any], message: Msg) -> bool:
        """As it is, to the same command, so the caller gains no right. The owner answers it."""
        headers = message.headers or {}
        if endpoint.elsewhere is None or subjects.FORWARDED_HEADER in headers:
            return False
        owner = await endpoint.elsewhere(wire.decode(endpoint.command, message.data))
        if owner is not None:
            subject = subjects.command(self._identity.space, owner, endpoint.command.name)
            with (await self._forwarding.connection()).within(self._link.timeout_s) as nats:
                headers = headers | {subjects.FORWARDED_HEADER: "1"}
                await nats.publish(subject, message.data, message.reply, headers)
        return owner is not None

    async def _execute(self, endpoint: Endpoint[Any, Any], message: Msg, pulse: TaskGroup) -> bytes:
        command, headers = endpoint.command, message.headers or {}
        pin, timeout_s = headers.get(subjects.PIN_HEADER), wire.timeout_of(headers)
        wire.check_pin(command.name, pin)
        request = wire.decode(command, message.data)
        if subjects.PULSE_HEADER in headers:
            pulse.start_soon(self._pulse, message, partial(endpoint.progress, request))
        if command.mutates:
            who = requester.identify(self._members.last, message.reply, headers)
            requester.asked.set(Asked(requester=who, command=command.name))
        durable = command.mutates and endpoint.writes_rows
        with anyio.move_on_after(timeout_s):
            try:
                output = await endpoint.handle(request)
            except CotalError:
                # Such an answer may say that the request is recorded.
                if durable:
                    with anyio.move_on_after(_SYNC_S, shield=True):
                        await self._make_durable()
                raise
            if durable:
                await self._make_durable()
            return wire.encode(command.name, output, pin)
        raise CotalError(
            Code.TIMEOUT,
            f"`{command.name}` did not finish in {format_duration(timeout_s)}",
            "see `cotal status --components`, or give a longer --timeout",
        )

    async def _pulse(self, message: Msg, progress: Callable[[], Wire | None]) -> None:
        while True:
            await anyio.sleep(subjects.PULSE_S)
            body = progress()
            await self._reply(message, body.encode() if body else b"", {subjects.PULSE_HEADER: "1"})

    async def _reply_error(self, message: Msg, error: CotalError) -> None:
        headers = {ERROR_HEADER: str(error.code), ERROR_CODE_HEADER: str(error.exit_code.value)}
        await self._reply(message, json.dumps(error.document()).encode(), headers)

    async def _reply(
        self, message: Msg, data: bytes, headers: dict[str, str] | None = None
    ) -> None:
        # On the present connection: the one that brought the request may have been replaced.
        with contextlib.suppress(Unreachable):
            connection = await self._link.connection()
            with connection.within(self._link.timeout_s) as nats:
                if len(data) > nats.max_payload - _HEADER_ROOM:
                    too_large = f"the reply of {len(data)} bytes is more than the broker carries"
                    raise CotalError(Code.FAILED, too_large, "ask about fewer agents")
                await nats.publish(message.reply, data, headers=headers)
