"""JetStream's request API, for one stream."""

from binascii import a2b_base64
from dataclasses import dataclass
from typing import Any, NamedTuple

import anyio
from pydantic_core import from_json, to_json

from cotal.errors import Code, CotalError, Reason
from cotal_manager import retries
from cotal_manager.bus import Link, Unreachable
from cotal_manager.store.bucket import Conflict

DELETED_HEADER = "KV-Operation"
"""The header of the marker that a stock client leaves when it deletes a key."""

STREAM_NOT_FOUND = 10059

_DELETION_S = 2.0
"""A server takes up to 25 ms to delete a stream of 60 MiB. The rest allows for a busy disk."""
_NO_MESSAGE = 10037
_NAME_IN_USE = 10058
_WRONG_LAST_SEQUENCE = 10071
_NO_LEADER = (10005, 10008, 10009, 10118)
"""Too few servers for a new stream, no quorum, not the leader, or the stream is offline."""
_BUSY = (10164, 10167)
"""From 2.11 on: the subject has a write under way, or the stream's queue is full. This write was
not stored, and was not compared either.
"""


class ApiError(CotalError):
    def __init__(self, error: dict[str, Any]) -> None:
        super().__init__(
            Code.FAILED,
            f"the store failed a request: {error.get('description')}",
            "see broker.log in the home, and check the free space",
            Reason.STORE_REFUSED,
        )
        self.number = error.get("err_code")


class Message(NamedTuple):
    subject: str
    data: bytes | None
    """None if the message marks its key as deleted."""
    sequence: int
    stored_at: str


@dataclass(eq=False)
class Stream:
    link: Link
    name: str

    def __post_init__(self) -> None:
        self._creating = anyio.Lock()
        self._has_existed = False

    async def call(
        self, operation: str, consumer: str = "", /, **request: object
    ) -> dict[str, Any]:
        subject = f"$JS.API.{operation}.{self.name}.{consumer}".rstrip(".")
        body = to_json(request) if request else b""
        return parse_reply((await self.link.request(subject, body)).data)

    async def open(self, **config: object) -> dict[str, Any]:
        """Return the stream's info. If it is missing, create it on disk with this configuration.

        A server frees a stream's name before it removes the folder. One that is created in between
        loses its files, so a stream that has vanished is left alone for a moment.
        """
        if (info := await self._info()) is None:
            async with self._creating:
                if (info := await self._info()) is None:
                    if self._has_existed:
                        await anyio.sleep(_DELETION_S)
                    info = await self._create(config)
        self._has_existed = True
        return info

    async def _info(self) -> dict[str, Any] | None:
        try:
            return await self.call("STREAM.INFO")
        except ApiError as error:
            if error.number != STREAM_NOT_FOUND:
                raise
            return None

    async def _create(self, config: dict[str, object]) -> dict[str, Any]:
        """Create the stream, unless another host just has. Only its leader reads it."""
        common = {"name": self.name, "storage": "file", "deny_delete": True, "allow_direct": False}
        try:
            return await self.call("STREAM.CREATE", **common, **config)
        except ApiError as error:
            if error.number != _NAME_IN_USE:
                raise
            return await self.call("STREAM.INFO")

    async def append(self, subject: str, data: bytes, after: int) -> int:
        """Return the new message's sequence. Raise `Conflict` unless the subject's last is `after`.

        A busy server is asked again. The write that is under way may yet fail, and it may be the
        caller's own last one, which the server acknowledges before it calls the subject free.
        """
        expected = {"Nats-Expected-Last-Subject-Sequence": str(after)}

        async def send() -> int | None:
            reply = await self.link.request(subject, data, expected)
            try:
                return int(parse_reply(reply.data)["seq"])
            except ApiError as error:
                if error.number == _WRONG_LAST_SEQUENCE:
                    raise Conflict(subject.split(".", 2)[-1]) from None
                if error.number not in _BUSY:
                    raise
                return None

        # Every write comes this way, so the first try does without the cost of a policy.
        sequence = await send() or await retries.BUSY_SERVER.within(self.link.timeout_s).until(send)
        if sequence is None:
            raise Unreachable("the store is too busy to take a write")
        return sequence

    async def message(self, **which: object) -> Message | None:
        """Read one message from the stream's leader, or return None if there is none."""
        try:
            found = (await self.call("STREAM.MSG.GET", **which))["message"]
        except ApiError as error:
            if error.number == _NO_MESSAGE:
                return None
            raise
        deleted = DELETED_HEADER.encode() in a2b_base64(found.get("hdrs", ""))
        data = None if deleted else a2b_base64(found.get("data", ""))
        return Message(found["subject"], data, found["seq"], found["time"])


def parse_reply(data: bytes) -> dict[str, Any]:
    # In a listing the keys are the names of rows, which would fill the cache and stay in it.
    reply: dict[str, Any] = from_json(data, cache_strings=False)
    if "error" in reply and reply["error"].get("err_code") in _NO_LEADER:
        raise Unreachable(f"the store has no leader: {reply['error'].get('description')}")
    if "error" in reply:
        raise ApiError(reply["error"])
    return reply
