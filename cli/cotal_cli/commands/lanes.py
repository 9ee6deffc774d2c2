"""`cotal lane ...`, `cotal window ...` and `cotal host doctor`."""

import sys
from pathlib import Path
from typing import Annotated

from cotal.commands import MAX_TIMEOUT_S
from cotal.errors import ExitCode
from cotal.launching import LaunchOptions
from cotal.models.lanes import (
    DEFAULT_CHECK_TIMEOUT_MS,
    DEFAULT_RETRIES,
    Lane,
    Requirement,
    State,
    Verdict,
)
from cotal.text import printable, quoted
from cotal_cli import launch_flags as flags
from cotal_cli.commands.tasks import read_brief
from cotal_cli.display import diffs, render
from cotal_cli.invocation import (
    Invocation,
    argument,
    as_agent,
    invalid_flag,
    option,
    warn,
    without_repeats,
)
from cotal_cli.progress import warn_if_interrupted

LaneName = Annotated[str, argument("NAME", "The lane's name.")]
WindowName = Annotated[
    str, argument("WINDOW", "The window's name, as given to `lane add --window`.")
]
Require = Annotated[
    list[str] | None,
    option("--require COMMAND=TEXT", "On the host, COMMAND must succeed and print TEXT."),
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
    name: LaneName,
    repo: Annotated[
        str, option("--repo URL", "The git repository, at a URL that the lane's host can push to.")
    ],
    command: flags.Command = None,
    connector: Annotated[
        str | None,
        option("--connector NAME", "Run a coding tool, such as claude, with COMMAND as arguments."),
    ] = None,
    trust_folder: flags.TrustFolder = False,
    no_mcp: flags.NoMcp = False,
    base: Annotated[
        str | None,
        option("--base BRANCH", "The branch to start from and merge into, if not the default."),
    ] = None,
    brief: Annotated[
        Path | None,
        option("--brief FILE", "Instructions: a coding tool's prompt, and a file at $COTAL_BRIEF."),
    ] = None,
    require: Require = None,
    check: Annotated[
        list[str] | None,
        option("--check SHELL_COMMAND", "A check that must pass before the lane is merged."),
    ] = None,
    check_timeout: Annotated[
        str | None,
        option("--check-timeout DURATION", "How long each check may take.  [default: 30m]"),
    ] = None,
    retries: Annotated[
        int | None,
        option(
            "--retries N",
            f"How often a coding tool gets failed work back.  [default: {DEFAULT_RETRIES}]",
        ),
    ] = None,
    queue: Annotated[str | None, option("--queue QUEUE", "Run the checks in this queue.")] = None,
    after: Annotated[
        list[str] | None,
        option("--after LANE", "Start from that lane's commit, once it has passed."),
    ] = None,
    window: Annotated[
        str | None, option("--window WINDOW", "Do not merge the lane while this window is closed.")
    ] = None,
    on: flags.On = None,
    label: flags.Label = None,
    min_free_memory: flags.MinFreeMemory = None,
    tty: flags.Tty = False,
    keep_input: Annotated[
        bool, option("--keep-input", "Keep a command's standard input open, for `cotal input`.")
    ] = False,
    env: flags.Env = None,
    may_message: flags.MayMessage = None,
    grace: flags.Grace = "10s",
    max_memory: flags.MaxMemory = None,
    max_cpu: flags.MaxCpu = None,
    max_processes: flags.MaxProcesses = None,
    sandbox: flags.Sandbox = False,
    writable: flags.Writable = None,
    readable: flags.Readable = None,
) -> ExitCode:
    """Start an agent on its own git branch, in its own checkout.

    When a coding tool ends its turn, or a command exits 0, the checks run on its last commit.
    `cotal lane land` then merges the branch.

    Example:
      cotal lane add parser --repo git@example.org:app.git \\
        --connector claude --trust-folder --brief parser.md \\
        --check 'make test' -- --allowedTools=Bash,Edit,Write
    """
    flags.require_command(command, connector)
    options = LaunchOptions(connector=connector, tty=tty or connector is not None)
    options["trust_folder"] = trust_folder or None
    options["mcp"] = False if no_mcp else None
    options["may_message"] = may_message or None
    options |= flags.environment("/", env, None, None, grace, None, max_memory, None)
    options |= flags.containment(sandbox, writable, readable, max_cpu, max_processes)
    options |= flags.placement(on, label, min_free_memory, None)
    lane = await cli.client.add_lane(
        name,
        repo,
        command or (),
        base=base,
        brief=_brief(brief, is_for_tool=connector is not None),
        requires=_requirements(require),
        checks=check or (),
        check_timeout_ms=flags.period_ms("--check-timeout", check_timeout)
        or DEFAULT_CHECK_TIMEOUT_MS,
        queue=queue,
        after=after or (),
        window=window,
        keep_input=keep_input,
        retries=retries,
        timeout_s=cli.timeout_s,
        **options,
    )
    _show_result(cli, lane, f"on {lane.host}", f"branch {lane.branch}")
    if lane.attempt is None and connector is not None and not command:
        task = "Do what $COTAL_BRIEF says" if brief else "..."
        prompt = f"{task}, commit, and run: cotal lane signal"
        warn(f"the agent has no prompt yet; to give it one, run: cotal prompt {name} '{prompt}'")
    if lane.attempt is None and retries:
        warn("--retries has no effect: it needs a --brief, and a --connector that takes prompts")
    return ExitCode.REFUSED if lane.state is State.STUCK and not lane.commit else ExitCode.DONE


def _brief(path: Path | None, *, is_for_tool: bool) -> str | None:
    text = read_brief(path)
    if is_for_tool and text is not None and not text.strip():
        raise invalid_flag("--brief", f"{path} is empty, so the tool would have nothing to do")
    return text


def _show_result(cli: Invocation, lane: Lane, *facts: str | None) -> None:
    cli.show(lane.document(), lambda: print(_summary(lane, *facts)))


def _summary(lane: Lane, *facts: str | None) -> str:
    word = lane.verdict if lane.state is State.CHECKED else lane.state
    has_attempt = lane.attempt is not None and lane.state not in (State.WAITING, State.LANDED)
    attempt = f"attempt {lane.attempt} of {lane.attempts}" if has_attempt else None
    extra = "; ".join(filter(None, (*facts, attempt, lane.blocker)))
    return printable(f"{lane.name}: {word}" + f" ({extra})" * bool(extra))


@as_agent
async def board(cli: Invocation) -> None:
    """List the lanes, with their state and what blocks each."""
    lanes = await cli.client.list_lanes(timeout_s=cli.timeout_s)
    has_attempts = any(lane.attempt for lane in lanes)
    rows = [
        (
            lane.name,
            lane.host,
            lane.state,
            lane.verdict or "-",
            *[f"{lane.attempt}/{lane.attempts}" if lane.attempt else "-"] * has_attempts,
            f"{lane.window}:{'open' if lane.window_open else 'closed'}" if lane.window else "-",
            lane.blocker or "",
        )
        for lane in lanes
    ]
    header = ("LANE", "HOST", "STATE", "VERDICT", *["ATTEMPT"] * has_attempts, "WINDOW", "BLOCKER")
    document = {"lanes": [lane.document() for lane in lanes]}
    cli.show(document, lambda: render.table([header, *rows], 3))


@as_agent
async def wait(cli: Invocation, name: LaneName) -> ExitCode:
    """Wait for a lane's checks, and exit 0 only if they passed.

    Meanwhile, a coding tool's questions and further attempts are shown on standard error.
    """
    say = without_repeats(lambda line: print(line, file=sys.stderr))

    def report(lane: Lane) -> None:
        if lane.question or (lane.attempt and lane.blocker):
            say(_summary(lane))

    timeout_s = cli.given_timeout_s or MAX_TIMEOUT_S
    with warn_if_interrupted():
        lane = await cli.client.await_lane(name, timeout_s=timeout_s, on_progress=report)
    _show_result(cli, lane, lane.commit and f"commit {lane.commit[:12]} on {lane.host}")
    passed = lane.state is State.LANDED or lane.verdict is Verdict.PASSED
    return ExitCode.DONE if passed else ExitCode.REFUSED


@as_agent
async def diff(
    cli: Invocation,
    name: LaneName,
    paths: Annotated[
        list[str] | None,
        argument("PATH...", "Show only these files and folders, named from the repository's top."),
    ] = None,
    stat: Annotated[bool, option("--stat", "List the files, with their changed lines.")] = False,
) -> None:
    """Show what landing a lane would change in its base branch.

    Piped output is a patch for `git apply`.

    Example:
      cotal lane diff parser --stat
    """
    for_a_person = sys.stdout.isatty() and not cli.as_json
    found = await cli.client.diff_lane(
        name, paths or (), stat=stat, binary=not for_a_person, timeout_s=cli.timeout_s
    )

    def as_text() -> None:
        (diffs.stat if stat else diffs.patch)(found)
        sys.stdout.flush()
        for caveat in diffs.caveats(found, of_some_paths=bool(paths)):
            warn(caveat)

    cli.show(found.document(), as_text)


@as_agent
async def signal(
    cli: Invocation,
    name: Annotated[
        str | None, argument("NAME", "The lane's name.  [default: the calling agent's lane]")
    ] = None,
) -> None:
    """Run the checks on a lane's last commit now."""
    lane = await cli.client.signal_lane(name, timeout_s=cli.timeout_s)
    is_put_off = lane.attempt is not None and lane.state is State.WORKING
    _show_result(cli, lane, "the checks run when its tool's turn ends" if is_put_off else None)


@as_agent
async def land(
    cli: Invocation,
    name: LaneName,
    commit: Annotated[
        str | None, option("--commit ID", "Refuse unless this is the lane's last commit.")
    ] = None,
) -> None:
    """Merge a lane that has passed into its base branch.

    The checks run again on the merge, which is pushed only if they pass.
    """
    timeout_s = cli.given_timeout_s or MAX_TIMEOUT_S
    with warn_if_interrupted():
        lane = await cli.client.land_lane(name, commit=commit, timeout_s=timeout_s)
    _show_result(cli, lane, f"{lane.base} has {(lane.landed or '')[:12]}")


@as_agent
async def rm(
    cli: Invocation,
    name: LaneName,
    force: Annotated[
        bool, option("--force", "Delete it even if it has work that was never pushed.")
    ] = False,
) -> None:
    """Stop a lane's agent and delete its checkout, but not its branch."""
    # The removal may run a hook and upload large files, so the default wait is long.
    timeout_s = cli.given_timeout_s or MAX_TIMEOUT_S
    with warn_if_interrupted():
        await cli.client.remove_lane(name, force=force, timeout_s=timeout_s)
    cli.show({"name": name, "outcome": "removed"}, lambda: print(f"{name}: removed"))


@as_agent
async def open_(cli: Invocation, window: WindowName) -> None:
    """Let the lanes of a window be merged again."""
    found = await cli.client.set_window(window, open=True, timeout_s=cli.timeout_s)
    cli.show(found.document(), lambda: print(f"{window}: open"))


@as_agent
async def close(cli: Invocation, window: WindowName) -> None:
    """Keep the lanes of a window from being merged.

    Their agents and their checks go on.
    """
    found = await cli.client.set_window(window, open=False, timeout_s=cli.timeout_s)
    cli.show(found.document(), lambda: print(f"{window}: closed"))


async def doctor(
    cli: Invocation,
    host: Annotated[
        str | None, argument("HOST", "The host to check.  [default: every host]")
    ] = None,
    require: Require = None,
) -> ExitCode:
    """Check each host's tools, and how it enforces limits.

    Exits 4 if a host does not answer.
    """
    hosts = await cli.client.doctor(host, _requirements(require), timeout_s=cli.timeout_s)
    rows = [("HOST", "VERDICT", "COMMAND", "WANTED", "FOUND")]
    for one in hosts:
        rows += [(one.name, "silent", "-", "-", one.problem)] if one.problem else []
        rows += [
            (one.name, "met" if p.met else "unmet", p.command, p.text, p.found) for p in one.probes
        ]
        if one.limits is not None:
            kind = "cgroups" if one.limits.controllers else "sampled"
            rows.append((one.name, kind, "-", "limits", one.limits.detail))
    cli.show({"hosts": [one.document() for one in hosts]}, lambda: render.table(rows, 1))
    return ExitCode.PARTIAL if any(one.problem for one in hosts) else ExitCode.DONE
