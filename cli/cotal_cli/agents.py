"""Commands about agents."""

import os
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from cotal import commands
from cotal.errors import Code, CotalError, ExitCode
from cotal.models import messages
from cotal.models.agents import Agent
from cotal.models.launch import MAX_GRACE_MS, Launch, Restart
from cotal.text import quoted
from cotal_cli import local, progress, render
from cotal_cli.invocation import Invocation, duration, warn

Name = Annotated[str, typer.Argument(metavar="NAME")]
Names = Annotated[list[str], typer.Argument(metavar="NAME...")]
SomeNames = Annotated[list[str] | None, typer.Argument(metavar="NAME...")]
Every = Annotated[bool, typer.Option("--all", help="Every agent.")]


async def spawn(
    cli: Invocation,
    name: Name,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    tty: Annotated[
        bool, typer.Option("--tty", help="Give it a terminal instead of pipes.")
    ] = False,
    restart: Annotated[Restart, typer.Option(help="When to start it again.")] = Restart.ALWAYS,
    cwd: Annotated[str, typer.Option(metavar="DIR", help="Where it runs.")] = ".",
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="K=V", help="A variable. K alone takes the value from this shell."),
    ] = None,
    publish: Annotated[
        list[str] | None, typer.Option(metavar="SUBJECT", help="It may publish to this.")
    ] = None,
    subscribe: Annotated[
        list[str] | None, typer.Option(metavar="SUBJECT", help="It may subscribe to this.")
    ] = None,
    grace: Annotated[str, typer.Option(metavar="D", help="From SIGTERM to SIGKILL.")] = "10s",
    cleanup: Annotated[
        str | None,
        typer.Option(metavar="SHELL", help="Run at retirement. It must be safe to repeat."),
    ] = None,
) -> None:
    """Ensure that COMMAND runs under NAME. Safe to repeat."""
    launch = Launch(
        command=command,
        cwd=os.path.abspath(cwd),
        env=dict(map(_variable, env or ())),
        inherited_path=os.environ.get("PATH"),
        tty=tty,
        restart=restart,
        publish=publish or [],
        subscribe=subscribe or [],
        grace_ms=round(duration("--grace", grace, MAX_GRACE_MS / 1000) * 1000),
        cleanup=cleanup,
    )
    agent = await cli.call(commands.SPAWN, messages.SpawnInput(name=name, launch=launch))
    shown = agent if agent.changed else agent.model_copy(update={"note": "unchanged"})
    cli.show(agent.document(), lambda: render.outcome([shown]))


def _variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not has_value and name not in os.environ:
        raise CotalError(
            Code.INVALID_INPUT,
            f"--env {quoted(name)} has no value, and is not set in this shell",
            "write --env NAME=VALUE, or export the variable",
        )
    return name, value if has_value else os.environ[name]


async def stop(cli: Invocation, names: SomeNames = None, every: Every = False) -> None:
    """Retire agents. They stay stopped until `start`."""
    await _change(cli, commands.STOP, names, every)


async def start(cli: Invocation, names: SomeNames = None, every: Every = False) -> None:
    """Start agents that are stopped, exited or failed."""
    await _change(cli, commands.START, names, every)


async def restart(cli: Invocation, names: SomeNames = None, every: Every = False) -> None:
    """Retire agents, and launch them with new identities. --all leaves out stopped names."""
    await _change(cli, commands.RESTART, names, every)


async def rm(cli: Invocation, names: Names) -> None:
    """Retire agents, and forget their names."""
    async with progress.reported(cli, names):
        removed = await cli.call(commands.RM, messages.Names(names=names))
    lines = (f"{agent.name}: removed" for agent in removed.agents)
    cli.show(removed.document(), lambda: print(*lines, sep="\n"))


async def _change(
    cli: Invocation,
    command: commands.Command[messages.Selection, messages.Agents],
    names: list[str] | None,
    every: bool,
) -> None:
    request = messages.Selection(names=names or [], all=every)
    async with progress.reported(cli, request.names):
        result = await cli.call(command, request)
    cli.show(result.document(), lambda: render.outcome(result.agents))


async def ps(
    cli: Invocation,
    every: Annotated[bool, typer.Option("--all", "-a", help="Stopped names too.")] = False,
) -> ExitCode:
    """List agents. Exits 4 if the answer is partial."""
    try:
        listing = await cli.call(commands.PS, messages.PsInput(all=every))
        if not listing.complete:
            warn("partial answer: see `cotal status --components`")
    except CotalError as error:
        seats = local.seats(cli) if local.manager_is_silent(error) else None
        if seats is None:
            raise
        warn(f"{error.message}; these are this host's seats, from the keeper")
        listing = messages.Listing(complete=False, agents=seats)
    cli.show(listing.document(), lambda: render.agents(listing.agents))
    return ExitCode.DONE if listing.complete else ExitCode.PARTIAL


async def inspect(cli: Invocation, name: Name) -> None:
    """Show one agent, and what is in its way if it is stuck."""
    found = [
        await cli.call(commands.INSPECT, messages.Name(name=n)) for n in await cli.resolve([name])
    ]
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
