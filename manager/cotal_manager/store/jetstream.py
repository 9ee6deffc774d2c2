"""The bucket on JetStream, through its request API.

nats-py's `KeyValue` is not used: its listings come back partial under concurrent writes, it reads
from any replica if the bucket allows that, and it is tied to one connection.
"""

import base64
import contextlib
import json
import secrets
from typing import Any

import anyio
from nats.aio.msg import Msg

from cotal.errors import Code, CotalError
from cotal_manager.bus import Link, Unreachable
from cotal_manager.store.bucket import ABSENT, Conflict, Entry

_STREAM_NOT_FOUND = 10059
_NO_MESSAGE = 10037
_WRONG_LAST_SEQUENCE = 10071
_SCAN_BATCH = 256
_NS = 1_000_000_000


class ApiError(CotalError):
    def __init__(self, error: dict[str, Any]) -> None:
        super().__init__(
            Code.FAILED,
            f"the store failed a request: {error.get('description')}",
            "see broker.log in the home, and check the free space",
        )
        self.number = error.get("err_code")


class JetStreamBucket:
    def __init__(self, link: Link, name: str) -> None:
        self._link = link
        self._stream = f"KV_{name}"
        self._root = f"$KV.{name}."

    async def open(self) -> None:
        try:
            await self._api(f"STREAM.INFO.{self._stream}")
        except ApiError as error:
            if error.number != _STREAM_NOT_FOUND:
                raise
            await self._api(
                f"STREAM.CREATE.{self._stream}",
                name=self._stream,
                subjects=[f"{self._root}>"],
                storage="file",
                max_msgs_per_subject=1,
                discard="new",
                allow_rollup_hdrs=True,
                deny_delete=True,
                allow_direct=False,
            )

    async def get(self, key: str) -> Entry:
        try:
            reply = await self._api(f"STREAM.MSG.GET.{self._stream}", last_by_subj=self._root + key)
        except ApiError as error:
            if error.number == _NO_MESSAGE:
                return ABSENT
            raise
        message = reply["message"]
        deleted = b"KV-Operation" in base64.b64decode(message.get("hdrs", ""))
        return Entry(None if deleted else base64.b64decode(message.get("data", "")), message["seq"])

    async def put(self, key: str, data: bytes, revision: int) -> int:
        expected = {"Nats-Expected-Last-Subject-Sequence": str(revision)}
        try:
            return int(
                _parse((await self._link.request(self._root + key, data, expected)).data)["seq"]
            )
        except ApiError as error:
            if error.number == _WRONG_LAST_SEQUENCE:
                raise Conflict(key) from None
            raise

    async def delete(self, key: str, revision: int) -> None:
        # A purge up to a sequence is conditional by construction, and leaves no marker behind.
        # The server takes a sequence of 0 or 1 to mean everything, so neither may be sent.
        if revision > 0:
            await self._api(
                f"STREAM.PURGE.{self._stream}", filter=self._root + key, seq=revision + 1
            )

    async def scan(self, prefix: str) -> dict[str, bytes]:
        """Stream info says which keys there are; a consumer is the fast way to most of them."""
        start = len(self._root + prefix)
        subjects, last_sequence = await self._subjects(f"{self._root}{prefix}*")
        found = await self._consume(f"{self._root}{prefix}*", last_sequence) if subjects else {}
        for subject in subjects - found.keys():
            found[subject] = (await self.get(prefix + subject[start:])).data
        return {subject[start:]: data for subject, data in found.items() if data is not None}

    async def _subjects(self, pattern: str) -> tuple[set[str], int]:
        subjects: set[str] = set()
        offset = 0
        while True:
            info = await self._api(
                f"STREAM.INFO.{self._stream}", subjects_filter=pattern, offset=offset
            )
            page = info["state"].get("subjects") or {}
            subjects.update(page)
            offset += len(page)
            if not page or offset >= info.get("total", 0):
                return subjects, info["state"]["last_seq"]

    async def _consume(self, pattern: str, last_sequence: int) -> dict[str, bytes | None]:
        consumer = f"{self._stream}.scan-{secrets.token_hex(8)}"
        config = {
            "name": consumer.partition(".")[2],
            "filter_subject": pattern,
            "deliver_policy": "all",
            "ack_policy": "none",
            "mem_storage": True,
            "num_replicas": 1,
            "inactive_threshold": int(2 * self._link.timeout_s * _NS),
        }
        found: dict[str, bytes | None] = {}
        await self._api(f"CONSUMER.CREATE.{consumer}", stream_name=self._stream, config=config)
        try:
            while await self._pull(consumer, last_sequence, found):
                pass
        finally:
            # If this fails or is cancelled, the inactivity threshold removes the consumer.
            with contextlib.suppress(Unreachable, ApiError), anyio.move_on_after(1):
                await self._api(f"CONSUMER.DELETE.{consumer}")
        return found

    async def _pull(
        self, consumer: str, last_sequence: int, found: dict[str, bytes | None]
    ) -> bool:
        """Add one batch to `found`. True if there may be more."""
        more, count = False, 0

        def enough(message: Msg) -> bool:
            nonlocal more, count
            if not message.subject.startswith(self._root):
                return True  # A status: nothing is left, or the time is up.
            deleted = "KV-Operation" in (message.headers or {})
            found[message.subject] = None if deleted else message.data
            count, position = count + 1, message.metadata
            more = position.num_pending > 0 and position.sequence.stream < last_sequence
            return count == _SCAN_BATCH or not more

        # On 2.9, `no_wait` alone is never answered if what was pending has been purged meanwhile.
        pull = json.dumps({"batch": _SCAN_BATCH, "no_wait": True, "expires": _NS // 4}).encode()
        await self._link.gather(f"$JS.API.CONSUMER.MSG.NEXT.{consumer}", pull, enough)
        return more

    async def _api(self, subject: str, **request: object) -> dict[str, Any]:
        body = json.dumps(request).encode() if request else b""
        return _parse((await self._link.request(f"$JS.API.{subject}", body)).data)


def _parse(data: bytes) -> dict[str, Any]:
    reply: dict[str, Any] = json.loads(data)
    if "error" in reply:
        raise ApiError(reply["error"])
    return reply
