"""One try of an `http` probe, or of a `tcp` probe on one of the agent's own `sockets`.

The keeper's socket takes every connection, whether or not the agent works, and replicas share it.
So there a connection counts only once the agent has accepted it. One that another replica has
accepted is dropped, and made again. Otherwise an old replica would vouch for its broken successor.
"""

import contextlib
import errno
import os
import random
import re
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from cotal.addresses import Endpoint
from cotal.text import format_duration
from cotal_keeper import peer_sockets, procfs
from cotal_keeper.hook_process import OnResult
from cotal_keeper.loop import Loop, Timer

_FIRST_LOOK_S = 0.002
_MAX_PAUSE_S = 0.1
_RESCAN_S = 0.5
_MAX_HEAD_BYTES = 16384
_STATUS = re.compile(rb"(?>HTTP/1\.\d 1\d\d.*?\r?\n\r?\n)*HTTP/1\.\d ([2-9]\d\d)", re.DOTALL)
"""This skips interim responses, such as 103 Early Hints. It must not backtrack into them."""


class OwnSocket(NamedTuple):
    mark: int
    """The agent's processes have this mark."""
    count_replicas: Callable[[], int]


class ConnectionProbe:
    def __init__(
        self,
        loop: Loop,
        endpoint: Endpoint,
        request: bytes,
        own: OwnSocket | None,
        on_result: OnResult,
    ) -> None:
        """`own` is None unless the endpoint is one of the agent's `sockets`."""
        self._loop = loop
        self._endpoint = endpoint
        self._request = request
        self._own = own
        self._pids: list[int] = []
        self._rescan_at = 0.0
        self._on_result = on_result
        self._socket: socket.socket | None = None
        self._next: Timer | None = None
        self._deadline: Timer | None = None
        self._head = b""
        self.outrun = False
        """True while every connection has gone to another replica, which proves nothing."""

    def start(self, timeout_s: float) -> None:
        self._deadline = self._loop.after(timeout_s, partial(self._time_out, timeout_s))
        self._step(self._connect)

    def cancel(self) -> None:
        self._hang_up()
        for timer in filter(None, (self._next, self._deadline)):
            timer.cancel()

    def _time_out(self, timeout_s: float) -> None:
        what = "reached only other replicas" if self.outrun else "got no answer"
        self._end(f"{what} in {format_duration(timeout_s)}")

    def _step(self, step: Callable[[], None]) -> None:
        try:
            step()
        except BlockingIOError:
            pass
        except ConnectionRefusedError:
            self._end(f"found port {self._endpoint.port} closed")
        except OSError as error:
            self._end(f"failed: {error.strerror}")

    def _step_after(self, delay_s: float, step: Callable[[], None]) -> None:
        self._next = self._loop.after(delay_s, partial(self._step, step))

    def _connect(self) -> None:
        self._socket = client = socket.socket(peer_sockets.family_of(self._endpoint.host))
        client.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            client.connect(self._endpoint)
        self._loop.watch(client.fileno(), partial(self._step, partial(self._connected, client)))
        self._loop.watch_writable(client.fileno(), True)

    def _connected(self, client: socket.socket) -> None:
        self._loop.unwatch(client.fileno())
        number = client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        # With no listener, a socket that is given this very port connects to itself.
        if not number and client.getpeername() == client.getsockname():
            number = errno.ECONNREFUSED
        if number:
            raise OSError(number, os.strerror(number))
        self._await_accept(client, _FIRST_LOOK_S)

    def _await_accept(self, client: socket.socket, pause_s: float) -> None:
        own = self._own
        inode = None if own is None else peer_sockets.server_end(client)
        if inode == 0:
            again = partial(self._await_accept, client, min(2 * pause_s, _MAX_PAUSE_S))
            self._step_after(pause_s, again)
        elif own is None or inode is None or self._is_own(own, inode):
            self._ask(client)
        elif any(map(peer_sockets.is_hidden, self._pids)):
            self.outrun = True
            self._end("cannot tell which replica answers, unless the keeper has CAP_SYS_PTRACE")
        else:
            self.outrun = True
            self._hang_up()
            # At this pace, each of the others is disturbed about ten times a second.
            self._step_after(
                random.uniform(0, 2 * _MAX_PAUSE_S / own.count_replicas()), self._connect
            )

    def _is_own(self, own: OwnSocket, inode: int) -> bool:
        if own.count_replicas() <= 1:
            return True
        if time.monotonic() >= self._rescan_at:
            self._pids = procfs.pids_with({own.mark})
            self._rescan_at = time.monotonic() + _RESCAN_S
        return inode in peer_sockets.held_by(self._pids)

    def _ask(self, client: socket.socket) -> None:
        self.outrun = False
        if not self._request:
            self._end(None)
            return
        client.sendall(self._request)
        self._loop.watch(client.fileno(), partial(self._step, partial(self._read, client)))

    def _read(self, client: socket.socket) -> None:
        """Read the whole answer if it is short, so that the server logs no broken connection."""
        data = b""
        with contextlib.suppress(ConnectionResetError):
            data = client.recv(_MAX_HEAD_BYTES)
        self._head += data
        found = _STATUS.match(self._head)
        if found is not None:
            status = int(found[1])
            failure = None if status < 400 else f"got HTTP status {status}"
            if not data or len(self._head) >= _MAX_HEAD_BYTES:
                self._end(failure)
            elif _STATUS.match(self._head[: -len(data)]) is None:
                self._step_after(_MAX_PAUSE_S, partial(self._end, failure))
        elif not data or len(self._head) >= _MAX_HEAD_BYTES:
            self._end("got an answer that is not HTTP" if self._head else "was hung up on")

    def _hang_up(self) -> None:
        if self._socket is not None:
            self._loop.unwatch(self._socket.fileno())
            self._socket.close()
            self._socket = None

    def _end(self, failure: str | None) -> None:
        self.cancel()
        self._on_result(failure)
