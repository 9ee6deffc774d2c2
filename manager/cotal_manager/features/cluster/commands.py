"""The commands about hosts: listing, cordoning, draining, evicting and removing them."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import anyio

from cotal import commands
from cotal.errors import Code, CotalError
from cotal.models.agents import Agent
from cotal.models.hosts import Host, HostName, Hosts, HostState, Moved
from cotal.models.launch import Restart
from cotal.models.messages import Empty
from cotal.models.peers import Glance, GlanceInput
from cotal.models.status import Status
from cotal.text import format_duration, quoted
from cotal_manager.features.agents import selection
from cotal_manager.features.agents.commands import AgentCommands
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.features.agents.ready_waiter import ReadyWaiter
from cotal_manager.features.agents.status import StatusCommand
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes
from cotal_manager.service.requester import asked
from cotal_manager.store.rows import HostEntry

_MAX_NAMED = 10
_LOOKS_WORTH_WAITING = 3


@dataclass
class HostCommands:
    reconciler: Reconciler
    agents: AgentCommands
    queries: AgentQueries
    status: StatusCommand
    servers: list[str]

    def __post_init__(self) -> None:
        self._directory = self.reconciler.ports.directory
        self._registry = self._directory.registry
        self._changes = Changes(self.reconciler)

    async def hosts(self, _: Empty) -> Hosts:
        await self._directory.refresh()
        me, peers = self.reconciler.ports.instance, self.reconciler.peers
        counts = Counter(slot.instance for slot in await self._taken_slots())
        glances: dict[str, Glance] = {}

        async def ask(instance: str) -> Status:
            if instance == me:
                glances[me] = await self.queries.glance(GlanceInput(aliases=[]))
                return await self.status.status(Empty())
            status = await peers.call(instance, commands.STATUS, Empty())
            glances[instance] = await peers.call(instance, commands.GLANCE, GlanceInput(aliases=[]))
            return status

        answers = await peers.each([me, *peers.worth_asking()], ask)
        found = []
        for name, entry in sorted(self._registry.last.hosts.items()):
            if not entry.removed:
                answer, glance = answers.get(entry.instance), glances.get(entry.instance)
                found.append(self._describe(name, entry, counts[entry.instance], answer, glance))
        complete = all(h.static_reconciliation or h.state is HostState.EVICTED for h in found)
        return Hosts(complete=complete, hosts=found)

    def _describe(
        self,
        name: str,
        entry: HostEntry,
        agents: int,
        answer: Status | CotalError | None,
        glance: Glance | None,
    ) -> Host:
        peer = self._directory.hosts.peers.get(entry.instance)
        status = answer if isinstance(answer, Status) else None
        state, note, silent_for_ms = HostState.LIVE, None, None
        if status is not None:
            notes = (
                status.not_serving,
                status.keeper_problem and f"no keeper: {status.keeper_problem}",
                *(problem.message for problem in status.problems or ()),
            )
            note = "; ".join(filter(None, notes)) or None
        elif peer is not None and not peer.live:
            state = HostState.EXPIRED if peer.expired else HostState.SILENT
            if peer.evicted:
                state = HostState.EVICTED
            silent_for_ms = round(peer.silent_s * 1000)
        elif isinstance(answer, CotalError):
            note = answer.message
        return Host(
            name=name,
            instance_id=entry.instance,
            state=state,
            cordoned=entry.cordoned,
            labels=entry.labels,
            version=entry.version,
            revision=entry.revision,
            agent_count=agents,
            max_agents=entry.max_agents,
            silent_for_ms=silent_for_ms,
            free_memory_bytes=glance.free_memory_bytes if glance else None,
            load_average=glance.load_average if glance else None,
            static_reconciliation=status.static_reconciliation if status else None,
            note=note,
            controllers=status.controllers if status else None,
        )

    async def cordon(self, request: HostName, *, cordoned: bool = True) -> Empty:
        await self._entry(request.name)
        await self._registry.change_host(request.name, cordoned=cordoned)
        await self.reconciler.peers.announce()
        return Empty()

    async def drain(self, request: HostName) -> Moved:
        """Move the host's agents away. In a set, each waits until the one before is ready."""
        await self.cordon(request)
        groups: defaultdict[str, list[Slot]] = defaultdict(list)
        for slot in await self._taken_slots((await self._entry(request.name)).instance):
            groups[slot.member.group if slot.member else slot.alias].append(slot)
        moved: list[Agent] = []
        one_at_a_time = anyio.Lock()

        async def move(group: str) -> None:
            for slot in groups[group]:
                if why := _why_it_stays(slot):
                    what = f"{slot.alias} stays on {request.name}: {why}"
                    remedy = "stop it, or change its spec; then drain again"
                    raise CotalError(Code.REFUSED, what, remedy)
                # Otherwise two moves could count on the same room, and both end their processes.
                async with one_at_a_time:
                    if (agent := await self.agents.move(slot)) is None:
                        continue
                moved.append(agent)
                if slot.member is not None:
                    await ReadyWaiter(
                        self.reconciler, slot.alias, slot.launch, slot.member, False, "drain"
                    ).until_ready()

        with self.reconciler.reader.watching():
            await self._changes.each(groups, move)
        return Moved(host=request.name, agents=moved)

    async def evict(self, request: HostName) -> Moved:
        instance = (await self._entry(request.name)).instance
        await self._await_expiry(request.name, instance)
        slots = await self._taken_slots(instance)
        # If the host renews even now, its lease passes this mark, and nothing is taken over.
        lease = self._directory.sightings[instance].lease
        await self._registry.change_host(
            request.name, evicted_at_beat=lease.beat if lease else (0, 0), evicted_by=asked.get()
        )
        await self.reconciler.peers.announce()

        async def once_moved(alias: str) -> Agent | None:
            snapshot = await self._changes.settle(alias)
            slot = snapshot.slot
            stays = slot and slot.taken and (slot.left_on or slot.instance) == instance
            if stays and not self._directory.hosts.peers[instance].evicted:
                what = f"{request.name} came back, and keeps {alias}"
                raise CotalError(Code.CONFLICT, what, "see `cotal hosts`")
            if self.reconciler.failure(alias) or (stays and self.reconciler.gate.closed):
                raise self._changes.stuck(alias, "moved")
            return None if stays else self.queries.view(snapshot.seen)

        async def follow(alias: str) -> Agent | None:
            # The agent's steward must see the lease run out for itself.
            return await self._changes.poll(self._directory.look_every_s, lambda: once_moved(alias))

        agents = await self._changes.each([slot.alias for slot in slots], follow)
        return Moved(host=request.name, agents=list(filter(None, agents)))

    async def _await_expiry(self, name: str, instance: str) -> None:
        """Return once the host's lease has expired. Raise if it is renewed or has long to go."""
        directory = self._directory
        revision = None
        while instance in directory.hosts.peers:
            if revision not in (None, directory.sightings[instance].revision):
                break
            if directory.hosts.peers[instance].expired:
                return
            revision = directory.sightings[instance].revision
            if directory.expires_in_s(instance) > directory.look_every_s * _LOOKS_WORTH_WAITING:
                break
            await self._changes.sleep(directory.look_every_s / 2)
            await directory.refresh()
        when = ""
        if instance in directory.hosts.peers:
            left = format_duration(max(1, directory.expires_in_s(instance)))
            when = f"; if it is silent, that is in {left}"
        remedy = f"to move the agents of a live host, run `cotal host drain {name}`"
        raise CotalError(Code.REFUSED, f"the lease of {name} has not expired{when}", remedy)

    async def remove(self, request: HostName) -> Empty:
        name = request.name
        entry = await self._entry(name)
        if [entry.server] == self.servers:
            what = f"{name} runs the fleet's only broker"
            raise CotalError(Code.REFUSED, what, "drain it instead")
        await self._check_empty(name, entry.instance)
        # Check again after the cordon, since a launch may have been on its way there.
        await self.cordon(request)
        await self._check_empty(name, entry.instance)
        await self._registry.change_host(name, removed=True)
        await self.reconciler.peers.announce()
        return Empty()

    async def _check_empty(self, name: str, instance: str) -> None:
        loss = self._directory.loss
        evict = f"`cotal host evict {name} --yes`"
        if loss is not None and name in loss.awaiting:
            remedy = f"bring it back, or if it is gone, run {evict}"
            raise CotalError(Code.REFUSED, f"{loss.what}; {name} may still have agents", remedy)
        if slots := await self._taken_slots(instance):
            names = ", ".join(slot.alias for slot in slots[:_MAX_NAMED])
            more = ", ..." if len(slots) > _MAX_NAMED else ""
            remedy = f"run `cotal host drain {name}`, or if it is gone, {evict}"
            raise CotalError(Code.REFUSED, f"{name} still has {names}{more}", remedy)

    async def _entry(self, name: str) -> HostEntry:
        await self._changes.wait(self.reconciler.ports.lease.wait_until_held)
        await self._directory.refresh()
        entry = self._registry.last.hosts.get(name)
        if entry is None or entry.removed:
            what = f"no host is named {quoted(name)}"
            raise CotalError(Code.NOT_FOUND, what, "see `cotal hosts`")
        return entry

    async def _taken_slots(self, instance: str | None = None) -> list[Slot]:
        listing = await self.reconciler.ports.store.listing()
        slots = {seen.alias: seen.slot for seen in listing.observe({}, None)}
        rows = (slots[alias] for alias in selection.in_order(slots))
        taken = (slot for slot in rows if isinstance(slot, Slot) and slot.taken)
        return [slot for slot in taken if instance in (None, slot.left_on or slot.instance)]


def _why_it_stays(slot: Slot) -> str | None:
    if slot.launch.on is not None:
        return "its spec names that host"
    if slot.launch.restart is Restart.NEVER:
        return "it is never restarted, and a move would run it again"
    return "it is held" if slot.foreign_freeze else None
