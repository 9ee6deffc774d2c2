"""Sending one command to a home's manager over NATS, and waiting for its answer."""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import Callable
from typing import Self

from nats import errors as nats_errors
from nats.aio.client import Client as Nats
from nats.aio.client import RawCredentials
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from cotal import revisions, subjects
from cotal.commands import DEFAULT_TIMEOUT_S, Command, In, Out
from cotal.creds import Creds
from cotal.errors import Code, CotalError
from cotal.home import Home, Identity
from cotal.models.fleet import Progress
from cotal.text import format_duration

SILENCE_S = 5.0
"""A manager at work sends a pulse every second, so this much silence means that it is not."""

_LOOK = "run `cotal status --components`; `cotal up` starts what is absent"


class Caller:
    """Connects on first use, and again after a lost connection. It never repeats a command."""

    def __init__(
        self, home: Home | str | os.PathLike[str] | None = None, *, silence_s: float = SILENCE_S
    ) -> None:
        self._home = home if isinstance(home, Home) else Home.locate(home)
        self._silence_s = silence_s
        self._nats: Nats | None = None
        self._connecting = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._nats is not None:
            await _close(self._nats)

    async def call(
        self,
        command: Command[In, Out],
        request: In,
        *,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        on_progress: Callable[[Progress], None] = lambda progress: None,
    ) -> Out:
        """Raises `CotalError`. With exit code 3, a mutating command may still take effect."""
        body = request.encode()
        command.check_size(body)
        identity = self.identity()
        nats = await self.connect(timeout_s)
        headers = {
            subjects.PIN_HEADER: revisions.output_digest(command.name),
            subjects.TIMEOUT_HEADER: str(timeout_s),
            subjects.PULSE_HEADER: "1",
        }
        subject = subjects.command(identity.space, identity.instance, command.name)
        try:
            inbox = await nats.subscribe(nats.new_inbox())
            try:
                await nats.publish(subject, body, reply=inbox.subject, headers=headers)
                reply = await self._answer(inbox, timeout_s, on_progress)
            finally:
                with contextlib.suppress(nats_errors.Error):
                    await inbox.unsubscribe()
        except (nats_errors.Error, OSError) as error:
            what = "the manager does not answer"
            if not isinstance(error, TimeoutError):
                what = "the connection to the broker was lost"
            unknown = f", so the outcome of `{command.name}` is unknown" if command.mutates else ""
            raise CotalError(Code.UNREACHABLE, what + unknown, _LOOK) from None
        if reply.headers and reply.headers.get("Status") == "503":
            raise CotalError(Code.UNREACHABLE, f"no manager serves {self._home.root}", _LOOK)
        if reply.headers and "Nats-Service-Error" in reply.headers:
            failure = json.loads(reply.data)["error"]
            raise CotalError(failure["code"], failure["message"], failure["remedy"])
        return command.output.model_validate_json(reply.data)

    async def _answer(
        self, inbox: Subscription, timeout_s: float, on_progress: Callable[[Progress], None]
    ) -> Msg:
        # The manager answers at the time-out with what is in the way; give that time to arrive.
        deadline = time.monotonic() + timeout_s + subjects.PULSE_S
        while (left_s := deadline - time.monotonic()) > 0:
            message = await inbox.next_msg(timeout=min(left_s, self._silence_s))
            if subjects.PULSE_HEADER not in (message.headers or {}):
                return message
            if message.data:
                on_progress(Progress.model_validate_json(message.data, extra="ignore"))
        raise TimeoutError

    async def connect(self, timeout_s: float = DEFAULT_TIMEOUT_S) -> Nats:
        async with self._connecting:
            if self._nats is None or not self._nats.is_connected:
                self._nats = await self._dial(min(timeout_s, self._silence_s))
            return self._nats

    async def _dial(self, timeout_s: float) -> Nats:
        url, creds, nats = self.identity().url, self._creds(), Nats()
        try:
            await nats.connect(
                url,
                name="cotal",
                user_credentials=RawCredentials(creds.render()),
                connect_timeout=timeout_s,  # type: ignore[arg-type]
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                error_cb=_ignore,
            )
        except (nats_errors.Error, OSError) as error:
            await _close(nats)
            if "authorization" in str(error).lower():
                raise self._bad_credential(f"the broker at {url} refuses it") from None
            what = "is not reachable"
            if isinstance(error, TimeoutError):
                what = f"did not answer in {format_duration(timeout_s)}"
            raise CotalError(Code.UNREACHABLE, f"the broker at {url} {what}", _LOOK) from None
        return nats

    def identity(self) -> Identity:
        identity = self._home.identity()
        if identity is None:
            raise CotalError(
                Code.UNREACHABLE,
                f"no manager has run in {self._home.root}",
                "run `cotal up`, or name another home with --home or COTAL_HOME",
            )
        return identity

    def _creds(self) -> Creds:
        try:
            creds = Creds.parse(self._home.operator_creds.read_text())
            expired = creds.claims()["exp"] <= time.time()
        except OSError as error:
            raise self._bad_credential(str(error.strerror)) from None
        except (ValueError, KeyError, TypeError):
            raise self._bad_credential("it is damaged") from None
        if expired:
            raise CotalError(
                Code.EXPIRED_CREDENTIAL,
                f"{self._home.operator_creds} has expired: no manager is renewing it",
                _LOOK,
            )
        return creds

    def _bad_credential(self, why: str) -> CotalError:
        return CotalError(
            Code.BAD_CREDENTIAL,
            f"cannot use {self._home.operator_creds}: {why}",
            "restart the manager (`cotal down`, then `cotal up`), which writes a new one",
        )


async def _ignore(_: Exception) -> None:
    """nats-py would print a traceback for each error that the caller is about to hear of."""


async def _close(nats: Nats) -> None:
    with contextlib.suppress(nats_errors.Error, OSError):
        await asyncio.wait_for(asyncio.shield(nats.close()), timeout=1)
