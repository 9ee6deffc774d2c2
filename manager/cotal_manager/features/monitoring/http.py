"""`/metrics`, `/healthz` and `/readyz`.

They are served from the manager's event loop, not from a thread, so a stuck loop fails them.
"""

import contextlib
import socket
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus

import anyio
from anyio.abc import SocketListener, SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from cotal_manager.concurrency import start_task
from cotal_manager.features.monitoring.metrics import MetricsPage

_MAX_HEAD_BYTES = 16 * 1024
_MAX_CONNECTIONS = 64
_EXCHANGE_S = 10
_HANG_UPS = (anyio.BrokenResourceError, anyio.IncompleteRead, anyio.DelimiterNotFound, OSError)


@dataclass
class HttpServer:
    metrics: MetricsPage
    why_not_ready: Callable[[], str | None]

    async def serve(self, listening: socket.socket) -> None:
        connections = anyio.Semaphore(_MAX_CONNECTIONS)

        async def exchange(stream: SocketStream) -> None:
            try:
                async with stream:
                    with anyio.move_on_after(_EXCHANGE_S), contextlib.suppress(*_HANG_UPS):
                        await self._exchange(stream)
            finally:
                connections.release()

        listener = await SocketListener.from_socket(listening)
        async with listener, anyio.create_task_group() as tasks:
            while True:
                await connections.acquire()
                try:
                    start_task(tasks, "answer an HTTP request", exchange, await listener.accept())
                except _HANG_UPS:
                    connections.release()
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
            return HTTPStatus.OK, await self.metrics.render()
        if path == b"/readyz" and (why := self.why_not_ready()):
            return HTTPStatus.SERVICE_UNAVAILABLE, f"{why}\n".encode()
        if path in (b"/healthz", b"/readyz"):
            return HTTPStatus.OK, b"ok\n"
        return HTTPStatus.NOT_FOUND, b"try /metrics, /healthz or /readyz\n"
