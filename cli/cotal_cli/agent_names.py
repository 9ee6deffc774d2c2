"""The arguments that name agents, and how the shell completes them."""

import contextlib
from typing import Annotated

from cotal import light, waiting
from cotal.errors import CotalError
from cotal.listings import Listings
from cotal_cli.invocation import argument

_TIMEOUT_S = 1.0


def complete(incomplete: str, home: str | None, creds: str | None) -> list[str]:
    """Return the agents' names that start with `incomplete`, for the shell's completion.

    It never fails or waits for long. If no manager answers, the names come from the home's files.
    """
    found: set[str] = set()
    with contextlib.suppress(CotalError, OSError):
        client = Listings(home, creds=creds, silence_s=_TIMEOUT_S)
        if client.creds_file is None:
            found = {path.name.partition(".")[0] for path in client.home.seats.glob("[!.]*.json")}
        found = waiting.run(_ask(client), blocking=light.is_chosen())
    return sorted(name for name in found if name.startswith(incomplete))


async def _ask(client: Listings) -> set[str]:
    async with client:
        agents = (await client.ps(all=True, timeout_s=_TIMEOUT_S)).agents
    return {name for agent in agents for name in (agent.name, agent.group) if name}


AgentName = Annotated[str, argument("NAME", "The agent's name.", autocompletion=complete)]
OptionalAgentName = Annotated[
    str | None, argument("NAME", "Only this agent or replica set.", autocompletion=complete)
]
AgentNames = Annotated[
    list[str], argument("NAME...", "Names of agents or replica sets.", autocompletion=complete)
]
OptionalAgentNames = Annotated[
    list[str] | None,
    argument("NAME...", "Names of agents or replica sets.", autocompletion=complete),
]
