"""nats-py's client, with the checks and corrections that the manager needs."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import anyio
from nats import errors as nats_errors
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from cotal.errors import Code, CotalError
from cotal.nats_client import FlushingClient


class CheckingClient(FlushingClient):
    """A NATS client that checks the server's greeting before it shows a credential."""

    def __init__(self, check_greeting: Callable[[Mapping[str, Any]], None]) -> None:
        super().__init__()
        self._check_greeting = check_greeting
        self._receivers: dict[int, Callable[[Msg], None]] = {}

    def _connect_command(self) -> bytes:
        self._check_greeting(self._server_info)
        return super()._connect_command()

    async def publish(
        self,
        subject: str,
        payload: bytes = b"",
        reply: str = "",
        headers: dict[str, Any] | None = None,
    ) -> None:
        """Refuse a message that is too large. nats-py leaves the headers out of its own check.

        The server counts them, and would hang up on every other request of this connection.
        """
        size = len(payload) + _size_of(headers)
        if size > self.max_payload:
            raise CotalError(
                Code.TOO_LARGE,
                f"a message of {size} bytes is more than the broker carries",
                f"raise the broker's max_payload of {self.max_payload} bytes",
            )
        await super().publish(subject, payload, reply, headers)

    async def subscribe_directly(self, subject: str, receive: Callable[[Msg], None]) -> None:
        """Pass each message to `receive` as it is read, without nats-py's queue and task."""
        self._receivers[self._sid + 1] = receive
        await self.subscribe(subject)

    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> None:
        if receive := self._receivers.get(sid):
            parsed = await self._process_headers(headers) if headers else None
            receive(Msg(self, subject.decode(), reply.decode(), data, parsed))
        else:
            await super()._process_msg(sid, subject, reply, data, headers)

    async def drain(self) -> None:
        """Drain each subscription. nats-py's own drain logs tracebacks when it is cancelled."""

        async def drain_one(subscription: Subscription) -> None:
            with contextlib.suppress(nats_errors.Error, OSError):
                await subscription.drain()  # type: ignore[no-untyped-call]

        async with anyio.create_task_group() as tasks:
            for subscription in self._subs.values():
                tasks.start_soon(drain_one, subscription, name="drain a subscription")
        await self.flush()


def _size_of(headers: Mapping[str, str] | None) -> int:
    if headers is None:
        return 0
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return len(f"NATS/1.0\r\n{lines}\r\n".encode())
