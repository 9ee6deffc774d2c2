"""`cotal lane ...`, `cotal window ...` and `cotal host doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from cotal.commands import MAX_TIMEOUT_S
from cotal.errors import Code, CotalError, ExitCode
from cotal.launching import LaunchOptions
from cotal.models.lanes import DEFAULT_CHECK_TIMEOUT_MS, Lane, Requirement, State, Verdict
from cotal.text import printable, quoted
from cotal_cli import launch_flags as flags
from cotal_cli.commands.tasks import read_brief
from cotal_cli.display import render
from cotal_cli.invocation import Invocation, as_agent, invalid_flag, warn
from cotal_cli.progress import interruptible

Name = Annotated[str, typer.Argument(metavar="NAME")]
Window = Annotated[str, typer.Argument(metavar="W")]
Require = Annotated[
    list[str] | None,
    typer.Option(metavar="COMMAND=TEXT", help="On its host, the output must hold the text."),
]


def _requirements(given: list[str] | None) -> list[Requirement]:
    found = []
    for command, _, text in (each.rpartition("=") for each in given or ()):
        if not (command.strip() and text.strip()):
            example = "write it as 'go version=go1.23.1'"
            raise invalid_flag("--require", f"{quoted(command or text)}: {example}")
        found.append(Requirement(command=command.strip(), text=text.strip()))
    return found


@as_agent
async def add(
    cli: Invocation,
    name: Name,
    repo: Annotated[str, typer.Option(metavar="URL", help="As its host reaches it.")],
    command: flags.Command = None,
    connector: Annotated[
        str | None, typer.Option(metavar="NAME", help="COMMAND is then its arguments.")
    ] = None,
    base: Annotated[
        str | None, typer.Option(metavar="BRANCH", help="[default: the repository's own]")
    ] = None,
    brief: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The agent finds it at $COTAL_BRIEF.")
    ] = None,
    require: Require = None,
    check: Annotated[
        list[str] | None, typer.Option(metavar="SHELL", help="It must pass for the lane to land.")
    ] = None,
    check_timeout: Annotated[
        str | None, typer.Option(metavar="D", help="For each check.  [default: 30m]")
    ] = None,
    queue: Annotated[str | None, typer.Option(metavar="Q", help="For its checks.")] = None,
    after: Annotated[
        list[str] | None, typer.Option(metavar="LANE", help="Start from its result.")
    ] = None,
    window: Annotated[
        str | None, typer.Option(metavar="W", help="It cannot land while that is closed.")
    ] = None,
    on: flags.On = None,
    label: flags.Label = None,
    min_free_memory: flags.MinFreeMemory = None,
    tty: flags.Tty = False,
    env: flags.Env = None,
    grace: flags.Grace = "10s",
    max_memory: flags.MaxMemory = None,
) -> ExitCode:
    """Run an agent in a checkout of its own, on a branch of its own."""
    if not command and connector is None:
        raise CotalError(
            Code.INVALID_INPUT, "no COMMAND is given", "put one after `--`, or give --connector"
        )
    options = LaunchOptions(connector=connector, tty=tty or connector is not None)
    options |= flags.environment("/", env, None, None, grace, None, max_memory, None)
    options |= flags.placement(on, label, min_free_memory, None)
    lane = await cli.client.add_lane(
        name,
        repo,
        command or (),
        base=base,
        brief=read_brief(brief),
        requires=_requirements(require),
        checks=check or (),
        check_timeout_ms=flags.period_ms("--check-timeout", check_timeout)
        or DEFAULT_CHECK_TIMEOUT_MS,
        queue=queue,
        after=after or (),
        window=window,
        timeout_s=cli.timeout_s,
        **options,
    )
    _say(cli, lane, f"on {lane.host}", f"branch {lane.branch}")
    if connector is not None and not command:
        prompt = "Do what $COTAL_BRIEF says, commit, and run: cotal lane signal"
        warn(f"it has no prompt yet; for one: cotal input {name} '{prompt}'")
    return ExitCode.REFUSED if lane.state is State.STUCK and not lane.commit else ExitCode.DONE


def _say(cli: Invocation, lane: Lane, *facts: str | None) -> None:
    word = lane.verdict if lane.state is State.CHECKED else lane.state
    extra = "; ".join(filter(None, (*facts, lane.blocker)))
    line = f"{lane.name}: {word}" + f" ({extra})" * bool(extra)
    cli.show(lane.document(), lambda: print(printable(line)))


@as_agent
async def board(cli: Invocation) -> None:
    """List the lanes."""
    lanes = await cli.client.list_lanes(timeout_s=cli.timeout_s)
    rows = [
        (
            lane.name,
            lane.host,
            lane.state,
            lane.verdict or "-",
            f"{lane.window}:{'open' if lane.window_open else 'closed'}" if lane.window else "-",
            lane.blocker or "",
        )
        for lane in lanes
    ]
    header = ("LANE", "HOST", "STATE", "VERDICT", "WINDOW", "BLOCKER")
    document = {"lanes": [lane.document() for lane in lanes]}
    cli.show(document, lambda: render.table([header, *rows], 3))


@as_agent
async def wait(cli: Invocation, name: Name) -> ExitCode:
    """Wait for a lane's verdict. Exits 0 only if it has passed."""
    with interruptible():
        lane = await cli.client.await_lane(name, timeout_s=cli.given_timeout_s or MAX_TIMEOUT_S)
    _say(cli, lane, lane.commit and f"commit {lane.commit[:12]} on {lane.host}")
    passed = lane.state is State.LANDED or lane.verdict is Verdict.PASSED
    return ExitCode.DONE if passed else ExitCode.REFUSED


@as_agent
async def signal(
    cli: Invocation, name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None
) -> None:
    """Start the checks of a lane's last commit. In its agent, no name is needed."""
    _say(cli, await cli.client.signal_lane(name, timeout_s=cli.timeout_s))


@as_agent
async def land(cli: Invocation, name: Name) -> None:
    """Merge a lane that has passed, check the merge, and move the base to it."""
    with interruptible():
        lane = await cli.client.land_lane(name, timeout_s=cli.given_timeout_s or MAX_TIMEOUT_S)
    _say(cli, lane, f"{lane.base} has {(lane.landed or '')[:12]}")


@as_agent
async def rm(
    cli: Invocation,
    name: Name,
    force: Annotated[bool, typer.Option("--force", help="Even if that loses work.")] = False,
) -> None:
    """End a lane's agent, and delete its checkout. Its branch stays."""
    timeout_s = cli.given_timeout_s or MAX_TIMEOUT_S  # It may run a hook, and upload large files.
    with interruptible():
        await cli.client.remove_lane(name, force=force, timeout_s=timeout_s)
    cli.show({"name": name, "outcome": "removed"}, lambda: print(f"{name}: removed"))


@as_agent
async def open_(cli: Invocation, window: Window) -> None:
    """Let its lanes land."""
    found = await cli.client.set_window(window, open=True, timeout_s=cli.timeout_s)
    cli.show(found.document(), lambda: print(f"{window}: open"))


@as_agent
async def close(cli: Invocation, window: Window) -> None:
    """Keep its lanes from landing. Their work and their checks go on."""
    found = await cli.client.set_window(window, open=False, timeout_s=cli.timeout_s)
    cli.show(found.document(), lambda: print(f"{window}: closed"))


async def doctor(
    cli: Invocation,
    host: Annotated[str | None, typer.Argument(metavar="[HOST]")] = None,
    require: Require = None,
) -> ExitCode:
    """Probe each host for git, and for what lanes require. Exits 4 if one does not answer."""
    hosts = await cli.client.doctor(host, _requirements(require), timeout_s=cli.timeout_s)
    rows = [("HOST", "VERDICT", "COMMAND", "WANTED", "FOUND")]
    for one in hosts:
        rows += [(one.name, "silent", "-", "-", one.problem)] if one.problem else []
        rows += [
            (one.name, "met" if p.met else "unmet", p.command, p.text, p.found) for p in one.probes
        ]
    cli.show({"hosts": [one.document() for one in hosts]}, lambda: render.table(rows, 1))
    return ExitCode.PARTIAL if any(one.problem for one in hosts) else ExitCode.DONE
