"""The fleet's lock on changing buckets and streams.

The server has no compare-and-set for a stream's configuration, so a change that was planned from an
older one would undo another host's, and could drop data. The lock is a row that names the host that
is making changes. Another host takes it over once that one's lease has run out, so the holder
confirms it before each change. A row that stays shows that a change may have been cut short.
"""

import contextlib
from collections.abc import AsyncIterator

import anyio

from cotal.errors import Code, CotalError
from cotal_manager import retries
from cotal_manager.feature import Core
from cotal_manager.lifecycle.rows import Row, Unreadable
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.table import TableKind

_KEY = "fleet"
_ASK_EVERY_S = 0.2


class LockRow(Row):
    holder: str


LOCKS = TableKind("streams-lock", LockRow, replaceable=True)


class ChangeLock:
    def __init__(self, core: Core) -> None:
        self._bucket = core.bucket
        self._table = core.ports.store.table(LOCKS)
        self._directory = core.ports.directory
        self._me = core.identity.instance
        self._on_this_host = anyio.Lock()

    @property
    def was_seen_held(self) -> bool:
        """True if the last sweep listed the row. Finding out costs no request."""
        return bool(self._bucket.last_scanned(LOCKS.name))

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        async with self._on_this_host:
            await retries.every(_ASK_EVERY_S).until(self._take)
            try:
                yield
            finally:
                # If this fails, the next sweep sees the row.
                with anyio.CancelScope(shield=True), contextlib.suppress(CotalError, Conflict):
                    await self._table.delete(_KEY, await self.confirm())

    async def confirm(self) -> int:
        """Return the row's revision, or raise if this host no longer holds the lock."""
        row, revision = await self._table.read(_KEY)
        if not (isinstance(row, LockRow) and row.holder == self._me):
            what = "another host has taken over changing the buckets and streams"
            raise CotalError(Code.CONFLICT, what, "apply again")
        return revision

    async def _take(self) -> bool:
        async def claim(row: LockRow | Unreadable | None) -> LockRow | None:
            if isinstance(row, LockRow) and row.holder != self._me:
                await self._directory.refresh()
                holder = self._directory.hosts.peers.get(row.holder)
                if holder is not None and not holder.expired:
                    return None
            return LockRow(holder=self._me)

        _, written = await self._table.update(_KEY, claim)
        return written is not None
