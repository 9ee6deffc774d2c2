"""The commands that change the fleet. Each returns only once a fresh read proves its effect."""

from collections.abc import Callable
from functools import partial

from cotal.errors import Code, CotalError
from cotal.models import messages
from cotal.models.agents import Agent, Phase
from cotal.models.launch import Launch
from cotal_keeper.protocol import Seat
from cotal_manager.lifecycle import intents
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Cause, Spec, Unreadable
from cotal_manager.log import log
from cotal_manager.reconcile.case import Case
from cotal_manager.reconcile.fleet import Fleet
from cotal_manager.redrive.findings import Outcome
from cotal_manager.service import selection, views
from cotal_manager.service.changes import Changes, cannot_start

SpecIntent = Callable[[Observation], Spec | None]

_MAX_NAMED = 20


class Actions:
    def __init__(self, fleet: Fleet, view: Callable[[Observation], Agent]) -> None:
        self._fleet = fleet
        self._ports = fleet.ports
        self._changes = Changes(fleet)
        self._view = view

    async def spawn(self, request: messages.SpawnInput) -> messages.Spawned:
        (spawned,) = await self._changes.each([request.name], partial(self._spawn, request.launch))
        return spawned

    async def start(self, request: messages.Selection) -> messages.Agents:
        names = await selection.select(
            self._ports.store, request, selection.is_surplus_or_gone, some=True
        )
        return await self._start_all(names, intents.start)

    async def restart(self, request: messages.Selection) -> messages.Agents:
        names = await selection.select(self._ports.store, request, views.is_stopped, some=True)
        return await self._start_all(names, intents.restart)

    async def stop(self, request: messages.Selection) -> messages.Agents:
        names = await selection.select(self._ports.store, request, views.is_stopped)
        if not request.all:
            return await self._stop_all(names, intents.stop)
        # Not checked first: one name that cannot be stopped must not keep the rest running.
        cases = await self._changes.each(names, partial(Case.read, self._ports))
        return self._agents(await self._changes.stop_in_reverse(cases, intents.stop))

    async def remove(self, request: messages.Names) -> messages.Agents:
        store = self._ports.store
        names = await selection.expand(store, request.names, views.is_gone)
        removed = await self._stop_all(names, intents.remove)
        for name in await selection.sets_among(store, request.names):
            await store.sets.delete(name, (await store.sets.read(name)).revision)
        return removed

    async def hold(self, request: messages.HoldInput) -> Agent:
        case = await self._changes.read(request.name)
        await self._changes.write(case, partial(intents.hold, reason=request.reason))
        return self._view((await Case.read(self._ports, request.name)).seen)

    async def release(self, request: messages.Name) -> Agent:
        await self._changes.write(await self._changes.read(request.name), intents.release)
        await self._fleet.engine.drive(request.name)
        return self._view((await Case.read(self._ports, request.name)).seen)

    async def reconcile(self, request: messages.ReconcileInput) -> messages.Reconciled:
        if request.name is not None:
            await self._changes.each([request.name], partial(self._rearm, request))
            return messages.Reconciled(static_reconciliation=self._fleet.reconciliation())
        sweep = await self._fleet.sweeper.sweep_now()
        after = self._fleet.reconciliation()
        unresolved = [f"{f.alias} ({f.disposition})" for f in after.failures if not f.recovered_at]
        if sweep.error or unresolved:
            why = sweep.error or f"unresolved: {', '.join(unresolved[:_MAX_NAMED])}"
            counts = (
                f"attempted={sweep.attempted} succeeded={sweep.succeeded} failed={sweep.failed}"
            )
            raise CotalError(Code.FAILED, f"sweep {counts}; {why}", "see `cotal status`")
        return messages.Reconciled(static_reconciliation=after)

    async def _spawn(self, launch: Launch, alias: str) -> messages.Spawned:
        case = await self._changes.read(alias)
        if await selection.sets_among(self._ports.store, [alias]):
            raise CotalError(Code.CONFLICT, f"{alias} is a replica set", "choose another name")
        if isinstance(case.seen.seat, Seat) and (case.slot is None or case.seen.spec is None):
            case = await self._changes.settle(alias)  # Rebuilds the rows that the store lost.
        intent = partial(intents.spawn, launch=launch)
        await self._check_startable(case, intent)
        case, written = await self._changes.write(case, intent)
        try:
            agent = await self._await_start(case, written)
        except CotalError as error:
            if error.code == Code.CANNOT_START and isinstance(written, Spec):
                undo = partial(intents.undo_spawn, written=written, before=case.seen.spec)
                await self._changes.write(await self._changes.read(alias), undo)
            raise
        return messages.Spawned(**dict(agent), changed=written is not None)

    async def _start_all(self, names: list[str], intent: SpecIntent) -> messages.Agents:
        async def check(alias: str) -> Case:
            case = await self._changes.read(alias)
            await self._check_startable(case, intent)
            return case

        async def start_one(alias: str) -> Agent:
            return await self._await_start(*await self._changes.write(cases[alias], intent))

        # All are checked first, so that a mistyped name changes nothing.
        cases = {case.seen.alias: case for case in await self._changes.each(names, check)}
        return messages.Agents(agents=await self._changes.each(names, start_one))

    async def _check_startable(self, case: Case, intent: SpecIntent) -> None:
        spec = intent(case.seen)
        if spec is None:
            return
        await self._changes.check_startable(spec.alias, spec.launch)
        self._fleet.launcher.check_room([spec.alias])

    async def _await_start(self, before: Case, written: object) -> Agent:
        alias = before.seen.alias
        spec = written if isinstance(written, Spec) else intents.existing(before.seen)[1]
        case = await self._changes.settle(alias)
        slot = case.slot
        if slot is None or slot.run < spec.run:
            raise self._changes.stuck(alias, "started")
        if slot.cause is Cause.CANNOT_START:
            raise cannot_start(alias, slot.detail or "")
        adopted = slot.phase is Phase.ACTIVE and self._fleet.failure(alias) is None
        if not adopted and slot.cause is not Cause.FINISHED:
            raise self._changes.stuck(alias, "started")
        return self._view(case.seen)

    async def _stop_all(self, names: list[str], intent: SpecIntent) -> messages.Agents:
        async def check(alias: str) -> Case:
            case = await self._changes.read(alias)
            intent(case.seen)
            return case

        cases = await self._changes.each(names, check)
        return self._agents(await self._changes.stop_in_reverse(cases, intent))

    def _agents(self, observations: list[Observation]) -> messages.Agents:
        return messages.Agents(agents=[self._view(seen) for seen in observations])

    async def _rearm(self, request: messages.ReconcileInput, alias: str) -> None:
        case = await Case.read(self._ports, alias)
        if views.is_gone(case.seen) and self._fleet.failure(alias) is None:
            raise intents.not_found(alias)
        if request.discard_unreadable:
            await self._discard_unreadable(case)
        elif request.skip_cleanup:
            await self._changes.write(await self._changes.read(alias), intents.skip_cleanup)
        self._fleet.engine.rearm(alias)
        outcome = await self._fleet.engine.drive(alias)
        if outcome is Outcome.DEFERRED and not self._ports.seats.adopted:
            await self._changes.settle(alias)
        if outcome is Outcome.FENCED or self._fleet.failure(alias) is not None:
            raise self._changes.stuck(alias, "been reconciled")

    async def _discard_unreadable(self, case: Case) -> None:
        store, alias = self._ports.store, case.seen.alias
        for name, row, delete in (
            ("slot", case.seen.slot, partial(store.slots.delete, alias, case.slot_revision)),
            ("spec", case.seen.spec, partial(store.specs.delete, alias, case.spec_revision)),
        ):
            if isinstance(row, Unreadable):
                await delete()
                log.warning("discarded an unreadable row", alias=alias, row=name)
