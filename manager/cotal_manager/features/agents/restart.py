"""`restart`. If it names a replica set, it rolls, in the order in which the agents start."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from cotal.errors import Code, CotalError
from cotal.models import messages
from cotal.models.agents import Agent
from cotal.models.fleet import Progress
from cotal_manager.features.agents import selection
from cotal_manager.features.agents.commands import AgentCommands
from cotal_manager.features.agents.preflight import check_startable
from cotal_manager.features.agents.ready_waiter import overtaken
from cotal_manager.features.agents.roll import Roller, RollTurns
from cotal_manager.lifecycle import intents
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Desired, Member, Spec
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes


class RestartCommand:
    def __init__(
        self,
        reconciler: Reconciler,
        agents: AgentCommands,
        view: Callable[[Observation], Agent],
        turns: RollTurns,
    ) -> None:
        self._reconciler = reconciler
        self._store = reconciler.ports.store
        self._changes = Changes(reconciler)
        self._agents = agents
        self._view = view
        self._turns = turns
        self._rollers: dict[int, Roller] = {}
        """The roller of each request in progress, by the request's `id`."""

    def progress(self, request: messages.RestartInput) -> Progress | None:
        roller = self._rollers.get(id(request))
        return roller.progress() if roller else None

    async def restart(self, request: messages.RestartInput) -> messages.Agents:
        new_session = bool(request.new_session)
        may_roll = not (request.all or request.at_once or request.lifecycle)
        if not may_roll or not await selection.sets_among(self._store, request.names):
            return await self._agents.restart(request, new_session=new_session)
        names = await selection.expand(
            self._store, request.names, selection.is_stopped_on_purpose, refuse_empty=True
        )
        specs = dict(zip(names, await self._changes.each(names, self._check), strict=True))
        await self._check_startable(specs)
        rolled = {alias: spec for alias, spec in specs.items() if _rolls(spec)}
        agents = {}
        if others := [alias for alias in names if alias not in rolled]:
            unrolled = messages.Selection(names=others)
            restarted = await self._agents.restart(unrolled, new_session=new_session)
            agents = {agent.name: agent for agent in restarted.agents}
        roller = self._rollers[id(request)] = Roller(self._reconciler, "restart", len(rolled))
        try:
            async with roller.watching():
                await self._roll_in_order(roller, rolled, new_session=new_session)
        finally:
            del self._rollers[id(request)]
        reading = await self._reconciler.reader.everything(stopped=True)
        agents |= {seen.alias: self._view(seen) for seen in reading.seen if seen.alias in rolled}
        return messages.Agents(agents=[agents[alias] for alias in names if alias in agents])

    async def _check(self, alias: str) -> Spec:
        """Return the agent's spec, or raise if it cannot be restarted. This precedes any write."""
        seen = (await self._changes.read(alias)).seen
        intents.restart(seen)
        slot, spec = intents.existing(seen)
        if slot is not None and slot.foreign_freeze is not None:
            what = f"{alias} is held, so nothing was restarted"
            raise CotalError(Code.REFUSED, what, f"run `cotal release {alias}` first")
        return spec

    async def _check_startable(self, specs: dict[str, Spec]) -> None:
        alike: defaultdict[bytes, list[str]] = defaultdict(list)
        for alias, spec in specs.items():
            alike[spec.launch.encode()].append(alias)
        wanted = {aliases[0]: (specs[aliases[0]].launch, aliases) for aliases in alike.values()}
        await check_startable(self._reconciler, wanted, replaces=True)

    async def _roll_in_order(
        self, roller: Roller, specs: dict[str, Spec], *, new_session: bool
    ) -> None:
        """Roll the groups of one depth side by side, since none of them waits for another."""
        members: dict[str, Member] = {}
        groups: defaultdict[str, dict[str, Spec]] = defaultdict(dict)
        for alias, spec in specs.items():
            if spec.member is not None:
                members[spec.member.group] = spec.member
                groups[spec.member.group][alias] = spec
        levels: defaultdict[int, list[str]] = defaultdict(list)
        for group, member in members.items():
            levels[member.depth].append(group)

        async def roll(group: str) -> None:
            launches = {alias: spec.launch for alias, spec in groups[group].items()}
            replace = partial(self._replace, specs, new_session=new_session)
            async with self._turns.take(group, gives_way=True):
                await roller.roll(members[group], launches, list(launches), replace)

        for depth in sorted(levels):
            try:
                await self._changes.each(levels[depth], roll)
            except CotalError as error:
                if depth == max(levels):
                    raise
                what = f"{error.message}; what starts later was not restarted"
                raise CotalError(error.code, what, error.remedy, error.reason) from None

    async def _replace(self, checked: dict[str, Spec], alias: str, *, new_session: bool) -> None:
        def intent(seen: Observation) -> Spec:
            spec = intents.present(seen)
            if spec is None or spec.desired not in (Desired.RUNNING, checked[alias].desired):
                raise overtaken(alias, "restart")
            return intents.restart(seen, new_session=new_session)

        await self._changes.write(await self._changes.read(alias), intent)


def _rolls(spec: Spec) -> bool:
    """Return True unless the agent is outside any fleet file, or has only a schedule."""
    return spec.member is not None and spec.launch.schedule is None
