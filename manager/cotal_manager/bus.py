"""A connection to the broker that is kept up, and replaced before its credential expires.

nats-py's own reconnection is not used. It buffers publishes, so that a write given up on could
land much later; it closes for good on one refused credential; and it lets each expiry drop the
requests in flight.
"""

import asyncio
import contextlib
import itertools
import ssl
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import anyio
from nats import errors as nats_errors
from nats.aio.client import Client as Nats
from nats.aio.client import RawCredentials
from nats.aio.msg import Msg

from cotal.creds import Creds
from cotal.denials import Denial, denial_in
from cotal.errors import Code, CotalError, Reason
from cotal.exchange import HEADER_ROOM
from cotal.text import format_duration
from cotal.tls import tls_for
from cotal_manager import retries
from cotal_manager.concurrency import Broadcast, start_task
from cotal_manager.log import log
from cotal_manager.nats_client import CheckingClient

MAX_IN_FLIGHT = 64
"""A link's limit on writes at once, and on other requests. Further ones queue before their time-out
begins. So a sweep's thousand writes hold up no command's read, and each turn of the loop is short.
"""

_QUIET_DIALLING_S = 2.5
_LOCAL_START_S = 5.0
_PING_S = 10
_LOST = "the connection to the broker was lost"
_NOT_READY = "the broker is not ready to answer"


class Unreachable(CotalError):
    """The broker did not answer. A write that ends this way has an unknown outcome."""

    def __init__(self, message: str) -> None:
        remedy = "run `cotal status --components`"
        super().__init__(Code.UNREACHABLE, message, remedy, Reason.STORE_UNAVAILABLE)


class UnfitServer(nats_errors.Error):
    """The server's greeting rules it out."""

    def __str__(self) -> str:
        return str(self.args[0])


class _Awaited(NamedTuple):
    reply: asyncio.Future[Msg]
    deadline: float
    timeout_s: float


@dataclass(eq=False)
class BrokerConnection:
    nats: CheckingClient
    lost: anyio.Event = field(default_factory=anyio.Event)
    users: set[anyio.CancelScope] = field(default_factory=set)
    on_lost: Callable[[], None] = lambda: None
    """It is called when the connection is lost or closed, and perhaps again."""
    _inbox: str = ""
    _numbers: Iterator[int] = field(default_factory=itertools.count)
    _awaited: dict[str, _Awaited] = field(default_factory=dict)
    _timer: asyncio.TimerHandle | None = None
    """One timer serves all requests. It is set no later than the earliest deadline."""

    @property
    def server_version(self) -> tuple[int, int]:
        version = self.nats.connected_server_version
        return version.major, version.minor

    async def _open_inbox(self) -> None:
        """Subscribe to replies on first use: a link that asks nothing may have no such right."""
        self._inbox = self.nats.new_inbox()
        with contextlib.suppress(nats_errors.Error):  # The publish that follows says why.
            await self.nats.subscribe_directly(f"{self._inbox}.*", self._receive)

    def _receive(self, message: Msg) -> None:
        if (awaited := self._awaited.get(message.subject)) and not awaited.reply.done():
            awaited.reply.set_result(message)

    async def request(
        self, subject: str, data: bytes, headers: dict[str, str] | None, timeout_s: float
    ) -> Msg:
        """Do what `nats.request` does inside `within`, at a third of the cost."""
        if self.lost.is_set():
            raise Unreachable(_LOST)
        if not self._inbox:
            await self._open_inbox()
        loop, inbox = asyncio.get_running_loop(), f"{self._inbox}.{next(self._numbers)}"
        reply, deadline = loop.create_future(), loop.time() + timeout_s
        self._awaited[inbox] = _Awaited(reply, deadline, timeout_s)
        self._wake_by(deadline)
        try:
            await self.nats.publish(subject, data, inbox, headers)
            message: Msg = await reply
        except (nats_errors.Error, OSError) as error:
            raise Unreachable(f"the broker failed a request: {error}") from None
        finally:
            del self._awaited[inbox]
        if message.headers and message.headers.get("Status") == "503":
            raise Unreachable(_NOT_READY)
        return message

    def _wake_by(self, deadline: float) -> None:
        if self._timer is None or deadline < self._timer.when():
            if self._timer is not None:
                self._timer.cancel()
            self._timer = asyncio.get_running_loop().call_at(deadline, self._time_out, deadline)

    def _time_out(self, now: float) -> None:
        self._timer = None
        for reply, deadline, timeout_s in self._awaited.values():
            if deadline > now:
                self._wake_by(deadline)
            elif not reply.done():
                reply.set_exception(_no_answer(timeout_s))

    def lose(self) -> None:
        self.lost.set()
        for awaited in self._awaited.values():
            if not awaited.reply.done():
                awaited.reply.set_exception(Unreachable(_LOST))
        for scope in self.users:
            scope.cancel()
        self.on_lost()

    async def wait_until_lost(self) -> None:
        # nats-py skips its callbacks if its last flush fails, so look now and then as well.
        while not self.lost.is_set() and not self.nats.is_closed:
            with anyio.move_on_after(_PING_S):
                await self.lost.wait()
        self.lose()

    @contextlib.contextmanager
    def within(self, timeout_s: float) -> Iterator[Nats]:
        """Turn any failure of the broker inside into `Unreachable`, at once if it hangs up."""
        with anyio.move_on_after(timeout_s) as scope:
            self.users.add(scope)
            try:
                yield self.nats
            except nats_errors.NoRespondersError:
                raise Unreachable(_NOT_READY) from None
            except (nats_errors.Error, OSError) as error:
                raise Unreachable(f"the broker failed a request: {error}") from None
            finally:
                self.users.discard(scope)
        if scope.cancelled_caught:
            if self.lost.is_set():
                raise Unreachable(_LOST)
            raise _no_answer(timeout_s)


def _no_answer(timeout_s: float) -> Unreachable:
    return Unreachable(f"the broker did not answer in {format_duration(timeout_s)}")


@dataclass(frozen=True)
class Route:
    """Where a link dials, and how it judges and reports what it finds there."""

    urls: Sequence[str]
    authority: str | None = None
    check_greeting: Callable[[Mapping[str, Any]], None] = lambda greeting: None
    """Raises `UnfitServer` if the greeting rules the server out."""
    on_refused: Callable[[str], None] = lambda why: None
    """Is told why, when a server answers but refuses this home's keys, or is itself unfit."""
    first_is_local: bool = False
    """If True, the first server gets time to start, so that this host depends on no other's."""


@dataclass(eq=False)
class Link:
    name: str
    route: Route
    mint: Callable[[], Creds]
    """Returns a fresh credential, for each new connection."""
    timeout_s: float

    def __post_init__(self) -> None:
        self.losses = 0
        """How often the connection was lost, and so the broker may have been restarted."""
        self.on_lost: Callable[[], None] = lambda: None
        self._current: BrokerConnection | None = None
        self._changed = Broadcast()
        self._reads = asyncio.Semaphore(MAX_IN_FLIGHT)
        self._writes = asyncio.Semaphore(MAX_IN_FLIGHT)

    @property
    def connected(self) -> bool:
        return self._current is not None and not self._current.lost.is_set()

    async def next_connection(self, after: BrokerConnection | None = None) -> BrokerConnection:
        while self._current is None or self._current is after or not self.connected:
            await self._changed.next.wait()
        return self._current

    async def connection(self) -> BrokerConnection:
        if self._current is not None and self.connected:
            return self._current
        with anyio.move_on_after(self.timeout_s):
            return await self.next_connection()
        raise Unreachable("not connected to the broker")

    async def room(self) -> int:
        """Return how many bytes a sender that splits its data may put in one message."""
        return (await self.connection()).nats.max_payload - HEADER_ROOM

    async def request(
        self, subject: str, data: bytes = b"", headers: dict[str, str] | None = None
    ) -> Msg:
        connection = await self.connection()
        async with self._writes if headers else self._reads:
            current = self._current or connection
            return await current.request(subject, data, headers, self.timeout_s)

    async def gather(self, subject: str, data: bytes, enough: Callable[[Msg], bool]) -> None:
        """Send a request with many replies, and pass each to `enough` until that returns True."""
        done = anyio.Event()

        async def receive(message: Msg) -> None:
            if not done.is_set() and enough(message):
                done.set()

        with (await self.connection()).within(self.timeout_s) as nats:
            inbox = await nats.subscribe(nats.new_inbox(), cb=receive)
            try:
                await nats.publish(subject, data, inbox.subject)
                await done.wait()
            finally:
                with contextlib.suppress(nats_errors.Error):
                    await inbox.unsubscribe()

    def to(self, url: str, check_greeting: Callable[[Mapping[str, Any]], None]) -> "Link":
        """Return a link with the same rights, to that server alone."""
        return replace(self, route=Route([url], self.route.authority, check_greeting))

    @contextlib.asynccontextmanager
    async def connect_once(self) -> AsyncIterator[BrokerConnection]:
        """Make a connection of the caller's own, to the first server. It is not kept up."""
        try:
            connection = await self._dial(self.route.urls[0], self.mint())
        except (nats_errors.Error, OSError) as error:
            raise Unreachable(f"cannot connect to the broker: {error!r}") from None
        try:
            yield connection
        finally:
            await _close(connection)

    async def run(self, before_dial: Callable[[], None] = lambda: None) -> None:
        """Keep a connection up until cancelled, and then close every connection."""
        async with anyio.create_task_group() as leaving:
            try:
                is_renewal = False
                while True:
                    replaced = self._current
                    renewed, half_life_s = await self._dial_until_connected(before_dial)
                    if is_renewal and not self.connected:
                        self._note_loss()
                    self._current = renewed
                    self._changed.notify()
                    if replaced is not None:
                        linger_s = min(self.timeout_s, half_life_s / 2)
                        start_task(leaving, "close a connection", _phase_out, replaced, linger_s)
                    with anyio.move_on_after(half_life_s) as half_life:
                        await self._current.wait_until_lost()
                        self._note_loss()
                    is_renewal = half_life.cancelled_caught
            finally:
                if self._current is not None:
                    await _close(self._current)

    def _note_loss(self) -> None:
        self.losses += 1
        self.on_lost()
        log.warning("lost the broker", link=self.name)

    async def _dial_until_connected(
        self, before_dial: Callable[[], None]
    ) -> tuple[BrokerConnection, float]:
        """Return a new connection, and half of what is left of its credential's life."""
        began, reported = anyio.current_time(), False
        patient = self.route.first_is_local and self._current is None

        async def dial_each() -> tuple[BrokerConnection, float]:
            nonlocal reported
            before_dial()
            waited_s = anyio.current_time() - began
            for url in self.route.urls[: 1 if patient and waited_s < _LOCAL_START_S else None]:
                creds = self.mint()
                try:
                    return await self._dial(url, creds), (creds.claims()["exp"] - time.time()) / 2
                except (nats_errors.Error, OSError) as error:
                    self._tell_if_refused(url, error)
                    if waited_s > _QUIET_DIALLING_S and not reported:
                        reported, why = True, repr(error)
                        log.warning("cannot connect to the broker", link=self.name, error=why)
            raise Unreachable("no server takes a connection")

        return await retries.RECONNECT.retry(dial_each, on=Unreachable)

    def _tell_if_refused(self, url: str, error: Exception) -> None:
        insecure = ssl.SSLCertVerificationError | nats_errors.SecureConnWantedError
        if isinstance(error, UnfitServer | insecure):
            self.route.on_refused(f"{url}: {getattr(error, 'verify_message', error)}")
        elif denial_in(error) is Denial.CREDENTIAL_REFUSED:
            self.route.on_refused(f"{url}: it does not accept this home's keys")

    def _check_greeting(self, greeting: Mapping[str, Any]) -> None:
        # Our own servers all start with JetStream, so this one has failed and will be restarted.
        if self.route.first_is_local and greeting.get("cluster") and not greeting.get("jetstream"):
            raise nats_errors.Error("the server has turned its store off")
        self.route.check_greeting(greeting)

    async def _dial(self, url: str, creds: Creds) -> BrokerConnection:
        connection = BrokerConnection(CheckingClient(self._check_greeting))
        # With others to turn to, a server that has frozen must not cost the lease.
        several = len(self.route.urls) > 1

        async def closed() -> None:
            connection.lose()

        async def failed(error: Exception) -> None:
            if isinstance(error, OSError | nats_errors.UnexpectedEOF):
                connection.lose()
            else:
                # A denied publish shows only here.
                log.warning("broker error", link=self.name, error=str(error))

        try:
            await connection.nats.connect(
                url,
                tls=tls_for(url, self.route.authority),
                name=f"cotal-manager-{self.name}",
                user_credentials=RawCredentials(creds.render()),
                connect_timeout=min(self.timeout_s, 2) if several else self.timeout_s,  # type: ignore[arg-type]
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                ping_interval=1 if several else _PING_S,
                pending_size=0,
                closed_cb=closed,
                error_cb=failed,
            )
            if connection.lost.is_set() or not connection.nats.is_connected:
                raise nats_errors.ConnectionClosedError
        except BaseException:
            await _close(connection)
            raise
        return connection


async def _phase_out(connection: BrokerConnection, linger_s: float) -> None:
    """Let the requests on a replaced connection finish, then close it."""
    try:
        with anyio.move_on_after(linger_s):
            await connection.lost.wait()
        with contextlib.suppress(Unreachable), connection.within(1) as nats:
            await nats.drain()
    finally:
        await _close(connection)


async def _close(connection: BrokerConnection) -> None:
    connection.lose()
    # Unshielded, `close` in a cancelled scope leaves the socket open.
    with anyio.move_on_after(1, shield=True), contextlib.suppress(nats_errors.Error, OSError):
        await connection.nats.close()
