"""A proxy on loopback between manager and broker that delays, swallows and reorders messages."""

import asyncio
import contextlib
import socket
import threading
from dataclasses import dataclass, field

from cotal_manager.setup.invitation import read_invitation

_WITH_PAYLOAD = (b"PUB", b"HPUB", b"MSG", b"HMSG")


@dataclass
class Fault:
    """A fault that strikes the first write whose subject and bytes contain the given parts."""

    subject: bytes
    content: bytes
    kind: str
    struck: threading.Event = field(default_factory=threading.Event)
    held: bytes = b""
    upstream: asyncio.StreamWriter | None = None


class Proxy:
    def __init__(self, site):
        """Start the proxy, and point the site's next manager at it."""
        self._site = site
        self.delay_s = 0.0
        """The proxy adds this delay to each round trip."""
        self.black_hole = False
        self.pushes = 0
        self._swallowed = []
        self._faults = []
        self._awaited = {}
        """Maps a reply subject to a future of the answer, and whether the manager gets it too."""
        server = site.run(asyncio.start_server(self._connection, "127.0.0.1", 0, limit=1 << 20))
        site.servers.append(server)
        site.configure(broker_url=f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}")

    def drop_acknowledgement(self, subject, content=""):
        """Let the next matching write land, and lose its answer."""
        return self._add(subject, content, "drop-acknowledgement")

    def hold_write(self, subject, content=""):
        """Hold the next matching write until `deliver`, while later ones pass."""
        return self._add(subject, content, "hold")

    @contextlib.contextmanager
    def swallowing(self, subject):
        """Drop every request whose subject contains `subject`."""
        self._swallowed.append(subject.encode())
        try:
            yield
        finally:
            self._swallowed.remove(subject.encode())

    def notice(self, subject):
        """Return a fault that changes nothing, and only tells when the manager uses the subject."""
        return self._add(subject, "", "notice")

    def deliver(self, fault, answer_manager=False):
        """Pass a held write on to the broker, and return the broker's answer."""

        async def deliver():
            answered = asyncio.Future()
            self._awaited[fault.held.split()[2]] = (answered, answer_manager)
            fault.upstream.write(fault.held)
            return await answered

        return self._site.run(deliver())

    def _add(self, subject, content, kind):
        self._faults.append(Fault(subject.encode(), content.encode(), kind))
        return self._faults[-1]

    def _broker_url(self):
        """A home that is redeeming its invitation has no identity yet."""
        if identity := self._site.home.identity():
            return identity.url
        return read_invitation(self._site.folder / self._site.env["COTAL_JOIN"]).network.urls[0]

    async def _connection(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            port = int(self._broker_url().rpartition(":")[2])
            upstream = await asyncio.open_connection(
                "127.0.0.1", port, limit=1 << 20, family=socket.AF_INET
            )
            with contextlib.closing(upstream[1]):
                pumps = [
                    asyncio.create_task(self._pump(reader, upstream[1], self._pass_up)),
                    asyncio.create_task(self._pump(upstream[0], writer, self._pass_down)),
                ]
                await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
                for pump in pumps:
                    pump.cancel()

    async def _pump(self, reader, writer, passes):
        loop, due = asyncio.get_running_loop(), 0.0
        with contextlib.suppress(OSError, asyncio.IncompleteReadError):
            while frame := await reader.readline():
                words = frame.split()
                if words[0] in _WITH_PAYLOAD:
                    frame += await reader.readexactly(int(words[-1]) + 2)
                if not self.black_hole and passes(words, frame, writer):
                    # Strictly rising, so that the loop's timers keep the frames in order.
                    due = max(due + 1e-6, loop.time() + self.delay_s / 2)
                    loop.call_at(due, _write, writer, frame)
        await asyncio.sleep(due - loop.time() + 1e-3)

    def _pass_up(self, words, frame, upstream):
        self.pushes += frame.startswith(b"PUB $SYS.REQ.CLAIMS.UPDATE ")
        if words[0] in _WITH_PAYLOAD and any(part in words[1] for part in self._swallowed):
            return False
        for fault in self._faults if words[0] in (*_WITH_PAYLOAD, b"SUB") else ():
            if fault.subject in words[1] and fault.content in frame:
                self._faults.remove(fault)
                fault.held, fault.upstream = frame, upstream
                fault.struck.set()
                if fault.kind == "drop-acknowledgement":
                    self._awaited[words[2]] = (asyncio.Future(), False)
                return fault.kind != "hold"
        return True

    def _pass_down(self, words, frame, _):
        if words[0] not in _WITH_PAYLOAD or words[1] not in self._awaited:
            return True
        answered, passes = self._awaited.pop(words[1])
        answered.set_result(frame)
        return passes


def _write(writer, frame):
    if not writer.is_closing():
        writer.write(frame)
