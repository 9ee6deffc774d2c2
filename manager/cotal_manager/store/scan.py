"""A copy of a stream's rows that each scan brings up to date, whole even under concurrent writes.

A scan costs as much as what others have written since the last one. A purge leaves no message, so
it is noticed by the stream's count. Consumers are used only for a first copy or after a burst of
writes, because 2.9 keeps some memory for each one that it has ever had.
"""

import contextlib
import json
import secrets
from collections.abc import Awaitable, Callable, Collection, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import anyio
from nats.aio.msg import Msg

from cotal_manager.bus import MAX_IN_FLIGHT, Unreachable
from cotal_manager.concurrency import SharedCall, side_by_side
from cotal_manager.store.bucket import ABSENT, BucketEntry
from cotal_manager.store.stream import DELETED_HEADER, ApiError, Message, Stream

K = TypeVar("K", bound=Hashable)
Values = dict[str, BucketEntry]
"""The last message of each subject. One without data is the marker of a deleted key."""
Write = tuple[str, BucketEntry]

_BATCH = 256
_FEW_WRITES = 512
_CONSUMER_SPEEDUP = 4
_MAX_ROUNDS = 4
_MAX_OWN_WRITES = 8192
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
        self._own_writes: dict[int, Write] = {}
        """This manager's acknowledged writes since `_state`, by sequence. They need no fetching."""
        self._worth_confirming = False
        """False from a `confirm` that has failed until the next scan, which mends the copy."""
        self._updating = anyio.Lock(fast_acquire=True)
        self._refresh = SharedCall(self._bring_up_to_date)

    async def scan(self, prefix: str) -> Mapping[str, bytes]:
        await self._refresh()
        return self.last_scanned(prefix)

    def last_scanned(self, prefix: str) -> Mapping[str, bytes]:
        return self._tables.setdefault(prefix, {})

    def note_own_write(self, subject: str, entry: BucketEntry) -> None:
        if len(self._own_writes) < _MAX_OWN_WRITES:
            self._own_writes[entry.revision] = subject, entry

    async def confirm(self, subjects: Collection[str]) -> Values:
        """Return what the subjects hold now, or nothing if it is cheaper to read each of them."""
        async with self._updating:
            if self._worth_confirming:
                self._worth_confirming = await self._catch_up_exactly(len(subjects))
            if not self._worth_confirming:
                return {}
            return {subject: self._values.get(subject, ABSENT) for subject in subjects}

    async def _catch_up_exactly(self, most_fetches: int) -> bool:
        """Return True if the copy has been made equal to the stream as it was during this call."""
        last, state = self._state, await self._look()
        # Own writes that are not acknowledged yet look like another's, but they pass.
        if last is None or not self._is_near(last, state, most_fetches + MAX_IN_FLIGHT):
            return False
        written, is_whole = await self._writes_between(last, state)
        if not is_whole or not self._adds_up(written, state):
            return False
        self._apply(written, set(), state)
        return True

    async def _bring_up_to_date(self) -> None:
        async with self._updating:
            await self._update()
            self._worth_confirming = True

    async def _update(self) -> None:
        state, written = await self._catch_up()
        gone: set[str] = set()
        if written is None or not self._adds_up(written, state):
            subjects = await self._subjects()
            gone = self._values.keys() - subjects
            if written is None:
                # A consumer may be put on a replica that lags, or on one that is frozen.
                written = {} if self._replicated else await self._consume(state.sequence)
                missing = subjects - written.keys()
            else:
                missing = subjects - written.keys() - self._values.keys()
            found = await _fetch(list(missing), lambda s: self._stream.message(last_by_subj=s))
            written |= map(_as_write, found)
            gone |= missing - written.keys()
            written = {subject: written[subject] for subject in subjects & written.keys()}
        self._apply(written, gone, state)

    def _adds_up(self, written: Values, state: _StreamState) -> bool:
        """True if the copy, with these writes, has as many rows as the stream."""
        new = sum(subject not in self._values for subject in written)
        return len(self._values) + new == state.messages

    def _apply(self, written: Values, gone: set[str], state: _StreamState) -> None:
        copied: set[str] = set()
        for subject, entry in (written | dict.fromkeys(gone, ABSENT)).items():
            prefix, _, key = subject.rpartition(".")
            if prefix not in copied:
                copied.add(prefix)
                self._tables[prefix] = dict(self._tables.get(prefix, {}))
            self._values[subject] = entry
            if entry.data is None:
                self._tables[prefix].pop(key, None)
            else:
                self._tables[prefix][key] = entry.data
        for subject in gone:
            del self._values[subject]
        self._state = state
        self._own_writes = {n: own for n, own in self._own_writes.items() if n > state.sequence}

    async def _catch_up(self) -> tuple[_StreamState, Values | None]:
        """Return the stream's state and the writes up to it, or None if a new copy is needed."""
        written: Values = {}
        last = self._state
        for _ in range(_MAX_ROUNDS):
            state = await self._look()
            cost_of_copy = state.messages // (1 if self._replicated else _CONSUMER_SPEEDUP)
            if last is None or not self._is_near(last, state, max(_FEW_WRITES, cost_of_copy)):
                break
            found, is_whole = await self._writes_between(last, state)
            written |= found
            # One that is missing has been replaced, perhaps by a write that is later than these.
            if is_whole:
                return state, written
            last = state
        self._own_writes = {}  # They may be of a stream that has since been replaced.
        return state, None

    async def _look(self) -> _StreamState:
        info = await self._stream.call("STREAM.INFO")
        stream_id = (info["created"], self._stream.link.losses)
        return _StreamState(stream_id, info["state"]["last_seq"], info["state"]["messages"])

    def _is_near(self, last: _StreamState, state: _StreamState, most_fetches: int) -> bool:
        """True if `state` follows `last`, and about so many fetches give the writes between."""
        writes = state.sequence - last.sequence
        most = most_fetches + len(self._own_writes)
        return last.stream_id == state.stream_id and 0 <= writes <= most

    async def _writes_between(self, last: _StreamState, state: _StreamState) -> tuple[Values, bool]:
        """Return the writes after `last` up to `state`, and whether all of them were found."""
        numbers = range(last.sequence + 1, state.sequence + 1)
        unknown = [number for number in numbers if number not in self._own_writes]
        found = await _fetch(unknown, lambda number: self._stream.message(seq=number))
        # An own write that was still unacknowledged a moment ago may have been replaced by now.
        known = {message.sequence: _as_write(message) for message in found} | self._own_writes
        writes = [known[number] for number in numbers if number in known]
        return dict(writes), len(writes) == len(numbers)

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
            position, data = message.metadata, None if deleted else message.data
            found[message.subject] = BucketEntry(data, position.sequence.stream)
            count += 1
            more = position.num_pending > 0 and position.sequence.stream < sequence
            return count == _BATCH or not more

        # On 2.9, `no_wait` alone is never answered if what was pending has been purged meanwhile.
        pull = json.dumps({"batch": _BATCH, "no_wait": True, "expires": _NS // 4}).encode()
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{self._stream.name}.{consumer}"
        await self._stream.link.gather(subject, pull, enough)
        return more


def _as_write(message: Message) -> Write:
    return message.subject, BucketEntry(message.data, message.sequence)


async def _fetch(
    keys: Sequence[K], read: Callable[[K], Awaitable[Message | None]]
) -> list[Message]:
    """Read the messages in batches, and return those that exist, in the order of `keys`."""
    found: list[Message] = []
    for start in range(0, len(keys), _BATCH):
        found += filter(None, (await side_by_side(keys[start : start + _BATCH], read)).values())
    return found
