"""Answering one request: admission, pins, the time-out, pulses, and the reply."""

import contextlib
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic

import anyio
from nats.aio.msg import Msg
from nats.micro.request import ERROR_CODE_HEADER, ERROR_HEADER

from cotal import subjects
from cotal.commands import Command, In, Out
from cotal.errors import Code, CotalError
from cotal.home import Identity
from cotal.models.base import Wire
from cotal.text import format_duration
from cotal_manager.bus import Link
from cotal_manager.concurrency import start_task
from cotal_manager.lifecycle.rows import Asked
from cotal_manager.log import describe
from cotal_manager.redrive.gate import Fenced, Gate
from cotal_manager.service import requester, wire
from cotal_manager.service.replies import Replies

_SYNC_S = 0.5

_Progress = Callable[[], Wire | None]
_StartPulses = Callable[[_Progress], None]


@dataclass
class Endpoint(Generic[In, Out]):
    command: Command[In, Out]
    handle: Callable[[In], Awaitable[Out]]
    progress: Callable[[In], Wire | None] = lambda request: None
    writes_rows: bool = True
    """Matters only for a command that mutates. If True, the answer waits for the disk."""
    elsewhere: Callable[[In], Awaitable[str | None]] | None = None
    """Returns the instance that must answer the request instead, if any."""
    in_progress: int = 0


@dataclass
class Responder:
    identity: Identity
    link: Link
    gate: Gate
    make_durable: Callable[[], Awaitable[str | None]]
    sync_after_error: Callable[[], Awaitable[None]]
    forwarding: Link

    def __post_init__(self) -> None:
        self.replies = Replies(self.link)

    async def serve(
        self, endpoint: Endpoint[Any, Any], message: Msg, who: str
    ) -> CotalError | None:
        """Answer the request, and return the error that it ended in, if any."""
        command = endpoint.command
        requester.asked.set(Asked(requester=who, command=command.name))
        admission = self.gate.admit(f"`{command.name}`") if command.mutates else None
        try:
            # The reply is part of the admitted work, so that a stop does not close the link on it.
            with admission or contextlib.nullcontext():
                return await self._answer(endpoint, message)
        except Fenced as error:
            await self.reply_error(message, error)
            return error

    async def _answer(self, endpoint: Endpoint[Any, Any], message: Msg) -> CotalError | None:
        # A task that ends as cancelled leaves a cycle, which would keep the request's body in
        # memory until the next collection. One that leaves a scope of its own does not.
        pulsing = anyio.CancelScope()

        def pulse(progress: _Progress) -> None:
            start_task(tasks, "send pulses", self._pulse, pulsing, message, progress)

        async with anyio.create_task_group() as tasks:
            failure = await self._attempt(endpoint, message, pulse)
            if failure is not None:
                await self.reply_error(message, failure)
            pulsing.cancel()
        return failure

    async def _attempt(
        self, endpoint: Endpoint[Any, Any], message: Msg, pulse: _StartPulses
    ) -> CotalError | None:
        try:
            if not await self._forwarded(endpoint, message):
                await self.replies.send(message, *await self._execute(endpoint, message, pulse))
        except CotalError as error:
            return error
        except Exception as error:
            return CotalError(Code.INTERNAL, describe(error), "see the manager's log")
        return None

    async def _forwarded(self, endpoint: Endpoint[Any, Any], message: Msg) -> bool:
        """Pass the request to the instance that must answer it. Return False if that is this one.

        It goes unchanged and to the same command, so the caller gains no right.
        """
        headers = message.headers or {}
        if endpoint.elsewhere is None or subjects.FORWARDED_HEADER in headers:
            return False
        owner = await endpoint.elsewhere(wire.decode(endpoint.command, message.data))
        if owner is not None:
            subject = subjects.command(self.identity.space, owner, endpoint.command.name)
            with (await self.forwarding.connection()).within(self.link.timeout_s) as nats:
                headers = headers | {subjects.FORWARDED_HEADER: "1"}
                await nats.publish(subject, message.data, message.reply, headers)
        return owner is not None

    async def _execute(
        self, endpoint: Endpoint[Any, Any], message: Msg, pulse: _StartPulses
    ) -> tuple[bytes, dict[str, str] | None]:
        """Return the reply's body and headers."""
        command, headers = endpoint.command, message.headers or {}
        pin, timeout_s = headers.get(subjects.PIN_HEADER), wire.timeout_of(headers)
        wire.check_pin(command.name, pin)
        request = wire.decode(command, message.data)
        if subjects.PULSE_HEADER in headers:
            pulse(partial(endpoint.progress, request))
        durable = command.mutates and endpoint.writes_rows
        with anyio.move_on_after(timeout_s):
            try:
                output = await endpoint.handle(request)
            except CotalError:
                # The error may say that the request is recorded. A failed sync must not hide it.
                if durable:
                    with anyio.move_on_after(_SYNC_S, shield=True), contextlib.suppress(CotalError):
                        await self.sync_after_error()
                raise
            warning = await self.make_durable() if durable else None
            warned = {subjects.WARNING_HEADER: json.dumps(warning)} if warning else None
            return wire.encode(command.name, output, pin), warned
        raise CotalError(
            Code.TIMEOUT,
            f"`{command.name}` did not finish in {format_duration(timeout_s)}",
            "see `cotal status --components`, or give a longer --timeout",
        )

    async def _pulse(self, pulsing: anyio.CancelScope, message: Msg, progress: _Progress) -> None:
        with pulsing:
            while True:
                await anyio.sleep(subjects.PULSE_S)
                body = progress()
                with contextlib.suppress(CotalError):
                    data = body.encode() if body else b""
                    await self.replies.send(message, data, {subjects.PULSE_HEADER: "1"})

    async def reply_error(self, message: Msg, error: CotalError) -> None:
        headers = {ERROR_HEADER: str(error.code), ERROR_CODE_HEADER: str(error.exit_code.value)}
        with contextlib.suppress(CotalError):
            await self.replies.send(message, json.dumps(error.document()).encode(), headers)
