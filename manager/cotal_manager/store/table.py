"""Typed rows over a bucket, and the rules that hold for every write.

Nothing is sent without the lease. A row that could not be read is not overwritten: it has to be
deleted, which only an operator asks for. A write whose outcome was not heard is read back.

A store that has gone back gives out its revisions again, so a compare-and-set alone could replace
a row that was never read. The lease is taken anew before such a store is written. So if that has
happened since a revision was learned, the row is first read again, and must have the same bytes.
"""

import contextlib
import inspect
import secrets
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import anyio
from pydantic import ValidationError

from cotal.errors import Code, CotalError, Reason
from cotal.models.base import problems
from cotal_manager import retries
from cotal_manager.bus import Unreachable
from cotal_manager.compact import compact
from cotal_manager.lifecycle.rows import Row, Unreadable
from cotal_manager.store.bucket import Bucket, BucketEntry, Conflict, Overtaken

R = TypeVar("R", bound=Row)
T = TypeVar("T")

MAX_SENDS = 3

_MAX_RECENT = 2048
_LEASE_PATIENCE_S = 5


def new_write_id() -> str:
    return secrets.token_hex(8)


async def retry_on_conflict(what: str, attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeat an attempt that reads and then writes, for as long as its write loses a race."""
    with contextlib.suppress(Conflict):  # Most writes win, and do without the cost of a policy.
        return await attempt()
    try:
        return await retries.LOST_RACE.retry(attempt, on=Conflict)
    except Conflict:
        message = f"other writers keep changing {what}"
        raise CotalError(Code.CONFLICT, message, "try again", Reason.ROW_CHANGED) from None


@dataclass(frozen=True)
class TableKind(Generic[R]):
    """A feature declares one of these beside its rows, and opens it with `Store.table`."""

    name: str
    model: type[R]
    replaceable: bool = False
    """True if a damaged row may be discarded, since it is rebuilt or one command writes it anew."""


class _Revision(int):
    """A revision that remembers the bytes which it stood for, and under which lease."""

    data: bytes
    times_taken: int


class Stored(NamedTuple, Generic[R]):
    row: R | Unreadable | None
    revision: int


class LeaseState(Protocol):
    times_taken: int

    @property
    def problem(self) -> str | None:
        """Why the lease is not held, if it is not."""

    async def wait_until_held(self) -> None: ...


class NoLease(Unreachable):
    """The write was not sent, so it cannot land."""


class LeaseGuard:
    """Holds writes back without the lease. It is made before the holder, which needs a table."""

    def __init__(self) -> None:
        self.holder: LeaseState | None = None
        """A manager sets it. Without one, as in a migration, every write is let through."""

    @property
    def problem(self) -> str | None:
        return None if self.holder is None else self.holder.problem

    @property
    def times_taken(self) -> int:
        return 0 if self.holder is None else self.holder.times_taken

    def require(self) -> None:
        if problem := self.problem:
            raise NoLease(problem)

    async def wait_briefly(self) -> None:
        if self.holder is not None:
            with anyio.move_on_after(_LEASE_PATIENCE_S):
                await self.holder.wait_until_held()


class UnreadableRow(CotalError):
    def __init__(self, key: str, row: Unreadable) -> None:
        remedy = row.remedy("run `cotal reconcile --discard-unreadable`")
        code = Code.NEWER_FORMAT if row.newer else Code.FAILED
        super().__init__(code, row.describe(f"the row {key}"), remedy, row.reason)
        self.key = key


def _is_other_row(present: BucketEntry, revision: int) -> bool:
    has_other_bytes = isinstance(revision, _Revision) and present.data != revision.data
    return has_other_bytes or present.revision != revision


@dataclass(eq=False)
class Table(Generic[R]):
    bucket: Bucket
    name: str
    model: type[R]
    guard: LeaseGuard | None
    """With no guard, the table is written whether or not the lease is held."""
    may_overwrite_unreadable: bool = False

    def __post_init__(self) -> None:
        self._guard = self.guard or LeaseGuard()
        self._prefix = f"{self.name}."
        self._unreadable: dict[str, tuple[Unreadable, int]] = {}
        """The rows that were unreadable when last read, with their revisions."""
        self._recent: OrderedDict[str, tuple[bytes, R | Unreadable]] = OrderedDict()
        """Saves decoding the same bytes again. It never stands in for a read."""

    def key_of(self, name: str) -> str:
        return self._prefix + name

    async def read(self, key: str) -> Stored[R]:
        return self.take(key, await self.bucket.get(self._prefix + key))

    def take(self, key: str, entry: BucketEntry) -> Stored[R]:
        """Decode what a read of the key has just returned."""
        self._unreadable.pop(key, None)
        if entry.data is None:
            self._recent.pop(key, None)
            return Stored(None, entry.revision)
        row = self.decode(key, entry.data)
        self._remember(key, entry.data, row)
        if isinstance(row, Unreadable):
            self._unreadable[key] = row, entry.revision
        return Stored(row, self._revision(entry.revision, entry.data))

    def _revision(self, number: int, data: bytes) -> int:
        revision = _Revision(number)
        revision.data, revision.times_taken = data, self._guard.times_taken
        return revision

    async def _changed_under_new_lease(self, key: str, revision: int) -> bool:
        """Return True if the lease has been taken anew, and the row is no longer what it was."""
        if isinstance(revision, _Revision) and revision.times_taken != self._guard.times_taken:
            return _is_other_row(await self.bucket.get(self._prefix + key), revision)
        return False

    def unreadable(self) -> list[UnreadableRow]:
        """Return an error for each row that could not be understood when it was last read."""
        return [UnreadableRow(self.key_of(key), row) for key, (row, _) in self._unreadable.items()]

    async def reread_unreadable(self) -> None:
        for key in list(self._unreadable):
            await self.read(key)

    async def discard_damaged(self) -> list[str]:
        """Delete the rows that are unreadable, except those of a newer release. Name them."""
        discarded = []
        for key, listed in (await self.scan()).items():
            row, revision = await self.read(key) if isinstance(listed, Unreadable) else (None, 0)
            if isinstance(row, Unreadable) and not row.newer:
                await self.delete(key, revision)
                discarded.append(self._prefix + key)
        return discarded

    async def scan(self) -> dict[str, R | Unreadable]:
        """Return every row. This is a hint: any may have changed by the time that it is used."""
        return {key: self.decode(key, data) for key, data in (await self.scan_bytes()).items()}

    async def scan_bytes(self) -> Mapping[str, bytes]:
        return await self.bucket.scan(self._prefix)

    async def update(
        self, key: str, change: Callable[[R | Unreadable | None], R | Awaitable[R | None] | None]
    ) -> tuple[R | Unreadable | None, R | None]:
        """Read the row, and write what `change` makes of it, unless that is None.

        After a lost race `change` is called again. Return its last argument and its last result.
        """

        async def attempt() -> tuple[R | Unreadable | None, R | None]:
            before, revision = await self.read(key)
            changed = change(before)
            after = await changed if inspect.isawaitable(changed) else changed
            if after is not None:
                await self.write(key, after, revision)
            return before, after

        return await retry_on_conflict(f"the row {self.key_of(key)}", attempt)

    async def write(self, key: str, row: R, revision: int) -> int:
        """Compare and set. After `Conflict`, read again. After `Unreachable`, it may yet land."""
        return await self.put(key, row.model_copy(update={"write_id": new_write_id()}), revision)

    async def put(self, key: str, row: R, revision: int) -> int:
        """Do what `write` does, for a row that already has its new `write_id`."""
        if await self._changed_under_new_lease(key, revision):
            raise Conflict(self._prefix + key)
        self._guard.require()
        replaced, replaced_revision = self._unreadable.get(key, (None, None))
        if (
            replaced is not None
            and replaced_revision == revision
            and not self.may_overwrite_unreadable
        ):
            raise UnreadableRow(self._prefix + key, replaced)
        data = row.encode()
        self._remember(key, data, compact(row))
        key = self._prefix + key
        for sends_left in reversed(range(MAX_SENDS)):
            try:
                return self._revision(await self.bucket.put(key, data, revision), data)
            except Conflict:
                if sends_left == MAX_SENDS - 1:
                    raise
            except Unreachable:
                pass
            # A lost connection costs the lease too, until a look has shown the same store.
            await self._guard.wait_briefly()
            present = await self.bucket.get(key)
            if present.data == data:
                return self._revision(present.revision, data)
            if _is_other_row(present, revision):
                raise Overtaken(key)
            if self._guard.problem is not None:
                break
            # The old value proves nothing: the write may still be on its way. Sending the same
            # bytes against the same revision is safe, because at most one copy can land.
        raise Unreachable(f"the store did not acknowledge a write of {key}")

    async def delete(self, key: str, revision: int) -> None:
        # A delete takes any older revision too, so it must not reach a store that has gone back.
        if await self._changed_under_new_lease(key, revision):
            return
        self._guard.require()
        self._recent.pop(key, None)
        await self.bucket.delete(self._prefix + key, revision)
        self._unreadable.pop(key, None)

    def offer(self, key: str, data: bytes | None, row: R | Unreadable | None) -> None:
        """Say what these bytes decode to, in case the next read of the key returns them."""
        if data is not None and row is not None and key not in self._recent:
            self._remember(key, data, row)

    def _remember(self, key: str, data: bytes, row: R | Unreadable) -> None:
        self._recent[key] = (data, row)
        if len(self._recent) > _MAX_RECENT:
            self._recent.popitem(last=False)

    def decode(self, key: str, data: bytes) -> R | Unreadable:
        recent = self._recent.get(key)
        if recent is not None and recent[0] == data:
            return recent[1]
        try:
            row = compact(self.model.model_validate_json(data))
        except ValidationError as error:
            kinds = {found["type"] for found in error.errors(include_input=False)}
            return Unreadable(problems(error), newer=kinds == {"extra_forbidden"})
        if getattr(row, "alias", key) != key:
            return Unreadable("it names another alias")
        return row
