"""The shape of every mutating command: write the intent, let the engine act, read the proof."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TypeVar

import anyio

from cotal.errors import Code, CotalError, ExitCode
from cotal.models.agents import Phase
from cotal.models.launch import Launch
from cotal_keeper.protocol import Activity
from cotal_keeper.view import readiness_note
from cotal_manager.lifecycle import intents
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Desired, Slot, Spec
from cotal_manager.reconcile.case import Case
from cotal_manager.reconcile.fleet import Fleet
from cotal_manager.redrive.findings import Outcome
from cotal_manager.redrive.gate import Fenced
from cotal_manager.service.selection import member_of
from cotal_manager.store.bucket import Conflict

T = TypeVar("T")
Intent = Callable[[Observation], Spec | Slot | None]

_MAX_WRITES = 10
_MAX_NAMED_ERRORS = 10
_TIME_TO_EXPLAIN_S = 0.02


class Changes:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._ports = fleet.ports

    async def read(self, alias: str) -> Case:
        await self.wait(self._ports.tenure.wait_until_held)
        case = await Case.read(self._ports, alias)
        self._check_ours(case)
        return case

    def _check_ours(self, case: Case) -> None:
        slot = case.slot
        if slot and slot.phase is not Phase.RETIRED and slot.instance != self._ports.instance:
            raise CotalError(
                Code.REFUSED,
                f"{slot.alias} belongs to instance {slot.instance} on {slot.host}",
                "ask that host's manager",
            )

    async def write(self, case: Case, intent: Intent) -> tuple[Case, Spec | Slot | None]:
        """The read that the intent was finally applied to, and the row that it wrote."""
        alias = case.seen.alias
        self._check_ours(case)
        for _ in range(_MAX_WRITES):
            row = intent(case.seen)
            if row is None:
                return case, None
            try:
                await (case.write_spec(row) if isinstance(row, Spec) else case.write_slot(row))
            except Conflict:
                case = await self.read(alias)
            except BaseException:
                # Timed out or unacknowledged, the write may have landed, and must not sit unseen.
                self._fleet.engine.trigger(alias)
                raise
            else:
                trouble = self._fleet.engine.ledger.unresolved(alias)
                if trouble is not None and trouble.bound_to is None:
                    # What used up the budget was a read or a launch. This is other work.
                    self._fleet.engine.rearm(alias)
                self._fleet.engine.trigger(alias)
                return case, row
        raise CotalError(Code.CONFLICT, f"other writers keep changing {alias}", "try again")

    async def settle(self, alias: str) -> Case:
        """A fresh read once the engine has done all that it can."""
        while await self._fleet.engine.settle(alias) is Outcome.DEFERRED:
            await self.wait(self._ports.seats.wait_until_adopted)
        return await Case.read(self._ports, alias)

    async def check_startable(self, name: str, launch: Launch) -> None:
        """Before anything is written, so that nothing is ended that could not be replaced."""
        self._fleet.launcher.check_keeper(launch)
        try:
            problem = await self._ports.seats.cannot_start(
                await self._ports.environment.program(launch)
            )
        except CotalError as error:
            problem = error.message
        if problem:
            raise cannot_start(name, problem)

    async def stop_in_reverse(self, cases: list[Case], intent: Intent) -> list[Observation]:
        """Those that come after others first. One that is stuck keeps none of the rest running."""
        levels: defaultdict[int, dict[str, Case]] = defaultdict(dict)
        for case in cases:
            member = member_of(case.seen)
            levels[member.depth if member else 0][case.seen.alias] = case
        stopped: dict[str, Observation] = {}
        errors = []

        async def stop(level: dict[str, Case], alias: str) -> None:
            await self.write(level[alias], intent)
            seen = (await self.settle(alias)).seen
            slot, spec = intents.readable(seen)
            if intents.is_taken(slot) or (spec is not None and spec.desired is Desired.RUNNING):
                raise self.stuck(alias, "stopped")
            stopped[alias] = seen

        for depth in sorted(levels, reverse=True):
            try:
                await self.each(levels[depth], partial(stop, levels[depth]))
            except CotalError as error:
                errors.append(error)
                if error.code == Code.TIMEOUT and depth > min(levels):
                    rest = "what it comes after has not been asked to stop"
                    raise CotalError(
                        error.code, f"{error.message}; {rest}", "repeat the command"
                    ) from None
        if errors:
            raise _combined(errors)
        return [stopped[case.seen.alias] for case in cases]

    def stuck(self, alias: str, goal: str) -> CotalError:
        """Why a settled alias is not where the command wanted it."""
        if self._fleet.gate.closed:
            return CotalError(
                Code.UNREACHABLE,
                f"the manager is stopping, and {alias} has not {goal} yet",
                "run `cotal up`: the request is recorded, and the next manager carries it out",
            )
        failure = self._fleet.failure(alias)
        if failure is None:
            message = f"{alias} has not {goal}: another command or a fault overtook this one"
            return CotalError(Code.CONFLICT, message, f"see `cotal inspect {alias}`")
        return CotalError(
            Code.FAILED if failure.disposition.startswith("retry") else Code.REFUSED,
            f"{alias} has not {goal} ({failure.disposition}): {failure.last_error}",
            f"the request is recorded; {failure.remedy or 'it will be tried again'}",
        )

    async def each(self, aliases: Iterable[str], act: Callable[[str], Awaitable[T]]) -> list[T]:
        """Side by side. One alias's failure stops no other, and all are reported together."""
        aliases = list(dict.fromkeys(aliases))
        results: dict[str, T] = {}
        errors: dict[str, CotalError] = {}

        async def one(alias: str) -> None:
            try:
                results[alias] = await act(alias)
            except CotalError as error:
                errors[alias] = error

        # Just ahead of the request's own time-out, which could not say what is in the way.
        with anyio.move_on_at(anyio.current_effective_deadline() - _TIME_TO_EXPLAIN_S):
            async with anyio.create_task_group() as tasks:
                for alias in aliases:
                    tasks.start_soon(one, alias)
        if failed := [errors.get(a) or self._timed_out(a) for a in aliases if a not in results]:
            raise _combined(failed)
        return [results[alias] for alias in aliases]

    def _timed_out(self, alias: str) -> CotalError:
        failure, seat = self._fleet.failure(alias), self._ports.seats.known.get(alias)
        blocker, remedy = "", f"what was recorded is still carried out; see `cotal inspect {alias}`"
        if problem := self._ports.tenure.problem:
            blocker = f": {problem}"
            remedy = "it may not be recorded: see `cotal status --components`, then repeat it"
        elif failure is not None:
            blocker = f": {failure.last_error}"
        elif waiting := self._fleet.readiness.holding_back(alias):
            blocker = f": it is {waiting}"
        elif not self._ports.seats.adopted:
            blocker = ": the keeper does not answer"
        elif seat is not None and seat.activity is Activity.ENDING:
            blocker = ": its processes have not ended yet"
        elif seat is not None and (note := readiness_note(seat)):
            blocker = f": {note}"
        return CotalError(Code.TIMEOUT, f"timed out waiting for {alias}{blocker}", remedy)

    async def wait(self, until: Callable[[], Awaitable[None]]) -> None:
        """Raises `Fenced`, so that a command's wait never holds up a stop."""
        with self._fleet.gate.waiting():
            await until()
        if self._fleet.gate.closed:
            raise Fenced


def cannot_start(name: str, why: str) -> CotalError:
    return CotalError(
        Code.CANNOT_START, f"{name} cannot start: {why}", "correct that and try again"
    )


def _combined(errors: list[CotalError]) -> CotalError:
    worst = next((e for e in errors if e.exit_code is ExitCode.UNKNOWN), errors[0])
    messages = list(dict.fromkeys(error.message for error in errors))
    if (more := len(messages) - _MAX_NAMED_ERRORS) > 0:
        messages[_MAX_NAMED_ERRORS:] = [f"and {more} more"]
    return CotalError(worst.code, "; ".join(messages), worst.remedy)
