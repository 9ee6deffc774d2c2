"""All that the manager asks of a key-value store. The simulation supplies a second one."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from cotal.errors import Code, CotalError, Reason


class BucketEntry(NamedTuple):
    data: bytes | None
    """None if the key is absent."""
    revision: int
    """The revision that a write must name in order to replace this entry."""


ABSENT = BucketEntry(None, 0)


class Conflict(CotalError):
    def __init__(self, key: str) -> None:
        what = f"the row {key} was changed by another writer"
        super().__init__(Code.CONFLICT, what, "try again", Reason.ROW_CHANGED)


class Overtaken(Conflict):
    """A conflict after a write that was not answered. That write may have landed first."""


class Bucket(Protocol):
    """Any call may raise `Unreachable`. A write that does may have landed, or may yet land."""

    async def open(self) -> None:
        """Create the bucket if it is missing."""

    async def get(self, key: str) -> BucketEntry:
        """Read a key from the stream's leader, since a replica may be stale."""

    async def get_all(self, keys: Sequence[str]) -> list[BucketEntry]:
        """Read the keys as freshly as `get` does: one after another, or all at one instant."""

    async def put(self, key: str, data: bytes, revision: int) -> int:
        """Compare and set. Return the new revision, or raise `Conflict`."""

    async def delete(self, key: str, revision: int) -> None:
        """Delete a key, unless it has been written since `revision`."""

    async def scan(self, prefix: str) -> Mapping[str, bytes]:
        """Return each value by the rest of its key. Raise rather than miss one that stayed."""
