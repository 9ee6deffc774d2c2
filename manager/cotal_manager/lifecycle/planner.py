"""What one alias needs, as a total function of what was just read."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto

from cotal.models.agents import Phase
from cotal.models.launch import Restart
from cotal_keeper.protocol import EndReason, Seat
from cotal_manager.lifecycle.hosts import HostsView
from cotal_manager.lifecycle.plans import (
    BackOff,
    CannotTell,
    ConfirmLaunch,
    Corrupt,
    Defer,
    Duplicate,
    EndOldCopy,
    FindHost,
    Frozen,
    LaunchHere,
    Leave,
    Plan,
    Prune,
    RebuildSlot,
    RebuildSpec,
    Refer,
    ReleaseSeat,
    Retire,
    TakeOver,
)
from cotal_manager.lifecycle.rows import Cause, Desired, Slot, Spec, Unreadable

SHORT_LIFE = timedelta(seconds=60)
MAX_RELAUNCH_DELAY_S = 60

_LOOK_AGAIN = timedelta(seconds=0.5)


class NoAnswer(Enum):
    """Not knowing about a seat, which is not the same as knowing that there is none."""

    NOT_YET = auto()
    """No keeper has been adopted. The post-adoption sweep will follow."""
    SILENT = auto()


class Revoked(Enum):
    """What the revocation list says of a seat's actor."""

    BY_ITS_HOST = auto()
    BY_TAKEOVER = auto()


@dataclass(frozen=True)
class Observation:
    alias: str
    slot: Slot | Unreadable | None
    spec: Spec | Unreadable | None
    seat: Seat | NoAnswer | None
    revoked: Revoked | None = None
    """Read only if the slot does not vouch for the seat."""


_CAUSE_OF_FATE = {
    EndReason.FINISHED: Cause.FINISHED,
    EndReason.HALTED: Cause.HALTED,
    EndReason.LOST: Cause.LOST,
    EndReason.ENDED: Cause.LOST,
}


def cause_of(fate: EndReason | None) -> Cause:
    """Why a lifecycle ends, when nobody asked for that."""
    return _CAUSE_OF_FATE[fate or EndReason.LOST]


@dataclass(frozen=True)
class Planner:
    instance: str
    retention: timedelta

    def plan(
        self,
        seen: Observation,
        now: datetime,
        hosts: HostsView | None = None,
        grant: int | None = None,
    ) -> Plan:
        """`grant` is the run that a steward has chosen this host for."""
        slot, spec, seat = seen.slot, seen.spec, seen.seat
        hosts = hosts or HostsView(self.instance)
        if isinstance(slot, Unreadable):
            return Corrupt("slot", slot)
        if isinstance(seat, Seat) and (left_over := self._plan_left_over(slot, seat, seen.revoked)):
            return left_over
        if isinstance(seat, Seat) and hosts.removed and not _is_held_by(slot, self.instance):
            return EndOldCopy(seat)
        if slot is not None and slot.taken:
            if slot.instance != self.instance:
                return _plan_foreign(seen, slot, hosts, now)
            if slot.phase is not Phase.ACTIVE:
                return _plan_halfway(slot, seat, hosts)
        if isinstance(spec, Unreadable):
            return Corrupt("spec", spec)
        if slot is not None and slot.taken:
            return Defer() if seat is NoAnswer.NOT_YET else _plan_active(slot, spec, seat)
        if isinstance(seat, Seat):
            named_as_ended = slot is not None and slot.lifecycle_uid == seat.uid
            # A damaged record rebuilds nothing, and the keeper has already ended that seat.
            return ReleaseSeat(seat) if named_as_ended or seat.actor is None else RebuildSlot(seat)
        wanted = self._wanted(slot, spec, now)
        if wanted != Leave() and not hosts.alone and (spec is None or spec.run != grant):
            if (driver := hosts.driver(seen.alias, slot, spec)) != self.instance:
                return Refer(driver)
            if isinstance(wanted, LaunchHere):
                wanted = FindHost(wanted, stays=slot is not None and hosts.stays(slot, spec))
                if not wanted.stays:
                    return wanted  # A steward needs no keeper to choose another host.
        if seat is NoAnswer.NOT_YET:
            return Defer()
        return CannotTell() if seat is NoAnswer.SILENT and wanted != Leave() else wanted

    def _plan_left_over(
        self, slot: Slot | None, seat: Seat, revoked: Revoked | None
    ) -> Plan | None:
        """For a seat whose lifecycle has been ended, though not by a retirement that is ours."""
        named = slot is not None and slot.lifecycle_uid == seat.uid
        if slot is not None and named and slot.left_on is not None:
            # While the takeover lasts, its revocation could still come after our own.
            return None if slot.taken else EndOldCopy(seat)
        if slot is not None and named and slot.phase is not Phase.ACTIVE:
            return None
        succeeded = slot is not None and slot.taken and slot.instance != self.instance
        if succeeded and not named and seat.fate is EndReason.ENDED:
            # No row says any longer how far its retirement got, and each step is safe to repeat.
            return EndOldCopy(seat) if seat.actor else ReleaseSeat(seat)
        return None if revoked is None else EndOldCopy(seat)

    def _wanted(self, slot: Slot | None, spec: Spec | None, now: datetime) -> Plan:
        """For an alias that is free."""
        if spec is not None and spec.desired is Desired.RUNNING:
            return next_launch(slot, spec, now)
        if (spec is None and slot is not None) or (spec and spec.desired is Desired.REMOVED):
            retired_at = None if slot is None else slot.retired_at
            if retired_at is None or now - retired_at >= self.retention:
                return Prune()
        return Leave()


def _is_held_by(slot: Slot | None, instance: str) -> bool:
    return slot is not None and slot.taken and slot.instance == instance


def _plan_foreign(seen: Observation, slot: Slot, hosts: HostsView, now: datetime) -> Plan:
    spec = seen.spec if isinstance(seen.spec, Spec) else None
    wait_s = hosts.takeover_in_s(slot)
    if wait_s is not None and hosts.steward(seen.alias, spec) == hosts.me:
        if wait_s > 0:
            return BackOff(now + max(timedelta(seconds=wait_s), _LOOK_AGAIN))
        return Frozen(slot.foreign_freeze) if slot.foreign_freeze else TakeOver(slot)
    if isinstance(seen.seat, Seat):
        if seen.seat.uid != slot.lifecycle_uid:
            return Duplicate(slot, seen.seat)
        if slot.left_on is not None:
            return BackOff(now + _LOOK_AGAIN)  # Its takeover has yet to finish.
    outdated = spec is not None and (spec.desired is not Desired.RUNNING or spec.run != slot.run)
    known = slot.instance in hosts.peers
    return Refer(slot.instance) if known and outdated and slot.phase is Phase.ACTIVE else Leave()


def _plan_halfway(slot: Slot, seat: Seat | NoAnswer | None, hosts: HostsView) -> Plan:
    # A job is not launched twice, so one that has begun is worth keeping.
    if (hosts.rebuilding or slot.job is not None) and slot.phase is Phase.PROVISIONING:
        if isinstance(seat, NoAnswer):
            return Defer() if seat is NoAnswer.NOT_YET else CannotTell()
        if seat is not None and seat.uid == slot.lifecycle_uid:
            return ConfirmLaunch(slot)
    return _retire(slot, slot.cause or Cause.INTERRUPTED)


def _plan_active(slot: Slot, spec: Spec | None, seat: Seat | NoAnswer | None) -> Plan:
    if isinstance(seat, Seat) and seat.uid != slot.lifecycle_uid:
        return _retire(slot, Cause.LOST)
    if spec is None or spec.run < slot.run:
        return RebuildSpec(slot)
    if slot.job is not None and isinstance(seat, Seat) and seat.fate is EndReason.FINISHED:
        return _retire(slot, Cause.FINISHED)  # A cancellation has come too late.
    if spec.desired is not Desired.RUNNING:
        return _retire(slot, Cause.STOPPED)
    if spec.run != slot.run:
        return _retire(slot, Cause.REPLACED)
    if isinstance(seat, NoAnswer):
        return CannotTell()
    if seat is not None and seat.fate is None:
        return Leave()
    return _retire(slot, cause_of(seat.fate if seat else None))


def _retire(slot: Slot, cause: Cause) -> Plan:
    if slot.foreign_freeze is not None:
        return Frozen(slot.foreign_freeze)
    return Retire(slot, cause)


def next_launch(slot: Slot | None, spec: Spec, now: datetime) -> LaunchHere | BackOff | Leave:
    """For a wanted spec whose alias is free."""
    if slot is None or slot.retired_at is None or spec.run > slot.run:
        return LaunchHere(spec, relaunches=0, first_of_run=True)
    if not _returns(slot):
        return Leave()
    if slot.cause is Cause.HALTED or slot.retired_at - slot.created_at >= SHORT_LIFE:
        return LaunchHere(spec, relaunches=0, first_of_run=False)
    delay_s = min(2 ** min(slot.relaunches, 16) // 2, MAX_RELAUNCH_DELAY_S)
    until = slot.retired_at + timedelta(seconds=delay_s)
    # A clock that was set back must not make the wait any longer.
    if slot.retired_at <= now < until:
        return BackOff(until)
    return LaunchHere(spec, slot.relaunches + 1, first_of_run=False)


def _returns(slot: Slot) -> bool:
    if slot.job is not None:
        return slot.cause is Cause.INTERRUPTED
    # Replaced, and yet no later run is wanted: the store has lost the spec that replaced it.
    if slot.cause in (Cause.LOST, Cause.ABANDONED, Cause.REPLACED):
        return slot.launch.restart is not Restart.NEVER
    return slot.cause in (Cause.HALTED, Cause.INTERRUPTED)
