"""The durable note of the servers that have yet to confirm a revocation."""

import contextlib
from collections.abc import Collection

from cotal.errors import Code, CotalError, Reason
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.rows import Unconfirmed
from cotal_manager.store.table import Table

_KEY = "agents"
_MAX_WRITES = 20


class UnconfirmedServers:
    def __init__(self, table: Table[Unconfirmed] | None) -> None:
        """There is no `table` where every revocation waits for every server."""
        self._table = table
        self.names: list[str] = []
        """As last read."""

    async def read(self) -> list[str]:
        await self.update(0, silent=(), confirmed=(), given_up=())
        return self.names

    async def update(
        self,
        issued_at: int,
        *,
        silent: Collection[str],
        confirmed: Collection[str],
        given_up: Collection[str],
    ) -> None:
        """Record what a survey has shown of the list of that time.

        Another host may have noted a later list meanwhile, and that note stays.
        """
        if self._table is None:
            return
        for _ in range(_MAX_WRITES):
            row, revision = await self._table.read(_KEY)
            note = row if isinstance(row, Unconfirmed) else Unconfirmed()
            owed = note.servers | {s: max(issued_at, note.servers.get(s, 0)) for s in silent}
            servers = {
                server: wanted
                for server, wanted in owed.items()
                if server not in given_up and not (server in confirmed and wanted <= issued_at)
            }
            with contextlib.suppress(Conflict):
                if servers != note.servers:
                    changed = note.model_copy(update={"servers": servers})
                    await self._table.write(_KEY, changed, revision)
                self.names = sorted(servers)
                return
        what = "other writers keep changing the note of unconfirmed servers"
        raise CotalError(Code.FAILED, what, "try again", Reason.ROW_CHANGED)
