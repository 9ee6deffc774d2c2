"""The options that `spawn` and `run` share."""

import os
from typing import Annotated

import typer

from cotal.errors import Code, CotalError
from cotal.launching import LaunchOptions
from cotal.models import launch
from cotal.text import format_size, parse_pair, parse_size, quoted
from cotal_cli.invocation import duration, invalid_flag

Command = Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND...")]
Tty = Annotated[bool, typer.Option("--tty", help="Give it a terminal instead of pipes.")]
Cwd = Annotated[str, typer.Option(metavar="DIR", help="Where it runs.")]
Env = Annotated[
    list[str] | None,
    typer.Option(metavar="K=V", help="A variable. K alone takes the value from this shell."),
]
Publish = Annotated[
    list[str] | None, typer.Option(metavar="SUBJECT", help="It may publish to this.")
]
Subscribe = Annotated[
    list[str] | None, typer.Option(metavar="SUBJECT", help="It may subscribe to this.")
]
Grace = Annotated[str, typer.Option(metavar="D", help="From SIGTERM to SIGKILL.")]
Cleanup = Annotated[
    str | None, typer.Option(metavar="SHELL", help="Run at retirement. It must be safe to repeat.")
]
MaxMemory = Annotated[
    str | None, typer.Option(metavar="SIZE", help="End its process when its tree uses more.")
]
On = Annotated[str | None, typer.Option("--on", metavar="HOST", help="Only on this host.")]
Label = Annotated[
    list[str] | None, typer.Option(metavar="K=V", help="Only on a host with this label.")
]
MinFreeMemory = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Only on a host with this much available.")
]
RescheduleAfter = Annotated[
    str | None, typer.Option(metavar="D", help="Take it over once its host is silent so long.")
]
User = Annotated[
    str | None, typer.Option("--user", metavar="USER", help="Its account, if the manager is root.")
]


def environment(
    cwd: str,
    env: list[str] | None,
    publish: list[str] | None,
    subscribe: list[str] | None,
    grace: str,
    cleanup: str | None,
    max_memory: str | None,
    user: str | None,
) -> LaunchOptions:
    return LaunchOptions(
        cwd=cwd,
        env=dict(map(_variable, env or ())),
        publish=publish or [],
        subscribe=subscribe or [],
        grace_ms=round(duration("--grace", grace, launch.MAX_GRACE_MS / 1000) * 1000),
        cleanup=cleanup,
        max_memory_bytes=_bytes("--max-memory", max_memory),
        user=user,
    )


def placement(
    on: str | None, label: list[str] | None, min_free_memory: str | None, after: str | None
) -> LaunchOptions:
    return LaunchOptions(
        on=on,
        labels=_labels(label) if label else None,
        min_free_memory_bytes=_bytes("--min-free-memory", min_free_memory),
        reschedule_after_ms=period_ms("--reschedule-after", after),
    )


def _variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not has_value and name not in os.environ:
        raise CotalError(
            Code.INVALID_INPUT,
            f"--env {quoted(name)} has no value, and is not set in this shell",
            "write --env NAME=VALUE, or export the variable",
        )
    return name, value if has_value else os.environ[name]


def period_ms(flag: str, text: str | None) -> int | None:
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
