"""The arguments that name agents, and how the shell completes them."""

import asyncio
import contextlib
from typing import Annotated

import typer

from cotal.client import Client
from cotal.errors import CotalError
from cotal_cli.invocation import argument

_TIMEOUT_S = 1.0


def complete(context: typer.Context, incomplete: str) -> list[str]:
    """Return the agents' names that start with `incomplete`, for the shell's completion.

    It never fails or waits for long. If no manager answers, the names come from the home's files.
    """
    found: set[str] = set()
    with contextlib.suppress(CotalError, OSError):
        own, root = context.params, context.find_root().params
        creds = own.get("creds") or root.get("creds_file")
        client = Client(own.get("home") or root.get("home"), creds=creds, silence_s=_TIMEOUT_S)
        if client.creds_file is None:
            found = {path.name.partition(".")[0] for path in client.home.seats.glob("[!.]*.json")}
        found = asyncio.run(_ask(client))
    return sorted(name for name in found if name.startswith(incomplete))


async def _ask(client: Client) -> set[str]:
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
