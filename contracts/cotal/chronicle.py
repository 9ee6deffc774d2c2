"""The client's methods for the history, and for the journals that it comes from."""

import hashlib
import heapq
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from typing import Any

from cotal import commands
from cotal.caller import Caller
from cotal.commands import DEFAULT_TIMEOUT_S
from cotal.models import history as h

BOOTSTRAPPED = "bootstrapped"
"""The kind of entry that begins a lineage. Users see only the `found` events that follow it."""


def names_of(alias: str) -> tuple[str, ...]:
    """Return the names that find an event: its alias, and the alias without a final number."""
    stem, _, number = alias.rpartition("-")
    return (alias, stem) if stem and number.isdecimal() else (alias,)


def is_about(fields: dict[str, Any], names: set[str] | None) -> bool:
    """Return True if the history of these names shows an outbox entry. None is the whole fleet."""
    if "alias" not in fields:
        kind = fields.get("kind")
        return kind == h.Kind.GAP or (names is None and kind != BOOTSTRAPPED)
    return names is None or not names.isdisjoint(names_of(str(fields["alias"])))


def events_in(fields: dict[str, Any], host: str) -> list[dict[str, Any]]:
    """Return the events that an outbox entry stands for, as readers see them."""
    found = [fields]
    if isinstance(implied := fields.get("implies"), dict):
        shared = ("at", "alias", "lifecycleUid", "unproved")
        found.append(implied | {name: fields[name] for name in shared if name in fields})
    return [each | {"host": host, "id": _id_of(each)} for each in found]


def _id_of(fields: dict[str, Any]) -> str | None:
    if "once" not in fields:
        return None
    identity = repr((fields.get("kind"), fields.get("alias"), fields["once"]))
    return hashlib.blake2b(identity.encode(), digest_size=12).hexdigest()


def in_order(events: Iterable[h.Event]) -> list[h.Event]:
    """Sort events by time, but keep each host's in order even if its clock went back."""
    by_host = defaultdict[str, list[h.Event]](list)
    for event in events:
        by_host[event.host].append(event)
    return list(heapq.merge(*by_host.values(), key=lambda event: event.at))


class Chronicle(Caller):
    async def history(
        self,
        name: str | None = None,
        *,
        since_ms: int | None = None,
        limit: int | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> h.History:
        """Return the events, oldest first. With `limit`, return only that many of the newest."""
        asked: dict[str, Any] = {"name": name, "since_ms": since_ms, "limit": limit}
        page = newest = await self._send(commands.HISTORY, timeout_s, **asked)
        events = list(page.events)
        while page.earlier is not None and (limit is None or len(events) < limit):
            page = await self._send(commands.HISTORY, timeout_s, **asked, before=page.earlier)
            events[:0] = page.events
        kept = in_order(events)[-limit if limit else 0 :]
        return newest.model_copy(update={"events": kept, "earlier": None})

    async def history_after(self, cursor: str, name: str | None = None) -> AsyncIterator[h.History]:
        """Yield pages of new events for ever. After an error, resume from the last `cursor`."""
        while True:
            page = await self._send(commands.HISTORY, DEFAULT_TIMEOUT_S, name=name, after=cursor)
            cursor = page.cursor
            yield page

    async def journal_status(
        self, host: str | None = None, *, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> h.JournalStatus:
        return await self._send(commands.JOURNAL_STATUS, timeout_s, host=host)

    async def journal_drain(
        self,
        host: str | None = None,
        *,
        max: int | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> h.Drained:
        return await self._send(commands.JOURNAL_DRAIN, timeout_s, host=host, max=max)

    async def journal_verify(self, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> h.Parity:
        return await self._send(commands.JOURNAL_VERIFY, timeout_s)

    async def journal_rollback(
        self,
        host: str | None = None,
        *,
        revision: int | None = None,
        execute: bool = False,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> h.RolledBack:
        return await self._send(
            commands.JOURNAL_ROLLBACK, timeout_s, host=host, revision=revision, execute=execute
        )

    async def journal_bootstrap(
        self, host: str | None = None, *, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> h.Bootstrapped:
        return await self._send(commands.JOURNAL_BOOTSTRAP, timeout_s, host=host)
