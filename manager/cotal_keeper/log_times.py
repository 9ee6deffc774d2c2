"""When each piece of a log was written, in an index beside it. The log's own bytes hold no time.

An index names one log file by its identity, and lists spans of that file in order. A span has the
time at which the keeper read it, and a checksum of its first bytes. When the log is another file,
has been truncated, or has filled its index, the indexes rotate and a new one begins.

Why no time is invented:

- A span has an end, so bytes that something else appended, or whose span could not be written,
  have no time.
- A span counts only while the file has its identity and its first bytes, so a log that was moved,
  replaced or rewritten takes no other output's times.
- A span is written before its bytes, so a reader never finds bytes whose time is still to come. If
  the bytes then fail to arrive, through a kill or a full disk, the next write cuts the span back.

No file is held open, and a new keeper has nothing to take over: it begins a new span.
"""

import binascii
import bisect
import contextlib
import os
import struct
import time
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

MAX_SPANS = 200_000
INDEXES = 3
RESOLUTION_MS = 5
"""Output that comes within this time of a span's start extends that span."""

_MAGIC = b"cotal times1"
_HEADER = struct.Struct("<12sQ")
_SPAN = struct.Struct("<IIqI")
_OFFSET = struct.Struct("<I")
_MAX_OFFSET = 2**32 - 1
_SAMPLE_BYTES = 64
_SPANS_PER_READ = 4096
_PROOFS = 2
"""The last span may be one whose bytes never arrived, so the one before it is tried too."""

Mark = tuple[int, int | None]
"""An offset, and the time in ms of the bytes from there to the next mark. None means unknown."""


class _Span(NamedTuple):
    start: int
    end: int
    at_ms: int
    check: int


def _check_of(sample: bytes) -> int:
    """Return a checksum whose lowest byte is the sample's length."""
    return binascii.crc32(sample) & ~0xFF | len(sample)


def paths(log: Path) -> list[Path]:
    """Return a log's indexes, newest first. They are hidden, so `logs/*` matches only text."""
    return [log.with_name(f".{log.stem}.times{f'.{n}' if n else ''}") for n in range(INDEXES)]


class _Index:
    """One open index. A span that is only partly written does not count."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._count = max(0, (os.lseek(fd, 0, os.SEEK_END) - _HEADER.size) // _SPAN.size)
        header = os.pread(fd, _HEADER.size, 0).ljust(_HEADER.size)
        magic, identity = _HEADER.unpack(header)
        self.identity: int | None = identity if magic == _MAGIC else None

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> _Span:
        data = os.pread(self.fd, _SPAN.size, _position(number % self._count))
        return _Span(*_SPAN.unpack(data.ljust(_SPAN.size, b"\0")))

    def spans_from(self, number: int) -> Iterator[tuple[int, int, int, int]]:
        for first in range(number, self._count, _SPANS_PER_READ):
            data = os.pread(self.fd, _SPANS_PER_READ * _SPAN.size, _position(first))
            yield from _SPAN.iter_unpack(data[: len(data) - len(data) % _SPAN.size])


def _position(number: int) -> int:
    return _HEADER.size + number * _SPAN.size


class TimeRecorder:
    def __init__(self, log: Path) -> None:
        self._log = log
        self._number = self._began_ms = 0
        self._end: int | None = None
        """These three describe the span that was last written, which `extend` can lengthen."""

    def extend(self, offset: int, length: int) -> bool:
        """Lengthen the last span, if it is recent and ends at `offset`. A flood goes this way."""
        age_ms, end = time.time_ns() // 1_000_000 - self._began_ms, offset + length
        if offset != self._end or not 0 <= age_ms < RESOLUTION_MS or end > _MAX_OFFSET:
            return False
        try:
            fd = os.open(self._paths[0], os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.pwrite(fd, _OFFSET.pack(end), _position(self._number) + _OFFSET.size)
            finally:
                os.close(fd)
        except OSError:
            return False
        self._end = end
        return True

    def record(self, identity: int, offset: int, data: bytes) -> None:
        """Note that `data` is about to be written at `offset`. A failure costs only the time."""
        self._end, end = None, offset + len(data)
        if not data or end > _MAX_OFFSET:
            return
        span = _Span(offset, end, time.time_ns() // 1_000_000, _check_of(data[:_SAMPLE_BYTES]))
        with contextlib.suppress(OSError):
            if not self._add(identity, span):
                self._rotate()
                self._add(identity, span)

    @cached_property
    def _paths(self) -> list[str]:
        return [str(path) for path in paths(self._log)]

    def _add(self, identity: int, span: _Span) -> bool:
        """Add the span to the newest index, or return False if it needs a new one."""
        fd = os.open(self._paths[0], os.O_RDWR | os.O_CREAT | os.O_NONBLOCK, 0o600)
        try:
            index = _Index(fd)
            number, last = len(index), index[-1] if index else None
            if last is None:
                os.pwrite(fd, _HEADER.pack(_MAGIC, identity), 0)
            elif index.identity != identity or span.start < last.start:
                return False
            elif span.start == last.start:
                number -= 1
            elif span.start < last.end:
                _put(fd, number - 1, last._replace(end=span.start))
            if number >= MAX_SPANS:
                return False
            _put(fd, number, span)
            self._number, self._began_ms, self._end = number, span.at_ms, span.end
            return True
        finally:
            os.close(fd)

    def _rotate(self) -> None:
        for newer, older in reversed(list(pairwise(self._paths))):
            with contextlib.suppress(FileNotFoundError):
                os.replace(newer, older)


def _put(fd: int, number: int, span: _Span) -> None:
    os.pwrite(fd, _SPAN.pack(*span), _position(number))


@contextlib.contextmanager
def opened(log: Path) -> Iterator[list[_Index]]:
    """Yield a log's indexes, newest first. Open them after the log, so that they lack nothing."""
    with contextlib.ExitStack() as stack:
        found: dict[int, _Index] = {}
        for path in paths(log):
            with contextlib.suppress(OSError):
                fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
                stack.callback(os.close, fd)
                found.setdefault(os.fstat(fd).st_ino, _Index(fd))
        yield [index for index in found.values() if index]


class FileTimes:
    """The times of one open log file."""

    def __init__(self, fd: int, identity: int, indexes: list[_Index]) -> None:
        self._fd = fd
        self._indexes: list[_Index] = []
        """These are the file's own, oldest first."""
        for index in indexes:
            if index.identity == identity:
                if self._indexes and index[-1].end > self._indexes[0][0].start:
                    break  # It is from before a truncation.
                self._indexes.insert(0, index)

    def marks(self, offset: int, length: int) -> list[Mark]:
        """Return the times of these bytes, with offsets that count from the first of them."""
        marks: list[Mark] = []
        covered = 0
        for start, end, at_ms, check in self._spans_after(offset):
            if start >= offset + length:
                break
            if max(start, offset) - offset >= covered and self._is_there(start, check):
                if start - offset > covered:
                    marks.append((covered, None))
                marks.append((max(0, start - offset), at_ms))
                covered = end - offset
        return [*marks, (covered, None)] if covered < length else marks

    def older_than(self, moment_ms: int) -> tuple[int, bool]:
        """Return how many bytes are proved older than the moment, and whether newer ones follow.

        Bytes without a time are proved older only by an older span that comes after them.
        """
        older: deque[tuple[int, int, int, int]] = deque(maxlen=_PROOFS)
        has_newer = False
        for span in self._spans_after(0):
            if span[2] >= moment_ms:
                has_newer = True
                break
            older.append(span)
        proved = (end for start, end, _, check in reversed(older) if self._is_there(start, check))
        return next(proved, 0), has_newer

    def _spans_after(self, offset: int) -> Iterator[tuple[int, int, int, int]]:
        for index in self._indexes:
            yield from index.spans_from(bisect.bisect(index, offset, key=lambda span: span.end))

    def _is_there(self, start: int, check: int) -> bool:
        return check != 0 and _check_of(os.pread(self._fd, check & 0xFF, start)) == check
