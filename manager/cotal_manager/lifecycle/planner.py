"""The planner decides the one next step for an alias, from what has just been read.

How it works. `Planner.plan` is given an `Observation` (the slot, the spec and the keeper's seat),
the time and the hosts, and returns one of the plans in `plans.py`. It remembers nothing and does no
I/O: `reconcile/executor.py` carries the plan out, and the engine then reads and asks again. So a
restart is two plans, a retirement and then a launch. The first of these cases decides:

1. The slot is unreadable: refuse. An unreadable spec is refused just before case 5.
2. The seat here belongs to a lifecycle that was ended elsewhere: end it (`_plan_left_over`).
3. Another host has the slot: leave it to that host, or take it over (`_plan_foreign`).
4. A launch or a retirement was cut short: retire, or confirm the launch (`_plan_halfway`).
5. The slot is active: leave or update it while its run goes on, or else retire (`_plan_active`).
6. The name is free, but has a seat: release the seat, or rebuild its slot.
7. The name is free: launch, back off, prune or leave it (`_plan_free`), on its driver's host.

Why it is safe:

- Every observation has a plan, so what a crash leaves behind is just one more observation.
- Only a free name is launched, and a launch begins with a compare-and-set on the slot that was
  read. Of two hosts that plan the same launch, one loses before it has started anything.
- Not knowing is never taken for absence. An unreadable row is refused, and a keeper that does not
  answer (`NoAnswer`) never counts as a lost seat.
- A missing row never ends an agent. Stops and removals are written down, so a row that is missing
  was lost, and is rebuilt from the slot or the seat.
- Silence alone moves nothing. A takeover needs an expired lease, and someone to have asked for it.
- A slot that another operation has frozen, such as a hold, is neither retired nor taken over.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto

from cotal.models.agents import Phase
from cotal.models.launch import Restart
from cotal_keeper.protocol import EndReason, Seat
from cotal_manager.lifecycle import plans
from cotal_manager.lifecycle.hosts import HostsView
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
    """What the revocation list, or else a withdrawn credential, says of a seat's actor."""

    BY_ITS_HOST = auto()
    BY_TAKEOVER = auto()


@dataclass(frozen=True)
class Observation:
    alias: str
    slot: Slot | Unreadable | None
    spec: Spec | Unreadable | None
    seat: Seat | NoAnswer | None
    revoked: Revoked | None = None
    """Read afresh only if the slot does not name the seat, or the store has lost data."""


_CAUSE_OF_FATE = {
    EndReason.FINISHED: Cause.FINISHED,
    EndReason.HALTED: Cause.HALTED,
    EndReason.LOST: Cause.LOST,
    EndReason.ENDED: Cause.LOST,
}


def cause_of(fate: EndReason | None) -> Cause:
    """Return why a lifecycle ends when nobody has asked for that, given its seat's fate."""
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
    ) -> plans.Plan:
        """Return the next step. `grant` is the run that a steward has chosen this host for."""
        slot, spec, seat = seen.slot, seen.spec, seen.seat
        hosts = hosts or HostsView(self.instance)
        if isinstance(slot, Unreadable):
            return plans.Corrupt("slot", slot)
        if isinstance(seat, Seat):
            if left_over := self._plan_left_over(slot, seat, seen.revoked):
                return left_over
            if hosts.removed and not _is_held_by(slot, self.instance):
                return plans.EndOldCopy(seat)
        if slot is not None and slot.taken:
            if slot.instance != self.instance:
                return _plan_foreign(seen, slot, hosts, now)
            if slot.phase is not Phase.ACTIVE:
                return _plan_halfway(slot, seat, hosts)
        if isinstance(spec, Unreadable):
            return plans.Corrupt("spec", spec)
        if slot is not None and slot.taken:
            return plans.Defer() if seat is NoAnswer.NOT_YET else _plan_active(slot, spec, seat)
        if isinstance(seat, Seat):
            named_as_ended = slot is not None and slot.lifecycle_uid == seat.uid
            # A damaged record rebuilds nothing, and the keeper has already ended that seat.
            if named_as_ended or seat.actor is None:
                return plans.ReleaseSeat(seat)
            return plans.RebuildSlot(seat)
        wanted = self._plan_free(slot, spec, now)
        if wanted != plans.Leave() and not hosts.alone and (spec is None or spec.run != grant):
            if (driver := hosts.driver(seen.alias, slot, spec)) != self.instance:
                return plans.Refer(driver)
            if isinstance(wanted, plans.LaunchHere):
                wanted = plans.FindHost(wanted, stays=slot is not None and hosts.stays(slot, spec))
                if not wanted.stays:
                    return wanted  # A steward needs no keeper to choose another host.
        if seat is NoAnswer.NOT_YET:
            return plans.Defer()
        return plans.CannotTell() if seat is NoAnswer.SILENT and wanted != plans.Leave() else wanted

    def _plan_left_over(
        self, slot: Slot | None, seat: Seat, revoked: Revoked | None
    ) -> plans.Plan | None:
        """Return a plan if the seat's lifecycle was ended, but not by this host's retirement."""
        named = slot is not None and slot.lifecycle_uid == seat.uid
        if slot is not None and named and slot.left_on is not None:
            # While the takeover lasts, its revocation could still come after our own.
            return None if slot.taken else plans.EndOldCopy(seat)
        if slot is not None and named and slot.phase is not Phase.ACTIVE:
            return None
        held_elsewhere = slot is not None and slot.taken and slot.instance != self.instance
        if held_elsewhere and not named and seat.fate is EndReason.ENDED:
            # No row says any longer how far its retirement got, and each step is safe to repeat.
            return plans.EndOldCopy(seat) if seat.actor else plans.ReleaseSeat(seat)
        return None if revoked is None else plans.EndOldCopy(seat)

    def _plan_free(self, slot: Slot | None, spec: Spec | None, now: datetime) -> plans.Plan:
        if spec is not None and spec.desired is Desired.RUNNING:
            return next_launch(slot, spec, now)
        if (spec is None and slot is not None) or (spec and spec.desired is Desired.REMOVED):
            retired_at = None if slot is None else slot.retired_at
            if retired_at is None or now - retained_from(spec, retired_at) >= self.retention:
                return plans.Prune()
        return plans.Leave()


def retained_from(spec: Spec | None, retired_at: datetime) -> datetime:
    return retired_at if spec is None or spec.retained_from is None else spec.retained_from


def _is_held_by(slot: Slot | None, instance: str) -> bool:
    return slot is not None and slot.taken and slot.instance == instance


def _plan_foreign(seen: Observation, slot: Slot, hosts: HostsView, now: datetime) -> plans.Plan:
    spec = seen.spec if isinstance(seen.spec, Spec) else None
    wait_s = hosts.takeover_in_s(slot)
    if wait_s is not None and hosts.steward(seen.alias, spec) == hosts.me:
        if wait_s > 0:
            return plans.BackOff(now + max(timedelta(seconds=wait_s), _LOOK_AGAIN))
        return plans.Frozen(slot.foreign_freeze) if slot.foreign_freeze else plans.TakeOver(slot)
    if isinstance(seen.seat, Seat):
        if seen.seat.uid != slot.lifecycle_uid:
            return plans.Duplicate(slot, seen.seat)
        if slot.left_on is not None:
            return plans.BackOff(now + _LOOK_AGAIN)  # Its takeover has yet to finish.
    outdated = spec is not None and (spec.desired is not Desired.RUNNING or spec.run != slot.run)
    known = slot.instance in hosts.peers
    if known and outdated and slot.phase is Phase.ACTIVE:
        return plans.Refer(slot.instance)
    return plans.Leave()


def _plan_halfway(slot: Slot, seat: Seat | NoAnswer | None, hosts: HostsView) -> plans.Plan:
    # A job is not launched twice, so one that has begun is worth keeping.
    if (hosts.rebuilding or slot.job is not None) and slot.phase is Phase.PROVISIONING:
        if isinstance(seat, NoAnswer):
            return plans.Defer() if seat is NoAnswer.NOT_YET else plans.CannotTell()
        if seat is not None and seat.uid == slot.lifecycle_uid:
            return plans.ConfirmLaunch(slot)
    return _retire(slot, slot.cause or Cause.INTERRUPTED)


def _plan_active(slot: Slot, spec: Spec | None, seat: Seat | NoAnswer | None) -> plans.Plan:
    if isinstance(seat, Seat) and seat.uid != slot.lifecycle_uid:
        return _retire(slot, Cause.LOST)
    if spec is None or spec.run < slot.run:
        return plans.RebuildSpec(slot)
    if slot.job is not None and isinstance(seat, Seat) and seat.fate is EndReason.FINISHED:
        return _retire(slot, Cause.FINISHED)  # A cancellation has come too late.
    if spec.desired is not Desired.RUNNING:
        return _retire(slot, Cause.STOPPED)
    if spec.run != slot.run:
        return _retire(slot, Cause.REPLACED)
    if spec.launch.schedule is not None:
        return _retire(slot, Cause.REPLACED)  # It was a service, and now only its ticks may run.
    if isinstance(seat, NoAnswer):
        return plans.CannotTell()
    if seat is not None and seat.fate is None:
        slot_agrees = (slot.launch, slot.member) == (spec.launch, spec.member)
        # After an update that was cut short and then taken back, only the keeper knows of it.
        seat_agrees = seat.updated_to is None or seat.updated_to == spec.checksum
        if not slot_agrees and _is_for_another_process(spec, slot):
            return plans.RebuildSpec(slot)
        if not (slot_agrees and seat_agrees):
            return plans.Update(slot, spec)
        return plans.RecordSession(slot, seat) if _has_new_session(slot, seat) else plans.Leave()
    return _retire(slot, cause_of(seat.fate if seat else None))


def _is_for_another_process(spec: Spec, slot: Slot) -> bool:
    """Return True if no update explains the spec: a loss of data has let its run be used twice."""
    # Within a run, the paths may be spelled anew, and so may a prompt that a session has had.
    same = {name: getattr(slot.launch, name) for name in ("cwd", "env_files", "prompt")}
    return slot.launch.needs_new_process(spec.launch.model_copy(update=same))


def _has_new_session(slot: Slot, seat: Seat) -> bool:
    stored = slot.session if slot.reported_session is None else slot.reported_session
    return stored is not None and seat.session not in (None, stored)


def _retire(slot: Slot, cause: Cause) -> plans.Plan:
    if slot.foreign_freeze is not None:
        return plans.Frozen(slot.foreign_freeze)
    return plans.Retire(slot, cause)


def next_launch(
    slot: Slot | None, spec: Spec, now: datetime
) -> plans.LaunchHere | plans.BackOff | plans.Leave:
    """Plan for a spec that is wanted, and whose name is free."""
    if spec.launch.schedule is not None:
        return plans.Leave()  # Each tick runs as a job, under a name of its own.
    if slot is None or slot.retired_at is None or spec.run > slot.run:
        return plans.LaunchHere(spec, relaunches=0, first_of_run=True)
    if not run_goes_on(slot):
        return plans.Leave()
    if slot.cause is Cause.HALTED or slot.retired_at - slot.created_at >= SHORT_LIFE:
        return plans.LaunchHere(spec, relaunches=0, first_of_run=False)
    delay_s = min(2 ** min(slot.relaunches, 16) // 2, MAX_RELAUNCH_DELAY_S)
    until = slot.retired_at + timedelta(seconds=delay_s)
    # A clock that was set back must not make the wait any longer.
    if slot.retired_at <= now < until:
        return plans.BackOff(until)
    return plans.LaunchHere(spec, slot.relaunches + 1, first_of_run=False)


def run_goes_on(slot: Slot) -> bool:
    """Return True if the run goes on, with a new lifecycle, after this retired one."""
    if slot.job is not None:
        return slot.cause is Cause.INTERRUPTED
    # Replaced, and yet no later run is wanted: the store has lost the spec that replaced it.
    if slot.cause in (Cause.LOST, Cause.ABANDONED, Cause.REPLACED):
        return slot.launch.restart is not Restart.NEVER
    return slot.cause in (Cause.HALTED, Cause.INTERRUPTED)
