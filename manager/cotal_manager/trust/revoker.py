"""Revocation in batches: written to one row, pushed, and verified on the servers."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Protocol, cast

import anyio

from cotal.errors import Code, CotalError, Reason
from cotal_manager.concurrency import Wakeup
from cotal_manager.lifecycle.planner import Revoked
from cotal_manager.lifecycle.rows import Unreadable
from cotal_manager.log import describe, log
from cotal_manager.store.mirror import Mirror
from cotal_manager.store.rows import Revocations, Unconfirmed
from cotal_manager.store.table import Table, UnreadableRow
from cotal_manager.trust.clock import CautiousClock
from cotal_manager.trust.servers import Survey, unverified
from cotal_manager.trust.unconfirmed import UnconfirmedServers

MAX_ENTRIES = 10_000
"""New work is refused once the list would pass this with every live credential in it."""

CAPACITY = 11_000
"""An entry takes 95 bytes of the account's JWT, and a JWT may have a megabyte."""

CLOCK_MARGIN_S = 5
"""An entry lasts this much longer than its credential, since servers' clocks differ."""

UNTIL_ITS_HOST_RETURNS = 32_503_680_000
"""A host that is cut off goes on renewing its agents' credentials, so these never expire."""

_MAX_PUSHES = 8
_RECHECK_S = 60
_RECHECK_SOON_S = 3
_CROWD = 16
_MAX_REST_S = 0.25


class Servers(Protocol):
    async def push(self, actors: Collection[str], issued_at: int) -> None: ...

    async def survey(self, excused: Collection[str] = ()) -> Survey: ...


@dataclass(frozen=True)
class RevocationRows:
    """Where one account's revocations are written."""

    table: Table[Revocations]
    key: str
    mirror: Mirror[Revocations]
    unconfirmed: Table[Unconfirmed] | None = None
    """Only with several servers can one be left behind."""


@dataclass
class _Batch:
    actors: dict[str, int | None] = field(default_factory=dict)
    """Each with the end of its entry, if that is not the usual one."""
    done: anyio.Event = field(default_factory=anyio.Event)
    error: CotalError | None = None
    left_out: set[str] = field(default_factory=set)
    """The actors that the list had no room for."""


class Revoker:
    def __init__(
        self,
        rows: RevocationRows,
        servers: Servers,
        clock: Callable[[], float],
        latest_expiry: Callable[[], float],
        given_up: Callable[[], frozenset[str]] = frozenset,
    ) -> None:
        """No credential that this host has issued outlives `latest_expiry`.

        `given_up` names the servers of hosts that an operator has evicted or removed.
        """
        self._rows = rows
        self._servers = servers
        self._clock = clock
        self._cautious = CautiousClock(clock)
        self._latest_expiry = latest_expiry
        self._given_up = given_up
        self._next: dict[str | None, _Batch] = {}
        """By the server that is excused."""
        self._wanted = Wakeup()
        self._newest_seen = math.inf
        """The highest `issued_at` read. A new process cannot know it, and so trusts no row."""
        self._unsettled = False
        self.unconfirmed = UnconfirmedServers(rows.unconfirmed)
        self.has_several_servers = rows.unconfirmed is not None
        self.problem: CotalError | None = None
        """Why the last round failed, if it did."""

    @property
    def listed(self) -> dict[str, int]:
        """As last read."""
        return self._rows.mirror.value.actors if self._rows.mirror.value else {}

    @property
    def entries(self) -> int:
        return len(self.listed)

    async def revoke(
        self, actor: str, until: int | None = None, excused: str | None = None
    ) -> None:
        """Return once every server that answers refuses the actor, and holds no connection of it.

        The caller has made sure that no credential of it outlives the usual entry, or `until`.
        """
        await self.revoke_all({actor: until}, excused)

    async def revoke_all(self, actors: dict[str, int | None], excused: str | None = None) -> None:
        batch = self._next.setdefault(excused, _Batch())
        batch.actors |= actors
        self._wanted.set()
        await batch.done.wait()
        if batch.error is not None:
            raise CotalError.from_document(batch.error.document())
        if not batch.left_out.isdisjoint(actors):
            what = f"the revocation list has all the {CAPACITY} entries that it can hold"
            remedy = "wait for revoked credentials to expire"
            raise CotalError(Code.FAILED, what, remedy, Reason.REVOCATION_LIST_FULL)

    async def verify(self) -> None:
        """Raise if a revocation could not be made now."""
        await self.revoke_all({})

    async def read(self) -> dict[str, int]:
        row = (await self._rows.table.read(self._rows.key)).row
        return self.listed | (row.actors if isinstance(row, Revocations) else {})

    async def read_unconfirmed(self) -> list[str]:
        """Return the servers in the note. Having seen it, this host also keeps asking them."""
        if servers := await self.unconfirmed.read():
            self.recheck()
        return servers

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
            await self._wanted.wait(_RECHECK_SOON_S if self._unsettled else _RECHECK_S)
            batches, self._next = self._next or {None: _Batch()}, {}
            began = anyio.current_time()
            for server, batch in batches.items():
                excused = self._given_up() | ({server} if server else set())
                try:
                    self._unsettled = not await self._enforce(batch, excused)
                except Exception as error:
                    batch.error, self._unsettled = _failure(error), True
                    if not batch.actors and self.problem is None:
                        log.warning("cannot recheck the revocations", error=batch.error.message)
                self.problem = batch.error
                batch.done.set()
            if sum(len(batch.actors) for batch in batches.values()) >= _CROWD:
                # A round costs as much as the whole list, so in a crowd the next one may fill up.
                await anyio.sleep(min(anyio.current_time() - began, _MAX_REST_S))

    async def _enforce(self, batch: _Batch, excused: frozenset[str]) -> bool:
        """False if a server has yet to be seen with the newest list."""
        listed, push = await self._record(batch, excused)
        wanted, issued_at = set(listed.actors), listed.issued_at
        for _ in range(_MAX_PUSHES):
            if push:
                await self._servers.push(listed.actors, listed.issued_at)
            survey = await self._survey(excused)
            # Our push may have undone another host's, which has already told its own caller.
            listed, _ = await self._record(_Batch(), excused)
            wanted &= listed.actors.keys()
            accepted = wanted - survey.refused
            # A connection that races a push can survive it. The next push drops it.
            connected = wanted & survey.connected
            if not accepted and not connected:
                if behind := not listed.actors.keys() <= survey.refused:
                    await self._servers.push(listed.actors, listed.issued_at)
                    self.recheck()
                # Before any caller frees a name, so that a crash cannot lose the note.
                await self.unconfirmed.update(
                    issued_at,
                    silent=survey.silent if batch.actors else (),
                    confirmed=survey.answered,
                    given_up=self._given_up(),
                )
                return not (survey.silent or behind or self.unconfirmed.names)
            push = True
        what = "still accepts" if accepted else "still holds a connection of"
        raise unverified(f"a server {what} {min(accepted or connected)}")

    async def _survey(self, excused: frozenset[str]) -> Survey:
        survey = await self._servers.survey(excused)
        if survey.time is not None:
            self._cautious.note_servers(survey.time)
        return survey

    async def _record(self, batch: _Batch, excused: frozenset[str]) -> tuple[Revocations, bool]:
        """Add the batch to the stored list. Return that list, and whether it has changed."""
        key, enforced = self._rows.key, frozenset[str]()

        async def change(row: Revocations | Unreadable | None) -> Revocations | None:
            nonlocal enforced
            if isinstance(row, Unreadable):
                raise UnreadableRow(f"revocations.{key}", row)
            if row is None or row.issued_at < self._newest_seen:
                # The store may have lost data. A push of what it has would undo revocations.
                enforced = (await self._survey(excused)).refused_by_any
            return self._merged(row, batch, enforced)

        before, after = await self._rows.table.update(key, change)
        row = cast(Revocations, after or before)
        self._rows.mirror.keep(row.model_copy(update={"write_id": ""}))
        self._newest_seen = row.issued_at
        return row, after is not None and bool(before or after.actors)

    def _merged(
        self, row: Revocations | None, batch: _Batch, enforced: frozenset[str]
    ) -> Revocations | None:
        """Return the row with all that is revoked and unexpired, or None if it is that already."""
        now, before = self._cautious.now(), row.actors if row else {}
        usual = int(self._latest_expiry()) + CLOCK_MARGIN_S
        released = set(row.released or () if row else ())
        known = dict.fromkeys(enforced - self.listed.keys(), usual) | before
        for actor, until in self.listed.items():
            if actor not in released:
                known[actor] = max(until, known.get(actor, 0))
        after = {actor: until for actor, until in known.items() if until > now}
        batch.left_out = set()
        for actor, wanted in batch.actors.items():
            if wanted is None and after.get(actor) == UNTIL_ITS_HOST_RETURNS:
                released.add(actor)
                del after[actor]
            until = max(wanted or 0, after.get(actor, 0)) or usual
            if until <= now:
                continue  # Its credential has expired, so no server accepts it.
            if actor in after or len(after) < CAPACITY:
                after[actor] = until
            else:
                batch.left_out.add(actor)
        if row is not None and after == before:
            return None
        later = (old.issued_at + 1 for old in (row, self._rows.mirror.value) if old)
        return Revocations(
            issued_at=max(int(self._clock()), *later, 0),
            actors=after,
            released=sorted(released & after.keys()) or None,
            **((row and row.model_extra) or {}),
        )


def _failure(error: Exception) -> CotalError:
    """An unanswered request fails a revocation like any other, so it is no unknown outcome."""
    if isinstance(error, CotalError):
        return CotalError(Code.FAILED, error.message, error.remedy, error.reason)
    return CotalError(Code.FAILED, describe(error), "run `cotal status --components`")
