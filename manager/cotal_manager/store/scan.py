"""A copy of a stream's rows that each scan brings up to date, whole even under concurrent writes.

A scan costs as much as what was written since the last one. A purge leaves no message, so it is
noticed by the stream's count. Consumers are used only for a first copy or after a burst of writes,
because 2.9 keeps some memory for each one that it has ever had.
"""

import contextlib
import json
import secrets
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import anyio
from nats.aio.msg import Msg

from cotal_manager.bus import Unreachable
from cotal_manager.concurrency import SharedCall, side_by_side
from cotal_manager.store.stream import DELETED_HEADER, ApiError, Message, Stream

K = TypeVar("K", bound=Hashable)
Values = dict[str, bytes | None]
"""The data of each subject. None stands for the marker of a deleted key."""

_BATCH = 256
_FEW_WRITES = 512
_CONSUMER_SPEEDUP = 4
_MAX_ROUNDS = 4
_NS = 1_000_000_000


class _StreamState(NamedTuple):
    stream_id: tuple[str, int]
    """It changes if the stream may have been replaced or rolled back."""
    sequence: int
    messages: int


class Scanner:
    def __init__(self, stream: Stream, *, replicated: bool = False) -> None:
        self._stream = stream
        self._replicated = replicated
        self._state: _StreamState | None = None
        """A state of the stream that the values are at least as new as."""
        self._values: Values = {}
        self._tables: dict[str, dict[str, bytes]] = {}
        """The values by subject prefix. A table that was handed out is replaced, never changed."""
        self._refresh = SharedCall(self._bring_up_to_date)

    async def scan(self, prefix: str) -> Mapping[str, bytes]:
        await self._refresh()
        return self.last_scanned(prefix)

    def last_scanned(self, prefix: str) -> Mapping[str, bytes]:
        return self._tables.setdefault(prefix, {})

    async def _bring_up_to_date(self) -> None:
        state, written = await self._catch_up()
        gone: set[str] = set()
        if written is None or len(self._values) + self._new_in(written) != state.messages:
            subjects = await self._subjects()
            gone = self._values.keys() - subjects
            if written is None:
                # A consumer may be put on a replica that lags, or on one that is frozen.
                written = {} if self._replicated else await self._consume(state.sequence)
                missing = subjects - written.keys()
            else:
                missing = subjects - written.keys() - self._values.keys()
            found = await _fetch(list(missing), lambda s: self._stream.message(last_by_subj=s))
            written |= {message.subject: message.data for message in found}
            gone |= missing - written.keys()
            written = {subject: written[subject] for subject in subjects & written.keys()}
        self._apply(written, gone)
        self._state = state

    def _new_in(self, written: Values) -> int:
        return sum(subject not in self._values for subject in written)

    def _apply(self, written: Values, gone: set[str]) -> None:
        copied: set[str] = set()
        for subject, data in (written | dict.fromkeys(gone)).items():
            prefix, _, key = subject.rpartition(".")
            if prefix not in copied:
                copied.add(prefix)
                self._tables[prefix] = dict(self._tables.get(prefix, {}))
            self._values[subject] = data
            if data is None:
                self._tables[prefix].pop(key, None)
            else:
                self._tables[prefix][key] = data
        for subject in gone:
            del self._values[subject]

    async def _catch_up(self) -> tuple[_StreamState, Values | None]:
        """Return the stream's state and the writes up to it, or None if a new copy is needed."""
        written: Values = {}
        last = self._state
        for _ in range(_MAX_ROUNDS):
            info = await self._stream.call("STREAM.INFO")
            stream_id = (info["created"], self._stream.link.losses)
            state = _StreamState(stream_id, info["state"]["last_seq"], info["state"]["messages"])
            if not last or last.stream_id != stream_id:
                break
            cost_of_copy = state.messages // (1 if self._replicated else _CONSUMER_SPEEDUP)
            if not 0 <= state.sequence - last.sequence <= max(_FEW_WRITES, cost_of_copy):
                break
            numbers = range(last.sequence + 1, state.sequence + 1)
            found = await _fetch(numbers, lambda number: self._stream.message(seq=number))
            written |= {message.subject: message.data for message in found}
            # One that is missing has been replaced, perhaps by a write that is later than these.
            if len(found) == len(numbers):
                return state, written
            last = state
        return state, None

    async def _subjects(self) -> set[str]:
        subjects: set[str] = set()
        offset = 0
        while True:
            info = await self._stream.call("STREAM.INFO", subjects_filter=">", offset=offset)
            page = info["state"].get("subjects") or {}
            subjects.update(page)
            offset += len(page)
            if not page or offset >= info.get("total", 0):
                return subjects

    async def _consume(self, sequence: int) -> Values:
        consumer, stream = f"scan-{secrets.token_hex(8)}", self._stream
        config = {
            "name": consumer,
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
        """Add one batch to `found`. Return True if there may be more."""
        more, count = False, 0

        def enough(message: Msg) -> bool:
            nonlocal more, count
            if not message.reply:
                return True  # A status: nothing is left, or the time is up.
            deleted = DELETED_HEADER in (message.headers or {})
            found[message.subject] = None if deleted else message.data
            count += 1
            position = message.metadata
            more = position.num_pending > 0 and position.sequence.stream < sequence
            return count == _BATCH or not more

        # On 2.9, `no_wait` alone is never answered if what was pending has been purged meanwhile.
        pull = json.dumps({"batch": _BATCH, "no_wait": True, "expires": _NS // 4}).encode()
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{self._stream.name}.{consumer}"
        await self._stream.link.gather(subject, pull, enough)
        return more


async def _fetch(
    keys: Sequence[K], read: Callable[[K], Awaitable[Message | None]]
) -> list[Message]:
    """Read the messages in batches, and return those that exist, in the order of `keys`."""
    found: list[Message] = []
    for start in range(0, len(keys), _BATCH):
        found += filter(None, (await side_by_side(keys[start : start + _BATCH], read)).values())
    return found
