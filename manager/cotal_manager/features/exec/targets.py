"""Which agent a name means for `exec`, on which host, and with what a command runs beside it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cotal.errors import Code, CotalError
from cotal.models.agents import Phase
from cotal.models.execs import OpenInput
from cotal_keeper.protocol import ProcessConfig
from cotal_manager.feature import Feature
from cotal_manager.features.agents import selection, views
from cotal_manager.lifecycle.hosts import rank
from cotal_manager.lifecycle.intents import not_found
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Cause, Slot, Spec, Unreadable
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.reconcile.snapshot import Snapshot
from cotal_manager.service.forwarding import check_answers

_OF_A_LIFECYCLE = frozenset({"COTAL_LIFECYCLE_UID", "COTAL_INBOX", "NATS_URL", "NATS_CREDS"})


@dataclass(frozen=True)
class Target:
    alias: str
    lifecycle_uid: str | None
    """None if nothing holds the name, as when the agent is stopped or waits for its schedule."""
    program: ProcessConfig


@dataclass(frozen=True)
class Targets:
    reconciler: Reconciler
    features: Sequence[Feature]

    async def host_of(self, request: OpenInput) -> str | None:
        """Return the other instance that must run the command, or None to run it here."""
        hosts = self.reconciler.ports.directory.hosts
        if hosts.alone:
            return None
        slot, spec = await self._find(request.name)
        instance = self._owner(slot, spec)
        if instance is None and spec is not None:
            instance = await self._fitting_host(spec)
        if instance is None or instance not in hosts.peers:
            return None
        await check_answers(self.reconciler, instance)
        return instance

    async def here(self, request: OpenInput) -> Target:
        ports = self.reconciler.ports
        slot, spec = await self._find(request.name)
        if self._owner(slot, spec) not in (None, ports.instance):
            what = f"{request.name} is on another host by now"
            raise CotalError(Code.CONFLICT, what, "try again")
        if spec is not None and not (slot and slot.taken):
            slot = self._slot_for(spec)
        if slot is None:
            raise not_found(request.name)
        if request.terminal is not None:
            slot = slot.model_copy(update={"launch": slot.launch.model_copy(update={"tty": True})})
        agents = await ports.environment.beside(slot)
        left_out = frozenset[str]() if slot.taken else _OF_A_LIFECYCLE
        env = {name: value for name, value in agents.env.items() if name not in left_out}
        if request.terminal is not None:
            env["TERM"] = request.term or "xterm-256color"
        program = replace(agents, argv=request.command, env=env, tty=request.terminal is not None)
        seat = ports.seats.known.get(slot.alias)
        if seat is not None and seat.uid == slot.lifecycle_uid:
            program = program.joining(seat.sandbox)
        return Target(slot.alias, slot.lifecycle_uid if slot.taken else None, program)

    async def _find(self, name: str) -> tuple[Slot | None, Spec | None]:
        """Return the agent's rows. For a set or a run, they are those of its first active agent."""
        first = None
        for alias in await self._aliases(name):
            seen = await self._read(alias)
            slot = seen.slot if isinstance(seen.slot, Slot) else None
            live = self.reconciler.ports.directory.hosts.live
            if slot and slot.phase is Phase.ACTIVE and slot.instance in live:
                return _rows(seen)
            if first is None and not views.is_gone(seen):
                first = seen
        if first is None:
            raise not_found(name)
        return _rows(first)

    async def _aliases(self, name: str) -> Sequence[str]:
        store, skip = self.reconciler.ports.store, selection.is_surplus_or_gone
        aliases = await selection.expand(store, [name], skip, refuse_empty=True)
        if aliases == [name] and views.is_gone(await self._read(name)):
            for expand in filter(None, (feature.expand_name for feature in self.features)):
                if found := await expand(name):
                    return found
        return aliases

    async def _read(self, alias: str) -> Observation:
        return (await Snapshot.read(self.reconciler.ports, alias)).seen

    def _owner(self, slot: Slot | None, spec: Spec | None) -> str | None:
        """Return the instance that has the agent, or that had it last and would have it again."""
        if slot is None:
            return None
        if slot.taken or spec is None:
            return slot.instance
        hosts = self.reconciler.ports.directory.hosts
        peer = hosts.peers.get(slot.instance)
        is_member = slot.instance == hosts.me or (peer is not None and not peer.removed)
        has_moved = (slot.launch.on, slot.launch.labels) != (spec.launch.on, spec.launch.labels)
        return slot.instance if is_member and not has_moved else None

    async def _fitting_host(self, spec: Spec) -> str:
        """Choose a host for an agent that has none. Every manager chooses the same one."""
        directory, placer = self.reconciler.ports.directory, self.reconciler.scheduler.placer
        offers = await placer.offers(spec.launch, [])
        named = [instance for instance in offers if directory.name_of(instance) == spec.launch.on]
        fitting = named or [i for i, offer in offers.items() if offer.objection is None]
        if not fitting:
            why = placer.explain({i: str(offer.objection) for i, offer in offers.items()})
            raise CotalError(Code.REFUSED, f"{spec.alias} has no host: {why}", "give it `on`")
        return max(fitting, key=lambda instance: rank(spec.alias, instance))

    def _slot_for(self, spec: Spec) -> Slot:
        """Return a slot to build the variables from, as a launch would. It is never stored."""
        ports = self.reconciler.ports
        return Slot(
            alias=spec.alias,
            lifecycle_uid="0" * 32,
            actor="U" + "A" * 55,
            instance=ports.instance,
            host=ports.host,
            phase=Phase.RETIRED,
            launch=spec.launch,
            member=spec.member,
            job=spec.job,
            run=spec.run,
            cause=Cause.STOPPED,
            created_at=ports.now(),
            retired_at=ports.now(),
        )


def _rows(seen: Observation) -> tuple[Slot | None, Spec | None]:
    slot, spec = seen.slot, seen.spec
    for row in (slot, spec):
        if isinstance(row, Unreadable):
            what = row.describe(f"the record of {seen.alias}")
            raise CotalError(Code.REFUSED, what, f"see `cotal inspect {seen.alias}`", row.reason)
    return (slot if isinstance(slot, Slot) else None), (spec if isinstance(spec, Spec) else None)
