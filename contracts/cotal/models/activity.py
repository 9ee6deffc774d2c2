"""The request to wait for an agent's activity."""

from typing import Annotated

from cotal.models.agents import ActivityState, Agent, State
from cotal.models.library import Field
from cotal.models.messages import Name

ENDED = (State.STOPPED, State.EXITED, State.FAILED)
"""An agent in one of these states starts no process unless someone asks for it."""


class AwaitInput(Name):
    until: Annotated[list[ActivityState], Field(min_length=1, max_length=len(ActivityState))]
    """The answer waits some seconds for one of these, unless the agent has ended."""

    def is_met_by(self, agent: Agent) -> bool:
        activity = agent.activity if agent.state is State.RUNNING else None
        return activity is not None and activity.state in self.until and not activity.prompt_due
