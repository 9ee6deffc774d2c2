"""The commands about hosts: listing, cordoning, draining, evicting and removing them."""

from collections import Counter, defaultdict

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
from cotal_manager.features.agents.status import StatusCommand
from cotal_manager.features.apply.membership import Target
from cotal_manager.features.apply.ready_waiter import ReadyWaiter
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes
from cotal_manager.service.requester import asked
from cotal_manager.store.rows import HostEntry

_MAX_NAMED = 10
_LOOKS_WORTH_WAITING = 3


class HostCommands:
    def __init__(
        self,
        reconciler: Reconciler,
        agents: AgentCommands,
        queries: AgentQueries,
        status: StatusCommand,
        servers: list[str],
    ) -> None:
        self._reconciler = reconciler
        self._directory = reconciler.ports.directory
        self._registry = self._directory.registry
        self._queries = queries
        self._status = status
        self._agents = agents
        self._changes = Changes(reconciler)
        self._servers = servers

    async def hosts(self, _: Empty) -> Hosts:
        await self._directory.refresh()
        me, peers = self._reconciler.ports.instance, self._reconciler.peers
        counts = Counter(slot.instance for slot in await self._taken())
        glances: dict[str, Glance] = {}

        async def ask(instance: str) -> Status:
            if instance == me:
                glances[me] = await self._queries.glance(GlanceInput(aliases=[]))
                return await self._status.status(Empty())
            status = await peers.call(instance, commands.STATUS, Empty())
            glances[instance] = await peers.call(instance, commands.GLANCE, GlanceInput(aliases=[]))
            return status

        answers = await peers.each([me, *peers.worth_asking()], ask)
        found = [
            self._describe(
                name,
                entry,
                counts[entry.instance],
                answers.get(entry.instance),
                glances.get(entry.instance),
            )
            for name, entry in sorted(self._registry.last.hosts.items())
            if not entry.removed
        ]
        complete = all(h.static_reconciliation or h.state is HostState.EVICTED for h in found)
        return Hosts(complete=complete, hosts=found)

    def _describe(
        self,
        name: str,
        entry: HostEntry,
        agents: int,
        status: Status | CotalError | None,
        glance: Glance | None,
    ) -> Host:
        peer, state, note = self._directory.hosts.peers.get(entry.instance), HostState.LIVE, None
        if isinstance(status, Status):
            notes = (
                status.not_serving,
                status.keeper_problem and f"no keeper: {status.keeper_problem}",
                *(problem.message for problem in status.problems or ()),
            )
            note = "; ".join(filter(None, notes)) or None
        elif peer is not None and not peer.live:
            state = (
                HostState.EVICTED
                if peer.evicted
                else HostState.EXPIRED
                if peer.expired
                else HostState.SILENT
            )
        elif status is not None:
            note = status.message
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
            silent_for_ms=round(peer.silent_s * 1000)
            if peer and state is not HostState.LIVE
            else None,
            free_memory_bytes=glance.free_memory_bytes if glance else None,
            load_average=glance.load_average if glance else None,
            static_reconciliation=status.static_reconciliation
            if isinstance(status, Status)
            else None,
            note=note,
            controllers=status.controllers if isinstance(status, Status) else None,
        )

    async def cordon(self, request: HostName, *, cordoned: bool = True) -> Empty:
        await self._entry(request.name)
        await self._registry.change_host(request.name, cordoned=cordoned)
        await self._reconciler.peers.announce()
        return Empty()

    async def drain(self, request: HostName) -> Moved:
        """A set's replicas move one at a time, each once the last is ready."""
        await self.cordon(request)
        groups: defaultdict[str, list[Slot]] = defaultdict(list)
        for slot in await self._taken((await self._entry(request.name)).instance):
            groups[slot.member.group if slot.member else slot.alias].append(slot)
        moved: list[Agent] = []
        one_at_a_time = anyio.Lock()

        async def move(group: str) -> None:
            for slot in groups[group]:
                if why := _must_stay(slot):
                    raise CotalError(
                        Code.REFUSED,
                        f"{slot.alias} stays on {request.name}: {why}",
                        "stop it, or change its spec; then drain again",
                    )
                # So that two never count on the same free place, each ending its old process first.
                async with one_at_a_time:
                    if (agent := await self._agents.move(slot)) is None:
                        continue
                moved.append(agent)
                if slot.member is not None:
                    await ReadyWaiter(
                        self._reconciler,
                        slot.alias,
                        Target(slot.launch, slot.member, None),
                        rolling=False,
                    ).until_ready()

        with self._reconciler.reader.watching():
            await self._changes.each(groups, move)
        return Moved(host=request.name, agents=moved)

    async def evict(self, request: HostName) -> Moved:
        instance = (await self._entry(request.name)).instance
        await self._await_expiry(request.name, instance)
        slots = await self._taken(instance)
        # Should it renew even now, its lease passes this mark, and nothing is taken over.
        lease = self._directory.sightings[instance].lease
        await self._registry.change_host(
            request.name, evicted_at_beat=lease.beat if lease else (0, 0), evicted_by=asked.get()
        )
        await self._reconciler.peers.announce()

        async def once_moved(alias: str) -> Agent | None:
            snapshot = await self._changes.settle(alias)
            slot = snapshot.slot
            stays = slot and slot.taken and (slot.left_on or slot.instance) == instance
            if stays and not self._directory.hosts.peers[instance].evicted:
                what = f"{request.name} came back, and keeps {alias}"
                raise CotalError(Code.CONFLICT, what, "see `cotal hosts`")
            if self._reconciler.failure(alias) or (stays and self._reconciler.gate.closed):
                raise self._changes.stuck(alias, "moved")
            return None if stays else self._queries.view(snapshot.seen)

        async def follow(alias: str) -> Agent | None:
            # The host whose turn it is must see the lease run out for itself.
            return await self._changes.poll(self._directory.look_every_s, lambda: once_moved(alias))

        agents = await self._changes.each([slot.alias for slot in slots], follow)
        return Moved(host=request.name, agents=list(filter(None, agents)))

    async def _await_expiry(self, name: str, instance: str) -> None:
        directory, revision = self._directory, None
        while instance in directory.hosts.peers and revision in (
            None,
            directory.sightings[instance].revision,
        ):
            if directory.hosts.peers[instance].expired:
                return
            left_s, revision = (
                directory.expires_in_s(instance),
                directory.sightings[instance].revision,
            )
            if left_s > directory.look_every_s * _LOOKS_WORTH_WAITING:
                break
            await self._changes.sleep(directory.look_every_s / 2)
            await directory.refresh()
        when = ""
        if instance in directory.hosts.peers:
            left = format_duration(max(1, directory.expires_in_s(instance)))
            when = f"; if it is silent, that is in {left}"
        raise CotalError(
            Code.REFUSED,
            f"the lease of {name} has not expired{when}",
            f"to move the agents of a live host, run `cotal host drain {name}`",
        )

    async def remove(self, request: HostName) -> Empty:
        name, entry = request.name, await self._entry(request.name)
        if [entry.server] == self._servers:
            raise CotalError(
                Code.REFUSED, f"{name} runs the fleet's only broker", "drain it instead"
            )
        await self._check_empty(name, entry.instance)
        # Cordoned, and looked at again: a launch may have been on its way there.
        await self.cordon(request)
        await self._check_empty(name, entry.instance)
        await self._registry.change_host(name, removed=True)
        await self._reconciler.peers.announce()
        return Empty()

    async def _check_empty(self, name: str, instance: str) -> None:
        if (loss := self._directory.loss) is not None and name in loss.awaiting:
            remedy = f"bring it back, or if it is gone, run `cotal host evict {name} --yes`"
            raise CotalError(Code.REFUSED, f"{loss.what}; {name} may still have agents", remedy)
        if slots := await self._taken(instance):
            names = ", ".join(slot.alias for slot in slots[:_MAX_NAMED]) + ", ..." * (
                len(slots) > _MAX_NAMED
            )
            remedy = (
                f"run `cotal host drain {name}`, or if it is gone, `cotal host evict {name} --yes`"
            )
            raise CotalError(Code.REFUSED, f"{name} still has {names}", remedy)

    async def _entry(self, name: str) -> HostEntry:
        await self._changes.wait(self._reconciler.ports.lease.wait_until_held)
        await self._directory.refresh()
        entry = self._registry.last.hosts.get(name)
        if entry is None or entry.removed:
            raise CotalError(
                Code.NOT_FOUND, f"no host is named {quoted(name)}", "see `cotal hosts`"
            )
        return entry

    async def _taken(self, instance: str | None = None) -> list[Slot]:
        listing = await self._reconciler.ports.store.listing()
        slots = {seen.alias: seen.slot for seen in listing.observe({}, None)}
        rows = (slots[alias] for alias in selection.in_order(slots))
        return [
            s
            for s in rows
            if isinstance(s, Slot) and s.taken and instance in (None, s.left_on or s.instance)
        ]


def _must_stay(slot: Slot) -> str | None:
    if slot.launch.on is not None:
        return "its spec names that host"
    if slot.launch.restart is Restart.NEVER:
        return "it is never restarted, and a move would run it again"
    return "it is held" if slot.foreign_freeze else None
