"""Pushing an account's revocations to the broker's servers, and asking each what it enforces."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import anyio
from nats.aio.msg import Msg

from cotal.errors import Code, CotalError, Reason
from cotal_manager.bus import Link, Unreachable
from cotal_manager.trust import jwts

_ALL_CONNECTIONS = 1 << 20
"""The size of the only page: paging by offset skips connections when others come and go."""
_EXCUSED_PATIENCE_S = 0.25


@dataclass(frozen=True)
class Survey:
    refused: frozenset[str]
    """The actors that every server which answered refuses."""
    connected: frozenset[str]
    """The users that are connected to any server."""
    lists: Sequence[Mapping[str, str]] = ()
    """What each server refuses: the actors, with their timestamps."""
    silent: frozenset[str] = frozenset()
    """The servers that did not answer. They are excused, or are a minority."""
    answered: frozenset[str] = frozenset()
    time: float | None = None
    """The time by the slowest clock among the servers that answered."""

    def entries(self) -> dict[str, int | None]:
        """Return each actor that any server refuses, and when its entry ends, if one says so."""
        latest: dict[str, int] = {}
        for listed in self.lists:
            for actor, text in listed.items():
                timestamp = int(datetime.fromisoformat(text).timestamp())
                latest[actor] = max(timestamp, latest.get(actor, 0))
        return {actor: jwts.entry_end(timestamp) for actor, timestamp in latest.items()}


@dataclass(frozen=True)
class Account:
    public: str
    jwt: Callable[[Mapping[str, int], int], str]
    """Returns the account's JWT, given the revocation list and the time of issue."""
    own_link: Link
    own_user: str
    """A scan must show this user, since a scan of the wrong account is an empty success."""


class AccountServers:
    def __init__(
        self, names: Collection[str], system: Link, account: Account, *, strict: bool = True
    ) -> None:
        """Unless `strict` is set, answers from a majority of the servers are enough."""
        self._names = frozenset(names)
        self._system = system
        self._account = account
        self._enough = len(self._names) if strict else len(self._names) // 2 + 1
        self._silent = frozenset[str]()
        """The servers that were silent last time. A majority waits for them only briefly."""

    async def push(self, actors: Mapping[str, int], issued_at: int) -> None:
        """Send the list. Pushes are last-writer-wins, so only a survey proves that it holds."""
        jwt = self._account.jwt(actors, issued_at)
        await self._system.request("$SYS.REQ.CLAIMS.UPDATE", jwt.encode())

    async def survey(self, excused: Collection[str] = ()) -> Survey:
        """Ask what the servers enforce. An `excused` one need not answer, but counts if it does."""
        await self._account.own_link.connection()
        # Refusals come first: an actor that is refused and then has no connection can get none.
        subject = f"$SYS.REQ.ACCOUNT.{self._account.public}.INFO"
        infos = await self._ask(subject, {}, excused, self._enough, _EXCUSED_PATIENCE_S)
        lists = [info["data"].get("revoked_user") or {} for info in infos.values()]
        self._silent = silent = self._names - infos.keys()
        times = (datetime.fromisoformat(info["server"]["time"]) for info in infos.values())
        return Survey(
            frozenset.intersection(*map(frozenset, lists)),
            # Each server that has just answered must answer this too.
            frozenset(await self._connected(silent, len(self._names))),
            lists,
            silent,
            frozenset(infos),
            min(times).timestamp(),
        )

    async def connected(self, excused: Collection[str] = ()) -> dict[str, datetime]:
        """Return each connected user, and since when."""
        return await self._connected(excused, self._enough)

    async def ask_each(
        self, topic: str, query: dict[str, Any], excused: Collection[str]
    ) -> dict[str, dict[str, Any]]:
        """Return a monitoring report, such as `VARZ`, of each server that answers, by its id."""
        replies = await self._ask(f"$SYS.REQ.SERVER.PING.{topic}", query, excused, self._enough, 0)
        return {reply["server"]["id"]: reply["data"] for reply in replies.values()}

    async def _connected(self, excused: Collection[str], enough: int) -> dict[str, datetime]:
        # The `user` filter finds no JWT user on 2.9, so the whole account is scanned.
        query = {"auth": True, "acc": self._account.public, "limit": _ALL_CONNECTIONS}
        users: dict[str, datetime] = {}
        replies = await self._ask("$SYS.REQ.SERVER.PING.CONNZ", query, excused, enough, 0)
        for scan in (reply["data"] for reply in replies.values()):
            connections = scan.get("connections") or []
            if len(connections) != scan["total"]:
                raise unverified("a server listed only some of its connections")
            for connection in reversed(connections):
                since = datetime.fromisoformat(connection["start"]).astimezone(UTC)
                users[connection.get("authorized_user")] = since
        if self._account.own_user not in users:
            raise unverified("the list of connections lacks the manager's own")
        return users

    async def _ask(
        self,
        subject: str,
        query: dict[str, Any],
        excused: Collection[str],
        enough: int,
        patience_s: float,
    ) -> dict[str, dict[str, Any]]:
        """Return the replies of every server that is not excused, or of `enough` of the servers.

        Those that are excused, or were silent last time, get `patience_s` after the rest.
        """
        replies: dict[str, dict[str, Any]] = {}
        needed, stragglers = self._names - set(excused), anyio.CancelScope()

        def suffices() -> bool:
            # The server that we talk to answers, so with all excused there is still one to await.
            everyone = bool(replies) and needed <= replies.keys()
            return everyone or len(self._names & replies.keys()) >= enough

        def is_last(message: Msg) -> bool:
            if message.data:
                reply = json.loads(message.data)
                replies[reply["server"]["name"]] = reply
            if suffices() and needed - self._silent <= replies.keys():
                stragglers.deadline = anyio.current_time() + patience_s
            return self._names <= replies.keys()

        try:
            with stragglers:
                await self._system.gather(subject, json.dumps(query).encode(), is_last)
        except Unreachable:
            # A frozen or dead server is just silent, and may still hold the connection.
            if not suffices():
                silent = ", ".join(sorted((needed or self._names) - replies.keys()))
                hint = " (evicting its host excuses it)" if len(self._names) > 1 else ""
                raise unverified(f"no answer from server {silent}{hint}") from None
        for name, reply in replies.items():
            if "error" in reply:
                raise unverified(f"server {name} answered: {reply['error'].get('description')}")
        return replies


def unverified(why: str) -> CotalError:
    what, remedy = f"revocation is unverified: {why}", "run `cotal status --components`"
    return CotalError(Code.FAILED, what, remedy, Reason.REVOCATION_UNVERIFIED)
