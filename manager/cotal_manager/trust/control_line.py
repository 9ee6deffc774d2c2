"""Whether an agent could connect with its credential.

A client sends its JWT, with every grant, in the first line of the protocol. A server hangs up on a
line that is longer than its `max_control_line`.
"""

from collections.abc import Collection
from functools import partial

from cotal.errors import Code, CotalError
from cotal.models.launch import Launch
from cotal_manager.bus import Link
from cotal_manager.concurrency import SharedCall
from cotal_manager.trust import jwts, varz
from cotal_manager.trust.keys import Key, KeyKind

DEFAULT_BYTES = 4096
"""`manager external` refuses a deployment that allows less."""

_REST_OF_LINE_BYTES = 384
"""Room for the signature, the client's name and its options. Stock clients use about 300."""
_LONGEST_ALIAS, _ANY_UID = "a" * 63, "0" * 32


class ControlLine:
    def __init__(self, system: Link, servers: Collection[str], agents: Key, space: str) -> None:
        self._agents = agents
        self._space = space
        self._anybody = Key(KeyKind.USER)
        self._configurations = SharedCall(partial(varz.configurations, system, servers))

    async def check(self, launch: Launch) -> None:
        """Raise if a server would hang up. Ask anew each time: the limit may have been raised."""
        if not (launch.publish or launch.subscribe):
            return
        grants = jwts.agent_grants(self._space, _LONGEST_ALIAS, _ANY_UID, launch)
        creds = jwts.user_creds(self._agents, self._anybody, _LONGEST_ALIAS, 1, *grants)
        needed = len(creds.jwt) + _REST_OF_LINE_BYTES
        if needed <= DEFAULT_BYTES:
            return
        for server, configuration in sorted((await self._configurations()).items()):
            if needed > (limit := configuration["max_control_line"]):
                cure = "grant fewer or shorter subjects, or raise that limit"
                raise CotalError(
                    Code.CANNOT_START,
                    f"with its {len(launch.publish) + len(launch.subscribe)} grants it needs "
                    f"{needed} bytes to connect, and server {server} has a max_control_line of "
                    f"{limit}; {cure}",
                    cure,
                )
