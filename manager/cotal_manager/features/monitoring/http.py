"""`/metrics`, `/healthz` and `/readyz`.

They are served from the manager's event loop, not from a thread, so a stuck loop fails them.
"""

import contextlib
import socket
from collections.abc import Callable
from http import HTTPStatus

import anyio
from anyio.abc import SocketListener, SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from cotal.errors import Code, CotalError
from cotal.models.agents import Agent, State
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.features.monitoring.metrics import Metrics
from cotal_manager.reconcile.reconciler import Reconciler

_MAX_HEAD_BYTES = 16 * 1024
_MAX_CONNECTIONS = 64
_EXCHANGE_S = 10
_LISTING_S = 4
_HANG_UPS = (anyio.BrokenResourceError, anyio.IncompleteRead, anyio.DelimiterNotFound, OSError)


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        raise CotalError(
            Code.FAILED,
            f"cannot serve metrics on {host}, port {port}: {str(error).partition(' (while')[0]}",
            "free the port, or choose another with --metrics-port",
        ) from None


class HttpServer:
    def __init__(
        self,
        metrics: Metrics,
        reconciler: Reconciler,
        queries: AgentQueries,
        not_ready: Callable[[], str | None],
    ) -> None:
        self._metrics = metrics
        self._reconciler = reconciler
        self._queries = queries
        self._not_ready = not_ready

    async def serve(self, listening: socket.socket) -> None:
        places = anyio.Semaphore(_MAX_CONNECTIONS)

        async def exchange(stream: SocketStream) -> None:
            try:
                async with stream:
                    with anyio.move_on_after(_EXCHANGE_S), contextlib.suppress(*_HANG_UPS):
                        await self._exchange(stream)
            finally:
                places.release()

        listener = await SocketListener.from_socket(listening)
        async with listener, anyio.create_task_group() as tasks:
            while True:
                await places.acquire()
                try:
                    tasks.start_soon(exchange, await listener.accept())
                except _HANG_UPS:
                    places.release()
                    await anyio.sleep(0.1)

    async def _exchange(self, stream: SocketStream) -> None:
        head = await BufferedByteReceiveStream(stream).receive_until(b"\r\n\r\n", _MAX_HEAD_BYTES)
        method, _, rest = head.partition(b" ")
        status, body = HTTPStatus.METHOD_NOT_ALLOWED, b"use GET\n"
        if method in (b"GET", b"HEAD"):
            status, body = await self._page(rest.partition(b" ")[0].partition(b"?")[0])
        lines = (
            f"HTTP/1.1 {status.value} {status.phrase}\r\n"
            f"Content-Type: {CONTENT_TYPE_PLAIN_0_0_4}\r\n"
            f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
        )
        await stream.send(lines.encode() + (b"" if method == b"HEAD" else body))

    async def _page(self, path: bytes) -> tuple[HTTPStatus, bytes]:
        if path == b"/metrics":
            return HTTPStatus.OK, self._metrics.render(
                await self._agents(), self._reconciler.reconciliation()
            )
        if path == b"/readyz" and (why := self._not_ready()):
            return HTTPStatus.SERVICE_UNAVAILABLE, f"{why}\n".encode()
        if path in (b"/healthz", b"/readyz"):
            return HTTPStatus.OK, b"ok\n"
        return HTTPStatus.NOT_FOUND, b"try /metrics, /healthz or /readyz\n"

    async def _agents(self) -> list[Agent]:
        if self._reconciler.ports.lease.held:
            with anyio.move_on_after(_LISTING_S), contextlib.suppress(CotalError):
                return await self._queries.own_agents()
        return [
            Agent(name=name, state=State.UNKNOWN) for name in self._reconciler.ports.seats.known
        ]
