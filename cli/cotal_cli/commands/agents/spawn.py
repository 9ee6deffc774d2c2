"""`cotal spawn`."""

from typing import Annotated

import typer

from cotal.errors import Code, CotalError
from cotal.launching import LaunchOptions
from cotal.models.launch import Liveness, Restart
from cotal_cli import launch_flags as flags
from cotal_cli.display import render
from cotal_cli.invocation import Invocation


async def spawn(
    cli: Invocation,
    name: Annotated[str, typer.Argument(metavar="NAME")],
    command: flags.Command = None,
    connector: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="claude, codex, gemini, opencode or one of yours. COMMAND is then its arguments.",
        ),
    ] = None,
    tty: flags.Tty = False,
    restart: Annotated[Restart, typer.Option(help="When to start it again.")] = Restart.ALWAYS,
    cwd: flags.Cwd = ".",
    env: flags.Env = None,
    publish: flags.Publish = None,
    subscribe: flags.Subscribe = None,
    grace: flags.Grace = "10s",
    cleanup: flags.Cleanup = None,
    stalled_after: Annotated[
        str | None, typer.Option(metavar="D", help="Show it as stalled after this much silence.")
    ] = None,
    waiting_when: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="On its screen, this means waiting for input."),
    ] = None,
    blocked_when: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="On its screen, this means blocked.")
    ] = None,
    liveness: Annotated[
        str | None,
        typer.Option(metavar="SHELL", help="Run every 10s. Three failures in a row restart it."),
    ] = None,
    max_memory: flags.MaxMemory = None,
    on: flags.On = None,
    label: flags.Label = None,
    min_free_memory: flags.MinFreeMemory = None,
    reschedule_after: flags.RescheduleAfter = None,
    user: flags.User = None,
    queue: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="It may submit jobs to this queue.")
    ] = None,
    capability: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="It may claim tasks that need this.")
    ] = None,
    description: Annotated[str | None, typer.Option(metavar="TEXT", help="For people.")] = None,
    resumes: Annotated[
        bool, typer.Option("--resumes", help="It keeps its claims through a crash restart.")
    ] = False,
) -> None:
    """Ensure that COMMAND runs under NAME. Safe to repeat."""
    if not command and connector is None:
        raise CotalError(
            Code.INVALID_INPUT, "no COMMAND is given", "put one after `--`, or give --connector"
        )
    options = LaunchOptions(
        connector=connector,
        tty=tty or connector is not None,
        restart=restart,
        stalled_after_ms=flags.period_ms("--stalled-after", stalled_after),
        waiting_when=waiting_when,
        blocked_when=blocked_when,
        liveness=None if liveness is None else Liveness(command=["/bin/sh", "-c", liveness]),
        queues=queue or None,
        capabilities=capability or None,
        description=description,
        resumes=resumes or None,
    )
    options |= flags.environment(cwd, env, publish, subscribe, grace, cleanup, max_memory, user)
    options |= flags.placement(on, label, min_free_memory, reschedule_after)
    agent = await cli.client.spawn(name, command or (), timeout_s=cli.timeout_s, **options)
    shown = agent if agent.changed else agent.model_copy(update={"note": "unchanged"})
    elsewhere = cli.remote or agent.host != cli.client.identity().host
    cli.show(agent.document(), lambda: render.outcome([shown], with_hosts=elsewhere))
