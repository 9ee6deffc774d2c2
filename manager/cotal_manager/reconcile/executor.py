"""Joins the planner to the engine: each plan becomes a verdict, and each trouble a report."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import assert_never

from cotal.models.status import Disposition, Failure
from cotal_keeper.protocol import Seat
from cotal_manager.alarms import Alarms
from cotal_manager.hosts.peers import Peers
from cotal_manager.lifecycle import plans
from cotal_manager.lifecycle.planner import Observation, Planner
from cotal_manager.lifecycle.rows import HOLD, Slot, Step
from cotal_manager.log import log
from cotal_manager.reconcile import refill, repair, retry_binding
from cotal_manager.reconcile.launching.readiness import Readiness
from cotal_manager.reconcile.launching.scheduler import LaunchScheduler
from cotal_manager.reconcile.multihost import takeover
from cotal_manager.reconcile.ports import Ports
from cotal_manager.reconcile.retire import retire
from cotal_manager.reconcile.snapshot import Snapshot
from cotal_manager.reconcile.update import can_update, record_session, update
from cotal_manager.redrive.findings import Act, Finding, Later, Refuse, Rest, Trouble
from cotal_manager.seats.channel import KeeperSilent

_SOCKETS_RECHECK_S = 1.0


@dataclass
class PlanExecutor:
    ports: Ports
    planner: Planner
    peers: Peers
    readiness: Readiness
    scheduler: LaunchScheduler
    tick: Callable[[], int]
    max_attempts: int
    alarms: Alarms
    skips_cleanup: set[str] = field(default_factory=set)
    """The aliases whose old copy may end without its cleanup. An old copy has no row to say so."""
    on_failure: Callable[[], None] = lambda: None

    def is_ready(self) -> bool:
        return not self.ports.seats.halting and self.ports.lease.problem is None

    async def ready(self) -> None:
        await self.ports.seats.wait_while_halting()
        await self.ports.lease.wait_until_held()

    async def examine(self, key: str) -> Finding[Snapshot]:
        ports, tick = self.ports, self.tick()
        last_loss = retry_binding.last_loss(ports)
        snapshot = await Snapshot.read(ports, key, to_plan=True)
        self.readiness.note(snapshot.seen, tick)
        grant = self.scheduler.grants.get(key)
        plan = self.planner.plan(snapshot.seen, ports.now(), ports.directory.hosts, grant)
        if isinstance(plan, plans.Duplicate):
            is_old_copy = await takeover.runs_there(snapshot, plan.slot, self.peers)
            if is_old_copy:
                plan = plans.EndOldCopy(plan.seat)
        if isinstance(plan, plans.Leave | plans.Prune) and self._has_idle_sockets(snapshot.seen):
            plan = plans.CloseSockets()
        if isinstance(plan, plans.LaunchHere | plans.FindHost):
            verdict: Rest | Later | Refuse | Act = await self.scheduler.verdict(snapshot, plan)
        else:
            self.scheduler.withdraw(key)
            verdict = self._verdict(snapshot, plan)
        finding = Finding(
            retry_binding.Binding(snapshot.slot.incarnation, last_loss) if snapshot.slot else None,
            verdict,
            snapshot,
            state=self._state(snapshot, plan),
            expects_change=partial(retry_binding.fleet_explains_change, snapshot),
        )
        if isinstance(plan, plans.RebuildSlot | plans.ConfirmLaunch):
            # The store may just have lost a write, so this one must be read back.
            return finding
        return replace(finding, if_at_rest=partial(self._if_at_rest, snapshot))

    def _has_idle_sockets(self, seen: Observation) -> bool:
        return seen.seat is None and seen.alias in self.ports.seats.sockets

    def _state(self, snapshot: Snapshot, plan: plans.Plan) -> object:
        """Return all that an action may change.

        That includes who counts as live, which is all that handing a launch to a silent host
        changes.
        """
        seat = snapshot.seen.seat.uid if isinstance(snapshot.seen.seat, Seat) else None
        live = self.ports.directory.hosts.live
        return type(plan), snapshot.slot_revision, snapshot.spec_revision, seat, live

    def _if_at_rest(self, snapshot: Snapshot) -> Snapshot | None:
        """Return the updated snapshot if the slot just written needs nothing more, to save a read.

        Only a lone host does so: another host that changes the spec meanwhile counts on that read.
        """
        ports, read = self.ports, snapshot.seen
        if snapshot.slot is None or snapshot.slot is read.slot or not ports.seats.adopted:
            return None
        seen = Observation(read.alias, snapshot.slot, read.spec, ports.seats.known.get(read.alias))
        hosts = ports.directory.hosts
        alone = hosts.alone and not hosts.rebuilding
        if self._has_idle_sockets(seen):
            return None
        if not alone or self.planner.plan(seen, ports.now(), hosts) != plans.Leave():
            return None
        self.readiness.note(seen, self.tick())
        self.scheduler.withdraw(read.alias)
        return replace(snapshot, seen=seen)

    def _verdict(self, snapshot: Snapshot, plan: plans.NoLaunch) -> Rest | Later | Refuse | Act:
        alias = snapshot.seen.alias
        match plan:
            case plans.Leave():
                return Rest()
            case plans.Refer(instance):
                self.peers.nudge(instance, alias)
                # Nobody would tell this host if the steward chose another.
                return (
                    Later(_SOCKETS_RECHECK_S) if self._has_idle_sockets(snapshot.seen) else Rest()
                )
            case plans.Update(slot, spec) if not can_update(
                self.ports.seats, slot.launch, spec.launch
            ):
                why = "the keeper is of an earlier release, and cannot change its settings"
                return Refuse(why, f"run `cotal restart {alias}`")
            case plans.Update():
                return Act(partial(update, snapshot, plan), bound=False)
            case plans.RecordSession():
                return Act(partial(record_session, snapshot, plan), bound=False)
            case plans.CloseSockets():
                return Act(partial(self.ports.seats.close_sockets, alias), bound=False)
            case plans.TakeOver(slot):
                return Act(partial(takeover.take_over, snapshot, slot), bound=False)
            case plans.EndOldCopy(seat):
                end = partial(takeover.end_old_copy, skip_cleanup=alias in self.skips_cleanup)
                return Act(partial(end, snapshot, seat), bound=False)
            case plans.Duplicate(slot):
                return Refuse(
                    f"it runs here, though its slot is {slot.host}'s",
                    f"it is settled as soon as {slot.host} answers; see `cotal hosts`",
                )
            case plans.ConfirmLaunch(slot):
                return Act(partial(repair.confirm, snapshot, slot), bound=False)
            case plans.Defer():
                return Later()
            case plans.BackOff(until):
                return Later((until - self.ports.now()).total_seconds())
            case plans.CannotTell():
                return Act(_fail_for_silence, bound=False)
            case plans.Frozen(by):
                what = "held" if by.kind == HOLD else f"frozen by {by.kind} {by.id}"
                why = f" ({by.reason})" if by.reason else ""
                return Refuse(
                    f"its slot is {what}{why}, so it cannot be retired",
                    f"run `cotal release {alias}`",
                    Disposition.REFUSED_FOREIGN,
                )
            case plans.Corrupt(which, row):
                if_damaged = (
                    f"run `cotal reconcile {alias} --discard-unreadable`; "
                    "a running agent is kept, and its row rebuilt"
                )
                what = row.describe(f"the {which} row")
                return Refuse(what, row.remedy(if_damaged), reason=row.reason)
            case plans.Retire(Slot(left_on=str(left_on)) as slot):
                return Act(partial(takeover.retire_abandoned, snapshot, slot, left_on, self.peers))
            case plans.Retire():
                return Act(partial(retire, snapshot, plan, self.alarms))
            case plans.RebuildSlot(seat):
                return Act(partial(repair.rebuild_slot, snapshot, seat), bound=False)
            case plans.RebuildSpec(slot):
                return Act(partial(repair.rebuild_spec, snapshot, slot), bound=False)
            case plans.ReleaseSeat(seat):
                return Act(partial(repair.release_seat, snapshot, seat), bound=False)
            case plans.Prune():
                return Act(partial(repair.prune, snapshot), bound=False)
            case unknown:
                assert_never(unknown)

    def refuse_other_incarnation(self, key: str) -> Refuse:
        return Refuse(
            "between attempts its slot vanished, or came to name another lifecycle or instance",
            f"check `cotal inspect {key}`, then run `cotal reconcile {key}` to act on it",
        )

    def on_trouble(self, trouble: Trouble[Snapshot]) -> None:
        self.on_failure()
        for feature in self.ports.features:
            feature.on_trouble(trouble.key)
        failure = self.report(trouble)
        slot = trouble.about and trouble.about.slot
        calm = failure.disposition in (Disposition.RECOVERED, Disposition.RETRYING)
        (log.info if calm else log.warning)(
            "reconcile",
            alias=failure.alias,
            phase=failure.phase or "unknown",
            disposition=failure.disposition,
            attempts=failure.attempts,
            operation=slot.retirement.id if slot and slot.cause else None,
            error=None if calm else failure.last_error,
            remedy=failure.remedy,
        )

    def report(self, trouble: Trouble[Snapshot]) -> Failure:
        slot = trouble.about.slot if trouble.about else None
        remedy = trouble.remedy
        if trouble.disposition is Disposition.RETRY_EXHAUSTED:
            remedy = f"remove the cause, then run `cotal reconcile {trouble.key}`"
            if refill.is_refilled(trouble.reason):
                remedy = (
                    "it is tried again as soon as the cause has passed; "
                    f"`cotal reconcile {trouble.key}` tries now"
                )
            elif slot and slot.launch.cleanup and slot.next_step is Step.CLEAN_UP:
                remedy += "; add --skip-cleanup to free the name without its cleanup command"
        return Failure(
            alias=trouble.key,
            actor=slot.actor if slot else None,
            lifecycle_uid=slot.lifecycle_uid if slot else None,
            phase=slot.phase if slot else None,
            attempts=trouble.attempts,
            max_attempts=self.max_attempts,
            disposition=trouble.disposition,
            last_error=trouble.last_error,
            next_retry_at=trouble.next_retry_at,
            recovered_at=trouble.recovered_at,
            remedy=remedy,
            reason=trouble.reason,
        )


async def _fail_for_silence() -> None:
    raise KeeperSilent("the keeper does not answer, so the agent's state is unknown")
