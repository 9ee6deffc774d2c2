"""`await-activity`, which the agent's own host answers."""

from cotal.errors import Code
from cotal.models.activity import ENDED, AwaitInput
from cotal.models.agents import ActivityState, Agent, State
from cotal_keeper.protocol import Seat
from cotal_keeper.view import facts_of
from cotal_manager.features.activity.waiter import ActivityWaiter
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.lifecycle.rows import Spec
from cotal_manager.seats.link import outdated
from cotal_manager.service.changes import Changes, leaving_time_to_answer

_MAX_WAIT_S = 10.0
_NO_PROCESS_WAIT_S = 0.5
"""An agent without a process may be given up, or launched elsewhere, with no word to this host."""


class ActivityCommands:
    def __init__(self, queries: AgentQueries, waiter: ActivityWaiter) -> None:
        self._queries = queries
        self._waiter = waiter
        self._changes = Changes(queries.reconciler)

    async def wait(self, request: AwaitInput) -> Agent:
        """Return the agent as it was once it had such an activity, or else as it is soon after."""
        spec = (await self._queries.reconciler.reader.one(request.name)).seen.spec
        has_prompt = isinstance(spec, Spec) and spec.launch.prompt is not None

        def is_prompt_due(seat: Seat | None) -> bool:
            return has_prompt and not (seat and self._waiter.has_had_first_prompt(seat))

        async def look() -> Agent:
            # This is asked first, since an idle agent may get its prompt while it is being read.
            is_due = is_prompt_due(self._queries.keeper.known.get(request.name))
            agent = await self._queries.agent(request.name)
            if not (is_due and agent.activity and agent.activity.state is ActivityState.IDLE):
                return agent
            activity = agent.activity.model_copy(update={"prompt_due": True})
            return agent.model_copy(update={"activity": activity})

        def is_news(seat: Seat | None) -> bool:
            return seat is None or seat.fate is not None or has_arrived(seat)

        def has_arrived(seat: Seat) -> bool:
            if seat.status and seat.status.state == "idle" and is_prompt_due(seat):
                return False
            return seat.status is not None and seat.status.state in request.until

        with self._waiter.watching(request.name, is_news) as sighting:
            agent = await look()
            if agent.state in ENDED or request.is_met_by(agent):
                return agent
            if self._queries.keeper.lacks("activity"):
                raise outdated(Code.REFUSED, "activity")
            is_running = agent.state is State.RUNNING
            with leaving_time_to_answer(_MAX_WAIT_S if is_running else _NO_PROCESS_WAIT_S):
                await self._changes.wait(sighting.wait)
        if sighting.seat is not None and has_arrived(sighting.seat):
            return Agent(**dict(agent) | facts_of(sighting.seat))
        return await look()
