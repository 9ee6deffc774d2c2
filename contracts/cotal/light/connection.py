"""The part of nats-py's client that `Exchange` uses, on a socket that blocks.

It serves one request at a time, never reconnects, and never sends a message again. Its methods are
coroutines only to fit `Exchange`; none of them suspends.
"""

import base64
import contextlib
import json
import os
import socket
import time
from collections import deque
from typing import Any, NamedTuple

from cotal import __version__, waiting
from cotal.access import Access
from cotal.exchange import SILENCE_S

_HEADERS_BEGIN = "NATS/1.0"


class Error(Exception):
    pass


class NoRespondersError(Error):
    pass


class SecureConnWantedError(Error):
    def __str__(self) -> str:
        return "nats: secure connection not available"


class Message(NamedTuple):
    reply: str
    headers: dict[str, str]
    data: bytes


def address_of(url: str) -> tuple[str, int] | None:
    """Return the host and port of a URL such as `nats://HOST:PORT`, or None for any other form."""
    scheme, _, rest = url.partition("://")
    host, _, port = rest.rpartition(":")
    is_bracketed = host.startswith("[") and host.endswith("]")
    name = host[1:-1] if is_bracketed else host
    is_name = all(c.isalnum() or c in ".-_" + ":" * is_bracketed for c in name)
    is_port = port.isdecimal() and 0 < int(port) < 2**16
    if scheme in ("nats", "tls") and url.isascii() and name and is_name and is_port:
        return name.lower(), int(port)
    return None


class Inbox:
    def __init__(self, connection: "Connection", subject: str, id: str) -> None:
        self._connection = connection
        self.subject = subject
        self.id = id
        self.arrived: deque[Message] = deque()

    async def next_msg(self, timeout: float) -> Message:
        deadline = time.monotonic() + timeout
        while not self.arrived:
            self._connection.receive(deadline)
        return self.arrived.popleft()

    async def unsubscribe(self) -> None:
        self._connection.forget(self)


class Connection:
    def __init__(self) -> None:
        self._socket: socket.socket | None = None
        self._received = bytearray()
        self._unsent = b""
        """Changes of subscriptions wait here, to leave with the next message."""
        self._inboxes: dict[str, Inbox] = {}
        self._subscribed = self._pongs = 0
        self._info: dict[str, Any] = {}
        self._inbox_prefix = ""

    def open(self, url: str, access: Access, name: str, timeout_s: float) -> None:
        """Connect and log in. Each step may take `timeout_s`."""
        self._inbox_prefix = access.inbox
        host, port = address_of(url) or ("", 0)
        self._socket = _reach(host, port, timeout_s)
        deadline = time.monotonic() + timeout_s
        while not self._info:
            self.receive(deadline)
        wants_tls = url.startswith("tls://")
        if wants_tls or self._info.get("tls_required"):
            self._start_tls(host, access.authority if wants_tls else None, timeout_s)
        login = {
            "name": name,
            "lang": "python3",
            "version": __version__,
            "protocol": 1,
            "verbose": False,
            "pedantic": False,
            "headers": True,
            "no_responders": True,
        }
        if self._info.get("auth_required") and "nonce" in self._info:
            login |= {"jwt": access.creds.jwt, "sig": _sign(access.creds.seed, self._info["nonce"])}
        self._unsent = f"CONNECT {json.dumps(login)}\r\n".encode()
        self._ping(timeout_s)

    def _start_tls(self, host: str, authority: str | None, timeout_s: float) -> None:
        import ssl

        if not (self._info.get("tls_required") or self._info.get("tls_available")):
            raise SecureConnWantedError
        if self._received:
            raise Error("nats: the server has sent more before TLS than its greeting")
        context = ssl.create_default_context(cadata=authority)
        self._socket = context.wrap_socket(self._ready(timeout_s), server_hostname=host)

    @property
    def max_payload(self) -> int:
        return int(self._info["max_payload"])

    @property
    def is_connected(self) -> bool:
        """Nothing reads the socket between requests, so this looks for a loss in the meantime."""
        if not waiting.is_blocking():
            self._drop()  # nats-py takes over, since this would block the event loop.
        with contextlib.suppress(Error, TimeoutError):
            while True:
                self.receive(deadline=0)
        return self._socket is not None

    def new_inbox(self) -> str:
        return f"{self._inbox_prefix}.{os.urandom(11).hex()}"

    async def subscribe(self, subject: str) -> Inbox:
        self._subscribed += 1
        inbox = Inbox(self, subject, str(self._subscribed))
        self._inboxes[inbox.id] = inbox
        self._unsent += f"SUB {subject} {inbox.id}\r\n".encode()
        return inbox

    def forget(self, inbox: Inbox) -> None:
        """Unsubscribe at once, since a manager looks whether its caller still listens."""
        del self._inboxes[inbox.id]
        self._send(f"UNSUB {inbox.id}\r\n".encode())

    async def publish(
        self, subject: str, payload: bytes, reply: str = "", headers: dict[str, str] | None = None
    ) -> None:
        if len(subject.split()) != 1:
            raise Error("nats: invalid subject")
        head = b""
        line = f"PUB {subject} {reply} {len(payload)}\r\n"
        if headers:
            fields = (f"{key}: {' '.join(value.splitlines())}" for key, value in headers.items())
            head = "\r\n".join([_HEADERS_BEGIN, *fields, "", ""]).encode()
            line = f"HPUB {subject} {reply} {len(head)} {len(head) + len(payload)}\r\n"
        self._send(line.encode() + head + payload + b"\r\n")

    async def request(self, subject: str, timeout: float) -> Message:
        inbox = await self.subscribe(self.new_inbox())
        try:
            await self.publish(subject, b"", inbox.subject)
            reply = await inbox.next_msg(timeout)
        finally:
            with contextlib.suppress(Error):
                await inbox.unsubscribe()
        if reply.headers.get("Status") == "503":
            raise NoRespondersError
        return reply

    async def flush(self, timeout: float) -> None:
        self._ping(timeout)

    async def close(self) -> None:
        self._drop()

    def _ping(self, timeout_s: float) -> None:
        """Wait for the answer to this ping, and to any earlier one that was given up on."""
        deadline = time.monotonic() + timeout_s
        self._pongs += 1
        self._send(b"PING\r\n")
        while self._pongs > 0:
            self.receive(deadline)

    def _ready(self, timeout_s: float) -> socket.socket:
        if self._socket is None:
            raise Error("nats: connection closed")
        self._socket.settimeout(timeout_s)
        return self._socket

    def _drop(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def _send(self, data: bytes) -> None:
        data, self._unsent = self._unsent + data, b""
        try:
            self._ready(SILENCE_S).sendall(data)
        except BaseException as error:
            self._drop()  # Half of a message may have left, so nothing may follow it.
            if isinstance(error, OSError) and not isinstance(error, TimeoutError):
                raise Error("nats: connection closed") from error
            raise

    def receive(self, deadline: float) -> None:
        """Take one operation from the server, or raise `TimeoutError` or `Error`."""
        while not self._take_operation():
            try:
                # With no time at all, a socket raises other errors than `TimeoutError`.
                data = self._ready(max(deadline - time.monotonic(), 1e-6)).recv(256 * 1024)
            except TimeoutError:
                raise
            except OSError:
                data = b""
            if not data:
                self._drop()
                raise Error("nats: connection closed")
            self._received += data

    def _take_operation(self) -> bool:
        """Act on the first operation that has been received. Return False if it is not whole."""
        line_end = self._received.find(b"\r\n")
        if line_end < 0:
            return False
        verb, _, rest = self._received[:line_end].decode(errors="replace").partition(" ")
        try:
            if verb in ("MSG", "HMSG"):
                return self._take_message(line_end + 2, rest.split(), has_headers=verb == "HMSG")
            del self._received[: line_end + 2]
            self._act_on(verb, rest)
        except ValueError:
            self._drop()
            raise Error("nats: this is not the NATS protocol") from None
        return True

    def _act_on(self, verb: str, rest: str) -> None:
        if verb == "INFO":
            self._info = self._info or dict(json.loads(rest))
        elif verb == "PING":
            self._send(b"PONG\r\n")
        elif verb == "PONG":
            self._pongs -= 1
        elif verb == "-ERR":
            if not rest.lower().startswith("'permissions violation"):  # That looks like silence.
                self._drop()
                raise Error(f"nats: {rest}")
        elif verb != "+OK":
            raise ValueError(verb)

    def _take_message(self, start: int, words: list[str], *, has_headers: bool) -> bool:
        _, id, *reply, size = words
        body_at = start + (int(reply.pop()) if has_headers else 0)
        end = start + int(size)
        if len(self._received) < end + 2:
            return False
        headers = _headers(self._received[start:body_at].decode(errors="replace"))
        message = Message("".join(reply), headers, bytes(self._received[body_at:end]))
        del self._received[: end + 2]
        if id in self._inboxes:  # Otherwise it is the late answer to a request that was given up.
            self._inboxes[id].arrived.append(message)
        return True


def _reach(host: str, port: int, timeout_s: float) -> socket.socket:
    """Open a TCP connection. As in nats-py, it is tried twice, and every failure is the same."""
    name: Any = host.encode()  # A text would load the codec for international names.
    for _ in range(2):
        with contextlib.suppress(OSError):
            reached = socket.create_connection((name, port), timeout_s)
            reached.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            return reached
    raise Error("nats: no servers available for connection")


def _headers(text: str) -> dict[str, str]:
    first, *lines = text.split("\r\n")
    fields = (line.partition(":") for line in lines if line)
    headers = {key: value.strip() for key, _, value in fields}
    status = first.removeprefix(_HEADERS_BEGIN).split()
    return headers | {"Status": status[0]} if status else headers


def _sign(seed: str, nonce: str) -> str:
    """Sign the server's nonce. An NKey's seed has two bytes of prefix, the key, and a checksum."""
    from nacl.bindings import crypto_sign, crypto_sign_BYTES, crypto_sign_seed_keypair

    _, secret = crypto_sign_seed_keypair(base64.b32decode(seed + "======")[2:34])
    return base64.b64encode(crypto_sign(nonce.encode(), secret)[:crypto_sign_BYTES]).decode()
