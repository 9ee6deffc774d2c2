"""Pushing an account's revocations to the broker's servers, and asking each what it enforces."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import anyio
from nats.aio.msg import Msg

from cotal.errors import Code, CotalError
from cotal_manager.bus import Link, Unreachable

UNVERIFIED = "revocation is unverified"

_ALL_CONNECTIONS = 1 << 20
"""One page: paging by offset skips connections when others come and go."""
_EXCUSED_PATIENCE_S = 0.25


@dataclass(frozen=True)
class Survey:
    refused: frozenset[str]
    """The actors that every server refuses."""
    connected: frozenset[str]
    """The users that are connected to any."""
    refused_by_any: frozenset[str] = frozenset()
    whole: bool = True
    """False if a server was excused, and did not answer."""


@dataclass(frozen=True)
class Account:
    public: str
    jwt: Callable[[Collection[str], int], str]
    """Given the revoked actors and the time of issue."""
    witness: Link
    witness_user: str
    """The manager's own. A scan of the wrong account is an empty success, so one must show it."""


class Roster:
    def __init__(self, names: Collection[str], system: Link, account: Account) -> None:
        self._names = frozenset(names)
        self._system = system
        self._account = account

    async def push(self, actors: Collection[str], issued_at: int) -> None:
        """The reply proves nothing: pushes are last-writer-wins. Only a survey does."""
        jwt = self._account.jwt(actors, issued_at)
        await self._system.request("$SYS.REQ.CLAIMS.UPDATE", jwt.encode())

    async def survey(self, excused: Collection[str] = ()) -> Survey:
        """An `excused` server counts if it answers."""
        await self._account.witness.connection()
        # In this order: an actor that is refused and then has no connection can get none.
        infos = await self._ask_all(f"$SYS.REQ.ACCOUNT.{self._account.public}.INFO", {}, excused)
        enforced = [frozenset(info.get("revoked_user") or ()) for info in infos.values()]
        return Survey(
            frozenset.intersection(*enforced),
            frozenset(await self.connected(self._names - infos.keys(), patient=False)),
            frozenset.union(*enforced),
            whole=self._names <= infos.keys(),
        )

    async def connected(
        self, excused: Collection[str] = (), *, patient: bool = True
    ) -> dict[str, datetime]:
        """Each connected user, and since when."""
        # The `user` filter finds no JWT user on 2.9, so the whole account is scanned.
        query = {"auth": True, "acc": self._account.public, "limit": _ALL_CONNECTIONS}
        users: dict[str, datetime] = {}
        for scan in (
            await self._ask_all("$SYS.REQ.SERVER.PING.CONNZ", query, excused, patient)
        ).values():
            connections = scan.get("connections") or []
            if len(connections) != scan["total"]:
                raise unverified("a server listed only some of its connections")
            for connection in reversed(connections):
                since = datetime.fromisoformat(connection["start"]).astimezone(UTC)
                users[connection.get("authorized_user")] = since
        if self._account.witness_user not in users:
            raise unverified("the list of connections lacks the manager's own")
        return users

    async def _ask_all(
        self, subject: str, query: dict[str, Any], excused: Collection[str], patient: bool = True
    ) -> dict[str, dict[str, Any]]:
        replies: dict[str, dict[str, Any]] = {}
        # The server that we talk to answers, so with all excused there is still one to wait for.
        needed, stragglers = self._names - set(excused), anyio.CancelScope()

        def enough(message: Msg) -> bool:
            if message.data:
                reply = json.loads(message.data)
                replies[reply["server"]["name"]] = reply
            if replies and needed <= replies.keys():
                stragglers.deadline = anyio.current_time() + _EXCUSED_PATIENCE_S * patient
            return self._names <= replies.keys()

        try:
            with stragglers:
                await self._system.gather(subject, json.dumps(query).encode(), enough)
        except Unreachable:
            # A frozen or dead server is just silent, and may still hold the connection.
            silent = ", ".join(sorted((needed or self._names) - replies.keys()))
            hint = " (evicting its host excuses it)" if len(self._names) > 1 else ""
            raise unverified(f"no answer from server {silent}{hint}") from None
        for name, reply in replies.items():
            if "error" in reply:
                raise unverified(f"server {name} answered: {reply['error'].get('description')}")
        return {name: reply["data"] for name, reply in replies.items()}


def unverified(why: str) -> CotalError:
    return CotalError(Code.FAILED, f"{UNVERIFIED}: {why}", "run `cotal status --components`")
