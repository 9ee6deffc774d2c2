"""Revocation in batches: written to one row, pushed, and verified on every server."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Protocol

import anyio

from cotal.errors import Code, CotalError
from cotal_manager.lifecycle.planner import Revoked
from cotal_manager.lifecycle.rows import Unreadable
from cotal_manager.log import describe, log
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.mirror import Mirror
from cotal_manager.store.rows import Revocations
from cotal_manager.store.table import Table
from cotal_manager.trust.roster import Survey, unverified

MAX_ENTRIES = 10_000
"""An entry takes 93 bytes of the account's JWT, and a JWT may have a megabyte."""

UNTIL_ITS_HOST_RETURNS = 32_503_680_000
"""A host that is cut off goes on renewing its agents' credentials, so these never expire."""

_MAX_WRITES = 20
_MAX_PUSHES = 8
_RECHECK_S = 60
_RECHECK_SOON_S = 3
_CLOCK_MARGIN_S = 5
_CROWD = 16
_MAX_REST_S = 0.25


class Servers(Protocol):
    async def push(self, actors: Collection[str], issued_at: int) -> None: ...

    async def survey(self, excused: Collection[str] = ()) -> Survey: ...


@dataclass(frozen=True)
class Book:
    """Where one account's revocations are written."""

    table: Table[Revocations]
    key: str
    mirror: Mirror[Revocations]


@dataclass
class _Batch:
    actors: dict[str, int | None] = field(default_factory=dict)
    """Each with the end of its entry, if that is not the usual one."""
    done: anyio.Event = field(default_factory=anyio.Event)
    error: str | None = None


class Revoker:
    def __init__(
        self,
        book: Book,
        servers: Servers,
        clock: Callable[[], float],
        credential_ttl_s: float,
        earlier_credentials_expire: float,
        given_up: Callable[[], frozenset[str]] = frozenset,
    ) -> None:
        """`given_up` names the servers of hosts that an operator has evicted or removed."""
        self._book = book
        self._servers = servers
        self._clock = clock
        self._ttl_s = credential_ttl_s
        self._earlier_expire = earlier_credentials_expire
        self._given_up = given_up
        self._next: dict[str | None, _Batch] = {}
        """By the server that is excused."""
        self._wanted = anyio.Event()
        self._newest_seen = math.inf
        """The highest `issued_at` read. A new process cannot know it, and so trusts no row."""
        self._unsettled = False

    @property
    def listed(self) -> dict[str, int]:
        """As last read."""
        return self._book.mirror.value.actors if self._book.mirror.value else {}

    @property
    def entries(self) -> int:
        return len(self.listed)

    async def revoke(
        self, actor: str, until: int | None = None, excused: str | None = None
    ) -> None:
        """Returns once every server refuses the actor and none holds a connection of it.

        The caller has made sure that no credential of it outlives the usual entry, or `until`.
        """
        await self.revoke_all({actor: until}, excused)

    async def revoke_all(self, actors: dict[str, int | None], excused: str | None = None) -> None:
        batch = self._next.setdefault(excused, _Batch())
        batch.actors |= actors
        self._wanted.set()
        await batch.done.wait()
        if batch.error is not None:
            raise CotalError(Code.FAILED, batch.error, "run `cotal status --components`")

    async def read(self) -> dict[str, int]:
        row = (await self._book.table.read(self._book.key)).row
        return self.listed | (row.actors if isinstance(row, Revocations) else {})

    async def look_up(self, actor: str) -> Revoked | None:
        if (until := (await self.read()).get(actor)) is None:
            return None
        return Revoked.BY_TAKEOVER if until == UNTIL_ITS_HOST_RETURNS else Revoked.BY_ITS_HOST

    def recheck(self) -> None:
        """For when a server has returned, perhaps with an older list."""
        self._wanted.set()

    async def run(self) -> None:
        """All who ask during one round share the next, so pushes do not grow with the fleet."""
        while True:
            with anyio.move_on_after(_RECHECK_SOON_S if self._unsettled else _RECHECK_S):
                await self._wanted.wait()
            batches, self._next, self._wanted = self._next or {None: _Batch()}, {}, anyio.Event()
            began = anyio.current_time()
            for server, batch in batches.items():
                excused, before = (
                    self._given_up() | ({server} if server else set()),
                    self._unsettled,
                )
                try:
                    self._unsettled = not await self._enforce(batch.actors, excused)
                except Exception as error:
                    batch.error, self._unsettled = describe(error), True
                    if not batch.actors and not before:
                        log.warning("cannot recheck the revocations", error=batch.error)
                batch.done.set()
            if sum(len(batch.actors) for batch in batches.values()) >= _CROWD:
                # A round costs as much as the whole list, so in a crowd the next one may fill up.
                await anyio.sleep(min(anyio.current_time() - began, _MAX_REST_S))

    async def _enforce(self, asked: dict[str, int | None], excused: frozenset[str]) -> bool:
        """False if a server has yet to be seen with the newest list."""
        listed, push = await self._record(asked, excused)
        wanted = set(listed.actors)
        for _ in range(_MAX_PUSHES):
            if push:
                await self._servers.push(listed.actors, listed.issued_at)
            survey = await self._servers.survey(excused)
            # Our push may have undone another host's, which has already told its own caller.
            listed, _ = await self._record({}, excused)
            wanted &= listed.actors.keys()
            accepted = wanted - survey.refused
            # A connection that races a push can survive it. The next push drops it.
            connected = wanted & survey.connected
            if not accepted and not connected:
                if behind := not listed.actors.keys() <= survey.refused:
                    await self._servers.push(listed.actors, listed.issued_at)
                    self.recheck()
                return survey.whole and not behind
            push = True
        what = "still accepts" if accepted else "still holds a connection of"
        raise unverified(f"a server {what} {min(accepted or connected)}")

    async def _record(
        self, asked: dict[str, int | None], excused: frozenset[str]
    ) -> tuple[Revocations, bool]:
        """The list, and whether it has changed."""
        table, key, enforced = self._book.table, self._book.key, frozenset[str]()
        for _ in range(_MAX_WRITES):
            row, revision = await table.read(key)
            if isinstance(row, Unreadable):
                log.warning("replacing the unreadable revocation list", error=row.problem)
                row = None
            if row is None or row.issued_at < self._newest_seen:
                # The store may have lost data. A push of what it has would undo revocations.
                enforced = (await self._servers.survey(excused)).refused_by_any
            now, before = self._clock(), row.actors if row else {}
            usual = int(max(now + self._ttl_s, self._earlier_expire)) + _CLOCK_MARGIN_S
            released = set(row.released or () if row else ())
            known = dict.fromkeys(enforced - self.listed.keys(), usual) | before
            for actor, until in self.listed.items():
                if actor not in released:
                    known[actor] = max(until, known.get(actor, 0))
            after = {actor: until for actor, until in known.items() if until > now}
            for actor, wanted in asked.items():
                if wanted is None and after.get(actor) == UNTIL_ITS_HOST_RETURNS:
                    released.add(actor)
                    del after[actor]
                after[actor] = wanted or after.get(actor, usual)
            if row is None or after != before:
                last = self._book.mirror.value
                issued_at = max(int(now), *(old.issued_at + 1 for old in (row, last) if old), 0)
                row = Revocations(
                    issued_at=issued_at,
                    actors=after,
                    released=sorted(released & after.keys()) or None,
                )
                try:
                    await table.write(key, row, revision)
                except Conflict:
                    continue
            self._book.mirror.keep(row.model_copy(update={"write_id": ""}))
            self._newest_seen = row.issued_at
            return row, after != before
        raise CotalError(
            Code.FAILED, "other writers keep changing the revocation list", "try again"
        )
