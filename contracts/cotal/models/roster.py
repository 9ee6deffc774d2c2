"""Who is in the fleet, as far as an agent may know it."""

from cotal.models.agents import ActivityState, State
from cotal.models.base import Time, Wire


class BriefActivity(Wire):
    """An activity without the program's own text, which may quote what it is working on."""

    state: ActivityState
    kind: str | None = None
    since: Time


class Colleague(Wire):
    name: str
    group: str | None = None
    """This is the agent's key in its fleet file, and so the name of its set."""
    description: str | None = None
    capabilities: list[str] | None = None
    state: State
    activity: BriefActivity | None = None


class Roster(Wire):
    agents: list[Colleague]
    """Stopped agents are included, since mail can wait for them."""
    complete: bool
    """False if the state of some agent is unknown."""
    you: str | None = None
    """This is the caller's name, if the caller is an agent."""
