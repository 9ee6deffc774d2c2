"""The bucket on JetStream.

nats-py's `KeyValue` is not used: its listings come back partial under concurrent writes, it reads
from any replica if the bucket allows that, and it is tied to one connection.
"""

import contextlib
from collections.abc import Mapping, Sequence
from datetime import datetime

from cotal_manager.bus import Link
from cotal_manager.store.bucket import ABSENT, BucketEntry, Conflict
from cotal_manager.store.scan import Scanner
from cotal_manager.store.shared_reads import SharedReads
from cotal_manager.store.stream import DELETED_HEADER, ApiError, Stream, parse_reply


class JetStreamBucket:
    def __init__(
        self, link: Link, name: str, replicas: int = 1, *, one_server: bool = False
    ) -> None:
        """With `one_server`, the store cannot go back unless the link loses its connection."""
        self._replicas = replicas
        self._stream = Stream(link, f"KV_{name}")
        self._scanner = Scanner(self._stream, replicated=replicas > 1)
        self.one_server = one_server
        self._shared_reads = SharedReads(self._scanner.confirm)
        self._root = f"$KV.{name}."

    async def open(self) -> None:
        await self._stream.open(
            subjects=[f"{self._root}>"],
            num_replicas=self._replicas,
            max_msgs_per_subject=1,
            discard="new",
            allow_rollup_hdrs=True,
        )

    async def get(self, key: str) -> BucketEntry:
        message = await self._stream.message(last_by_subj=self._root + key)
        return ABSENT if message is None else BucketEntry(message.data, message.sequence)

    async def get_all(self, keys: Sequence[str]) -> list[BucketEntry]:
        async def one_by_one() -> list[BucketEntry]:
            return [await self.get(key) for key in keys]

        if not self.one_server:
            return await one_by_one()
        return await self._shared_reads.read([self._root + key for key in keys], one_by_one)

    async def put(self, key: str, data: bytes, revision: int) -> int:
        written = await self._put(key, data, revision)
        if self.one_server:
            self._scanner.note_own_write(self._root + key, BucketEntry(data, written))
        return written

    async def _put(self, key: str, data: bytes, revision: int) -> int:
        try:
            return await self._stream.append(self._root + key, data, revision)
        except Conflict:
            if revision != ABSENT.revision:
                raise
            # To a writer who creates a key, a marker of its deletion is as good as nothing.
            present = await self.get(key)
            if present.data is not None:
                raise
        return await self._stream.append(self._root + key, data, present.revision)

    async def written_at(self, key: str) -> datetime | None:
        """Return when the key was last written, by the server's clock."""
        message = await self._stream.message(last_by_subj=self._root + key)
        return None if message is None else datetime.fromisoformat(message.stored_at)

    async def delete(self, key: str, revision: int) -> None:
        # A purge up to a sequence is conditional by construction, and leaves nothing behind.
        # The server takes a sequence of 0 or 1 to mean everything, so neither may be sent.
        if revision > 0:
            revision = await self._mark_deleted(key, revision)
            await self._stream.call("STREAM.PURGE", filter=self._root + key, seq=revision + 1)

    async def _mark_deleted(self, key: str, revision: int) -> int:
        """On 2.9, replace the row with a marker first. Return the revision to purge up to.

        That server notes a purge only in its block's index, which it drops when a write fails and
        which lags after a crash. Whatever was purged last then comes back, so that must be the
        marker and not the row.
        """
        link = self._stream.link
        if (await link.connection()).server_version < (2, 10):
            headers = {DELETED_HEADER: "DEL", "Nats-Expected-Last-Subject-Sequence": str(revision)}
            # If it is refused, the purge alone does what is still to be done.
            with contextlib.suppress(ApiError):
                reply = await link.request(self._root + key, b"", headers)
                return int(parse_reply(reply.data)["seq"])
        return revision

    async def scan(self, prefix: str) -> Mapping[str, bytes]:
        return await self._scanner.scan(self._root + prefix.removesuffix("."))

    def last_scanned(self, table: str) -> Mapping[str, bytes]:
        """Return a table's rows as of the last scan of any table. This asks the broker nothing."""
        return self._scanner.last_scanned(self._root + table)
