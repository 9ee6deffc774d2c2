"""Revoking credentials: in batches, written to one row, pushed, and verified on the servers.

How it works. A server refuses the actors that their account's JWT lists as revoked. The list lives
in one row of the store for each account, and this home mirrors it. Callers join a batch and wait.
All who arrive during one round share the next, so pushes do not grow with the fleet. A round:

1. merges the batch into the row, by compare-and-set, and drops the entries that have expired;
2. pushes the account's JWT with the whole list, if that has changed;
3. surveys the servers: which actors does each refuse, and who is still connected?
4. reads the row again, and repeats from 2, a few times, while an actor is accepted or connected.

A round also runs each minute and on each reconnection, since a server can return with an old list.

Why it is safe.

- A push is last-writer-wins, its reply proves nothing, and a connection that races it can survive.
  So a caller is answered only after a survey has shown its actor refused and not connected.
- The row is written before the push, and read again after it. So a push that undoes another host's
  is noticed, and whatever that host added is pushed again.
- A push replaces the whole list, and the store may have lost data. So the mirror is always merged
  in, and so is what the servers enforce, if the row is missing or may be older than one seen here.
  The servers hold each entry's end too, since only the host that issued a credential knows that.
- A survey may do without a silent server (see `servers.py`). That server is then noted in the store
  before any caller is answered, and is asked again until it confirms or its host is given up.
- An entry leaves only after its credential has expired: `expiries.py` knows when that is, and
  `clock.py` errs towards the past (docs/architecture.md has the one case that defeats it).
- If the list has no room for an actor, its caller gets an error, and so frees no name.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Protocol, cast

import anyio

from cotal.errors import Code, CotalError, Reason
from cotal_manager.concurrency import Wakeup
from cotal_manager.lifecycle.planner import Revoked
from cotal_manager.lifecycle.rows import Unreadable
from cotal_manager.log import describe, log
from cotal_manager.pipeline import pace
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
"""The end of a taken-over agent's entry: never, since a cut-off host goes on renewing."""

_MAX_PUSHES = 8
_RECHECK_S = 60
_RECHECK_SOON_S = 3
_LARGE_ROUND = 16
_REST_EACH_S = 0.000_02
"""About what each entry of the list adds to a round."""


class Servers(Protocol):
    async def push(self, actors: Mapping[str, int], issued_at: int) -> None: ...

    async def survey(self, excused: Collection[str] = ()) -> Survey: ...


@dataclass(frozen=True)
class RevocationRows:
    """Where one account's revocations are written."""

    table: Table[Revocations]
    key: str
    mirror: Mirror[Revocations]
    unconfirmed: Table[Unconfirmed] | None = None
    """Where silent servers are noted. It is None if every revocation waits for every server."""


@dataclass
class _Batch:
    actors: dict[str, int | None] = field(default_factory=dict)
    """Each actor to revoke, and when its entry ends. None stands for the usual time."""
    callers: list[anyio.Event] = field(default_factory=list)
    error: CotalError | None = None
    left_out: set[str] = field(default_factory=set)
    """The actors that the list had no room for."""
    push_again: bool = False


@dataclass(eq=False)
class Revoker:
    rows: RevocationRows
    servers: Servers
    clock: Callable[[], float]
    latest_expiry: Callable[[], float]
    """Returns a time that no credential issued by this host outlives."""
    given_up: Callable[[], frozenset[str]] = frozenset
    """Returns the servers of the hosts that an operator has evicted or removed."""

    def __post_init__(self) -> None:
        self._cautious = CautiousClock(self.clock)
        self._next: dict[str | None, _Batch] = {}
        """The next round's batches, by the server that each need not wait for."""
        self._wanted = Wakeup()
        self._newest_seen = math.inf
        """The highest `issued_at` read. A new process cannot know it, and so trusts no row."""
        self._unsettled = False
        self.unconfirmed = UnconfirmedServers(self.rows.unconfirmed)
        self.has_several_servers = self.rows.unconfirmed is not None
        self.problem: CotalError | None = None
        """Why the last round failed, if it did."""

    @property
    def listed(self) -> dict[str, int]:
        """The revoked actors and when each entry ends, as last read."""
        return self.rows.mirror.value.actors if self.rows.mirror.value else {}

    @property
    def entries(self) -> int:
        return len(self.listed)

    async def revoke(
        self, actor: str, until: int | None = None, excused: str | None = None
    ) -> None:
        """Return once every server that answers refuses the actor, and holds no connection of it.

        The caller has made sure that none of its credentials outlives the usual entry, or `until`.
        """
        await self.revoke_all({actor: until}, excused)

    def begin(self, actor: str, until: int | None) -> None:
        """Put the actor in the next round. Only `revoke` tells whether it has been revoked."""
        self._join({actor: until}, None)

    def _join(self, actors: dict[str, int | None], excused: str | None) -> _Batch:
        batch = self._next.setdefault(excused, _Batch())
        batch.actors |= actors
        self._wanted.set()
        return batch

    async def revoke_all(self, actors: dict[str, int | None], excused: str | None = None) -> None:
        batch, answered = self._join(actors, excused), anyio.Event()
        batch.callers.append(answered)
        await answered.wait()
        if batch.error is not None:
            raise CotalError.from_document(batch.error.document())
        if not batch.left_out.isdisjoint(actors):
            what = f"the revocation list has all the {CAPACITY} entries that it can hold"
            remedy = "wait for revoked credentials to expire"
            raise CotalError(Code.FAILED, what, remedy, Reason.REVOCATION_LIST_FULL)

    async def verify(self) -> None:
        """Raise if a revocation could not be made now."""
        await self.revoke_all({})

    async def push_again(self) -> None:
        """Push the account's JWT as a newer one, although the list may not have changed."""
        self._next.setdefault(None, _Batch()).push_again = True
        await self.verify()

    async def read(self) -> dict[str, int]:
        row = (await self.rows.table.read(self.rows.key)).row
        return self.listed | (row.actors if isinstance(row, Revocations) else {})

    async def read_unconfirmed(self) -> list[str]:
        """Return the servers that have yet to confirm. If there are any, start asking them too."""
        if servers := await self.unconfirmed.read():
            self.recheck()
        return servers

    async def look_up(self, actor: str) -> Revoked | None:
        if (until := (await self.read()).get(actor)) is None:
            return None
        return Revoked.BY_TAKEOVER if until == UNTIL_ITS_HOST_RETURNS else Revoked.BY_ITS_HOST

    def shows_takeover(self, actor: str) -> bool:
        """Return True if the list, as last read, has a takeover's entry, released or not."""
        released = self.rows.mirror.value and self.rows.mirror.value.released
        return self.listed.get(actor) == UNTIL_ITS_HOST_RETURNS or actor in (released or ())

    def recheck(self) -> None:
        """Ask for a round, as when a server has returned, perhaps with an older list."""
        self._wanted.set()

    async def run(self) -> None:
        while True:
            await self._wanted.wait(_RECHECK_SOON_S if self._unsettled else _RECHECK_S)
            batches, self._next = self._next or {None: _Batch()}, {}
            began = anyio.current_time()
            for server, batch in batches.items():
                excused = self.given_up() | ({server} if server else set())
                try:
                    self._unsettled = not await self._enforce(batch, excused)
                except Exception as error:
                    batch.error, self._unsettled = _failure(error), True
                    if not batch.actors and self.problem is None:
                        log.warning("cannot recheck the revocations", error=batch.error.message)
                self.problem = batch.error
                for count, caller in enumerate(batch.callers, 1):
                    caller.set()
                    await pace(count)
            if sum(len(batch.actors) for batch in batches.values()) >= _LARGE_ROUND:
                # A round costs as much as the whole list, so let the next batch grow first.
                await anyio.sleep(min(anyio.current_time() - began, self.entries * _REST_EACH_S))

    async def _enforce(self, batch: _Batch, excused: frozenset[str]) -> bool:
        """Make the servers refuse the batch. Return False if one may still lack the newest list."""
        listed, push = await self._record(batch, excused)
        wanted, issued_at = set(listed.actors), listed.issued_at
        for _ in range(_MAX_PUSHES):
            if push:
                await self.servers.push(listed.actors, listed.issued_at)
            survey = await self._survey(excused)
            # Our push may have undone another host's, which has already told its own caller.
            listed, _ = await self._record(_Batch(), excused)
            wanted &= listed.actors.keys()
            accepted = wanted - survey.refused
            # A connection that races a push can survive it. The next push drops it.
            connected = wanted & survey.connected
            if not accepted and not connected:
                behind = not listed.actors.keys() <= survey.refused
                if behind:
                    await self.servers.push(listed.actors, listed.issued_at)
                    self.recheck()
                # This comes before any caller frees a name, so that a crash cannot lose the note.
                await self.unconfirmed.update(
                    issued_at,
                    silent=survey.silent if batch.actors else (),
                    confirmed=survey.answered,
                    given_up=self.given_up(),
                )
                return not (survey.silent or behind or self.unconfirmed.names)
            push = True
        what = "still accepts" if accepted else "still holds a connection of"
        raise unverified(f"a server {what} {min(accepted or connected)}")

    async def _survey(self, excused: frozenset[str]) -> Survey:
        survey = await self.servers.survey(excused)
        if survey.time is not None:
            self._cautious.note_servers(survey.time)
        return survey

    async def _record(self, batch: _Batch, excused: frozenset[str]) -> tuple[Revocations, bool]:
        """Add the batch to the stored list. Return that list, and whether it has changed."""
        key, enforced = self.rows.key, dict[str, int | None]()

        async def change(row: Revocations | Unreadable | None) -> Revocations | None:
            nonlocal enforced
            if isinstance(row, Unreadable):
                raise UnreadableRow(f"revocations.{key}", row)
            if row is None or row.issued_at < self._newest_seen:
                # The store may have lost data. A push of what it has would undo revocations.
                enforced = (await self._survey(excused)).entries()
            return self._merged(row, batch, enforced)

        before, after = await self.rows.table.update(key, change)
        row = cast(Revocations, after or before)
        self.rows.mirror.keep(row.model_copy(update={"write_id": ""}))
        self._newest_seen = row.issued_at
        return row, after is not None and bool(before or after.actors or batch.push_again)

    def _merged(
        self, row: Revocations | None, batch: _Batch, enforced: Mapping[str, int | None]
    ) -> Revocations | None:
        """Return the row with all that is revoked and unexpired, or None if it is that already."""
        now, before = self._cautious.now(), row.actors if row else {}
        usual = int(self.latest_expiry()) + CLOCK_MARGIN_S
        released = set(row.released or () if row else ())
        known = dict(before)
        on_servers = [
            (actor, until or usual)
            for actor, until in enforced.items()
            if until or not (actor in before or actor in self.listed)
        ]
        for actor, until in (*self.listed.items(), *on_servers):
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
        if row is not None and after == before and not batch.push_again:
            return None
        later = (old.issued_at + 1 for old in (row, self.rows.mirror.value) if old)
        return Revocations(
            issued_at=max(int(self.clock()), *later, 0),
            actors=after,
            released=sorted(released & after.keys()) or None,
            **((row and row.model_extra) or {}),
        )


def _failure(error: Exception) -> CotalError:
    """Return the error as a plain failure: an unanswered request is no unknown outcome here."""
    if isinstance(error, CotalError):
        return CotalError(Code.FAILED, error.message, error.remedy, error.reason)
    return CotalError(Code.FAILED, describe(error), "run `cotal status --components`")
