"""What one alias needs, as a total function of what was just read."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto

from cotal.models.agents import Operation, Phase
from cotal.models.launch import Restart
from cotal_keeper.protocol import Fate, Seat
from cotal_manager.lifecycle.rows import Cause, Desired, Slot, Spec, Unreadable

SHORT_LIFE = timedelta(seconds=60)
MAX_RELAUNCH_DELAY_S = 60


class NoAnswer(Enum):
    """Not knowing about a seat, which is not the same as knowing that there is none."""

    NOT_YET = auto()
    """No keeper has been adopted. The post-adoption sweep will follow."""
    SILENT = auto()


@dataclass(frozen=True)
class Observation:
    alias: str
    slot: Slot | Unreadable | None
    spec: Spec | Unreadable | None
    seat: Seat | NoAnswer | None


@dataclass(frozen=True)
class Leave:
    """All is as it should be, or is another instance's business."""


@dataclass(frozen=True)
class Defer:
    """Until a keeper has answered."""


@dataclass(frozen=True)
class CannotTell:
    """The plan depends on a seat, and the keeper has fallen silent."""


@dataclass(frozen=True)
class BackOff:
    until: datetime


@dataclass(frozen=True)
class Launch:
    spec: Spec
    relaunches: int
    first_of_run: bool


@dataclass(frozen=True)
class Retire:
    slot: Slot
    cause: Cause


@dataclass(frozen=True)
class Frozen:
    by: Operation


@dataclass(frozen=True)
class Corrupt:
    problem: str


@dataclass(frozen=True)
class RebuildSlot:
    seat: Seat


@dataclass(frozen=True)
class RebuildSpec:
    slot: Slot


@dataclass(frozen=True)
class ReleaseSeat:
    seat: Seat


@dataclass(frozen=True)
class Prune:
    pass


Plan = (
    Leave
    | Defer
    | CannotTell
    | BackOff
    | Launch
    | Retire
    | Frozen
    | Corrupt
    | RebuildSlot
    | RebuildSpec
    | ReleaseSeat
    | Prune
)

_CAUSE_OF_FATE = {
    Fate.FINISHED: Cause.FINISHED,
    Fate.HALTED: Cause.HALTED,
    Fate.LOST: Cause.LOST,
    Fate.ENDED: Cause.LOST,
}


def cause_of(fate: Fate | None) -> Cause:
    """Why a lifecycle ends, when nobody asked for that."""
    return _CAUSE_OF_FATE[fate or Fate.LOST]


@dataclass(frozen=True)
class Planner:
    instance: str
    retention: timedelta

    def plan(self, seen: Observation, now: datetime) -> Plan:
        slot, spec, seat = seen.slot, seen.spec, seen.seat
        if isinstance(slot, Unreadable):
            return Corrupt(f"the slot row is unreadable: {slot.problem}")
        if slot is not None and slot.phase is not Phase.RETIRED:
            if slot.instance != self.instance:
                return Leave()
            if slot.phase is not Phase.ACTIVE:
                return _retire(slot, slot.cause or Cause.INTERRUPTED)
        if isinstance(spec, Unreadable):
            return Corrupt(f"the spec row is unreadable: {spec.problem}")
        if seat is NoAnswer.NOT_YET:
            return Defer()
        if slot is not None and slot.phase is Phase.ACTIVE:
            return _plan_active(slot, spec, seat)
        return self._plan_free(slot, spec, seat, now)

    def _plan_free(
        self, slot: Slot | None, spec: Spec | None, seat: Seat | NoAnswer | None, now: datetime
    ) -> Plan:
        if isinstance(seat, Seat):
            named_as_ended = slot is not None and slot.lifecycle_uid == seat.uid
            # A damaged record rebuilds nothing, and the keeper has already ended that seat.
            return ReleaseSeat(seat) if named_as_ended or seat.actor is None else RebuildSlot(seat)
        wanted: Plan = Leave()
        if spec is not None and spec.desired is Desired.RUNNING:
            wanted = next_launch(slot, spec, now)
        elif (spec is None and slot is not None) or (spec and spec.desired is Desired.REMOVED):
            retired_at = None if slot is None else slot.retired_at
            wanted = (
                Prune() if retired_at is None or now - retired_at >= self.retention else Leave()
            )
        return CannotTell() if seat is NoAnswer.SILENT and wanted != Leave() else wanted


def _plan_active(slot: Slot, spec: Spec | None, seat: Seat | NoAnswer | None) -> Plan:
    if isinstance(seat, Seat) and seat.uid != slot.lifecycle_uid:
        return _retire(slot, Cause.LOST)
    if spec is None or spec.run < slot.run:
        return RebuildSpec(slot)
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


def next_launch(slot: Slot | None, spec: Spec, now: datetime) -> Launch | BackOff | Leave:
    """For a wanted spec whose alias is free."""
    if slot is None or slot.retired_at is None or spec.run > slot.run:
        return Launch(spec, relaunches=0, first_of_run=True)
    if not _returns(slot):
        return Leave()
    if slot.cause is Cause.HALTED or slot.retired_at - slot.created_at >= SHORT_LIFE:
        return Launch(spec, relaunches=0, first_of_run=False)
    delay_s = min(2 ** min(slot.relaunches, 16) // 2, MAX_RELAUNCH_DELAY_S)
    until = slot.retired_at + timedelta(seconds=delay_s)
    # A clock that was set back must not make the wait any longer.
    if slot.retired_at <= now < until:
        return BackOff(until)
    return Launch(spec, slot.relaunches + 1, first_of_run=False)


def _returns(slot: Slot) -> bool:
    if slot.cause is Cause.LOST:
        return slot.launch.restart is not Restart.NEVER
    return slot.cause in (Cause.HALTED, Cause.INTERRUPTED)
