"""The commands that change the fleet. Each returns only once a fresh read proves its effect."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial

import anyio

from cotal import commands
from cotal.errors import Code, CotalError, Reason
from cotal.models import messages
from cotal.models.agents import Agent, Phase
from cotal.models.launch import Launch
from cotal_keeper.protocol import Seat
from cotal_manager.feature import Feature
from cotal_manager.features.agents import selection, views
from cotal_manager.features.agents.preflight import check_startable
from cotal_manager.features.agents.stopping import stop_in_reverse
from cotal_manager.lifecycle import intents
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Cause, Slot, Spec, Unreadable
from cotal_manager.lifecycle.start_errors import cannot_start
from cotal_manager.log import log
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.reconcile.snapshot import Snapshot
from cotal_manager.service.changes import READS_AT_ONCE, Changes, Intent
from cotal_manager.service.requester import asked

SpecIntent = Callable[[Observation], Spec | None]

_MAX_NAMED = 20


class AgentCommands:
    def __init__(
        self,
        reconciler: Reconciler,
        view: Callable[[Observation], Agent],
        features: Sequence[Feature],
    ) -> None:
        self._features = features
        self._reconciler = reconciler
        self._ports = reconciler.ports
        self._changes = Changes(reconciler)
        self._view = view

    async def spawn(self, request: messages.SpawnInput) -> messages.Spawned:
        for feature in self._features:
            if feature.before_spawn is not None:
                await feature.before_spawn(request.launch)
        (spawned,) = await self._changes.each([request.name], partial(self._spawn, request.launch))
        return spawned

    async def start(self, request: messages.Selection) -> messages.Agents:
        intent = _tied(intents.start, request)
        return await self._start_all(request, selection.is_surplus_or_gone, intent)

    async def restart(
        self, request: messages.Selection, *, new_session: bool = False
    ) -> messages.Agents:
        intent = _tied(partial(intents.restart, new_session=new_session), request)
        return await self._start_all(request, views.is_stopped, intent)

    async def stop(self, request: messages.Selection) -> messages.Agents:
        for feature in self._features if request.all else ():
            if feature.before_stop_all is not None:
                await feature.before_stop_all()
        names = await selection.select(self._ports.store, request, views.is_stopped)
        if not request.all:
            return await self._stop_all(names, _tied(intents.stop, request))

        async def read(alias: str) -> Snapshot:
            rows = await Snapshot.read_rows(self._ports, alias)
            return await self._reconciler.reader.rows(alias, rows)

        # Not checked first: one name that cannot be stopped must not keep the rest running.
        snapshots = await self._changes.each(names, read, READS_AT_ONCE)
        return await self._stop_and_report(snapshots, _stop_unless_gone)

    async def remove(self, request: messages.RemoveInput) -> messages.Agents:
        store = self._ports.store
        names = await selection.expand(store, request.names, views.is_gone)
        removed = await self._stop_all(names, _tied(intents.remove, request))
        for name in await selection.sets_among(store, request.names):
            await store.sets.delete(name, (await store.sets.read(name)).revision)
        return removed

    async def hold(self, request: messages.HoldInput) -> Agent:
        snapshot = await self._changes.read(request.name)
        await self._changes.write(snapshot, partial(intents.hold, reason=request.reason))
        return self._view((await self._reconciler.reader.one(request.name)).seen)

    async def release(self, request: messages.Name) -> Agent:
        await self._changes.write(await self._changes.read(request.name), intents.release)
        with contextlib.suppress(CotalError):  # It is released, even if its host is silent.
            await self._changes.settle(request.name, until="paused")
        return self._view((await self._reconciler.reader.one(request.name)).seen)

    async def reconcile(self, request: messages.ReconcileInput) -> messages.Reconciled:
        if request.name is not None:
            await self._changes.each([request.name], partial(self._reconcile_one, request))
            return messages.Reconciled(static_reconciliation=self._reconciler.reconciliation())
        if request.discard_unreadable:
            await self._discard_damaged_shared_rows()
        hosts = self._ports.directory.hosts

        async def sweep(instance: str) -> messages.Reconciled:
            if instance == hosts.me:
                return await self.sweep_here(messages.Empty())
            return await self._reconciler.peers.call(instance, commands.SWEEP, messages.Empty())

        instances = [hosts.me, *(i for i, peer in hosts.peers.items() if not peer.evicted)]
        swept = await self._reconciler.peers.each(instances, sweep)
        errors = {i: error for i, error in swept.items() if isinstance(error, CotalError)}
        if len(instances) > 1 and errors:
            name_of = self._ports.directory.name_of
            each = "; ".join(f"{name_of(i)}: {error.message}" for i, error in errors.items())
            raise CotalError(next(iter(errors.values())).code, each, "see `cotal status --fleet`")
        own = swept[hosts.me]
        if isinstance(own, CotalError):
            raise own
        return own

    async def sweep_here(self, _: messages.Empty) -> messages.Reconciled:
        sweep = await self._reconciler.sweeper.sweep_now()
        after = self._reconciler.reconciliation()
        unresolved = [f"{f.alias} ({f.disposition})" for f in after.failures if not f.recovered_at]
        errors = [sweep.error] if sweep.error else []
        for feature in self._reconciler.controllers():
            unresolved += [f"{feature.name}: {f.alias} ({f.disposition})" for f in feature.failures]
            if feature.sweep_error:
                errors.append(f"cannot sweep the {feature.name}: {feature.sweep_error}")
        if errors or unresolved:
            why = "; ".join(errors) or f"unresolved: {', '.join(unresolved[:_MAX_NAMED])}"
            tally = f"attempted={sweep.attempted} succeeded={sweep.succeeded} failed={sweep.failed}"
            raise CotalError(Code.FAILED, f"sweep {tally}; {why}", "see `cotal status`")
        return messages.Reconciled(static_reconciliation=after)

    async def _spawn(self, launch: Launch, alias: str) -> messages.Spawned:
        snapshot = await self._changes.read(alias)
        if await selection.sets_among(self._ports.store, [alias]):
            raise CotalError(Code.CONFLICT, f"{alias} is a replica set", "choose another name")
        lacks_a_row = snapshot.slot is None or snapshot.seen.spec is None
        if isinstance(snapshot.seen.seat, Seat) and lacks_a_row:
            snapshot = await self._changes.settle(alias)  # Rebuilds the rows that the store lost.
        intent = partial(intents.spawn, launch=await _in_same_directory(launch, snapshot.slot))
        await self._check_startable([snapshot], intent)
        snapshot, written = await self._changes.write(snapshot, intent)
        try:
            agent = await self._await_start(snapshot, written)
        except CotalError as error:
            if error.code == Code.CANNOT_START and isinstance(written, Spec):
                undo = partial(intents.undo_spawn, written=written, before=snapshot.seen.spec)
                await self._changes.write(await self._changes.read(alias), undo)
            raise
        return messages.Spawned(**dict(agent), changed=written is not None)

    async def move(self, slot: Slot) -> Agent | None:
        """Restart the agent, which a cordon makes a move. Return None if it has ended or will."""
        intent = partial(intents.move, slot=slot)
        snapshot = await self._changes.read(slot.alias)
        await self._check_startable([snapshot], intent)
        snapshot, written = await self._changes.write(snapshot, intent)
        if written is None:
            await self._changes.settle(slot.alias)
            return None
        return await self._await_start(snapshot, written)

    async def _start_all(
        self, request: messages.Selection, skip: selection.Skip, intent: SpecIntent
    ) -> messages.Agents:
        def is_skipped(seen: Observation) -> bool:
            return skip(seen) or (isinstance(seen.spec, Spec) and seen.spec.job is not None)

        async def start_one(alias: str) -> Agent:
            return await self._await_start(*await self._changes.write(snapshots[alias], intent))

        names = await selection.select(self._ports.store, request, is_skipped, refuse_empty=True)
        # All are checked first, so that a mistyped name changes nothing.
        found = await self._changes.each(names, self._changes.read, READS_AT_ONCE)
        await self._check_startable(found, intent)
        snapshots = {snapshot.seen.alias: snapshot for snapshot in found}
        return messages.Agents(agents=await self._changes.each(names, start_one))

    async def _check_startable(self, snapshots: list[Snapshot], intent: SpecIntent) -> None:
        specs = filter(None, (intent(snapshot.seen) for snapshot in snapshots))
        wanted = {spec.alias: (spec.launch, [spec.alias]) for spec in specs}
        replaces = any(intents.is_taken(s.slot) for s in snapshots if s.seen.alias in wanted)
        await check_startable(self._reconciler, wanted, replaces=replaces)

    async def _await_start(self, before: Snapshot, written: object) -> Agent:
        alias = before.seen.alias
        spec = written if isinstance(written, Spec) else intents.existing(before.seen)[1]
        snapshot = await self._changes.settle(alias)
        slot = snapshot.slot
        if spec.launch.schedule is not None and not intents.is_taken(slot):
            return self._view(snapshot.seen)
        if slot is None or slot.run < spec.run:
            failure = self._reconciler.failure(alias)
            if failure is not None and failure.reason == Reason.FITS_NOWHERE:
                raise cannot_start(alias, failure.last_error or "")
            raise self._changes.stuck(alias, "started")
        if slot.cause is Cause.CANNOT_START:
            raise cannot_start(alias, slot.detail or "")
        adopted = slot.phase is Phase.ACTIVE and self._reconciler.failure(alias) is None
        if not adopted and slot.cause is not Cause.FINISHED:
            raise self._changes.stuck(alias, "started")
        if written is None and isinstance(snapshot.seen.seat, Seat):
            # It was running already, and the engine's read lacks its latest output and progress.
            snapshot = await self._changes.read(alias)
        return self._view(snapshot.seen)

    async def _stop_all(self, names: list[str], intent: SpecIntent) -> messages.Agents:
        async def check(alias: str) -> Snapshot:
            snapshot = await self._changes.read(alias)
            intent(snapshot.seen)
            return snapshot

        snapshots = await self._changes.each(names, check, READS_AT_ONCE)
        return await self._stop_and_report(snapshots, intent)

    async def _stop_and_report(self, snapshots: list[Snapshot], intent: Intent) -> messages.Agents:
        observations = await stop_in_reverse(self._reconciler, snapshots, intent)
        revoked = any(isinstance(s.slot, Slot) and s.slot.has_credential for s in observations)
        silent = await self._ports.revoker.read_unconfirmed() if revoked else []
        agents = [self._view(seen) for seen in observations]
        return messages.Agents(agents=agents, unconfirmed_servers=silent or None)

    async def _reconcile_one(self, request: messages.ReconcileInput, alias: str) -> None:
        reconciler = self._reconciler
        snapshot = await reconciler.reader.one(alias)
        failure = reconciler.failure(alias) or reconciler.own_failure(alias)
        if views.is_gone(snapshot.seen) and failure is None:
            raise intents.not_found(alias)
        seat, slot = self._ports.seats.known.get(alias), snapshot.slot
        current_uid = slot.lifecycle_uid if slot and slot.taken else None
        old_copy_here = seat is not None and seat.uid != current_uid
        if request.discard_unreadable:
            await self._discard_unreadable(snapshot)
        elif request.skip_cleanup and old_copy_here:
            reconciler.executor.skips_cleanup.add(alias)
        elif request.skip_cleanup:
            await self._changes.write(await self._changes.read(alias), intents.skip_cleanup)
        try:
            if reconciler.reader.driver(snapshot.seen) != self._ports.instance:
                await self._changes.drive_here(alias, "paused", "always")
            await self._changes.settle(alias, until="paused", rearm="always")
        finally:
            reconciler.executor.skips_cleanup.discard(alias)
        if reconciler.gate.closed or reconciler.failure(alias) or reconciler.own_failure(alias):
            raise self._changes.stuck(alias, "been reconciled")

    async def _discard_damaged_shared_rows(self) -> None:
        """Discard damaged rows. The homes and the servers restore the registry and revocations."""
        for key in await self._ports.store.discard_damaged():
            log.warning("discarded an unreadable row", row=key)
        await self._reconciler.peers.announce()
        await self._ports.revoker.verify()

    async def _discard_unreadable(self, snapshot: Snapshot) -> None:
        seen = snapshot.seen
        if isinstance(seen.slot, Unreadable):
            await snapshot.delete_slot(asked.get())
            log.warning("discarded an unreadable row", alias=seen.alias, row="slot")
        if isinstance(seen.spec, Unreadable):
            await self._ports.store.specs.delete(seen.alias, snapshot.spec_revision)
            log.warning("discarded an unreadable row", alias=seen.alias, row="spec")


async def _in_same_directory(launch: Launch, slot: Slot | None) -> Launch:
    """Take the running agent's path if it leads to the same place, so a repeat changes nothing."""
    if slot is None or not slot.taken or slot.launch.cwd == launch.cwd:
        return launch
    if await anyio.Path(slot.launch.cwd).resolve() != await anyio.Path(launch.cwd).resolve():
        return launch
    return launch.model_copy(update={"cwd": slot.launch.cwd})


def _tied(intent: SpecIntent, request: messages.Selection | messages.RemoveInput) -> SpecIntent:
    """Add the request's tie to the intent, so that it is checked on the read that is written to."""

    def checked(seen: Observation) -> Spec | None:
        intents.check_lifecycle(seen, request.lifecycle)
        return intent(seen)

    return checked


def _stop_unless_gone(seen: Observation) -> Spec | None:
    """Skip a name that is gone, since a job may have finished after the names were listed."""
    return None if views.is_gone(seen) else intents.stop(seen)
