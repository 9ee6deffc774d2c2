"""Pushing the revocation list to the broker's servers, and asking each what it really enforces."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from nats.aio.msg import Msg

from cotal.errors import Code, CotalError
from cotal_manager.bus import Link, Unreachable
from cotal_manager.trust import claims
from cotal_manager.trust.keys import Keyring

_ALL_CONNECTIONS = 1 << 20
"""One page: paging by offset skips connections when others come and go."""


@dataclass(frozen=True)
class Survey:
    refused: frozenset[str]
    """The actors that every server refuses."""
    connected: frozenset[str]
    """The users that are connected to any."""


class Roster:
    def __init__(
        self, names: Collection[str], system: Link, keys: Keyring, witness: Link, witness_user: str
    ) -> None:
        """`witness` is the manager's own link in the agents' account.

        A scan of the wrong account is an empty success, so one counts only if it shows that link.
        """
        self._names = frozenset(names)
        self._system = system
        self._keys = keys
        self._witness = witness
        self._witness_user = witness_user

    async def push(self, actors: Collection[str], issued_at: int) -> None:
        """The reply proves nothing: pushes are last-writer-wins. Only a survey does."""
        jwt = claims.agents_jwt(self._keys, actors, issued_at)
        await self._system.request("$SYS.REQ.CLAIMS.UPDATE", jwt.encode())

    async def survey(self) -> Survey:
        await self._witness.connection()
        # In this order: an actor that is refused and then has no connection can get none.
        infos = await self._ask_all(f"$SYS.REQ.ACCOUNT.{self._keys.agents.public}.INFO", {})
        enforced = [frozenset(info.get("revoked_user") or ()) for info in infos]
        return Survey(frozenset.intersection(*enforced), frozenset(await self.connected()))

    async def connected(self) -> dict[str, datetime]:
        """Each connected user, and since when."""
        # The `user` filter finds no JWT user on 2.9, so the whole account is scanned.
        query = {"auth": True, "acc": self._keys.agents.public, "limit": _ALL_CONNECTIONS}
        users: dict[str, datetime] = {}
        for scan in await self._ask_all("$SYS.REQ.SERVER.PING.CONNZ", query):
            connections = scan.get("connections") or []
            if len(connections) != scan["total"]:
                raise unverified("a server listed only some of its connections")
            for connection in reversed(connections):
                since = datetime.fromisoformat(connection["start"]).astimezone(UTC)
                users[connection.get("authorized_user")] = since
        if self._witness_user not in users:
            raise unverified("the list of connections lacks the manager's own")
        return users

    async def _ask_all(self, subject: str, query: dict[str, Any]) -> list[dict[str, Any]]:
        replies: dict[str, dict[str, Any]] = {}

        def enough(message: Msg) -> bool:
            if message.data:
                reply = json.loads(message.data)
                replies[reply["server"]["name"]] = reply
            return self._names <= replies.keys()

        try:
            await self._system.gather(subject, json.dumps(query).encode(), enough)
        except Unreachable:
            # A frozen or dead server is just silent, and may still hold the connection.
            silent = ", ".join(sorted(self._names - replies.keys()))
            raise unverified(f"no answer from server {silent}") from None
        for name, reply in replies.items():
            if "error" in reply:
                raise unverified(f"server {name} answered: {reply['error'].get('description')}")
        return [reply["data"] for reply in replies.values()]


def unverified(why: str) -> CotalError:
    return CotalError(
        Code.FAILED, f"revocation is unverified: {why}", "run `cotal status --components`"
    )
