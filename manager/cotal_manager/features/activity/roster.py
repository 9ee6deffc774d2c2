"""`who`, which is all that an agent may learn of the others."""

from cotal.models.agents import Activity, State
from cotal.models.messages import Empty
from cotal.models.roster import BriefActivity, Colleague, Roster
from cotal_manager.concurrency import SharedCall
from cotal_manager.features.agents import selection, views
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Slot, Spec


class RosterCommand:
    def __init__(self, queries: AgentQueries) -> None:
        self._queries = queries
        # Every agent may ask at once, and each answer takes a listing and a word with every host.
        self._read = SharedCall(self._read_roster)

    async def who(self, _: Empty, caller: Slot | None = None) -> Roster:
        roster = await self._read()
        return roster.model_copy(update={"you": caller.alias if caller else None})

    async def _read_roster(self) -> Roster:
        reading, is_whole = await self._queries.read_everything(stopped=True)
        shown = {seen.alias: seen for seen in reading.seen if not views.is_gone(seen)}
        agents = [self._colleague(shown[alias]) for alias in selection.in_order(shown)]
        is_known = all(agent.state is not State.UNKNOWN for agent in agents)
        return Roster(agents=agents, complete=is_whole and is_known)

    def _colleague(self, seen: Observation) -> Colleague:
        agent = self._queries.view(seen)
        launch = seen.spec.launch if isinstance(seen.spec, Spec) else None
        return Colleague(
            name=agent.name,
            group=agent.group,
            description=launch.description if launch else None,
            capabilities=launch.capabilities if launch else None,
            state=agent.state,
            activity=_brief(agent.activity) if agent.activity else None,
        )


def _brief(activity: Activity) -> BriefActivity:
    return BriefActivity(state=activity.state, kind=activity.kind, since=activity.since)
