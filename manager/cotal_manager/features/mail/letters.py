"""The messages themselves, in two streams that are made on first use. Each is written once.

One stream has those that wait, and refuses more when it is full. The other has those that are
settled, and drops its oldest. So old mail never crowds out new, and neither is ever listed.
"""

import contextlib
from datetime import timedelta
from typing import Any

from pydantic import ValidationError

from cotal.errors import Code, CotalError, Reason
from cotal.models.mail import Message
from cotal.text import format_size
from cotal_manager.bus import Link
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.stream import STREAM_NOT_FOUND, ApiError, Stream

MAX_WAITING_BYTES = 256 << 20
MAX_SETTLED_BYTES = 64 << 20
KEPT_FOR = timedelta(days=30)
"""No message may wait this long, so in its stream this only clears up after a crash."""

_MARGIN_BYTES = 1 << 20
_NS = 1_000_000_000


class Letter(Message):
    excerpt: str | None = None
    """The history gets this start of the text, in which the sender's secrets are masked."""

    def message(self, **changes: Any) -> Message:
        return Message(**{name: getattr(self, name) for name in Message.model_fields} | changes)


class LetterStream:
    def __init__(self, link: Link, space: str, replicas: int, *, settled: bool) -> None:
        kind = "settled" if settled else "waiting"
        self._stream = Stream(link, f"MAIL_{kind}_cotal_{space}")
        self._root = f"cotal.{space}.mail.{kind}."
        self._drops_oldest = settled
        self._replicas = replicas

    async def get(self, message_id: str) -> Letter | None:
        try:
            found = await self._stream.message(last_by_subj=self._root + message_id)
        except ApiError as error:
            if error.number != STREAM_NOT_FOUND:
                raise
            return None
        with contextlib.suppress(ValidationError):
            return found and Letter.model_validate_json(found.data or b"", extra="ignore")
        return None

    async def add(self, letter: Letter) -> Letter:
        """Store the letter, unless one has its id. Return the one that is stored."""
        size = await self._size()
        if not self._drops_oldest and size > MAX_WAITING_BYTES - _MARGIN_BYTES:
            what = f"the fleet's waiting mail has reached {format_size(MAX_WAITING_BYTES)}"
            raise CotalError(Code.REFUSED, what, "have some read", Reason.STORE_REFUSED)
        try:
            await self._stream.append(self._root + letter.id, letter.encode(), 0)
        except Conflict:
            return await self.get(letter.id) or letter
        return letter

    async def remove(self, message_id: str) -> None:
        await self._stream.call("STREAM.PURGE", filter=self._root + message_id)

    async def _size(self) -> int:
        """Return how many bytes the stream holds, and create it if it is missing."""
        info = await self._stream.open(
            subjects=[f"{self._root}*"],
            num_replicas=self._replicas,
            discard="old" if self._drops_oldest else "new",
            max_bytes=MAX_SETTLED_BYTES if self._drops_oldest else MAX_WAITING_BYTES,
            max_age=int(KEPT_FOR.total_seconds()) * _NS,
            duplicate_window=_NS,
        )
        return int(info["state"]["bytes"])
