"""Commands about agents."""

import contextlib
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from cotal import commands
from cotal.errors import CotalError, ExitCode
from cotal.models import messages
from cotal.models.agents import Agent
from cotal_cli import local, progress
from cotal_cli.agent_names import Name, Names, SomeNames
from cotal_cli.display import render, words
from cotal_cli.invocation import Invocation, warn

Every = Annotated[bool, typer.Option("--all", help="Every agent.")]

_MEASURED = ("connected", "connected_at", "usage")
_RECENT = 10
_RECENT_S = 2.0


async def stop(cli: Invocation, names: SomeNames = None, every: Every = False) -> ExitCode:
    """Retire agents. They stay stopped until `start`. Exits 4 if a server has yet to confirm it."""
    return _confirmed(await _change(cli, commands.STOP, names, every))


async def start(cli: Invocation, names: SomeNames = None, every: Every = False) -> None:
    """Start agents that are stopped, exited or failed."""
    await _change(cli, commands.START, names, every)


async def restart(cli: Invocation, names: SomeNames = None, every: Every = False) -> None:
    """Retire agents, and launch them with new identities. --all leaves out stopped names."""
    await _change(cli, commands.RESTART, names, every)


async def rm(cli: Invocation, names: Names) -> ExitCode:
    """Retire agents, and forget their names. Exits 4 if a server has yet to confirm it."""
    async with progress.reported(cli, names):
        removed = await cli.call(commands.RM, messages.Names(names=names))
    lines = (f"{agent.name}: removed" for agent in removed.agents)
    cli.show(removed.document(), lambda: print(*lines, sep="\n"))
    return _confirmed(removed)


def _confirmed(retired: messages.Agents) -> ExitCode:
    if not retired.unconfirmed_servers:
        return ExitCode.DONE
    warn(words.unconfirmed(retired.unconfirmed_servers))
    return ExitCode.PARTIAL


async def _change(
    cli: Invocation,
    command: commands.Command[messages.Selection, messages.Agents],
    names: list[str] | None,
    every: bool,
) -> messages.Agents:
    request = messages.Selection(names=names or [], all=every)
    async with progress.reported(cli, request.names):
        result = await cli.call(command, request)
    cli.show(result.document(), lambda: render.outcome(result.agents))
    return result


async def ps(
    cli: Invocation,
    names: SomeNames = None,
    every: Annotated[bool, typer.Option("--all", "-a", help="Stopped names too.")] = False,
    wide: Annotated[
        bool, typer.Option("--wide", "-w", help="Readiness, connection, activity, CPU and memory.")
    ] = False,
) -> ExitCode:
    """List agents. Exits 4 if the answer is partial."""
    try:
        listing = await cli.client.ps(*names or (), all=every, wide=wide, timeout_s=cli.timeout_s)
        if not listing.complete:
            look = "hosts" if listing.host_count else "status --components"
            warn(f"partial answer: see `cotal {look}`")
    except CotalError as error:
        seats = local.seats(cli) if local.manager_is_silent(error) else None
        if seats is None:
            raise
        warn(f"{error.message}; these are this host's seats, from the keeper")
        if names:
            seats = [s for s in seats if s.name in names or s.name.rpartition("-")[0] in names]
        listing = messages.Listing(complete=False, agents=seats)
    cli.show(
        listing.document(),
        lambda: render.agents(listing.agents, wide=wide, with_hosts=bool(listing.host_count)),
    )
    return ExitCode.DONE if listing.complete else ExitCode.PARTIAL


async def inspect(cli: Invocation, name: Name) -> None:
    """Show one agent, and what is in its way if it is stuck."""
    found = [
        await cli.call(commands.INSPECT, messages.Name(name=n)) for n in await cli.resolve([name])
    ]
    if any(agent.pid for agent in found):
        measured = (await cli.client.ps(name, wide=True, timeout_s=cli.timeout_s)).agents
        by_pid = {a.pid: {key: getattr(a, key) for key in _MEASURED} for a in measured if a.pid}
        found = [agent.model_copy(update=by_pid.get(agent.pid or 0)) for agent in found]
    with contextlib.suppress(CotalError):  # The present is shown even if the past cannot be.
        limit = _RECENT * len(found)
        events = (await cli.client.history(name, limit=limit, timeout_s=_RECENT_S)).events
        for position, agent in enumerate(found):
            own = [event for event in events if event.alias in (agent.name, None)]
            found[position] = agent.model_copy(update={"events": own[-_RECENT:]})
    cli.show(_one_or_set(name, found), lambda: render.details(found))


async def hold(
    cli: Invocation,
    name: Name,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Shown in ps.")] = None,
) -> None:
    """Freeze an agent's slot against retirement."""
    requests = [messages.HoldInput(name=n, reason=reason) for n in await cli.resolve([name])]
    held = await cli.call_each(commands.HOLD, requests)
    cli.show(_one_or_set(name, held), lambda: render.outcome(held))


async def release(cli: Invocation, name: Name) -> None:
    """Lift a hold. A retirement that it blocked goes ahead."""
    requests = [messages.Name(name=n) for n in await cli.resolve([name])]
    released = await cli.call_each(commands.RELEASE, requests)
    cli.show(_one_or_set(name, released), lambda: render.outcome(released))


def _one_or_set(name: str, agents: Sequence[Agent]) -> dict[str, Any]:
    if [agent.name for agent in agents] == [name]:
        return agents[0].document()
    return {"agents": [agent.document() for agent in agents]}
