"""The shape of every mutating command: write the intent, let the engine act, read the proof."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Literal, TypeVar

import anyio

from cotal import commands
from cotal.errors import Code, CotalError, ExitCode
from cotal.models.launch import Launch
from cotal.models.peers import DriveInput
from cotal_keeper.protocol import Activity
from cotal_keeper.view import readiness_note
from cotal_manager.bus import Unreachable
from cotal_manager.features.agents.selection import member_of
from cotal_manager.features.agents.views import needs_its_host
from cotal_manager.hosts.peers import PeerSilent
from cotal_manager.lifecycle import intents
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Desired, Slot, Spec, Unreadable
from cotal_manager.reconcile.reconciler import Fleet
from cotal_manager.reconcile.snapshot import Case
from cotal_manager.redrive.findings import Outcome
from cotal_manager.redrive.gate import Fenced
from cotal_manager.service.requester import asked
from cotal_manager.store.bucket import Conflict

T = TypeVar("T")
Intent = Callable[[Observation], Spec | Slot | None]
Until = Literal["paused", "settled"]
Rearm = Literal["always", "if-unbound"]

WRITES_AT_ONCE = 64
"""Enough to keep broker and keeper busy. More only costs memory, which Python does not return."""

_MAX_WRITES = 10
_MAX_HOPS = 20
_ASK_AGAIN_S = 0.25
_MAX_NAMED_ERRORS = 10
_TIME_TO_EXPLAIN_S = 0.02


class Changes:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._ports = fleet.ports

    async def read(self, alias: str) -> Case:
        await self.wait(self._ports.tenure.wait_until_held)
        case = await self._fleet.lookout.one(alias)
        self._check_known(case)
        return case

    def _check_known(self, case: Case) -> None:
        slot, census = case.slot, self._ports.directory.census
        if slot and slot.taken and slot.instance not in (census.me, *census.peers):
            raise CotalError(
                Code.REFUSED,
                f"{slot.alias} belongs to instance {slot.instance} on {slot.host}, "
                "which is no host of this fleet",
                "see `cotal hosts`",
            )

    async def write(self, case: Case, intent: Intent) -> tuple[Case, Spec | Slot | None]:
        """The read that the intent was finally applied to, and the row that it wrote."""
        alias = case.seen.alias
        self._check_known(case)
        for _ in range(_MAX_WRITES):
            row = intent(case.seen)
            if row is None:
                return case, None
            try:
                if isinstance(row, Spec):
                    await case.write_spec(_signed(row, case.seen.spec))
                else:
                    await case.write_slot(row, asked.get())
            except Conflict:
                case = await self.read(alias)
            except BaseException:
                # Timed out or unacknowledged, the write may have landed, and must not sit unseen.
                self._fleet.engine.trigger(alias)
                raise
            else:
                self._fleet.rearm_unless_bound(alias)
                self._fleet.engine.trigger(alias)
                return case, row
        raise CotalError(Code.CONFLICT, f"other writers keep changing {alias}", "try again")

    async def await_engine(self, alias: str, *, until: Until) -> None:
        """`settle`, for a caller who has no use for the read."""
        if self._ports.directory.census.peers:
            await self.settle(alias, until=until)
        else:
            await self.drive_here(alias, until, None)

    async def settle(
        self, alias: str, *, until: Until = "settled", rearm: Rearm = "if-unbound"
    ) -> Case:
        """A fresh read once the engine, on whichever hosts, has done all that it can."""
        if not self._ports.directory.census.peers:
            at_rest = await self.drive_here(alias, until, rearm if rearm == "always" else None)
            return replace(at_rest) if at_rest else await Case.read(self._ports, alias)
        case, driven = await self._fleet.lookout.one(alias), set[str]()
        # A restart passes from its host to a steward, and on to the next host.
        for _ in range(_MAX_HOPS):
            driver = self._fleet.lookout.driver(case.seen)
            answered = await self._drive_on(
                driver, case, until, None if driver in driven else rearm
            )
            before, case = (
                (case.slot_revision, case.spec_revision),
                await self._fleet.lookout.one(alias),
            )
            if answered:
                driven.add(driver)
                still = before == (case.slot_revision, case.spec_revision)
                if (still or self._fleet.failure(alias)) and self._fleet.lookout.driver(
                    case.seen
                ) == driver:
                    break
        return case

    async def drive_here(self, alias: str, until: Until, rearm: Rearm | None) -> Case | None:
        """The flight's last read, if that needed nothing. Other commands get the same object."""
        engine, to_the_end = self._fleet.engine, until == "settled"
        if rearm is not None:
            (engine.rearm if rearm == "always" else self._fleet.rearm_unless_bound)(alias)
        while True:
            paused = await engine.follow(alias, to_the_end=to_the_end)
            awaits_keeper = to_the_end or not self._ports.seats.adopted
            if paused.outcome is not Outcome.DEFERRED or not awaits_keeper:
                return paused.at_rest
            await self.wait(self._ports.seats.wait_until_adopted)

    async def _drive_on(self, driver: str, case: Case, until: Until, rearm: Rearm | None) -> bool:
        """False if it is worth asking again. A host's manager may be gone for a restart."""
        alias, directory = case.seen.alias, self._ports.directory
        if driver == self._ports.instance:
            await self.drive_here(alias, until, rearm)
            return True
        request = DriveInput(alias=alias, until=until, rearm=rearm)
        while driver in self._fleet.peers.worth_asking():
            try:
                await self.wait(partial(self._fleet.peers.call, driver, commands.DRIVE, request))
                return True
            except (PeerSilent, Unreachable):
                if self._fleet.lookout.driver(case.seen) != driver:
                    return False
                if not needs_its_host(case.seen):
                    return True
                await self.wait(partial(anyio.sleep, _ASK_AGAIN_S))
            except CotalError as error:
                if error.code != Code.TIMEOUT:
                    raise
                request = request.model_copy(update={"rearm": None})
        if self._fleet.lookout.driver(case.seen) != driver:
            return False
        if not needs_its_host(case.seen):
            return True
        silent = PeerSilent(directory.name_of(driver))
        raise CotalError(
            silent.code,
            f"{alias}: {silent.message}",
            f"the request is recorded; {silent.remedy}",
            silent.reason,
        )

    async def check_startable(
        self,
        wanted: Mapping[str, tuple[Launch, list[str]]],
        leaving: Collection[str] = (),
        *,
        replaces: bool,
    ) -> None:
        """Before anything is written, so that nothing is ended that could not be replaced.

        `wanted` has each launch with its aliases, under the name that an error gives it.
        `replaces` is true if any of them has a lifecycle that must be retired first.
        """
        starter, directory = self._fleet.starter, self._ports.directory
        if replaces:
            await self._check_retirable()
        starter.launcher.check_revocable(sum(len(aliases) for _, aliases in wanted.values()))
        if directory.census.alone and any(starter.placer.objection(w[0]) for w in wanted.values()):
            await directory.recount()  # A host may have joined unannounced.
        if not directory.census.alone:
            misfits = await starter.placer.misfits(wanted.values(), leaving)
            if wanted and (why := starter.placer.paused()):
                raise CotalError(
                    Code.REFUSED, f"nothing is launched for now: {why}", "see `cotal hosts`"
                )
            named = (
                (n, next((misfits[a] for a in aliases if a in misfits), None))
                for n, (_, aliases) in wanted.items()
            )
            if errors := [cannot_start(name, why) for name, why in named if why]:
                raise _combined(errors)
            return

        async def check(name: str) -> None:
            launch = wanted[name][0]
            starter.launcher.check_keeper(launch)
            if objection := starter.placer.objection(launch) or self._ports.disk_problem():
                raise cannot_start(name, starter.placer.explain({self._ports.instance: objection}))
            if obstacle := await starter.launcher.obstacle(launch):
                raise cannot_start(name, obstacle)

        await self.each(wanted, check)
        starter.launcher.check_room([a for _, aliases in wanted.values() for a in aliases], leaving)

    async def _check_retirable(self) -> None:
        try:
            await self.wait(self._ports.revoker.verify)
        except Fenced:
            raise
        except CotalError as error:
            what = f"nothing was ended, since no launch could follow: {error.message}"
            raise CotalError(Code.REFUSED, what, error.remedy, error.reason) from None

    async def stop_in_reverse(self, cases: list[Case], intent: Intent) -> list[Observation]:
        """Those that come after others first. One that is stuck keeps none of the rest running."""
        levels: defaultdict[int, dict[str, Case]] = defaultdict(dict)
        for case in cases:
            member = member_of(case.seen)
            levels[member.depth if member else 0][case.seen.alias] = case
        stopped: dict[str, Observation] = {}
        errors, turns = [], anyio.Semaphore(WRITES_AT_ONCE, fast_acquire=True)

        async def stop(level: dict[str, Case], alias: str) -> None:
            async with turns:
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
        failure = self._fleet.failure(alias) or self._fleet.own_failure(alias)
        if failure is None:
            message = f"{alias} has not {goal}: another command or a fault overtook this one"
            return CotalError(Code.CONFLICT, message, f"see `cotal inspect {alias}`")
        return CotalError(
            Code.FAILED if failure.disposition.startswith("retry") else Code.REFUSED,
            f"{alias} has not {goal} ({failure.disposition}): {failure.last_error}",
            f"the request is recorded; {failure.remedy or 'it will be tried again'}",
            failure.reason,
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
        failure, seat = (
            self._fleet.failure(alias),
            self._fleet.afar.seat(alias) or self._ports.seats.known.get(alias),
        )
        blocker, remedy = "", f"what was recorded is still carried out; see `cotal inspect {alias}`"
        if problem := self._ports.tenure.problem:
            blocker = f": {problem}"
            remedy = "it may not be recorded: see `cotal status --components`, then repeat it"
        elif failure is not None:
            blocker = f": {failure.last_error}"
        elif waiting := self._fleet.waiting(alias):
            blocker = f": it is {waiting}"
        elif not self._ports.seats.adopted:
            blocker = ": the keeper does not answer"
        elif problem := self._ports.seats.problem:
            blocker = f": no keeper: {problem}"
        elif seat is not None and seat.activity is Activity.ENDING:
            blocker = ": its processes have not ended yet"
        elif seat is not None and (note := readiness_note(seat)):
            blocker = f": {note}"
        return CotalError(Code.TIMEOUT, f"timed out waiting for {alias}{blocker}", remedy)

    async def wait(self, until: Callable[[], Awaitable[object]]) -> None:
        """Raises `Fenced`, so that a command's wait never holds up a stop."""
        with self._fleet.gate.waiting():
            await until()
        if self._fleet.gate.closed:
            raise Fenced


def cannot_start(name: str, why: str) -> CotalError:
    return CotalError(
        Code.CANNOT_START, f"{name} cannot start: {why}", "correct that and try again"
    )


def _signed(spec: Spec, before: Spec | Unreadable | None) -> Spec:
    same = isinstance(before, Spec) and (before.desired, before.run) == (spec.desired, spec.run)
    return spec if same else spec.model_copy(update={"asked": asked.get()})


def _combined(errors: list[CotalError]) -> CotalError:
    worst = next((e for e in errors if e.exit_code is ExitCode.UNKNOWN), errors[0])
    messages = list(dict.fromkeys(error.message for error in errors))
    if (more := len(messages) - _MAX_NAMED_ERRORS) > 0:
        messages[_MAX_NAMED_ERRORS:] = [f"and {more} more"]
    return CotalError(worst.code, "; ".join(messages), worst.remedy, worst.reason)
