"""The client's method that listens to the agents' traffic.

An operator's credential is for the control account, which the agents' traffic never enters. So the
manager issues a brief one for the agents' account, and the messages come straight from the broker.
A renewal opens a second connection before the first is drained. Both are in one queue group, so
each message comes once.
"""

import asyncio
import base64
import contextlib
import secrets
from collections.abc import AsyncGenerator, Callable
from dataclasses import replace
from datetime import UTC, datetime

from nats import errors as nats_errors
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg

from cotal import commands
from cotal.caller import Caller, close_quietly, dial
from cotal.commands import DEFAULT_TIMEOUT_S
from cotal.creds import Creds
from cotal.errors import CotalError, is_passing
from cotal.models.taps import Tapped

_LOOK_EVERY_S = 0.25
_AGAIN_S = 1.0
_DROPS = (nats_errors.SlowConsumerError, nats_errors.DrainTimeoutError)


class Taps(Caller):
    async def tap(
        self,
        subject: str,
        *,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        on_listening: Callable[[], None] = lambda: None,
    ) -> AsyncGenerator[Tapped, None]:
        """Yield each message that is published to `subject` in the agents' account, for ever.

        `on_listening` is called when it begins, and after each outage. `on_warning` is told if
        messages may have been missed.
        """
        arrivals: asyncio.Queue[Tapped] = asyncio.Queue(maxsize=1)
        listening = asyncio.create_task(self._listen(subject, arrivals, timeout_s, on_listening))
        try:
            while True:
                arrival = asyncio.create_task(arrivals.get())
                try:
                    await asyncio.wait([arrival, listening], return_when=asyncio.FIRST_COMPLETED)
                    if not arrival.done():
                        listening.result()
                finally:
                    arrival.cancel()
                yield arrival.result()
        finally:
            listening.cancel()
            await asyncio.gather(listening, return_exceptions=True)

    async def _listen(
        self,
        subject: str,
        arrivals: asyncio.Queue[Tapped],
        timeout_s: float,
        on_listening: Callable[[], None],
    ) -> None:
        """Keep a connection subscribed, until the manager refuses a credential for it."""
        group, clock = secrets.token_hex(8), asyncio.get_running_loop().time
        has_dropped = False

        async def take(message: Msg) -> None:
            await arrivals.put(_tapped(message))

        async def note(error: Exception) -> None:
            nonlocal has_dropped
            if isinstance(error, _DROPS) and not has_dropped:
                has_dropped = True
                self.on_warning("messages come faster than they are read, so some are dropped")

        async def subscribe() -> tuple[Nats, float]:
            permit = await self._send(commands.TAP, timeout_s, subject=subject)
            access = replace(self._access(), creds=Creds.parse(permit.creds))
            connection = await dial(access, min(timeout_s, self._silence_s), note)
            with contextlib.suppress(nats_errors.Error, OSError):  # The loop sees it closed.
                await connection.subscribe(subject, queue=group, cb=take)
                await connection.flush()
            return connection, clock() + permit.renew_after_ms / 1000

        connection, renew_at = await subscribe()
        old, is_lost = connection, False
        try:
            on_listening()
            while True:
                await asyncio.sleep(_LOOK_EVERY_S)
                if not (connection.is_connected or is_lost):
                    self.on_warning("the broker ended the tap, so messages are being missed")
                    is_lost, renew_at = True, 0
                if clock() < renew_at:
                    continue
                try:
                    old, (connection, renew_at) = connection, await subscribe()
                except CotalError as error:
                    if not is_passing(error):
                        raise
                    renew_at = clock() + _AGAIN_S
                    continue
                if is_lost:
                    on_listening()
                is_lost = False
                with contextlib.suppress(nats_errors.Error, OSError):
                    await asyncio.shield(old.drain())  # By itself, it swallows a cancellation.
        finally:
            await close_quietly(old)
            await close_quietly(connection)


def _tapped(message: Msg) -> Tapped:
    text, encoded = None, None
    try:
        text = message.data.decode()
    except UnicodeDecodeError:
        encoded = base64.b64encode(message.data).decode()
    return Tapped(
        at=datetime.now(UTC),
        subject=message.subject,
        reply=message.reply or None,
        headers=message.headers or None,
        text=text,
        base64=encoded,
    )
