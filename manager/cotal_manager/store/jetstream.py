"""The bucket on JetStream.

nats-py's `KeyValue` is not used: its listings come back partial under concurrent writes, it reads
from any replica if the bucket allows that, and it is tied to one connection.
"""

from collections.abc import Mapping
from datetime import datetime

from cotal_manager.bus import Link
from cotal_manager.store.bucket import ABSENT, Entry
from cotal_manager.store.scan import Scanner
from cotal_manager.store.stream import STREAM_NOT_FOUND, ApiError, Stream


class JetStreamBucket:
    def __init__(self, link: Link, name: str, replicas: int = 1) -> None:
        self._replicas = replicas
        self._stream = Stream(link, f"KV_{name}")
        self._scanner = Scanner(self._stream, replicated=replicas > 1)
        self._root = f"$KV.{name}."

    async def open(self) -> None:
        try:
            await self._stream.call("STREAM.INFO")
        except ApiError as error:
            if error.number != STREAM_NOT_FOUND:
                raise
            await self._stream.call(
                "STREAM.CREATE",
                name=self._stream.name,
                subjects=[f"{self._root}>"],
                storage="file",
                num_replicas=self._replicas,
                max_msgs_per_subject=1,
                discard="new",
                allow_rollup_hdrs=True,
                deny_delete=True,
                allow_direct=False,
            )

    async def get(self, key: str) -> Entry:
        message = await self._stream.message(last_by_subj=self._root + key)
        return ABSENT if message is None else Entry(message.data, message.sequence)

    async def put(self, key: str, data: bytes, revision: int) -> int:
        return await self._stream.append(self._root + key, data, revision)

    async def written_at(self, key: str) -> datetime | None:
        """By the server's clock."""
        message = await self._stream.message(last_by_subj=self._root + key)
        return None if message is None else datetime.fromisoformat(message.stored_at)

    async def delete(self, key: str, revision: int) -> None:
        # A purge up to a sequence is conditional by construction, and leaves no marker behind.
        # The server takes a sequence of 0 or 1 to mean everything, so neither may be sent.
        if revision > 0:
            await self._stream.call("STREAM.PURGE", filter=self._root + key, seq=revision + 1)

    async def scan(self, prefix: str) -> Mapping[str, bytes]:
        return await self._scanner.scan(self._root + prefix.removesuffix("."))
