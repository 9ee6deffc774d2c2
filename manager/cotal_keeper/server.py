"""Serve the keeper's socket. No client can block the keeper or make it buffer without bound."""

import contextlib
import os
import socket
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cotal_keeper import framing
from cotal_keeper.loop import Loop, guarded
from cotal_keeper.protocol import Frame
from cotal_keeper.standby_link import StandbyLink


class ClientConnection:
    def __init__(self, server: "SocketServer", loop: Loop, connection: socket.socket) -> None:
        self._server = server
        self._loop = loop
        self._socket = connection
        self._decoder = framing.Decoder(framing.MAX_REQUEST_BYTES)
        self._unsent = bytearray()
        self._is_full = False
        self._open = True
        self.epoch: int | None = None
        """A manager's `hello` sets this. Only the newest epoch gets events and changes seats."""
        connection.setblocking(False)
        loop.watch(connection.fileno(), self._ready)

    def send(self, frame: Frame) -> None:
        self.send_encoded(framing.encode(frame))

    def send_encoded(self, frame: bytes) -> None:
        if not self._open:
            return
        if not self._unsent:
            # One write serves the whole turn, and wakes no client until a restart is done.
            self._loop.at_end_of_turn(self.flush)
        self._unsent += frame
        if len(self._unsent) > framing.MAX_REPLY_BYTES:
            self._close()

    def flush(self) -> None:
        if not self._unsent:
            return
        try:
            with contextlib.suppress(BlockingIOError):
                del self._unsent[: self._socket.send(self._unsent)]
        except OSError:
            self._close()
            return
        if self._is_full != bool(self._unsent):
            self._is_full = bool(self._unsent)
            self._loop.watch_writable(self._socket.fileno(), self._is_full)

    def _ready(self) -> None:
        if self._is_full:
            self._loop.at_end_of_turn(self.flush)
        try:
            data = self._socket.recv(65536)
            for frame in self._decoder.feed(data):
                guarded(partial(self._server.on_request, self, frame))
        except BlockingIOError:
            return
        except (OSError, framing.BadFrame):
            data = b""
        if not data:
            self.flush()
            self._close()

    def _close(self) -> None:
        if self._open:
            self._open = False
            self._unsent.clear()
            self._loop.unwatch(self._socket.fileno())
            self._socket.close()
            self._server.clients.discard(self)


class SocketServer:
    def __init__(
        self,
        loop: Loop,
        link: StandbyLink,
        on_request: Callable[[ClientConnection, Frame], None],
    ) -> None:
        self._loop = loop
        self._link = link
        self.on_request = on_request
        self.clients: set[ClientConnection] = set()

    def listen(self, path: Path) -> None:
        """The standby holds the socket too, so that a client can wait through a hand-over.

        The caller holds the keeper's lock, so any other socket at the path is stale.
        """
        if "listener" not in self._link.held or not path.is_socket():
            self._link.hold("listener", _bind(path))
        listener = socket.socket(fileno=os.dup(self._link.claim("listener")[0]))
        listener.setblocking(False)
        self._watch(listener)

    def _watch(self, listener: socket.socket) -> None:
        self._loop.watch(listener.fileno(), partial(self._accept, listener))

    def _accept(self, listener: socket.socket) -> None:
        try:
            self.clients.add(ClientConnection(self, self._loop, listener.accept()[0]))
        except BlockingIOError:
            pass
        except OSError:
            # We are out of descriptors. The listener stays readable, so the loop would spin.
            self._loop.unwatch(listener.fileno())
            self._loop.after(1, partial(self._watch, listener))


def _bind(path: Path) -> int:
    with socket.socket(socket.AF_UNIX) as listener:
        path.unlink(missing_ok=True)
        with framing.short_address(path) as address:
            listener.bind(address)
        os.chmod(path, 0o600)
        listener.listen(128)
        return listener.detach()
