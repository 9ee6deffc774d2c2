"""The durable note of the servers that have yet to confirm a revocation."""

from collections.abc import Collection

from cotal_manager.lifecycle.rows import Unreadable
from cotal_manager.store.rows import Unconfirmed
from cotal_manager.store.table import Table

_KEY = "agents"


class UnconfirmedServers:
    def __init__(self, table: Table[Unconfirmed] | None) -> None:
        """There is no `table` where every revocation waits for every server."""
        self._table = table
        self.names: list[str] = []
        """The servers in the note, as last read."""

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
        """Record which servers a survey has seen with the list of `issued_at`, and which not.

        Another host may have noted a later list meanwhile, and that note stays.
        """

        def change(row: Unconfirmed | Unreadable | None) -> Unconfirmed | None:
            note = _note_in(row)
            owed = note.servers | {s: max(issued_at, note.servers.get(s, 0)) for s in silent}
            servers = {
                server: wanted
                for server, wanted in owed.items()
                if server not in given_up and not (server in confirmed and wanted <= issued_at)
            }
            return None if servers == note.servers else note.model_copy(update={"servers": servers})

        if self._table is not None:
            before, after = await self._table.update(_KEY, change)
            self.names = sorted(_note_in(after or before).servers)


def _note_in(row: Unconfirmed | Unreadable | None) -> Unconfirmed:
    return row if isinstance(row, Unconfirmed) else Unconfirmed()
