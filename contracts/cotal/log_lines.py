"""Read agents' logs to their ends, cut them into lines that have times, and merge those by time.

One agent's lines always keep their order. A line with no recorded time stays behind the line before
it. The merge waits for every log that has more to read, so what was written before the call is in
exact order. New output is held for a moment, in case an earlier line is on its way from elsewhere.
"""

import codecs
import heapq
import re
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

from cotal import waiting
from cotal.errors import Code, CotalError
from cotal.models.messages import LogChunk, LogsInput, LogTime

if TYPE_CHECKING:
    import asyncio  # Only a merge needs it.

MAX_NAMES = 256
MAX_LINE = 64 * 1024
"""A line that has no end after this many characters is passed on as it is."""
UNFINISHED_LINE_S = 1.0
"""A prompt has no line end, so an unfinished line is passed on after this pause."""

_HOLD_S = 0.3
_ASK_AGAIN_S = 1.0
_MAX_WAITING_LINES = 10_000
_LINE_END = re.compile(r"\r*\n|\r+")
_EPOCH = datetime.fromtimestamp(0, UTC)


class LogLine(NamedTuple):
    name: str
    at: datetime | None
    """This is when the line began, by its host's clock. It is None if no time was recorded."""
    text: str
    """The text has no line end. A carriage return, as in a progress bar, ends a line too."""

    def document(self) -> dict[str, str]:
        if self.at is None:
            return {"name": self.name, "text": self.text}
        at = self.at.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        return {"name": self.name, "at": at, "text": self.text}


def first_request(name: str, lines: int | None, since_ms: int | None, *, timed: bool) -> LogsInput:
    """Ask for the last lines. If `lines` is None, that is 100, or all of those in `since_ms`."""
    return LogsInput(
        name=name,
        lines=100 if lines is None else lines,
        cursor="0:0" if lines is None and since_ms is not None else None,
        since_ms=since_ms,
        timed=timed or None,
    )


def check_count(names: list[str]) -> None:
    if len(names) > MAX_NAMES:
        raise CotalError(Code.TOO_LARGE, f"the limit is {MAX_NAMES} names", "name fewer agents")


async def ask(call: Callable[[LogsInput], Awaitable[LogChunk]], request: LogsInput) -> LogChunk:
    """Send the request. The first release knows no times, so it is asked for the text alone."""
    try:
        return await call(request)
    except CotalError as error:
        untimed = request.model_copy(update={"timed": None, "since_ms": None, "sized": None})
        if error.code != Code.INVALID_INPUT or untimed == request:
            raise
        return await call(untimed)


async def chunks(
    read: Callable[[LogsInput], Awaitable[LogChunk | None]],
    request: LogsInput,
    chunk: LogChunk | None,
    *,
    follow: bool,
) -> AsyncIterator[LogChunk | None]:
    """Yield `chunk`, the answer to `request`, and then the rest of the log. None is no answer.

    Unless `follow` is set, it stops once it has the bytes that the log held at that answer.
    """
    left = chunk.remaining_bytes if chunk else 0
    while True:
        yield chunk
        if not follow and (chunk is None or left <= 0 or not chunk.remaining_bytes):
            return
        if chunk is None:
            await waiting.sleep(_ASK_AGAIN_S)
        else:
            wait = follow and not chunk.remaining_bytes
            onwards = {"cursor": chunk.cursor, "wait": wait, "since_ms": None}
            request = request.model_copy(update=onwards)
        chunk = await read(request)
        left -= len(chunk.data()) if chunk else 0


class _LineCutter:
    def __init__(self, name: str) -> None:
        self._name = name
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held_return = ""
        """A carriage return at the end of a piece may be the first half of a line end."""
        self._text = ""
        self._began_at: datetime | None = None

    @property
    def has_unfinished(self) -> bool:
        return bool(self._text)

    def feed(self, chunk: LogChunk) -> list[LogLine]:
        data, marks, lines = chunk.data(), chunk.times or [LogTime(offset=0)], []
        ends = [*(mark.offset for mark in marks[1:]), len(data)]
        for mark, end in zip(marks, ends, strict=True):
            at = None if mark.at_ms is None else _EPOCH + timedelta(milliseconds=mark.at_ms)
            text = self._held_return + self._decoder.decode(data[mark.offset : end])
            self._held_return = "\r" if text.endswith("\r") else ""
            *ended, rest = _LINE_END.split(text.rstrip("\r"))
            for piece in ended:
                self._extend(piece, at)
                lines.append(self._take())
            self._extend(rest, at)
            if len(self._text) > MAX_LINE:
                lines.append(self._take())
        return lines

    def finish(self) -> list[LogLine]:
        self._held_return = ""
        return [self._take()] if self._text else []

    def _extend(self, text: str, at: datetime | None) -> None:
        if not self._text:
            self._began_at = at
        self._text += text

    def _take(self) -> LogLine:
        line, self._text = LogLine(self._name, self._began_at, self._text), ""
        return line


class _Log:
    """One agent's lines that wait for their turn, and the read of its next chunk."""

    def __init__(
        self, name: str, source: AsyncIterator[LogChunk | None], follow: bool, hold_s: float
    ) -> None:
        self._source = source
        self._follow = follow
        self._hold_s = hold_s
        self._cutter = _LineCutter(name)
        self._order = _EPOCH
        self._due = self._heard_at = 0.0
        self.waiting: deque[tuple[datetime, float, LogLine]] = deque()
        """Each line has the time that it is sorted by, and the moment until which it is held."""
        self.reading: asyncio.Future[LogChunk | None] | None = None
        self.behind = True
        """True if the log has more that is written already."""
        self.ended = False

    @property
    def holds_up_the_rest(self) -> bool:
        return self.behind and not self.waiting

    @property
    def gives_up_line_at(self) -> float | None:
        is_idle = self._cutter.has_unfinished and not self.behind
        return self._heard_at + UNFINISHED_LINE_S if is_idle else None

    def advance(self, now: float) -> None:
        """Take the chunk that has arrived, if any, and ask for the next if there is room."""
        import asyncio

        if self.reading is not None and self.reading.done():
            arrived, self.reading = self.reading, None
            self._receive(arrived, now)
        if self.gives_up_line_at is not None and self.gives_up_line_at <= now:
            self._add(self._cutter.finish())
        if self.reading is None and not self.ended and len(self.waiting) < _MAX_WAITING_LINES:
            self.reading = asyncio.ensure_future(anext(self._source))

    def _receive(self, arrived: "asyncio.Future[LogChunk | None]", now: float) -> None:
        try:
            chunk = arrived.result()
        except StopAsyncIteration:
            self.ended, self.behind = True, False
            self._add(self._cutter.finish())
            return
        if chunk is not None and chunk.base64:
            self._heard_at = now
            if not self.behind:
                self._due = now + self._hold_s
            self._add(self._cutter.feed(chunk))
        self.behind = not self._follow or (chunk is not None and chunk.remaining_bytes > 0)

    def _add(self, lines: list[LogLine]) -> None:
        for line in lines:
            self._order = line.at or self._order
            self.waiting.append((self._order, self._due, line))


async def merged(
    sources: Mapping[str, AsyncIterator[LogChunk | None]], *, follow: bool
) -> AsyncGenerator[list[LogLine], None]:
    """Yield the lines of each agent's `chunks` in the order of their times, several at once."""
    import asyncio

    await waiting.event_loop()
    hold_s = _HOLD_S if len(sources) > 1 else 0
    logs = [_Log(name, source, follow, hold_s) for name, source in sources.items()]
    try:
        while any(log.waiting or not log.ended for log in logs):
            now = time.monotonic()
            for log in logs:
                log.advance(now)
            lines, next_due = _take_due(logs, now)
            if lines:
                yield lines
                continue
            moments = filter(None, (next_due, *(log.gives_up_line_at for log in logs)))
            timeout_s = min((moment - now for moment in moments), default=None)
            if reads := [log.reading for log in logs if log.reading is not None]:
                await asyncio.wait(reads, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
            elif timeout_s is not None:
                await asyncio.sleep(timeout_s)
    finally:
        reads = [log.reading for log in logs if log.reading is not None]
        for read in reads:
            read.cancel()
        await asyncio.gather(*reads, return_exceptions=True)


def _take_due(logs: list[_Log], now: float) -> tuple[list[LogLine], float | None]:
    """Take each line that has been held long enough, and all before it. Say when more is due.

    So a line is never held longer because newer arrivals sort before it, as from a slow clock.
    """
    lines: list[LogLine] = []
    if any(log.holds_up_the_rest for log in logs):
        return lines, None
    heads = sorted((log.waiting[0][0], number) for number, log in enumerate(logs) if log.waiting)
    due = {number for _, number in heads if logs[number].waiting[0][1] <= now}
    while due:
        number = heapq.heappop(heads)[1]
        log = logs[number]
        lines.append(log.waiting.popleft()[2])
        if log.holds_up_the_rest:
            break
        if log.waiting:
            heapq.heappush(heads, (log.waiting[0][0], number))
        if not log.waiting or log.waiting[0][1] > now:
            due.discard(number)
    return lines, min((log.waiting[0][1] for log in logs if log.waiting), default=None)
