"""The keeper's socket. No peer can block the keeper or make it buffer without bound."""

import contextlib
import os
import socket
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cotal_keeper import protocol
from cotal_keeper.loop import Loop, guarded
from cotal_keeper.protocol import Frame


class Peer:
    def __init__(self, server: "Server", loop: Loop, connection: socket.socket) -> None:
        self._server = server
        self._loop = loop
        self._socket = connection
        self._decoder = protocol.Decoder(protocol.MAX_REQUEST_BYTES)
        self._unsent = bytearray()
        self._open = True
        self.epoch: int | None = None
        """Set by a manager's hello. Only such a peer gets events and may change seats."""
        connection.setblocking(False)
        loop.watch(connection.fileno(), self._ready)

    def send(self, frame: Frame) -> None:
        if not self._open:
            return
        if not self._unsent:
            self._loop.after(0, self.flush)
        self._unsent += protocol.encode(frame)
        if len(self._unsent) > protocol.MAX_REPLY_BYTES:
            self._close()

    def flush(self) -> None:
        if not self._unsent:
            return
        try:
            with contextlib.suppress(BlockingIOError):
                del self._unsent[: self._socket.send(self._unsent)]
        except OSError:
            self._close()
        else:
            self._loop.watch_writable(self._socket.fileno(), bool(self._unsent))

    def _ready(self) -> None:
        self.flush()
        try:
            data = self._socket.recv(65536)
            for frame in self._decoder.feed(data):
                guarded(partial(self._server.on_request, self, frame))
        except BlockingIOError:
            return
        except (OSError, protocol.BadFrame):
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
            self._server.peers.discard(self)


class Server:
    def __init__(self, loop: Loop, path: Path, on_request: Callable[[Peer, Frame], None]) -> None:
        """The caller holds the keeper's lock, so a socket that is already there is a dead one's."""
        self._loop = loop
        self.on_request = on_request
        self.peers: set[Peer] = set()
        self._listener = socket.socket(socket.AF_UNIX)
        path.unlink(missing_ok=True)
        with protocol.short_address(path) as address:
            self._listener.bind(address)
        os.chmod(path, 0o600)
        self._listener.listen(128)
        self._listener.setblocking(False)
        self._listen()

    def _listen(self) -> None:
        self._loop.watch(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            self.peers.add(Peer(self, self._loop, self._listener.accept()[0]))
        except BlockingIOError:
            pass
        except OSError:
            # Out of descriptors. The listener stays readable, and would make the loop spin.
            self._loop.unwatch(self._listener.fileno())
            self._loop.after(1, self._listen)
