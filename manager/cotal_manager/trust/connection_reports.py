"""What the broker's servers report of agents' connections: the open, the closed, and changes."""

import contextlib
import json
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from nats import errors as nats_errors
from nats.aio.msg import Msg

from cotal.caller import CONNECTION_NAME
from cotal.creds import Creds
from cotal_manager.bus import BrokerConnection, Link
from cotal_manager.trust.servers import AccountServers

_ALL = 1 << 20
_CLOSED = 1
_PAGE = 1000
_REMEMBERED = 10_000
"""A server remembers this many closed connections, of all accounts together."""


class Connection(NamedTuple):
    server: str
    number: int
    actor: str
    is_call: bool
    """True if it is that of a command, such as `cotal task claim`, which is not meant to last."""


class Change(NamedTuple):
    connection: Connection
    closed_at: datetime | None
    """This is None if the connection has been opened."""


class ClosedConnections(NamedTuple):
    latest: dict[str, datetime]
    """This says when each actor last lost a connection that was not a call."""
    complete_since: datetime | None
    """No connection that was closed after this is missing. None means that any may be."""


@dataclass
class ConnectionReports:
    servers: AccountServers
    server_count: int
    system: Link
    account: str
    excused: Callable[[], Collection[str]]

    async def open(self) -> set[Connection]:
        listings = await self._list(limit=_ALL)
        return {_listed(server, found) for server, page in listings.items() for found in page}

    async def closed(self, since: datetime | None) -> ClosedConnections:
        """Read the servers' lists, newest first, at least as far back as `since`."""
        latest, oldest = dict[str, datetime](), dict[str, datetime]()
        for offset in range(0, _REMEMBERED, _PAGE):
            pages = await self._list(state=_CLOSED, sort="stop", offset=offset, limit=_PAGE)
            for server, page in pages.items():
                for found in page:
                    connection, at = _listed(server, found), _time(found["stop"])
                    oldest[server] = at
                    if not connection.is_call and not _was_refused(found):
                        latest[connection.actor] = max(at, latest.get(connection.actor, at))
            unfinished = (oldest[server] for server, page in pages.items() if len(page) == _PAGE)
            if all(since is not None and at < since for at in unfinished):
                break
        facts = await self.servers.ask_each("VARZ", {}, self.excused())
        remembered = [
            _time(each["start"]) if each["total_connections"] <= _REMEMBERED else oldest.get(server)
            for server, each in facts.items()
            if server in pages
        ]
        known = list(filter(None, remembered))
        return ClosedConnections(latest, max(known) if len(known) >= self.server_count else None)

    async def _list(self, **options: object) -> dict[str, list[dict[str, Any]]]:
        query = {"auth": True, "acc": self.account, **options}
        scans = await self.servers.ask_each("CONNZ", query, self.excused())
        return {server: scan.get("connections") or [] for server, scan in scans.items()}

    @contextlib.asynccontextmanager
    async def changes(
        self, link: BrokerConnection, on_change: Callable[[Change], None]
    ) -> AsyncIterator[None]:
        """Pass on each change during the block. A server that dies announces none."""

        async def receive(message: Msg) -> None:
            kind = message.subject.rpartition(".")[2]
            if kind in ("CONNECT", "DISCONNECT"):
                event = json.loads(message.data)
                client, server = event["client"], event["server"]["id"]
                if not _was_refused(event):
                    connection = _connection(server, client["id"], client.get("user"), client)
                    closed_at = _time(client["stop"]) if kind == "DISCONNECT" else None
                    on_change(Change(connection, closed_at))

        # One subscription keeps the two kinds of event in order.
        with link.within(self.system.timeout_s) as nats:
            subscription = await nats.subscribe(f"$SYS.ACCOUNT.{self.account}.*", cb=receive)
        try:
            yield
        finally:
            with contextlib.suppress(nats_errors.Error, OSError):
                await subscription.unsubscribe()


def _listed(server: str, found: dict[str, Any]) -> Connection:
    actor = found.get("authorized_user")
    if not actor and "jwt" in found:  # 2.9 names no user of a closed connection.
        with contextlib.suppress(ValueError, LookupError):
            actor = Creds(found["jwt"], "").claims()["sub"]
    return _connection(server, found["cid"], actor, found)


def _connection(server: str, number: int, actor: str | None, facts: dict[str, Any]) -> Connection:
    return Connection(server, number, actor or "", facts.get("name") == CONNECTION_NAME)


def _was_refused(facts: dict[str, Any]) -> bool:
    return facts.get("reason") == "Authentication Failure"


def _time(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC)
