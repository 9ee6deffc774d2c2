"""The stream that every host delivers to. A message is one batch of one host's entries."""

import contextlib
import secrets
from datetime import datetime
from typing import NamedTuple

from pydantic import ValidationError

from cotal import subjects
from cotal.models.base import Count, Wire
from cotal_keeper.outbox import Fields
from cotal_manager.bus import Link, Unreachable
from cotal_manager.store.stream import Stream

_MAX_BATCH_BYTES = 128 * 1024
_NS = 1_000_000_000


class Cursor(Wire):
    """How far one host's outbox has been delivered."""

    file: Count = 0
    offset: Count = 0
    entries: Count = 0

    def is_past(self, other: "Cursor") -> bool:
        return (self.file, self.offset) > (other.file, other.offset)


class Batch(Wire):
    host: str
    lineage: str
    cursor: Cursor
    """The host's cursor once this batch is delivered, which makes the batch its own receipt."""
    events: list[Fields]


class Delivery(NamedTuple):
    sequence: int
    stored_at: datetime
    batch: Batch | None
    """None if the message is not a batch that a manager wrote."""


class Extent(NamedTuple):
    id: str
    """The stream's id, which changes if it is deleted and created again."""
    first: int
    last: int
    trimmed_until: datetime | None
    """Events before this time may have been trimmed. None if nothing has been."""

    @property
    def cursor(self) -> str:
        """The position after the last event."""
        return f"{self.id}:{self.last}"


class HistoryStream:
    def __init__(
        self, link: Link, space: str, replicas: int, retention_s: float, max_bytes: int
    ) -> None:
        self._stream = Stream(link, f"HISTORY_cotal_{space}")
        self._space = space
        self._bounds = {"max_age": int(retention_s * _NS), "max_bytes": max_bytes}
        self._replicas = replicas
        self._bounds_are_set = False

    @property
    def losses(self) -> int:
        return self._stream.link.losses

    async def extent(self) -> Extent:
        """Return what the stream holds, and create the stream first if it is missing."""
        info = await self._stream.open(
            description=secrets.token_hex(8),
            subjects=[subjects.history(self._space, "*")],
            num_replicas=self._replicas,
            discard="old",
            duplicate_window=_NS,
            **self._bounds,
        )
        config, state = info["config"], info["state"]
        if not self._bounds_are_set and config != config | self._bounds:
            await self._stream.call("STREAM.UPDATE", **config | self._bounds)
        self._bounds_are_set = True
        first, last = max(state["first_seq"], 1), state["last_seq"]
        edge = state["first_ts"] if state["messages"] else state["last_ts"]
        trimmed_until = datetime.fromisoformat(edge) if first > 1 else None
        return Extent(config.get("description", ""), first, last, trimmed_until)

    async def is_unreadable(self, extent: Extent) -> bool:
        """True if the server counts batches, but can return neither the first nor the last."""
        return extent.first <= extent.last and not (
            await self._stream.message(seq=extent.first)
            or await self._stream.message(seq=extent.last)
        )

    async def room(self) -> int:
        """Return how many bytes of events a batch may hold. Its other fields fit in the margin."""
        return min(await self._stream.link.room(), _MAX_BATCH_BYTES)

    async def deliver(self, instance: str, batch: Batch, after: int) -> int:
        """Append a batch. Raise `Conflict` unless the host's last one has the sequence `after`."""
        subject = subjects.history(self._space, instance)
        sequence = await self._stream.append(subject, batch.model_dump_json().encode(), after)
        link = self._stream.link
        with contextlib.suppress(Unreachable):
            connection = await link.connection()
            with connection.within(link.timeout_s) as nats:
                await nats.publish(subjects.history_has_grown(self._space))
        return sequence

    async def last_of(self, instance: str) -> Delivery | None:
        return await self.delivery(last_by_subj=subjects.history(self._space, instance))

    async def delivery(self, **which: object) -> Delivery | None:
        if (message := await self._stream.message(**which)) is None:
            return None
        batch = None
        with contextlib.suppress(ValidationError):
            batch = Batch.model_validate_json(message.data or b"", extra="ignore")
        return Delivery(message.sequence, datetime.fromisoformat(message.stored_at), batch)
