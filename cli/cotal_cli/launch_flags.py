"""The options that `spawn`, `run` and `lane add` share."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from cotal.errors import Code, CotalError
from cotal.launching import LaunchOptions
from cotal.models import launch
from cotal.text import format_size, parse_cores, parse_pair, parse_size, quoted
from cotal_cli.invocation import argument, duration, invalid_flag, option, warn

Command = Annotated[
    list[str] | None, argument("-- COMMAND...", "The program to run, and its arguments.")
]
Tty = Annotated[bool, option("--tty", "Run it on a terminal instead of on pipes.")]
TrustFolder = Annotated[
    bool, option("--trust-folder", "Have the coding tool trust its directory without asking.")
]
NoMcp = Annotated[bool, option("--no-mcp", "Do not give the coding tool the tools of `cotal mcp`.")]
Cwd = Annotated[str, option("--cwd DIR", "The directory to run it in.")]
Env = Annotated[
    list[str] | None,
    option("--env NAME=VALUE", "Set a variable. NAME alone copies it from this shell."),
]
Publish = Annotated[
    list[str] | None, option("--publish SUBJECT", "Let it publish to this NATS subject.")
]
Subscribe = Annotated[
    list[str] | None, option("--subscribe SUBJECT", "Let it subscribe to this NATS subject.")
]
MayMessage = Annotated[
    list[str] | None,
    option("--may-message NAME", "Let it send mail to this name, set or pattern with *."),
]
Grace = Annotated[
    str, option("--grace DURATION", "How long it has to exit after SIGTERM, before SIGKILL.")
]
StopScope = Annotated[
    launch.StopScope,
    option("--stop-scope", "Send the stop signal to all its processes, or to the main one."),
]
Cleanup = Annotated[
    str | None,
    option(
        "--cleanup SHELL_COMMAND",
        "Run this once it is stopped or has ended for good. It must be safe to repeat.",
    ),
]
MaxMemory = Annotated[
    str | None,
    option("--max-memory SIZE", "End it when its processes together use more, such as 512M."),
]
MaxCpu = Annotated[
    str | None,
    option("--max-cpu CORES", "Give its processes at most this many cores, such as 2 or 0.5."),
]
MaxProcesses = Annotated[
    int | None, option("--max-processes N", "Let it have at most N processes and threads.")
]
Sandbox = Annotated[
    bool, option("--sandbox", "Confine it: it can write only its directory and its own /tmp.")
]
Writable = Annotated[
    list[str] | None, option("--writable PATH", "Let it write this path too, in its sandbox.")
]
Readable = Annotated[
    list[str] | None, option("--readable PATH", "Let it read this path, which its sandbox hides.")
]
On = Annotated[str | None, option("--on HOST", "Run it only on this host.")]
Label = Annotated[
    list[str] | None, option("--label KEY=VALUE", "Run it only on a host with this label.")
]
MinFreeMemory = Annotated[
    str | None,
    option("--min-free-memory SIZE", "Run it only on a host with this much free memory."),
]
RescheduleAfter = Annotated[
    str | None,
    option(
        "--reschedule-after DURATION",
        "Give up on its host once that has not answered for this long. An agent then moves to "
        "another host, and a job counts as lost.",
    ),
]
User = Annotated[
    str | None, option("--user USER", "Run it as this user. The manager must be root.")
]


def require_command(command: list[str] | None, connector: str | None) -> None:
    if not command and connector is None:
        remedy = "put the command after `--`, or give --connector"
        raise CotalError(Code.INVALID_INPUT, "no COMMAND is given", remedy)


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


def containment(
    sandbox: bool,
    writable: list[str] | None,
    readable: list[str] | None,
    max_cpu: str | None,
    max_processes: int | None,
) -> LaunchOptions:
    for flag, given in (("--writable", writable), ("--readable", readable)):
        if given and not sandbox:
            raise invalid_flag(flag, "it opens a path to a sandbox, so it needs --sandbox")
        if "" in (given or ()):
            raise invalid_flag(flag, "the path is empty")
    try:
        cores = None if max_cpu is None else parse_cores(max_cpu)
    except ValueError as error:
        raise invalid_flag("--max-cpu", str(error)) from None
    if max_processes is not None and not 1 <= max_processes <= launch.MAX_PROCESSES:
        raise invalid_flag("--max-processes", f"must be from 1 to {launch.MAX_PROCESSES}")
    return LaunchOptions(
        sandbox=sandbox or None,
        writable=writable,
        readable=readable,
        max_cpu=cores,
        max_processes=max_processes,
    )


def warn_if_home_is_open(name: str, keys: Mapping[str, Any]) -> None:
    """Warn of a sandbox that is of little use, as when one is asked for without a `cd` first."""

    def real(paths: Iterable[str] | None) -> set[Path]:
        return {Path(os.path.realpath(os.path.expanduser(path))) for path in paths or ()}

    own = real([keys.get("cwd") or "."]) - real(keys.get("readable")) - {Path("/")}
    writable = own | real(keys.get("writable"))
    if keys.get("sandbox") and any(map(Path.home().resolve().is_relative_to, writable)):
        warn(
            f"{name} can write your home directory, and so the files that your shell runs; "
            "for its sandbox to hold, let it write only folders of its own"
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
