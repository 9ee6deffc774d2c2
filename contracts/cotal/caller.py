"""Find a manager of the fleet, and send it one command."""

import contextlib
import json
import os
import pwd
import re
import time
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from cotal import commands, nats_errors, subjects, waiting
from cotal.access import LOOK, Access, bad_credential, identity_of
from cotal.commands import DEFAULT_TIMEOUT_S, Command, In, Out
from cotal.denials import Denial, denial_in
from cotal.errors import Code, CotalError
from cotal.exchange import SILENCE_S, Exchange
from cotal.home import Home, Identity
from cotal.models.base import invalid_input
from cotal.models.library import ValidationError
from cotal.text import format_duration

if TYPE_CHECKING:
    import asyncio

    from nats.aio.client import Client as Nats

    from cotal.models.fleet import Progress

Place = str | os.PathLike[str]

CONNECTION_NAME = "cotal"
"""The broker lists a caller's connection under this name."""

_UPGRADE_OR_WAIT = (
    "if it is of an earlier release, run `cotal upgrade` on its host; "
    "if it is starting or stopping, try again"
)


class NotSent(CotalError):
    """The command has reached no manager, so it is safe to send it again."""

    def __init__(self, why: str, remedy: str = LOOK) -> None:
        super().__init__(Code.UNREACHABLE, why, remedy)


class OutcomeUnknown(CotalError):
    """A mutating command was sent, and no answer came. `why` says what happened instead."""

    def __init__(self, why: str, command: str) -> None:
        super().__init__(Code.UNREACHABLE, f"{why}, so the outcome of `{command}` is unknown", LOOK)
        self.why = why


class Caller:
    """Connects on first use, and again after a lost connection. `call` never repeats a command.

    It asks the home's own manager if that runs, and otherwise whichever answers first.
    """

    def __init__(
        self,
        home: Home | Place | None = None,
        *,
        creds: Place | None = None,
        silence_s: float = SILENCE_S,
    ) -> None:
        """Use the first that is set of `creds`, `home`, `COTAL_CREDS` and the default home."""
        creds = creds or (os.environ.get("COTAL_CREDS") if home is None else None)
        self.creds_file = Path(os.path.expanduser(creds)) if creds else None
        self.home = home if isinstance(home, Home) else Home.locate(home)
        self.is_agent = False
        self.on_warning: Callable[[str], None] = _log_warning
        """This is called with a warning if a command worked, but could not be synced to disk."""
        self._silence_s = silence_s
        self._connection: tuple[Nats, Access] | None = None
        self._lock: asyncio.Lock | None = None
        self._found: str | None = None
        self._unanswered = False
        """True if the last call got no answer. A frozen server leaves its connection open."""

    @classmethod
    def of_agent(cls, *, silence_s: float = SILENCE_S) -> Self:
        """Return a client that calls as the agent it runs in, with that agent's permissions."""
        caller = cls(silence_s=silence_s)
        caller.creds_file, caller.is_agent = None, True
        return caller

    @property
    def search_path(self) -> str | None:
        """Return the `PATH` for new agents, or None if the caller may be on another machine."""
        return None if self.creds_file else os.environ.get("PATH")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._connection is not None:
            await close_quietly(self._connection[0])

    async def call(
        self,
        command: Command[In, Out],
        request: In,
        *,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        on_progress: Callable[["Progress"], None] = lambda progress: None,
        instance: str | None = None,
    ) -> Out:
        """Send a command, or raise `CotalError`. After exit code 3 it may still take effect.

        With `instance`, only the manager that has this id is asked.
        """
        command.check_size(request.encode())
        if self.is_agent and command not in (*commands.FOR_AGENTS, *commands.ALSO_FOR_AGENTS):
            what = f"an agent may not call `{command.name}`"
            raise CotalError(Code.REFUSED, what, "give --home or --creds, to act as an operator")
        if command in commands.FOR_AGENTS and not self.is_agent:
            what = f"only an agent may call `{command.name}`, as itself"
            raise CotalError(Code.REFUSED, what, "run it inside one, with no --home or --creds")
        nats, access = await self._connected(timeout_s)
        if not (self.is_agent or access.permits(command.name)):
            if command.harmless and command in commands.ALL:
                what = f"{access.file} was issued by an earlier release, without `{command.name}`"
                raise CotalError(Code.REFUSED, what, "have a new one issued: `cotal creds issue`")
            what = f"{access.file} is read-only, so it may not call `{command.name}`"
            remedy = "use a credential with the admin role"
            if command is commands.TAKE_MAIL:
                remedy = f"look with `cotal inbox --peek`, or {remedy}"
            raise CotalError(Code.REFUSED, what, remedy)

        async def ask(instance: str) -> Out:
            exchange = Exchange(
                nats,
                access.space,
                instance,
                timeout_s,
                self._silence_s,
                on_progress,
                _whoami(),
                access.own_commands,
                access.restarts,
                self.on_warning,
            )
            return await exchange.call(command, request)

        try:
            if self.is_agent:
                return await ask("")
            if instance is not None:
                return await ask(instance)
            if usual := access.instance or self._found:
                try:
                    return await ask(usual)
                except nats_errors.NoRespondersError:
                    if command is commands.STATUS and access.instance:
                        raise  # Only this host's manager can give this host's status.
            self._found = await self._discover(nats)
            try:
                return await ask(self._found)
            except nats_errors.NoRespondersError:
                if command is commands.STATUS:
                    raise  # Every release has this one, so the manager has just stopped.
                what = f"a manager runs, but does not offer `{command.name}`"
                raise NotSent(what, _UPGRADE_OR_WAIT) from None
        except nats_errors.NoRespondersError:
            where = access.urls[0] if self.creds_file or self.is_agent else self.home.root
            what = "the manager is not running" if instance else f"no manager serves {where}"
            raise NotSent(what) from None
        except (nats_errors.Error, OSError) as error:
            self._found, self._unanswered, what = None, True, "the manager does not answer"
            if not isinstance(error, TimeoutError):
                what = "the connection to the broker was lost"
            if command.mutates:
                raise OutcomeUnknown(what, command.name) from None
            raise CotalError(Code.UNREACHABLE, what, LOOK) from None

    async def _send(self, command: Command[In, Out], timeout_s: float, /, **fields: Any) -> Out:
        return await self.call(command, checked(command, **fields), timeout_s=timeout_s)

    async def _discover(self, nats: "Nats") -> str:
        try:
            reply = await nats.request(subjects.DISCOVERY, timeout=self._silence_s)
        except TimeoutError:
            self._unanswered = True
            raise nats_errors.NoRespondersError from None
        return str(json.loads(reply.data)["metadata"]["instanceId"])

    async def connect(self, timeout_s: float = DEFAULT_TIMEOUT_S) -> "Nats":
        return (await self._connected(timeout_s))[0]

    async def permits(self, command: Command[Any, Any]) -> bool:
        """Return True if an operator's credential may call the command."""
        return (await self._connected(DEFAULT_TIMEOUT_S))[1].permits(command.name)

    def identity(self) -> Identity:
        return identity_of(self.home)

    def _access(self) -> Access:
        if self.is_agent:
            return Access.of_agent()
        if self.creds_file is None:
            return Access.of_home(self.home)
        if self._connection is not None and self.creds_file.is_fifo():
            return self._connection[1]  # A pipe can be read only once.
        return Access.of_file(self.creds_file)

    async def _connected(self, timeout_s: float) -> tuple["Nats", Access]:
        timeout_s = min(timeout_s, self._silence_s)
        async with self._connecting():
            if self._unanswered and self._connection and len(self._connection[1].urls) > 1:
                await _close_if_silent(self._connection[0], timeout_s)
            self._unanswered = False
            if self._connection is None or not self._connection[0].is_connected:
                access = self._access()
                self._connection = await dial(access, timeout_s), access
            return self._connection

    def _connecting(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Return the lock that lets concurrent calls share one connection."""
        if waiting.is_blocking():
            return contextlib.nullcontext()
        import asyncio

        self._lock = self._lock or asyncio.Lock()
        return self._lock


def _log_warning(warning: str) -> None:
    import logging

    logging.getLogger("cotal").warning(warning)


def checked(command: Command[In, Any], /, **fields: Any) -> In:
    try:
        return command.input(**fields)
    except ValidationError as error:
        raise invalid_input(error) from None


@cache
def _whoami() -> str:
    try:
        user = os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = str(os.getuid())
    return re.sub("[^!-~]", "?", f"{user}@{os.uname().nodename}")


async def _ignore(_: Exception) -> None:
    """Discard an error that the caller will get anyway, so that nats-py prints no traceback."""


async def dial(
    access: Access, timeout_s: float, on_error: Callable[[Exception], Awaitable[None]] = _ignore
) -> "Nats":
    """Connect to the first server that answers. The connection does not reconnect by itself."""
    problems, each_s = [], max(timeout_s / len(access.urls), min(timeout_s, 1))
    for url in access.urls:
        nats: Nats = await _new_client(url)
        try:
            await _open(nats, url, access, each_s, on_error)
            return nats
        except (nats_errors.Error, OSError) as error:
            await close_quietly(nats)
            if denial_in(error) is Denial.CREDENTIAL_REFUSED:
                if access.own_commands and access.creds.claims()["exp"] <= time.time():
                    what = "this agent's credential has expired, and no manager has renewed it"
                    raise NotSent(what) from None
                why, own = f"the broker at {url} refuses it", access.instance is not None
                raise bad_credential(access.file, why, own=own) from None
            problems.append(f"the broker at {url} {_why_not(error, each_s)}")
    raise NotSent("; ".join(problems))


async def _new_client(url: str) -> Any:
    """Return nats-py's client, or its stand-in while waiting blocks and the URL is a usual one."""
    if waiting.is_blocking():
        from cotal.light import connection

        if connection.address_of(url) is not None:
            return connection.Connection()
        await waiting.event_loop()
    from cotal.nats_client import FlushingClient

    return FlushingClient()


async def _open(
    nats: Any,
    url: str,
    access: Access,
    timeout_s: float,
    on_error: Callable[[Exception], Awaitable[None]],
) -> None:
    if waiting.is_blocking():
        nats.open(url, access, CONNECTION_NAME, timeout_s)
        return
    from nats.aio.client import RawCredentials

    from cotal.tls import tls_for

    await nats.connect(
        url,
        name=CONNECTION_NAME,
        user_credentials=RawCredentials(access.creds.render()),
        inbox_prefix=access.inbox,
        tls=tls_for(url, access.authority),
        connect_timeout=timeout_s,
        allow_reconnect=False,
        max_reconnect_attempts=1,
        reconnect_time_wait=0,
        error_cb=on_error,
    )


def _why_not(error: Exception, timeout_s: float) -> str:
    import ssl

    if isinstance(error, TimeoutError):
        return f"did not answer in {format_duration(timeout_s)}"
    if isinstance(error, ssl.SSLError | nats_errors.SecureConnWantedError):
        return f"is not trusted: {getattr(error, 'verify_message', error)}"
    return "is not reachable"


async def _close_if_silent(nats: "Nats", timeout_s: float) -> None:
    try:
        await nats.flush(timeout_s)  # type: ignore[arg-type]
    except (nats_errors.Error, OSError):
        await close_quietly(nats)


async def close_quietly(nats: "Nats") -> None:
    if waiting.is_blocking():
        await nats.close()
        return
    import asyncio

    with contextlib.suppress(nats_errors.Error, OSError):
        await asyncio.wait_for(asyncio.shield(nats.close()), timeout=1)
