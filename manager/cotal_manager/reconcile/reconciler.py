"""Joins the planner to the engine: each plan becomes a verdict, and each trouble a report."""

from functools import partial
from typing import assert_never

from cotal.models.status import Disposition, Failure
from cotal_manager.lifecycle import planner as plans
from cotal_manager.lifecycle.rows import HOLD, Step
from cotal_manager.log import log
from cotal_manager.reconcile import repair
from cotal_manager.reconcile.case import Case
from cotal_manager.reconcile.launch import Launcher
from cotal_manager.reconcile.ports import Ports
from cotal_manager.reconcile.readiness import Readiness
from cotal_manager.reconcile.retire import retire
from cotal_manager.redrive.findings import Act, Finding, Later, Refuse, Rest, Trouble
from cotal_manager.seats.channel import KeeperSilent

_RECHECK_S = 60


class Reconciler:
    def __init__(
        self, ports: Ports, planner: plans.Planner, readiness: Readiness, max_attempts: int
    ) -> None:
        self._ports = ports
        self._planner = planner
        self._readiness = readiness
        self._max_attempts = max_attempts
        self.launcher = Launcher(ports)

    async def ready(self) -> None:
        await self._ports.tenure.wait_until_held()

    async def examine(self, key: str) -> Finding[Case]:
        case = await Case.read(self._ports, key)
        self._readiness.note(case.seen)
        verdict = self._verdict(case, self._planner.plan(case.seen, self._ports.now()))
        return Finding(case.slot and case.slot.incarnation, verdict, case)

    def _verdict(self, case: Case, plan: plans.Plan) -> Rest | Later | Refuse | Act:
        alias = case.seen.alias
        match plan:
            case plans.Leave():
                return Rest()
            case plans.Defer():
                return Later()
            case plans.BackOff(until):
                return Later((until - self._ports.now()).total_seconds())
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
            case plans.Corrupt(problem):
                return Refuse(
                    problem,
                    f"run `cotal reconcile {alias} --discard-unreadable`; "
                    "a running agent is kept, and its row rebuilt",
                )
            case plans.Retire():
                return Act(partial(retire, case, plan))
            case plans.Launch(spec):
                if delay_s := self._readiness.delay_s(alias, spec.member):
                    return Later(min(delay_s, _RECHECK_S))
                return Act(partial(self.launcher.launch, case, plan), bound=False)
            case plans.RebuildSlot(seat):
                return Act(partial(repair.rebuild_slot, case, seat), bound=False)
            case plans.RebuildSpec(slot):
                return Act(partial(repair.rebuild_spec, case, slot), bound=False)
            case plans.ReleaseSeat(seat):
                return Act(partial(repair.release_seat, case, seat), bound=False)
            case plans.Prune():
                return Act(partial(repair.prune, case), bound=False)
            case unknown:
                assert_never(unknown)

    def crossed(self, key: str) -> Refuse:
        return Refuse(
            "between attempts its slot vanished, or came to name another lifecycle or instance",
            f"check `cotal inspect {key}`, then run `cotal reconcile {key}` to act on it",
        )

    def on_trouble(self, trouble: Trouble[Case]) -> None:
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

    def report(self, trouble: Trouble[Case]) -> Failure:
        slot = trouble.about.slot if trouble.about else None
        remedy = trouble.remedy
        if trouble.disposition is Disposition.RETRY_EXHAUSTED:
            remedy = f"remove the cause, then run `cotal reconcile {trouble.key}`"
            if slot and slot.launch.cleanup and slot.next_step is Step.CLEAN_UP:
                remedy += "; add --skip-cleanup to free the name without its cleanup command"
        return Failure(
            alias=trouble.key,
            actor=slot.actor if slot else None,
            lifecycle_uid=slot.lifecycle_uid if slot else None,
            phase=slot.phase if slot else None,
            attempts=trouble.attempts,
            max_attempts=self._max_attempts,
            disposition=trouble.disposition,
            last_error=trouble.last_error,
            next_retry_at=trouble.next_retry_at,
            recovered_at=trouble.recovered_at,
            remedy=remedy,
        )


async def _fail_for_silence() -> None:
    raise KeeperSilent("the keeper does not answer, so the state of the seat is unknown")
