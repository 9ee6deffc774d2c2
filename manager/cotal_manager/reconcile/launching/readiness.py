"""Which groups are ready, and who waits for them.

All of it is a hint, held in memory: it only ever delays a launch. Each change costs one step,
however many replicas there are and however many wait for them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import anyio

from cotal_keeper.protocol import Seat
from cotal_manager.lifecycle.planner import Observation, run_goes_on
from cotal_manager.lifecycle.rows import Desired, Member, Slot, Spec
from cotal_manager.reconcile.launching.stagger import Stagger
from cotal_manager.reconcile.multihost.remote_status import RemoteStatusCache
from cotal_manager.reconcile.ports import Seats


class _Wanted(NamedTuple):
    member: Member
    uid: str | None
    """The uid of the present run's lifecycle, if it has one yet."""
    settled: bool
    """True if it is ready whatever its seat says: it has succeeded, or it only has a schedule."""
    one_shot: bool
    stays_down: bool
    """True if its run has ended or could not start, and no launch will follow."""


class _Wait(NamedTuple):
    """What a member waits for: that a group is ready or, with `order_only`, only launched."""

    group: str
    order_only: bool


class Readiness:
    def __init__(
        self, seats: Seats, remote: RemoteStatusCache, trigger: Callable[[str], None]
    ) -> None:
        self._seats = seats
        self._remote = remote
        self._trigger = trigger
        self._wanted: dict[str, _Wanted] = {}
        self._sizes: Counter[str] = Counter()
        self._unready: defaultdict[str, set[str]] = defaultdict(set)
        self._unlaunched: defaultdict[str, set[str]] = defaultdict(set)
        self._waiters: defaultdict[_Wait, set[str]] = defaultdict(set)
        self._blockers: dict[str, _Wait] = {}
        self._changed: dict[str, anyio.Event] = {}
        self._listed_at = 0
        """The tick of the last listing. Until there is one, no group is ready."""
        self._noted_at: dict[str, int] = {}
        """The tick of each alias that has been read since the last listing."""
        self.stagger = Stagger(trigger)

    @property
    def has_waiters(self) -> bool:
        return any(self._waiters.values())

    def note_listing(self, listing: Collection[Observation], tick: int) -> None:
        """Take in a listing, except for the aliases that have been read since it began."""
        if tick < self._listed_at:
            return
        # No waiter is woken before all is noted: a group may be ready only in part.
        waiters, self._waiters = self._waiters, defaultdict(set)
        for alias in self._wanted.keys() - {seen.alias for seen in listing}:
            self.note(Observation(alias, None, None, None), tick)
        for seen in listing:
            self.note(seen, tick)
        self._listed_at, self._waiters = tick, waiters
        self._noted_at = {alias: at for alias, at in self._noted_at.items() if at > tick}
        for wait in list(self._waiters):
            self._wake(wait.group)

    def note(self, seen: Observation, tick: int) -> None:
        alias, slot, spec = seen.alias, seen.slot, seen.spec
        if tick < self._noted_at.get(alias, self._listed_at):
            return
        self._noted_at[alias] = tick
        before = self._wanted.pop(alias, None)
        if before is not None:
            self._sizes[before.member.group] -= 1
            self._unready[before.member.group].discard(alias)
            self._unlaunched[before.member.group].discard(alias)
        if isinstance(spec, Spec) and spec.member is not None and spec.desired is Desired.RUNNING:
            uid, settled, stays_down = None, spec.launch.schedule is not None, False
            if isinstance(slot, Slot) and slot.run == spec.run:
                uid, settled = slot.lifecycle_uid, settled or slot.succeeded
                stays_down = not slot.taken and not run_goes_on(slot)
            one_shot = bool(spec.launch.one_shot)
            self._wanted[alias] = _Wanted(spec.member, uid, settled, one_shot, stays_down)
            self._sizes[spec.member.group] += 1
        else:
            self.stagger.leave(alias)
        self.seat_changed(alias)
        if before is not None:
            self._wake(before.member.group)

    def seat_changed(self, alias: str) -> None:
        if event := self._changed.pop(alias, None):
            event.set()
        if (wanted := self._wanted.get(alias)) is None:
            return
        seat = self.seat(alias)
        serves = seat is not None and seat.ready and seat.fate is None
        if wanted.settled or (serves and not wanted.one_shot):
            self._unready[wanted.member.group].discard(alias)
        else:
            self._unready[wanted.member.group].add(alias)
        if seat is not None or wanted.settled or wanted.stays_down:
            self._unlaunched[wanted.member.group].discard(alias)
            self._wake(wanted.member.group)
        else:
            self._unlaunched[wanted.member.group].add(alias)

    def keeper_changed(self) -> None:
        # All are marked first, so that no waiter is woken by what the last keeper said.
        for alias, wanted in self._wanted.items():
            self._unready[wanted.member.group].add(alias)
            self._unlaunched[wanted.member.group].add(alias)
        for alias in list(self._wanted):
            self.seat_changed(alias)

    def seat(self, alias: str) -> Seat | None:
        """Return the alias's seat, on any host, if it belongs to the run that is wanted."""
        if (wanted := self._wanted.get(alias)) is None or wanted.uid is None:
            return None
        seat = self._seats.known.get(alias)
        if seat is None or seat.uid != wanted.uid:
            seat = self._remote.seat(alias)
        return seat if seat is not None and seat.uid == wanted.uid else None

    def next_change(self, alias: str) -> anyio.Event:
        return self._changed.setdefault(alias, anyio.Event())

    def waits_for(self, member: Member | None) -> str | None:
        """Return a note that names the unready groups which the member comes after, if any."""
        groups = [wait.group for wait in self._unmet(member)] if member else []
        listed = self._listed_at > 0
        words = (f"{g} (stopped)" if listed and not self._sizes[g] else g for g in groups)
        return f"waiting for {', '.join(words)}" if groups else None

    def all_waiting(self) -> dict[str, str]:
        aliases = {*self._blockers, *self.stagger.queued}
        return {alias: why for alias in aliases if (why := self.why_waiting(alias))}

    def why_waiting(self, alias: str) -> str | None:
        """Return a note if the alias's launch waits for its staggered turn, or for `after`."""
        if alias in self.stagger.queued:
            return "waiting for its staggered turn"
        wanted = self._wanted.get(alias)
        return self.waits_for(wanted.member) if wanted and self.seat(alias) is None else None

    def delay_s(self, alias: str, member: Member | None) -> float:
        """Return how long a launch must wait: infinity if others must act, and will trigger it."""
        if member is None:
            return 0
        if blocker := next(self._unmet(member), None):
            self.stop_waiting(alias)
            self._waiters[blocker].add(alias)
            self._blockers[alias] = blocker
            return math.inf
        return self.stagger.delay_s(alias, member)

    def stop_waiting(self, alias: str) -> None:
        self.stagger.leave(alias)
        if (blocker := self._blockers.pop(alias, None)) and blocker in self._waiters:
            self._waiters[blocker].discard(alias)

    def _is_ready(self, group: str) -> bool:
        """Return True if the group has replicas that are wanted, and all of those are ready."""
        return self._listed_at > 0 and self._sizes[group] > 0 and not self._unready[group]

    def _is_over(self, wait: _Wait) -> bool:
        if wait.order_only:
            return self._listed_at > 0 and not self._unlaunched[wait.group]
        return self._is_ready(wait.group)

    def _unmet(self, member: Member) -> Iterator[_Wait]:
        waits = (_Wait(group, bool(member.order_only)) for group in member.after)
        return (wait for wait in waits if not self._is_over(wait))

    def _wake(self, group: str) -> None:
        if not self._waiters:
            return
        for wait in (_Wait(group, False), _Wait(group, True)):
            if wait in self._waiters and self._is_over(wait):
                for alias in sorted(self._waiters.pop(wait)):
                    self._trigger(alias)
