"""The client's methods that show the manager and its agents."""

from cotal import commands
from cotal.caller import Caller
from cotal.commands import DEFAULT_TIMEOUT_S
from cotal.models import messages
from cotal.models.agents import AgentDetail
from cotal.models.status import Status


class Listings(Caller):
    async def status(self, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> Status:
        return await self._send(commands.STATUS, timeout_s)

    async def ps(
        self,
        *names: str,
        all: bool = False,
        wide: bool = False,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> messages.Listing:
        """List the agents. `all` adds stopped ones, and `wide` adds CPU, memory and connection."""
        return await self._send(commands.PS, timeout_s, names=names or None, all=all, wide=wide)

    async def inspect(self, name: str, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> AgentDetail:
        return await self._send(commands.INSPECT, timeout_s, name=name)

    async def resolve(self, *names: str, timeout_s: float = DEFAULT_TIMEOUT_S) -> list[str]:
        """Return the names, with each replica set replaced by its replicas."""
        return (await self._send(commands.RESOLVE, timeout_s, names=names)).names
