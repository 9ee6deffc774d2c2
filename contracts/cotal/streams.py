"""The client's methods for agents' buckets and streams. `apply` is what makes them."""

from cotal import commands
from cotal.caller import Caller
from cotal.commands import DEFAULT_TIMEOUT_S
from cotal.models.streams import Kind, StoredList


class Streams(Caller):
    async def list_streams(self, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> StoredList:
        """List the buckets and the streams, with their use."""
        return await self._send(commands.LIST_STREAMS, timeout_s)

    async def remove_stream(
        self,
        kind: Kind | str,
        name: str,
        *,
        force: bool = False,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> None:
        """Delete a `bucket` or a `stream`. One that holds data, or is named, needs `force`."""
        await self._send(commands.REMOVE_STREAM, timeout_s, kind=kind, name=name, force=force)
