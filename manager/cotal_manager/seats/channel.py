"""One connection to the keeper: requests matched to answers, and events as they come.

A request has no task, timer or write of its own. Those of one turn of the event loop go out
together, and one task looks for the ones that are overdue.
"""

import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import anyio
from anyio.abc import ByteStream

from cotal.errors import Code, CotalError, Reason
from cotal.text import format_duration
from cotal_keeper import framing, protocol
from cotal_keeper.protocol import Frame
from cotal_manager.concurrency import Wakeup

SILENCE_S = 3.0

_CATCH_UP_S = 0.1
_REMEMBERED_ANSWERS = 1024


class KeeperSilent(CotalError):
    """The keeper did not answer. What was asked may have been done, or may yet be."""

    def __init__(self, message: str) -> None:
        remedy = "run `cotal status --components`"
        super().__init__(Code.UNREACHABLE, message, remedy, Reason.KEEPER_UNAVAILABLE)


class ConnectionLost(KeeperSilent):
    def __init__(self) -> None:
        super().__init__("the connection to the keeper was lost")


@dataclass(slots=True)
class _Call:
    number: int
    takes_s: float
    on_result: Callable[[Frame], None] | None
    settled: anyio.Event
    due_at: float = 0
    answers_before: int = 0
    """This many answers had come when `due_at` was set."""
    is_given_up: bool = False
    reply: Frame | None = None


class Channel:
    def __init__(self, stream: ByteStream, on_event: Callable[[Frame], None]) -> None:
        self._stream = stream
        self._on_event = on_event
        self._ids = itertools.count(1)
        self._calls: dict[int, _Call] = {}
        self._unsent = bytearray()
        self._sendable = Wakeup()
        self._asked = Wakeup()
        self._answers = 0
        self._last_answered: deque[int] = deque(maxlen=_REMEMBERED_ANSWERS)
        """These are the numbers of the requests, with the latest answer's first."""
        self._closed = False
        self.silent = False
        """True if a request went unanswered, and nothing has been heard since."""

    async def run(self) -> None:
        """Send requests and receive frames, until the connection is lost."""
        try:
            async with self._stream, anyio.create_task_group() as tasks:
                tasks.start_soon(self._send, name="send to the keeper")
                tasks.start_soon(self._watch_for_silence, name="watch the keeper for silence")
                decoder = framing.Decoder(framing.MAX_REPLY_BYTES)
                async for data in self._stream:
                    self.silent = False
                    for frame in decoder.feed(data):
                        self._receive(frame)
                tasks.cancel_scope.cancel()
        except* (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError, framing.BadFrame):
            pass
        finally:
            self._closed = True
            for call in self._calls.values():
                call.settled.set()

    async def ask(
        self, request: Frame, takes_s: float = 0, on_result: Callable[[Frame], None] | None = None
    ) -> Frame:
        """Return the keeper's result for a request, or raise `Refused` or `KeeperSilent`.

        `takes_s` is how long the operation itself may last. `on_result` is called before any
        event that the keeper sent after the result.
        """
        if self._closed:
            raise ConnectionLost
        call = _Call(next(self._ids), takes_s, on_result, anyio.Event())
        self._unsent += framing.encode(request | {"id": call.number})
        self._allow_time(call)
        self._calls[call.number] = call
        self._sendable.set()
        self._asked.set()
        try:
            await call.settled.wait()
        finally:
            del self._calls[call.number]
        if call.reply is not None:
            return protocol.result_of(call.reply)
        if call.is_given_up:
            waited = format_duration(takes_s + SILENCE_S)
            raise KeeperSilent(f"the keeper did not answer `{request['op']}` in {waited}")
        raise ConnectionLost

    def _allow_time(self, call: _Call) -> None:
        call.due_at = anyio.current_time() + call.takes_s + SILENCE_S
        call.answers_before = self._answers

    async def _watch_for_silence(self) -> None:
        while True:
            if not self._calls:
                await self._asked.wait()
            # No request that is yet to be made can be due sooner than this.
            latest = anyio.current_time() + SILENCE_S
            soonest = min([latest, *(call.due_at for call in self._calls.values())])
            await anyio.sleep_until(soonest)
            now = max(soonest, anyio.current_time())
            if overdue := [call for call in self._calls.values() if call.due_at <= now]:
                # If it was this process that stalled, the answers are there, but unread.
                await anyio.sleep(_CATCH_UP_S)
                for call in overdue:
                    self._judge(call)

    def _judge(self, call: _Call) -> None:
        if call.settled.is_set() or call.number not in self._calls:
            return
        # A keeper that is still answering earlier requests is busy, not silent.
        answered_since = itertools.islice(self._last_answered, self._answers - call.answers_before)
        if any(number < call.number for number in answered_since):
            self._allow_time(call)
        else:
            self.silent = self.silent or not call.takes_s
            call.is_given_up = True
            call.settled.set()

    def _receive(self, frame: Frame) -> None:
        if "event" in frame:
            self._on_event(frame)
            return
        self._answers += 1
        self._last_answered.appendleft(frame["id"])
        if call := self._calls.get(frame["id"]):
            call.reply = frame
            if call.on_result is not None and "result" in frame:
                call.on_result(frame["result"])
            call.settled.set()

    async def _send(self) -> None:
        while True:
            await self._sendable.wait()
            data, self._unsent = self._unsent, bytearray()
            await self._stream.send(bytes(data))
