"""`cotal run`, `gate`, `cancel` and `runs`. Inside an agent, they act as that agent."""

import asyncio
import contextlib
import shlex
import signal
import sys
from typing import Annotated

from cotal.commands import MAX_TIMEOUT_S
from cotal.errors import Code, CotalError, ExitCode
from cotal.launching import LaunchOptions
from cotal.models import jobs
from cotal.models.jobs import Outcome, Run, Shard, Stage
from cotal.models.launch import StopScope
from cotal.text import format_duration, printable
from cotal_cli import launch_flags as flags
from cotal_cli.display import phrases, render
from cotal_cli.display.output import OutputPrinter
from cotal_cli.invocation import Invocation, argument, as_agent, option, warn, without_repeats
from cotal_cli.progress import warn_if_interrupted

RunId = Annotated[str, argument("RUN", "The run's id, as in `cotal runs`.")]

_MAX_COMMAND_CHARACTERS = 60


@as_agent
async def run(
    cli: Invocation,
    command: flags.Command = None,
    queue: Annotated[str | None, option("--queue QUEUE", "Wait for a turn in this queue.")] = None,
    key: Annotated[
        str | None,
        option("--key KEY", "What the run is for, such as a branch. It goes with --head."),
    ] = None,
    head: Annotated[
        str | None,
        option(
            "--head VERSION",
            "The version of KEY, such as a commit. Unfinished runs of other versions in the queue "
            "are cancelled.",
        ),
    ] = None,
    shards: Annotated[
        int, option("--shards N", "Run N copies, each with its own $COTAL_SHARD_INDEX.")
    ] = 1,
    deadline: Annotated[
        str | None, option("--deadline DURATION", "End each copy once it has run for this long.")
    ] = None,
    detach: Annotated[bool, option("--detach -d", "Print the run's id, and do not wait.")] = False,
    tty: flags.Tty = False,
    cwd: flags.Cwd = ".",
    env: flags.Env = None,
    publish: flags.Publish = None,
    subscribe: flags.Subscribe = None,
    may_message: flags.MayMessage = None,
    grace: flags.Grace = "10s",
    stop_scope: flags.StopScope = StopScope.TREE,
    cleanup: flags.Cleanup = None,
    max_memory: flags.MaxMemory = None,
    max_cpu: flags.MaxCpu = None,
    max_processes: flags.MaxProcesses = None,
    sandbox: flags.Sandbox = False,
    writable: flags.Writable = None,
    readable: flags.Readable = None,
    on: flags.On = None,
    label: flags.Label = None,
    min_free_memory: flags.MinFreeMemory = None,
    reschedule_after: flags.RescheduleAfter = None,
    user: flags.User = None,
) -> int:
    """Run a command once as a job, and exit with its exit code.

    The job's output is printed as it comes. Ctrl-C cancels it.

    Examples:
      cotal run --queue tests -- make test
      cotal run --detach --shards 4 -- ./test-shard
    """
    if not command:
        raise CotalError(Code.INVALID_INPUT, "no COMMAND is given", "put the command after `--`")
    options = LaunchOptions(tty=tty, stop_scope=stop_scope, may_message=may_message or None)
    options |= flags.environment(cwd, env, publish, subscribe, grace, cleanup, max_memory, user)
    options |= flags.containment(sandbox, writable, readable, max_cpu, max_processes)
    options |= flags.placement(on, label, min_free_memory, reschedule_after)
    flags.warn_if_home_is_open("the job", options)
    submitted = await cli.client.run(
        command,
        queue=queue,
        key=key,
        head=head,
        shards=shards,
        deadline_ms=flags.period_ms("--deadline", deadline),
        timeout_s=cli.timeout_s,
        **options,
    )
    if detach:
        cli.show(submitted.document(), lambda: print(submitted.id))
        return ExitCode.DONE
    try:
        done = await _print_until_done(cli, submitted)
    except (asyncio.CancelledError, BrokenPipeError):
        warn(f"cancelling {submitted.id}")
        with contextlib.suppress(CotalError):
            await cli.client.cancel(submitted.id, timeout_s=cli.timeout_s)
        raise
    cli.show(done.document(), lambda: None)
    unsuccessful = [shard for shard in done.shards if shard.outcome is not Outcome.SUCCEEDED]
    for shard in unsuccessful:
        print(printable(f"{shard.name}: {_describe(shard)}"), file=sys.stderr)
    return _exit_code(unsuccessful[0]) if unsuccessful else ExitCode.DONE


async def _print_until_done(cli: Invocation, submitted: Run) -> Run:
    if submitted.state is Stage.WAITING:
        line = f"{submitted.id} waits in {submitted.queue}, behind {submitted.ahead or 0} that wait"
        print(line, file=sys.stderr)
    to, count = sys.stderr if cli.as_json else sys.stdout, len(submitted.shards)
    prefixes = (f"{n:{len(str(count - 1))}} | " if count > 1 else "" for n in range(count))
    printers = [OutputPrinter(prefix, to) for prefix in prefixes]
    try:
        return await cli.client.gate(
            submitted.id,
            timeout_s=cli.given_timeout_s or MAX_TIMEOUT_S,
            on_output=lambda index, data: printers[index].write(data),
            on_problem=without_repeats(warn),
        )
    finally:
        for printer in printers:
            printer.finish()


def _exit_code(shard: Shard) -> int:
    """Return a failed shard's exit code, as a shell would give it.

    A job that did not end by itself gives 1, whatever its process exited with.
    """
    if shard.outcome is Outcome.FAILED and shard.signal in signal.Signals.__members__:
        return 128 + signal.Signals[str(shard.signal)]
    return (shard.code if shard.outcome is Outcome.FAILED else None) or ExitCode.REFUSED


def _describe(shard: Shard) -> str:
    status = shard.signal or (None if shard.code is None else f"code {shard.code}")
    facts = ", ".join(filter(None, (status if shard.outcome != "succeeded" else "", shard.detail)))
    return f"{shard.outcome or shard.state}" + (f" ({facts})" if facts else "")


def _show(cli: Invocation, done: Run) -> None:
    def as_text() -> None:
        if len(done.shards) > 1:
            print(
                *(printable(f"{shard.name}: {_describe(shard)}") for shard in done.shards), sep="\n"
            )
        whole = done.outcome if len(done.shards) > 1 else _describe(done.shards[0])
        print(printable(f"{done.id}: {whole}"))

    cli.show(done.document(), as_text)


@as_agent
async def gate(cli: Invocation, run: RunId) -> ExitCode:
    """Wait for a run to finish, and exit 0 only if it succeeded.

    A run succeeds if all of its shards do. It waits for up to a day by default.

    Example:
      cotal gate "$run" && ./release
    """
    timeout_s = cli.given_timeout_s or MAX_TIMEOUT_S
    with warn_if_interrupted():
        done = await cli.client.gate(run, timeout_s=timeout_s, on_problem=without_repeats(warn))
    _show(cli, done)
    return ExitCode.DONE if done.outcome is Outcome.SUCCEEDED else ExitCode.REFUSED


@as_agent
async def cancel(cli: Invocation, run: RunId) -> None:
    """Cancel a run that is waiting or running.

    It returns once the run's jobs have ended and no longer count against its queue.

    Example:
      cotal cancel "$run"
    """
    with warn_if_interrupted():
        _show(cli, await cli.client.cancel(run, timeout_s=cli.timeout_s))


@as_agent
async def runs(
    cli: Invocation,
    queue: Annotated[
        str | None, option("--queue QUEUE", "List only the runs of this queue.")
    ] = None,
    lines: Annotated[
        int, option("--lines -n N", "List only the last N runs.")
    ] = jobs.DEFAULT_LISTED,
) -> None:
    """List runs, with their outcomes and how long they took.

    Example:
      cotal runs --queue tests -n 10
    """
    found = await cli.client.runs(queue, limit=lines, timeout_s=cli.timeout_s)
    header = ("RUN", "STATE", "QUEUE", "KEY", "SHARDS", "SUBMITTED", "WAITED", "RAN", "COMMAND")
    rows = [header, *map(_row, found.runs)]
    if any(run.schedule for run in found.runs):
        names = ["SCHEDULE", *(run.schedule or "-" for run in found.runs)]
        rows = [(*row[:2], name, *row[2:]) for row, name in zip(rows, names, strict=True)]
    cli.show(found.document(), lambda: render.table(rows, 1))
    if found.more and not cli.as_json:
        warn(f"only the last {lines} runs are listed; -n shows more")


def _row(found: Run) -> tuple[str, ...]:
    succeeded = sum(shard.outcome is Outcome.SUCCEEDED for shard in found.shards)
    command = shlex.join(found.command)
    if len(command) > _MAX_COMMAND_CHARACTERS:
        command = command[: _MAX_COMMAND_CHARACTERS - 3] + "..."
    return (
        found.id,
        found.outcome or found.state,
        found.queue or "-",
        f"{found.key}@{(found.head or '')[:12]}" if found.key else "-",
        f"{succeeded}/{len(found.shards)}",
        phrases.ago(found.submitted_at),
        format_duration(found.waited_ms / 1000),
        "-" if found.ran_ms is None else format_duration(found.ran_ms / 1000),
        command,
    )
