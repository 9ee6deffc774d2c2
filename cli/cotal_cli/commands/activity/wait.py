"""`cotal wait`."""

import time
from typing import Annotated

from cotal.commands import MAX_TIMEOUT_S
from cotal.models.agents import ActivityState, Agent
from cotal.text import printable, quoted
from cotal_cli.agent_names import AgentName
from cotal_cli.display import phrases
from cotal_cli.invocation import Invocation, invalid_flag, option, warn

_QUIET_S = 5.0


async def wait(
    cli: Invocation,
    name: AgentName,
    until: Annotated[
        list[str],
        option("--until STATE", "The activity to wait for. Join several with commas."),
    ],
) -> None:
    """Wait until a coding agent is idle, working, blocked or in error.

    It waits through restarts, by default for up to a day, and fails at once if the agent ends for
    good.

    Example:
      cotal wait reviewer --until idle,blocked,error
    """
    states = [_state(word.strip()) for given in until for word in given.split(",")]
    speak_at, said = time.monotonic() + _QUIET_S, None

    def say_what_keeps_it(agent: Agent) -> None:
        nonlocal said
        obstacle = _obstacle(agent, states)
        if obstacle not in (None, said) and time.monotonic() > speak_at:
            warn(f"{name} {obstacle}; still waiting")
            said = obstacle

    timeout_s = cli.given_timeout_s or MAX_TIMEOUT_S
    agent = await cli.client.wait(name, *states, timeout_s=timeout_s, on_waiting=say_what_keeps_it)
    line = f"{name}: {phrases.activity_in_full(agent)}"
    cli.show(agent.document(), lambda: print(printable(line)))


def _state(word: str) -> ActivityState:
    if word not in list(ActivityState):
        raise invalid_flag("--until", f"{quoted(word)} is none of {', '.join(ActivityState)}")
    return ActivityState(word)


def _obstacle(agent: Agent, wanted: list[ActivityState]) -> str | None:
    """Return what may keep the agent from the wanted states until a person acts."""
    if agent.activity is None:
        return "has reported no activity" if agent.pid else None
    if agent.activity.prompt_due:
        return agent.note and f"is idle, but {agent.note}"
    if agent.activity.state in wanted or not phrases.needs_a_person(agent):
        return None
    return f"is {phrases.activity_in_full(agent)}"
