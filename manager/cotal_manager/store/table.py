"""Typed rows over a bucket, with writes whose outcome is read back when it was not heard."""

import secrets
from collections import OrderedDict
from collections.abc import Mapping
from typing import Generic, NamedTuple, TypeVar

from pydantic import ValidationError

from cotal.models.base import problems
from cotal_manager.bus import Unreachable
from cotal_manager.lifecycle.rows import Row, Unreadable
from cotal_manager.store.bucket import Bucket, Conflict, Overtaken

R = TypeVar("R", bound=Row)

MAX_SENDS = 3

_MAX_RECENT = 2048


def new_write_id() -> str:
    return secrets.token_hex(8)


class Stored(NamedTuple, Generic[R]):
    row: R | Unreadable | None
    revision: int


class Table(Generic[R]):
    def __init__(self, bucket: Bucket, name: str, model: type[R]) -> None:
        self._bucket = bucket
        self._prefix = f"{name}."
        self._model = model
        self._recent: OrderedDict[str, tuple[bytes, R | Unreadable]] = OrderedDict()
        """Saves decoding the same bytes again. It never stands in for a read."""

    async def read(self, key: str) -> Stored[R]:
        entry = await self._bucket.get(self._prefix + key)
        if entry.data is None:
            self._recent.pop(key, None)
            return Stored(None, entry.revision)
        row = self.decode(key, entry.data)
        self._remember(key, entry.data, row)
        return Stored(row, entry.revision)

    async def scan(self) -> dict[str, R | Unreadable]:
        """A hint: any row may have changed by the time that it is looked at."""
        return {key: self.decode(key, data) for key, data in (await self.scan_bytes()).items()}

    async def scan_bytes(self) -> Mapping[str, bytes]:
        return await self._bucket.scan(self._prefix)

    async def write(self, key: str, row: R, revision: int) -> int:
        """Compare and set. `Conflict`: read again. `Unreachable`: it may yet land."""
        return await self.put(key, row.model_copy(update={"write_id": new_write_id()}), revision)

    async def put(self, key: str, row: R, revision: int) -> int:
        """The same, for a row that has its new `write_id`."""
        self._remember(key, data := row.encode(), row)
        key = self._prefix + key
        for sends_left in reversed(range(MAX_SENDS)):
            try:
                return await self._bucket.put(key, data, revision)
            except Conflict:
                if sends_left == MAX_SENDS - 1:
                    raise
            except Unreachable:
                pass
            present = await self._bucket.get(key)
            if present.data == data:
                return present.revision
            if present.revision != revision:
                raise Overtaken(key)
            # The old value proves nothing: the write may still be on its way. Sending the same
            # bytes against the same revision is safe, because at most one copy can land.
        raise Unreachable(f"the store did not acknowledge a write of {key}")

    async def delete(self, key: str, revision: int) -> None:
        self._recent.pop(key, None)
        await self._bucket.delete(self._prefix + key, revision)

    def _remember(self, key: str, data: bytes, row: R | Unreadable) -> None:
        self._recent[key] = (data, row)
        if len(self._recent) > _MAX_RECENT:
            self._recent.popitem(last=False)

    def decode(self, key: str, data: bytes) -> R | Unreadable:
        if (recent := self._recent.get(key)) is not None and recent[0] == data:
            return recent[1]
        try:
            row = self._model.model_validate_json(data)
        except ValidationError as error:
            return Unreadable(problems(error))
        if getattr(row, "alias", key) != key:
            return Unreadable("it names another alias")
        return row
