"""The files in which nats-server 2.9 keeps a stream, and how to mend a torn one, without I/O.

A block is a run of records: length, sequence, time, the subject's length, the subject, any
headers, the data, and a checksum. The server finds a record by counting from the first, so the
sequences in a block must have no gap. A deleted record stays, or leaves an empty one in its place.
The block's index says which are deleted. Without an index, the server works that out anew.

When 2.9.10 meets a torn record, it cuts the record off but counts its sequence as used. The next
write then leaves a gap, and nothing after the gap can be read. An index that is ahead of its block
does similar harm, since it marks as deleted sequences that will be given out again.
"""

import hashlib
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from cotal_manager.store import highwayhash

_HEADER = struct.Struct("<IQqH")
_CHECKSUM_BYTES = 8
_EMPTY_RECORD_BYTES = _HEADER.size + _CHECKSUM_BYTES
_HAS_HEADERS = 1 << 31
_ERASED = 1 << 63
_TOMBSTONE = 1 << 62
"""Only 2.10 and later write one, and their blocks may have gaps."""
_MAX_GAP = 1 << 20
_INDEX_MAGIC = b"\x16\x01"
_NOT_ZERO = re.compile(rb"[^\0]")


class BlockIndex(NamedTuple):
    first: int
    last: int
    deleted: frozenset[int]
    """The deleted sequences after `first`. All those before it are deleted too."""
    is_empty: bool
    is_torn: bool


class _Record(NamedTuple):
    start: int
    end: int
    sequence: int
    flags: int


def read_index(data: bytes) -> BlockIndex | None:
    """Return None for an index that the server would discard by itself."""
    if not data.startswith(_INDEX_MAGIC):
        return None
    rest = iter(data[len(_INDEX_MAGIC) :])
    try:
        messages, _, first, _, last, _, count = [_number(rest) for _ in range(7)]
        for _ in range(_CHECKSUM_BYTES):
            next(rest)
    except StopIteration:
        return None
    first, last, offsets = first & ~_ERASED, last & ~_ERASED, set()
    if messages != last - first + 1 - count:
        return None
    try:
        for _ in range(count):
            offsets.add(_number(rest))
    except StopIteration:
        offsets.add(0)
    deleted = frozenset(first + offset for offset in offsets - {0})
    return BlockIndex(first, last, deleted, is_empty=messages == 0, is_torn=0 in offsets)


def _number(data: Iterator[int]) -> int:
    value = shift = 0
    while (byte := next(data)) & 0x80:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
    return value | byte << shift


class Block:
    def __init__(self, stream: str, number: int, data: bytes, index: BlockIndex | None) -> None:
        self._key = hashlib.sha256(f"{stream}-{number}".encode()).digest()
        self._data = data
        self._index = index

    def mended(self, *, is_newest: bool) -> bytes | None:
        """Return the block with every readable record and no gap, or None if it needs no repair.

        The result is meant to be used with no index. In the newest block, deleted records come
        back, because the one that replaced them may be lost. In an older one they stay deleted,
        because the one that replaced them may have been deleted too.
        """
        if self._looks_whole():
            return None
        records = list(self._readable_records())
        if any(record.flags & _TOMBSTONE for record in records):
            return None
        if self._join(records) == self._data and self._fits_index(records[-1] if records else None):
            return None
        if not is_newest and (index := self._index) is not None:
            records = [
                record
                for record in records
                if record.sequence >= index.first and record.sequence not in index.deleted
            ]
        return self._join(records)

    def has_hole(self, *, is_newest: bool) -> bool:
        """Return True if a record is lost that was not among the last ones of the whole stream."""
        end, last = 0, None
        for record in self._readable_records():
            if record.start != end:
                return True
            end, last = record.end, record
        if is_newest:
            return False
        is_short = self._index is not None and self._index.last > (last.sequence if last else 0)
        return is_short or end != len(self._data)

    def _looks_whole(self) -> bool:
        """Check for what a power cut leaves, zeros or a short file, using just one checksum."""
        last, offset = None, 0
        while offset < len(self._data):
            record = self._record_at(offset)
            if record is None or (last is not None and record.sequence != last.sequence + 1):
                return False
            if self._data.find(bytes(8), record.start + _HEADER.size, record.end) >= 0:
                return False
            last, offset = record, record.end
        return (last is None or self._is_intact(last)) and self._fits_index(last)

    def _fits_index(self, last: _Record | None) -> bool:
        if self._index is None:
            return True
        if last is None:
            return self._index.is_empty
        return self._index.last <= last.sequence and not self._index.is_torn

    def _readable_records(self) -> Iterator[_Record]:
        """Yield each intact record, even after a hole: pages reach the disk in any order."""
        previous, offset = None, 0
        while offset < len(self._data):
            record = self._record_at(offset)
            if record is not None and _follows(record, previous) and self._is_intact(record):
                yield record
                previous, offset = record, record.end
            elif (found := _NOT_ZERO.search(self._data, offset + 1)) is None:
                return
            else:
                # A record's length may begin with up to three zeros.
                offset = max(offset + 1, found.start() - 3)

    def _record_at(self, offset: int) -> _Record | None:
        if offset + _EMPTY_RECORD_BYTES > len(self._data):
            return None
        length, sequence, _, subject_length = _HEADER.unpack_from(self._data, offset)
        end = offset + (length & ~_HAS_HEADERS)
        if not offset + _EMPTY_RECORD_BYTES + subject_length <= end <= len(self._data):
            return None
        flags = sequence & (_ERASED | _TOMBSTONE)
        return _Record(offset, end, sequence ^ flags, flags)

    def _is_intact(self, record: _Record) -> bool:
        data = self._data[record.start : record.end]
        length, _, _, subject_length = _HEADER.unpack_from(data)
        subject_end = _HEADER.size + subject_length
        # No length is part of what is summed, and the headers have one of four bytes.
        rest = data[subject_end + (4 if length & _HAS_HEADERS else 0) : -_CHECKSUM_BYTES]
        summed = data[4:20] + data[_HEADER.size : subject_end] + rest
        return highwayhash.digest(self._key, summed) == data[-_CHECKSUM_BYTES:]

    def _join(self, records: list[_Record]) -> bytes:
        parts: list[bytes] = []
        expected = 0
        for record in records:
            if parts:
                parts += map(self._empty_record, range(expected, record.sequence))
            if parts or not record.flags & _ERASED:
                parts.append(self._data[record.start : record.end])
            expected = record.sequence + 1
        return b"".join(parts)

    def _empty_record(self, sequence: int) -> bytes:
        header = _HEADER.pack(_EMPTY_RECORD_BYTES, sequence | _ERASED, 0, 0)
        return header + highwayhash.digest(self._key, header[4:20])


def _follows(record: _Record, previous: _Record | None) -> bool:
    if previous is None or record.flags & _TOMBSTONE:
        return True
    return 0 < record.sequence - previous.sequence <= _MAX_GAP
