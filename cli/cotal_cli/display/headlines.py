"""What a dashboard says of an agent in one line, with what most needs a person first."""

from cotal.models.agents import Agent
from cotal_cli.display import phrases, schedules

DISCONNECTED = "disconnected"


def headline(agent: Agent) -> str:
    """Return what most needs a person: its activity, its first condition or its state."""
    if agent.activity is not None and phrases.needs_a_person(agent):
        return agent.activity.state
    if agent.conditions:
        return agent.conditions[0].kind
    return DISCONNECTED if agent.disconnected_at else schedules.state(agent)


def remark(agent: Agent) -> str:
    shown = phrases.question(agent) or (agent.conditions[0].detail if agent.conditions else "")
    return shown or schedules.summary(agent) or phrases.note(agent) or phrases.last_exit(agent)


def condition(agent: Agent) -> str:
    """Return the activity or the first condition, whichever needs a person more."""
    first = "" if phrases.needs_a_person(agent) else phrases.conditions(agent).partition(",")[0]
    return first or phrases.activity(agent)
