"""The commands that change nothing: `ps`, `inspect` and `logs`."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import anyio

from cotal.home import Home
from cotal.models import messages
from cotal.models.agents import Agent, AgentDetail, Phase, State
from cotal.models.peers import Glance, GlanceInput
from cotal_keeper import logs
from cotal_manager.compact import compact
from cotal_manager.feature import Feature
from cotal_manager.features.agents import selection, views
from cotal_manager.features.agents.connection_watcher import ConnectionWatcher
from cotal_manager.features.agents.disconnections import with_disconnection
from cotal_manager.features.agents.meter import UsageMeter
from cotal_manager.features.agents.scheduled import described
from cotal_manager.hosts import machine
from cotal_manager.lifecycle.intents import not_found
from cotal_manager.lifecycle.planner import NoAnswer, Observation
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.reconcile.multihost.reader import FleetReading
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.reconcile.snapshot import Snapshot
from cotal_manager.seats.channel import KeeperSilent
from cotal_manager.seats.link import KeeperLink

_KEEPER_PATIENCE_S = 2.0
_LOG_WAIT_S = 10.0


@dataclass
class AgentQueries:
    home: Home
    reconciler: Reconciler
    keeper: KeeperLink
    meter: UsageMeter
    watcher: ConnectionWatcher
    features: Sequence[Feature]

    def __post_init__(self) -> None:
        self._ports = self.reconciler.ports
        self._in_order = lru_cache(maxsize=1)(selection.in_order)
        self._listed: dict[str, tuple[Observation, Agent]] = {}
        """Saves describing the same facts again. It never stands in for reading them."""

    async def ps(self, request: messages.PsInput) -> messages.Listing:
        stopped = request.all or request.names is not None
        reading, is_whole = await self.read_everything(stopped=stopped, wide=request.wide)
        shown = {seen.alias: seen for seen in reading.seen if not views.is_gone(seen)}
        agents = self._views(shown[alias] for alias in self._in_order(tuple(shown)))
        agents = await described(self.features, agents)
        if request.names is not None:
            agents = _named(agents, request.names)
        elif not request.all:
            agents = [agent for agent in agents if agent.state is not State.STOPPED]
        connections = {i: report.glance.connections for i, report in reading.reports.items()}
        connections[self._ports.instance] = await self.watcher.about(self.keeper.known.values())
        agents = [with_disconnection(a, shown[a.name].slot, connections) for a in agents]
        if request.wide:
            agents = await self._with_usage(agents, reading)
        return messages.Listing(
            complete=is_whole and all(agent.state is not State.UNKNOWN for agent in agents),
            agents=agents,
            host_count=self._ports.directory.hosts.count,
        )

    def _views(self, everything: Iterable[Observation]) -> list[Agent]:
        """Return the view of each, and keep for the next listing those that nothing else shapes."""
        earlier, self._listed, agents = self._listed, {}, []
        for seen in everything:
            if self.reconciler.failure(seen.alias) is not None:
                agents.append(self.view(seen))
                continue
            kept = earlier.get(seen.alias)
            if kept is None or kept[0] != seen:
                kept = seen, compact(self.view(seen))
            # A running agent's view depends neither on the time nor on what a launch waits for.
            if kept[1].state is State.RUNNING:
                self._listed[seen.alias] = kept
            agents.append(kept[1])
        return agents

    async def read_everything(
        self, *, stopped: bool, wide: bool = False
    ) -> tuple[FleetReading, bool]:
        """Read the whole fleet. The flag is false if there may be agents that the reading lacks."""
        answered = await self.keeper.confirm(_KEEPER_PATIENCE_S)
        silence = None if answered else NoAnswer.SILENT
        reading = await self.reconciler.reader.everything(silence, wide=wide, stopped=stopped)
        # After a loss, a host that has not been heard may have agents that no row shows.
        loss, host_count = self._ports.directory.loss, self._ports.directory.hosts.count
        return reading, answered and not (host_count and loss and loss.awaiting)

    async def _with_usage(self, agents: list[Agent], reading: FleetReading) -> list[Agent]:
        here = (self.keeper.known.get(agent.name) for agent in agents)
        found = await self.meter.measure(list(filter(None, here)))
        for report in reading.reports.values():
            found |= report.glance.measured
        return [a.model_copy(update=dict(found.get(a.lifecycle_uid or "", ()))) for a in agents]

    async def own_agents(self) -> list[Agent]:
        """Return only the agents that this manager drives, so that the hosts' counts add up."""
        listing = await self._ports.store.listing()
        silence = None if await self.keeper.confirm(_KEEPER_PATIENCE_S) else NoAnswer.SILENT
        everything = listing.observe(self.keeper.known, silence, listing.stopped)
        ours = (s for s in everything if self.reconciler.reader.driver(s) == self._ports.instance)
        agents = [self.view(seen) for seen in ours if not views.is_gone(seen)]
        return await described(self.features, agents)

    async def glance(self, request: GlanceInput) -> Glance:
        """Return what only this host knows, for another manager's `ps`, `inspect` or `hosts`."""
        reconciler, known = self.reconciler, self.keeper.known
        answered = await self.keeper.confirm(_KEEPER_PATIENCE_S)
        if (aliases := request.aliases) is None:
            waiting = reconciler.scheduler.all_waiting()
            troubled = {trouble.key for trouble in reconciler.engine.ledger.snapshot()}
            aliases = list(known.keys() | troubled)
        else:
            reasons = ((alias, reconciler.scheduler.why_waiting(alias)) for alias in aliases)
            waiting = {alias: why for alias, why in reasons if why}
        seats = list(filter(None, map(self.keeper.known.get, aliases)))
        return Glance(
            seats=[seat.frame() for seat in seats] if answered else None,
            failures=list(filter(None, map(reconciler.own_failure, aliases))),
            waiting=waiting,
            measured=await self.meter.measure(seats) if request.wide else {},
            connections=await self.watcher.about(seats),
            log_folder=str(self.home.logs),
            free_memory_bytes=machine.free_memory_bytes(),
            load_average=machine.load_average(),
        )

    def view(self, seen: Observation) -> Agent:
        failure = self.reconciler.failure(seen.alias)
        agent = views.agent(seen, failure, self._ports.instance, self._ports.now())
        waiting = self._why_waiting(seen, agent)
        return agent.model_copy(update={"note": waiting}) if waiting else agent

    def _why_waiting(self, seen: Observation, agent: Agent) -> str | None:
        due = agent.state is State.STARTING and agent.phase is not Phase.PROVISIONING
        return self.reconciler.waiting(seen.alias) if due else None

    async def resolve(self, request: messages.Names) -> messages.Resolved:
        skip = selection.is_surplus_or_gone
        names = await selection.expand(self._ports.store, request.names, skip, refuse_empty=True)
        for expand in filter(None, (feature.expand_name for feature in self.features)):
            names = [alias for name in names for alias in await expand(name) or [name]]
        return messages.Resolved(names=names)

    async def state_of(self, alias: str) -> State:
        return (await self.agent(alias)).state

    async def agent(self, alias: str) -> Agent:
        seen = (await self.reconciler.reader.one(alias)).seen
        if views.is_gone(seen):
            raise not_found(alias)
        return self.view(seen)

    async def inspect(self, request: messages.Name) -> AgentDetail:
        alias = request.name
        seen = (await self.reconciler.reader.one(alias)).seen
        failure = self.reconciler.failure(alias) or self.reconciler.own_failure(alias)
        if views.is_gone(seen) and failure is None:
            raise not_found(alias)
        log_file: str | None = str(self.home.agent_log(alias))
        own_seat = filter(None, [self.keeper.known.get(alias)])
        connections = {self._ports.instance: await self.watcher.about(own_seat)}
        if isinstance(seen.slot, Slot) and seen.slot.instance != self._ports.instance:
            report = self.reconciler.remote.report(alias) if seen.slot.taken else None
            log_file = f"{report.glance.log_folder}/{alias}.log" if report else None
            connections[seen.slot.instance] = report.glance.connections if report else None
        agent = views.detail(seen, failure, self._ports.instance, self._ports.now(), log_file)
        agent = with_disconnection(agent, seen.slot, connections)
        waiting = self._why_waiting(seen, agent)
        return agent.model_copy(update={"blocker": waiting}) if waiting else agent

    async def logs(self, request: messages.LogsInput) -> messages.LogChunk:
        path = self.home.agent_log(request.name)
        is_first = request.cursor is None or request.since_ms is not None
        if is_first and not any(map(os.path.exists, logs.generations(path))):
            seen = (await Snapshot.read(self._ports, request.name)).seen
            if views.is_gone(seen) and not (isinstance(seen.slot, Slot) and seen.slot.job):
                raise not_found(request.name)
        read = partial(logs.read, path, **request.reading())
        chunk = await anyio.to_thread.run_sync(read, request.cursor, request.lines)
        if request.wait and not chunk.data:
            with contextlib.suppress(KeeperSilent):
                await self.keeper.await_output(request.name, logs.plain(chunk.cursor), _LOG_WAIT_S)
            chunk = await anyio.to_thread.run_sync(read, chunk.cursor)
        return messages.LogChunk.of(*chunk)


def _named(agents: list[Agent], names: list[str]) -> list[Agent]:
    wanted = set(names)
    found = [agent for agent in agents if agent.name in wanted or agent.group in wanted]
    if missing := wanted - {name for agent in found for name in (agent.name, agent.group)}:
        raise not_found(min(missing))
    return found
