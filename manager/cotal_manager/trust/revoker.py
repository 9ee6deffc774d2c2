"""Revocation in batches: written to one row, pushed, and verified on every server."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Protocol

import anyio

from cotal.errors import Code, CotalError
from cotal_manager.lifecycle.rows import Unreadable
from cotal_manager.log import describe, log
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.rows import Revocations
from cotal_manager.store.table import Table
from cotal_manager.trust.roster import Survey, unverified

MAX_ENTRIES = 10_000
"""An entry takes 93 bytes of the account's JWT, and a JWT may have a megabyte."""

_KEY = "agents"
_MAX_WRITES = 10
_MAX_PUSHES = 5
_RECHECK_S = 60
_CLOCK_MARGIN_S = 5


class Servers(Protocol):
    async def push(self, actors: Collection[str], issued_at: int) -> None: ...

    async def survey(self) -> Survey: ...


@dataclass
class _Batch:
    actors: set[str] = field(default_factory=set)
    done: anyio.Event = field(default_factory=anyio.Event)
    error: str | None = None


class Revoker:
    def __init__(
        self,
        table: Table[Revocations],
        servers: Servers,
        clock: Callable[[], float],
        credential_ttl_s: float,
        earlier_credentials_expire: float,
    ) -> None:
        self._table = table
        self._servers = servers
        self._clock = clock
        self._ttl_s = credential_ttl_s
        self._earlier_expire = earlier_credentials_expire
        self._next = _Batch()
        self._wanted = anyio.Event()
        self._newest_seen = math.inf
        """The highest `issued_at` read. A new process cannot know it, and so trusts no row."""
        self.entries = 0

    async def revoke(self, actor: str) -> None:
        """Returns once every server refuses the actor and none holds a connection of it.

        The caller has made sure that no further credential will be issued to it.
        """
        batch = self._next
        batch.actors.add(actor)
        self._wanted.set()
        await batch.done.wait()
        if batch.error is not None:
            raise CotalError(Code.FAILED, batch.error, "run `cotal status --components`")

    def recheck(self) -> None:
        """For when a server has returned, perhaps with an older list."""
        self._wanted.set()

    async def run(self) -> None:
        """All who ask during one round share the next, so pushes do not grow with the fleet."""
        while True:
            with anyio.move_on_after(_RECHECK_S):
                await self._wanted.wait()
            batch, self._next, self._wanted = self._next, _Batch(), anyio.Event()
            try:
                await self._enforce(*await self._record(batch.actors))
            except Exception as error:
                batch.error = describe(error)
                if not batch.actors:
                    log.warning("cannot recheck the revocations", error=batch.error)
            batch.done.set()

    async def _record(self, asked: set[str]) -> tuple[Revocations, bool]:
        """The list, and whether it has changed."""
        enforced: frozenset[str] = frozenset()
        for _ in range(_MAX_WRITES):
            row, revision = await self._table.read(_KEY)
            if isinstance(row, Unreadable):
                log.warning("replacing the unreadable revocation list", error=row.problem)
                row = None
            if row is None or row.issued_at < self._newest_seen:
                # The store may have lost data. A push of what it has would undo revocations.
                enforced = (await self._servers.survey()).refused
            now, before = self._clock(), row.actors if row else {}
            expiry = int(max(now + self._ttl_s, self._earlier_expire)) + _CLOCK_MARGIN_S
            after = dict.fromkeys(asked | (enforced - before.keys()), expiry)
            after |= {actor: until for actor, until in before.items() if until > now}
            changed = row is None or after != before
            if row is None or changed:
                row = Revocations(
                    issued_at=max(int(now), row.issued_at + 1 if row else 0), actors=after
                )
                try:
                    await self._table.write(_KEY, row, revision)
                except Conflict:
                    continue
            self.entries, self._newest_seen = len(after), row.issued_at
            return row, changed
        raise CotalError(
            Code.FAILED, "other writers keep changing the revocation list", "try again"
        )

    async def _enforce(self, listed: Revocations, push: bool) -> None:
        for _ in range(_MAX_PUSHES):
            if push:
                await self._servers.push(listed.actors, listed.issued_at)
            survey = await self._servers.survey()
            accepted = listed.actors.keys() - survey.refused
            # A connection that races a push can survive it. The next push drops it.
            connected = listed.actors.keys() & survey.connected
            if not accepted and not connected:
                return
            push = True
        what = "still accepts" if accepted else "still holds a connection of"
        raise unverified(f"a server {what} {min(accepted or connected)}")
