"""Read a log as text for a person. What a full-screen program drew goes through an emulator."""

import re
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING

from cotal import log_lines, waiting
from cotal.models.messages import LogChunk, LogsInput, LogSize, LogTime
from cotal.text import format_size
from cotal_cli.display.plain import PlainTextDecoder, without_reordering
from cotal_cli.invocation import warn

if TYPE_CHECKING:
    from cotal_terminal.transcript import Transcript

MAX_DRAWN_BYTES = 8 * 1024 * 1024

_WINDOWS = (256 * 1024, 2 * 1024 * 1024, MAX_DRAWN_BYTES, 2**40)
"""Nothing tells how much output makes enough lines, so ever more of the log's end is tried."""
_STEADY_S = 0.5
_DRAWS = re.compile(rb"\x1b\[(?:[0-9;]*[AFHdf]|\?(?:47|1047|1049)h)")

_Read = Callable[[LogsInput], Awaitable[LogChunk | None]]
_Piece = tuple[str, int | None]
"""Some text, and when it was written."""


class _Converter:
    """Only strips a process's output of control sequences, until it begins to draw."""

    def __init__(self) -> None:
        self._decoder = PlainTextDecoder()
        self._size: LogSize | None = None
        self._transcript: Transcript | None = None
        self._pieces: list[_Piece] = []
        self._ends_in_line = False
        self._is_on_alternate = False
        self.has_drawn = False

    def feed(self, chunk: LogChunk) -> None:
        data, marks = chunk.data(), chunk.times or [LogTime(offset=0)]
        self._is_on_alternate |= bool(chunk.on_alternate_screen)
        known_ms = self._size.at_ms if self._size else -1
        sizes = deque(size for size in chunk.sizes or () if size.at_ms > known_ms)
        for mark, end in zip(marks, [*(m.offset for m in marks[1:]), len(data)], strict=True):
            while sizes and mark.at_ms is not None and sizes[0].at_ms <= mark.at_ms:
                self._change_size(sizes.popleft())
            self._feed(data[mark.offset : end], mark.at_ms)

    def keep_steady(self) -> None:
        if self._transcript is not None:
            self._transcript.keep_steady()

    def finish(self) -> None:
        if self._transcript is not None:
            self._transcript.finish()

    def take(self) -> list[_Piece]:
        self._collect()
        taken, self._pieces = self._pieces, []
        return taken

    def _change_size(self, size: LogSize) -> None:
        before, self._size = self._size, size
        if size.is_start and before is not None:
            self.finish()
            self._collect()
            self._transcript, self._is_on_alternate = None, False
        elif self._transcript is not None:
            self._transcript.resize(size.rows, size.columns, size.at_ms)

    def _feed(self, data: bytes, at_ms: int | None) -> None:
        size = self._size
        if self._transcript is None and size and size.rows and _DRAWS.search(data):
            from cotal_terminal.transcript import Transcript  # Only this pays for the emulator.

            self._transcript = Transcript(size.rows, size.columns, alternate=self._is_on_alternate)
            self.has_drawn = True
            self._decoder = PlainTextDecoder()
            self._add("\n" * self._ends_in_line, at_ms)
        if self._transcript is None:
            self._add(self._decoder.feed(data), at_ms)
        else:
            self._transcript.feed(data, at_ms)

    def _collect(self) -> None:
        for text, at_ms in self._transcript.take() if self._transcript else ():
            self._add(f"{without_reordering(text)}\n", at_ms)

    def _add(self, text: str, at_ms: int | None) -> None:
        if text:
            self._pieces.append((text, at_ms))
            self._ends_in_line = not text.endswith("\n")


async def chunks(
    read_first: _Read, read: _Read, request: LogsInput, lines: int | None, *, follow: bool
) -> AsyncIterator[LogChunk | None]:
    """Return what `log_lines.chunks` would for the request, as text. `lines` is as it was given."""
    request = request.model_copy(update={"timed": True, "sized": True})
    first = await read_first(request)
    most = None if lines is None and request.since_ms is not None else request.lines
    converter = _Converter()
    if first and first.sizes and (end := await _end_of_log(read, request, most)):
        converter, first = end
    elif first is not None:
        converter.feed(first)
        first = _as_chunk(converter.take(), first)
    return _converted(log_lines.chunks(read, request, first, follow=follow), converter, follow)


async def _end_of_log(
    read: _Read, request: LogsInput, most: int | None
) -> tuple[_Converter, LogChunk] | None:
    """Return the text that was asked for as one chunk, and the converter that can go on from it."""
    since_ms = None if request.since_ms is None else time.time() * 1000 - request.since_ms
    for window in _WINDOWS:
        converter, last, size = _Converter(), None, 0
        whole = request.model_copy(update={"cursor": None, "since_ms": None, "last_bytes": window})
        async for chunk in log_lines.chunks(read, whole, await read(whole), follow=False):
            if chunk is None:
                return None
            converter.feed(chunk)
            last, size = chunk, size + len(chunk.data())
        converter.finish()
        pieces = converter.take()
        wanted, are_all = _last(pieces, most, since_ms)
        if size < window or not are_all:
            break
        if converter.has_drawn and window >= MAX_DRAWN_BYTES:
            warn(f"{request.name}: only the last {format_size(window)} were turned into text")
            break
    if last is None:
        return None
    return (converter, _as_chunk(wanted, last).model_copy(update={"remaining_bytes": 0}))


def _last(
    pieces: list[_Piece], most: int | None, since_ms: float | None
) -> tuple[list[_Piece], bool]:
    """Return the last lines, but none older than `since_ms`, and whether none was left out."""
    lines: list[list[_Piece]] = [[]]
    for text, at_ms in pieces:
        for part in text.splitlines(keepends=True):
            lines[-1].append((part, at_ms))
            if part.endswith("\n"):
                lines.append([])
    kept = [line for line in lines if line and not _is_older(line[-1][1], since_ms)]
    kept = kept if most is None else kept[max(0, len(kept) - most) :]
    return [piece for line in kept for piece in line], len(kept) == sum(map(bool, lines))


def _is_older(at_ms: int | None, since_ms: float | None) -> bool:
    return at_ms is not None and since_ms is not None and at_ms < since_ms


async def _converted(
    source: AsyncIterator[LogChunk | None], converter: _Converter, follow: bool
) -> AsyncIterator[LogChunk | None]:
    """Yield the first chunk, which is text already, and then the text of the others."""
    last = await anext(source)
    yield last
    if follow or (last is not None and last.remaining_bytes):
        import asyncio

        await waiting.event_loop()
        coming, due = asyncio.ensure_future(anext(source, False)), time.monotonic() + _STEADY_S
        try:
            while True:
                await asyncio.wait([coming], timeout=_STEADY_S if converter.has_drawn else None)
                if coming.done():
                    if (chunk := coming.result()) is False:
                        break
                    coming = asyncio.ensure_future(anext(source, False))
                    if not isinstance(chunk, LogChunk):
                        yield None
                        continue
                    converter.feed(last := chunk)
                if time.monotonic() >= due:
                    converter.keep_steady()
                    due = time.monotonic() + _STEADY_S
                if last is not None:
                    yield _as_chunk(converter.take(), last)
        finally:
            coming.cancel()
    converter.finish()
    if last is not None and (pieces := converter.take()):
        yield _as_chunk(pieces, last)


def _as_chunk(pieces: list[_Piece], source: LogChunk) -> LogChunk:
    data, times = bytearray(), []
    for text, at_ms in pieces:
        times.append((len(data), at_ms))
        data += text.encode()
    return LogChunk.of(bytes(data), source.cursor, source.remaining_bytes, False, times)
