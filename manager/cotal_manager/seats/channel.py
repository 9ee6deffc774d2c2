"""One connection to the keeper: requests matched to answers, and events as they come."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

import anyio
from anyio.abc import ByteStream

from cotal.errors import Code, CotalError, Reason
from cotal.text import format_duration
from cotal_keeper import protocol
from cotal_keeper.protocol import Frame
from cotal_manager.concurrency import Wakeup

SILENCE_S = 3.0

_CATCH_UP_S = 0.1


class KeeperSilent(CotalError):
    """The keeper did not answer. What was asked may have been done, or may yet be."""

    def __init__(self, message: str) -> None:
        remedy = "run `cotal status --components`"
        super().__init__(Code.UNREACHABLE, message, remedy, Reason.KEEPER_UNAVAILABLE)


class ConnectionLost(KeeperSilent):
    def __init__(self) -> None:
        super().__init__("the connection to the keeper was lost")


@dataclass
class _Call:
    on_result: Callable[[Frame], None] | None
    answered: anyio.Event = field(default_factory=anyio.Event)
    reply: Frame | None = None


class Channel:
    def __init__(self, stream: ByteStream, on_event: Callable[[Frame], None]) -> None:
        self._stream = stream
        self._on_event = on_event
        self._ids = itertools.count(1)
        self._calls: dict[int, _Call] = {}
        self._unsent = bytearray()
        self._sendable = Wakeup()
        self._last_answer = 0
        self._closed = False
        self.silent = False
        """True if a request went unanswered, and nothing has been heard since."""

    async def run(self) -> None:
        """Send requests and receive frames, until the connection is lost."""
        try:
            async with self._stream, anyio.create_task_group() as tasks:
                tasks.start_soon(self._send, name="send to the keeper")
                decoder = protocol.Decoder(protocol.MAX_REPLY_BYTES)
                async for data in self._stream:
                    self.silent = False
                    for frame in decoder.feed(data):
                        self._receive(frame)
                tasks.cancel_scope.cancel()
        except* (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError, protocol.BadFrame):
            pass
        finally:
            self._closed = True
            for call in self._calls.values():
                call.answered.set()

    async def ask(
        self, request: Frame, takes_s: float = 0, on_result: Callable[[Frame], None] | None = None
    ) -> Frame:
        """Return the keeper's result for a request, or raise `Refused` or `KeeperSilent`.

        `takes_s` is how long the operation itself may last. `on_result` is called before any
        event that the keeper sent after the result.
        """
        number, call = next(self._ids), _Call(on_result)
        self._calls[number] = call
        self._unsent += protocol.encode(request | {"id": number})
        self._sendable.set()
        try:
            while not self._closed and not call.answered.is_set():
                progress = self._last_answer
                # Wait twice: if it was this process that stalled, the answer is there, but unread.
                for wait_s in (takes_s + SILENCE_S, _CATCH_UP_S):
                    with anyio.move_on_after(wait_s):
                        await call.answered.wait()
                        break
                # A keeper that is still answering earlier requests is busy, not silent.
                if not call.answered.is_set() and not progress < self._last_answer < number:
                    self.silent = self.silent or not takes_s
                    waited = format_duration(takes_s + SILENCE_S)
                    raise KeeperSilent(f"the keeper did not answer `{request['op']}` in {waited}")
        finally:
            del self._calls[number]
        if call.reply is None:
            raise ConnectionLost
        return protocol.result_of(call.reply)

    def _receive(self, frame: Frame) -> None:
        if "event" in frame:
            self._on_event(frame)
            return
        self._last_answer = max(self._last_answer, frame["id"])
        if call := self._calls.get(frame["id"]):
            call.reply = frame
            if call.on_result is not None and "result" in frame:
                call.on_result(frame["result"])
            call.answered.set()

    async def _send(self) -> None:
        while True:
            await self._sendable.wait()
            data, self._unsent = self._unsent, bytearray()
            await self._stream.send(bytes(data))
