"""All that the manager asks of a key-value store. The simulation supplies a second one."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from cotal.errors import Code, CotalError, Reason


class BucketEntry(NamedTuple):
    data: bytes | None
    """None if the key is absent."""
    revision: int
    """What a write must name in order to replace this."""


ABSENT = BucketEntry(None, 0)


class Conflict(CotalError):
    def __init__(self, key: str) -> None:
        what = f"the row {key} was changed by another writer"
        super().__init__(Code.CONFLICT, what, "try again", Reason.ROW_CHANGED)


class Overtaken(Conflict):
    """The same, after a write that was not answered. That one may have landed first."""


class Bucket(Protocol):
    """Any call may raise `Unreachable`. A write that does may have landed, or may yet land."""

    async def open(self) -> None:
        """Create it if it is missing."""

    async def get(self, key: str) -> BucketEntry:
        """From the stream's leader."""

    async def put(self, key: str, data: bytes, revision: int) -> int:
        """Compare and set. Returns the new revision, or raises `Conflict`."""

    async def delete(self, key: str, revision: int) -> None:
        """Does nothing if the key has been written since `revision`."""

    async def scan(self, prefix: str) -> Mapping[str, bytes]:
        """By the rest of the key. It holds every key that was there throughout, or it raises."""
