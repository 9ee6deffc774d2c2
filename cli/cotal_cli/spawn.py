"""`cotal spawn`."""

import os
from typing import Annotated

import typer

from cotal.errors import Code, CotalError
from cotal.models import launch
from cotal.models.launch import Liveness, Restart
from cotal.text import format_size, parse_pair, parse_size, quoted
from cotal_cli import render
from cotal_cli.invocation import Invocation, duration, invalid_flag


async def spawn(
    cli: Invocation,
    name: Annotated[str, typer.Argument(metavar="NAME")],
    command: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND...")] = None,
    connector: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="claude, codex, gemini, opencode or one of yours. COMMAND is then its arguments.",
        ),
    ] = None,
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
    max_memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Restart it when its tree uses more.")
    ] = None,
    on: Annotated[
        str | None, typer.Option("--on", metavar="HOST", help="Only on this host.")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="K=V", help="Only on a host with this label.")
    ] = None,
    min_free_memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Only on a host with this much available.")
    ] = None,
    reschedule_after: Annotated[
        str | None, typer.Option(metavar="D", help="Move it once its host has been silent so long.")
    ] = None,
    user: Annotated[
        str | None,
        typer.Option("--user", metavar="USER", help="Its account, if the manager is root."),
    ] = None,
) -> None:
    """Ensure that COMMAND runs under NAME. Safe to repeat."""
    if not command and connector is None:
        raise CotalError(
            Code.INVALID_INPUT, "no COMMAND is given", "put one after `--`, or give --connector"
        )
    agent = await cli.client.spawn(
        name,
        command or (),
        timeout_s=cli.timeout_s,
        connector=connector,
        cwd=cwd,
        env=dict(map(_variable, env or ())),
        tty=tty or connector is not None,
        restart=restart,
        publish=publish or [],
        subscribe=subscribe or [],
        grace_ms=round(duration("--grace", grace, launch.MAX_GRACE_MS / 1000) * 1000),
        cleanup=cleanup,
        stalled_after_ms=_period_ms("--stalled-after", stalled_after),
        waiting_when=waiting_when,
        blocked_when=blocked_when,
        liveness=None if liveness is None else Liveness(command=["/bin/sh", "-c", liveness]),
        max_memory_bytes=_bytes("--max-memory", max_memory),
        on=on,
        labels=_labels(label) if label else None,
        min_free_memory_bytes=_bytes("--min-free-memory", min_free_memory),
        reschedule_after_ms=_period_ms("--reschedule-after", reschedule_after),
        user=user,
    )
    shown = agent if agent.changed else agent.model_copy(update={"note": "unchanged"})
    elsewhere = cli.remote or agent.host != cli.client.identity().host
    cli.show(agent.document(), lambda: render.outcome([shown], with_hosts=elsewhere))


def _variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not has_value and name not in os.environ:
        raise CotalError(
            Code.INVALID_INPUT,
            f"--env {quoted(name)} has no value, and is not set in this shell",
            "write --env NAME=VALUE, or export the variable",
        )
    return name, value if has_value else os.environ[name]


def _period_ms(flag: str, text: str | None) -> int | None:
    if text is None:
        return None
    found = round(duration(flag, text, launch.MAX_WAIT_MS / 1000) * 1000)
    if found < launch.MIN_PERIOD_MS:
        raise invalid_flag(flag, f"must be at least {launch.MIN_PERIOD_MS}ms")
    return found


def _bytes(flag: str, text: str | None) -> int | None:
    try:
        size = None if text is None else parse_size(text)
    except ValueError as error:
        raise invalid_flag(flag, str(error)) from None
    if size is not None and size < launch.MIN_MEMORY_BYTES:
        least = format_size(launch.MIN_MEMORY_BYTES)
        raise invalid_flag(flag, f"must be at least {least}; a bare number is bytes")
    return size


def _labels(given: list[str]) -> dict[str, str]:
    try:
        return dict(parse_pair(pair) for each in given for pair in each.split(","))
    except ValueError as error:
        raise invalid_flag("--label", str(error)) from None
