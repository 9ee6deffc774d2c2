"""Listing the subjects of a stream with their values, whole even under concurrent writes.

Stream info says which subjects there are. Their values come from the last scan and what has been
written since or, if that is too much, from a consumer. Whatever is still missing is read singly.
Consumers are the exception because 2.9 keeps some memory for each one that it has ever had.
"""

import contextlib
import json
import secrets
from typing import NamedTuple

import anyio
from nats.aio.msg import Msg

from cotal_manager.bus import Unreachable
from cotal_manager.store.stream import DELETED_HEADER, ApiError, Stream
from cotal_manager.together import side_by_side

Values = dict[str, bytes | None]

_BATCH = 256
_CATCH_UP_S = 0.25
_MAX_CATCH_UP_WRITES = 2000
_NS = 1_000_000_000


class _Scan(NamedTuple):
    lineage: tuple[str, int]
    """It changes if the stream may have been replaced or rolled back."""
    sequence: int
    """The values are no older than this."""
    values: Values


class Scanner:
    def __init__(self, stream: Stream, *, replicated: bool = False) -> None:
        self._stream = stream
        self._replicated = replicated
        self._last: dict[str, _Scan] = {}

    async def scan(self, pattern: str) -> Values:
        last = self._last.get(pattern)  # Before the await, so that it is not newer than the info.
        subjects, lineage, sequence = await self._subjects(pattern)
        found: Values | None = {} if not subjects else None
        if found is None and last is not None and last.lineage == lineage:
            found = await self._catch_up(pattern, last, sequence)
        if found is None:
            # A consumer may be put on a replica that lags, or on one that is frozen.
            found = {} if self._replicated else await self._consume(pattern, sequence)
        missing = list(subjects - found.keys())
        for start in range(0, len(missing), _BATCH):
            found |= await side_by_side(missing[start : start + _BATCH], self._value)
        values = {subject: found[subject] for subject in subjects}
        self._last[pattern] = _Scan(lineage, sequence, values)
        return values

    async def _value(self, subject: str) -> bytes | None:
        message = await self._stream.message(last_by_subj=subject)
        return message.data if message else None

    async def _subjects(self, pattern: str) -> tuple[set[str], tuple[str, int], int]:
        subjects: set[str] = set()
        offset = 0
        while True:
            info = await self._stream.call("STREAM.INFO", subjects_filter=pattern, offset=offset)
            page = info["state"].get("subjects") or {}
            subjects.update(page)
            offset += len(page)
            if not page or offset >= info.get("total", 0):
                lineage = (info["created"], self._stream.link.losses)
                return subjects, lineage, info["state"]["last_seq"]

    async def _catch_up(self, pattern: str, last: _Scan, sequence: int) -> Values | None:
        """None if a consumer would be quicker."""
        if not 0 <= sequence - last.sequence <= _MAX_CATCH_UP_WRITES:
            return None
        values, position = dict(last.values), last.sequence
        give_up = anyio.current_time() + _CATCH_UP_S
        # On to the very end: a write before `sequence` may since have been replaced by one after.
        while message := await self._stream.message(next_by_subj=pattern, seq=position + 1):
            if anyio.current_time() > give_up:
                return None
            values[message.subject], position = message.data, message.sequence
        return values

    async def _consume(self, pattern: str, sequence: int) -> Values:
        consumer, stream = f"scan-{secrets.token_hex(8)}", self._stream
        config = {
            "name": consumer,
            "filter_subject": pattern,
            "deliver_policy": "all",
            "ack_policy": "none",
            "mem_storage": True,
            "num_replicas": 1,
            "inactive_threshold": int(2 * stream.link.timeout_s * _NS),
        }
        found: Values = {}
        await stream.call("CONSUMER.CREATE", consumer, stream_name=stream.name, config=config)
        try:
            while await self._pull(consumer, sequence, found):
                pass
        finally:
            # If this fails or is cancelled, the inactivity threshold removes the consumer.
            with contextlib.suppress(Unreachable, ApiError), anyio.move_on_after(1):
                await stream.call("CONSUMER.DELETE", consumer)
        return found

    async def _pull(self, consumer: str, sequence: int, found: Values) -> bool:
        """Add one batch to `found`. True if there may be more."""
        more, count = False, 0

        def enough(message: Msg) -> bool:
            nonlocal more, count
            if not message.reply:
                return True  # A status: nothing is left, or the time is up.
            found[message.subject] = (
                None if DELETED_HEADER in (message.headers or {}) else message.data
            )
            count, position = count + 1, message.metadata
            more = position.num_pending > 0 and position.sequence.stream < sequence
            return count == _BATCH or not more

        # On 2.9, `no_wait` alone is never answered if what was pending has been purged meanwhile.
        pull = json.dumps({"batch": _BATCH, "no_wait": True, "expires": _NS // 4}).encode()
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{self._stream.name}.{consumer}"
        await self._stream.link.gather(subject, pull, enough)
        return more
