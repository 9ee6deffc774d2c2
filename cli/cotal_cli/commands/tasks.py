"""`cotal task ...`. Inside an agent, they act as that agent."""

import math
from pathlib import Path
from typing import Annotated

from cotal.errors import Code, CotalError
from cotal.models.tasks import MAX_BRIEF_CHARACTERS, MAX_RESULT_CHARACTERS, State, Task, Verdict
from cotal.text import MAX_DURATION_S, decode_text, printable, read_text
from cotal_cli import stdin
from cotal_cli.display import phrases, render
from cotal_cli.display.tasks import print_task
from cotal_cli.invocation import (
    Invocation,
    argument,
    as_agent,
    duration,
    invalid_flag,
    option,
    warn,
)
from cotal_cli.launch_flags import period_ms

TaskId = Annotated[str, argument("TASK", "The task's id, as in `cotal task ls`.")]
Reviewed = Annotated[str, argument("TASK", "The review, or the task that it reviews.")]
Group = Annotated[str | None, option("--group GROUP", "Put the task in this group.")]
Reason = Annotated[str | None, option("--reason TEXT", "A note that `cotal task why` shows.")]
Lease = Annotated[
    str | None, option("--lease DURATION", "End the claim after this long, unless it is renewed.")
]
Epoch = Annotated[
    int | None,
    option(
        "--epoch N", "Refuse unless the claim still has the epoch N that `cotal task show` gave."
    ),
]


def read_brief(path: Path | None) -> str | None:
    if path is None:
        return None
    with stdin.interruptible():
        return read_text(Path("/dev/stdin") if str(path) == "-" else path, 4 * MAX_BRIEF_CHARACTERS)


@as_agent
async def add(
    cli: Invocation,
    title: Annotated[str, argument("TITLE", "One line that says what to do.")],
    brief: Annotated[
        Path | None, option("--brief FILE", "A file with the full instructions, or - for stdin.")
    ] = None,
    needs: Annotated[
        list[str] | None,
        option("--needs CAPABILITY", "Only an agent with this capability may claim it."),
    ] = None,
    scope: Annotated[
        list[str] | None,
        option(
            "--scope GLOB",
            "Paths that it may change. Two agents never hold tasks whose paths overlap.",
        ),
    ] = None,
    after: Annotated[
        list[str] | None, option("--after TASK", "It cannot be claimed until this task is done.")
    ] = None,
    group: Group = None,
) -> None:
    """Add a task to the backlog, and print its id."""
    task = await cli.client.add_task(
        title,
        brief=read_brief(brief),
        needs=needs or (),
        scopes=scope or (),
        after=after or (),
        group=group,
        timeout_s=cli.timeout_s,
    )
    cli.show(task.document(), lambda: print(task.id))


@as_agent
async def ls(
    cli: Invocation,
    group: Annotated[
        str | None,
        option("--group GROUP", "List only this group's tasks, and name its coordinator."),
    ] = None,
    every: Annotated[bool, option("--all -a", "Include done and cancelled tasks.")] = False,
) -> None:
    """List the unfinished tasks, oldest first."""
    found = await cli.client.list_tasks(group, all=every, timeout_s=cli.timeout_s)

    def as_text() -> None:
        columns = phrases.TASK_COLUMNS
        rows = [[cell(task) or "-" for cell in columns.values()] for task in found.tasks]
        render.table([list(columns), *rows], 1)
        if group is not None:
            print(f"coordinator: {found.coordinator or 'none'}")

    cli.show(found.document(), as_text)
    if found.more:
        warn(f"only the first {len(found.tasks)} tasks are listed")


@as_agent
async def show(cli: Invocation, task: TaskId) -> None:
    """Show a task with its instructions and results."""
    found = await cli.client.show_task(task, timeout_s=cli.timeout_s)
    cli.show(found.document(), lambda: print_task(found))


@as_agent
async def why(cli: Invocation, task: TaskId) -> None:
    """Say which agents can claim a task, or why none can."""
    found = await cli.client.show_task(task, timeout_s=cli.timeout_s)
    lines = found.obstacles or [f"nothing: {', '.join(found.eligible)} can take it"]
    document = {"id": found.id, "obstacles": found.obstacles, "eligible": found.eligible}
    if found.unprompted:
        document["unprompted"] = found.unprompted
        who = ", ".join(found.unprompted)
        lines.append(f"no prompt goes to {who}, having left this task or several others unfinished")
    cli.show(document, lambda: print(*map(printable, lines), sep="\n"))


def _show_result(cli: Invocation, task: Task) -> None:
    facts = (
        task.holder and f"by {task.holder}, epoch {task.epoch}",
        task.lease_until and f"its lease ends {phrases.due(task.lease_until)}",
        task.verdict and f"{task.review_of}: {phrases.verdict(task.verdict)}",
        task.state is State.DONE and task.review and f"review: {task.review}",
        task.state is State.DONE and task.then and f"then: {task.then}",
    )
    extra = "; ".join(fact for fact in facts if fact)
    cli.show(
        task.document(), lambda: print(f"{task.id}: {task.state}" + f" ({extra})" * bool(extra))
    )


async def _mark(
    cli: Invocation, task: str, state: State, reason: str | None, for_ms: int | None = None
) -> None:
    marking = cli.client.mark_task(
        task, state, reason=reason, for_ms=for_ms, timeout_s=cli.timeout_s
    )
    _show_result(cli, await marking)


@as_agent
async def block(cli: Invocation, task: TaskId, reason: Reason = None) -> None:
    """Keep a task from being claimed until it is reopened.

    An agent that holds the task loses it.
    """
    await _mark(cli, task, State.BLOCKED, reason)


@as_agent
async def defer(
    cli: Invocation,
    task: TaskId,
    reason: Reason = None,
    time: Annotated[
        str | None, option("--for DURATION", "Reopen the task by itself after this long.")
    ] = None,
) -> None:
    """Put a task off for some time, or until it is reopened.

    An agent that holds the task loses it.
    """
    for_ms = None if time is None else round(duration("--for", time, MAX_DURATION_S) * 1000)
    await _mark(cli, task, State.DEFERRED, reason, for_ms)


@as_agent
async def reopen(cli: Invocation, task: TaskId) -> None:
    """Make a task open again, whatever its state.

    An agent that holds the task loses it.
    """
    await _mark(cli, task, State.OPEN, None)


@as_agent
async def cancel(cli: Invocation, task: TaskId, reason: Reason = None) -> None:
    """Close a task without doing it.

    An agent that holds the task loses it.
    """
    await _mark(cli, task, State.CANCELLED, reason)


@as_agent
async def claim(
    cli: Invocation,
    task: Annotated[str | None, argument("TASK", "The task to claim. Give this or --next.")] = None,
    oldest: Annotated[
        bool, option("--next", "Claim the oldest task that this agent may claim.")
    ] = False,
    wait: Annotated[
        bool, option("--wait", "Wait for a task, without end unless --timeout is given.")
    ] = False,
    group: Annotated[
        str | None, option("--group GROUP", "With --next, claim only from this group.")
    ] = None,
    lease: Lease = None,
) -> None:
    """In an agent: claim a task, and print its id.

    Exits 1 if there is no task that this agent may claim.
    """
    if oldest == (task is not None):
        raise invalid_flag("--next", "give either --next or a TASK")
    if group is not None and task is not None:
        raise invalid_flag("--group", "works only with --next")
    taken = await cli.client.claim_task(
        task,
        group=group,
        lease_ms=period_ms("--lease", lease),
        wait_s=(cli.given_timeout_s or math.inf) if wait else 0,
        timeout_s=cli.timeout_s,
    )
    if taken is None:
        remedy = "add --wait, or see `cotal task ls` and `cotal task why`"
        raise CotalError(Code.NOT_FOUND, "there is no task that this agent may take", remedy)
    cli.show(taken.document(), lambda: print(taken.id))


@as_agent
async def renew(cli: Invocation, task: TaskId, lease: Lease = None, epoch: Epoch = None) -> None:
    """In an agent: extend the claim on a task.

    Exits 1 if the agent no longer holds the task.
    """
    lease_ms = period_ms("--lease", lease)
    renewed = await cli.client.renew_task(
        task, lease_ms=lease_ms, epoch=epoch, timeout_s=cli.timeout_s
    )
    _show_result(cli, renewed)


@as_agent
async def release(cli: Invocation, task: TaskId, epoch: Epoch = None) -> None:
    """In an agent: give a claimed task back to the backlog."""
    _show_result(cli, await cli.client.release_task(task, epoch=epoch, timeout_s=cli.timeout_s))


@as_agent
async def transfer(
    cli: Invocation,
    task: TaskId,
    alias: Annotated[str, argument("AGENT", "The agent that gets the task.")],
    epoch: Epoch = None,
) -> None:
    """In an agent: hand a claimed task to another agent."""
    _show_result(
        cli, await cli.client.transfer_task(task, alias, epoch=epoch, timeout_s=cli.timeout_s)
    )


@as_agent
async def done(
    cli: Invocation,
    task: TaskId,
    review: Annotated[
        bool, option("--review", "Add a task for another agent to review the work.")
    ] = False,
    then: Annotated[
        str | None, option("--then TITLE", "Add a follow-up task with this title.")
    ] = None,
    result: Annotated[
        str | None,
        option("--result TEXT", "What was done, for reviewers and later tasks, or - for stdin."),
    ] = None,
    epoch: Epoch = None,
) -> None:
    """In an agent: mark a claimed task as done.

    For a review, this approves the work. Work that was sent back is always reviewed again.

    Example:
      cotal task done task-6hc4hqjm19r5 --review --result 'See branch parser'
    """
    finished = await cli.client.finish_task(
        task, review=review, then=then, result=_given(result), epoch=epoch, timeout_s=cli.timeout_s
    )
    _show_result(cli, finished)


@as_agent
async def approve(
    cli: Invocation,
    task: Reviewed,
    reason: Annotated[
        str | None, option("--reason TEXT", "A comment, for later tasks, or - for stdin.")
    ] = None,
    epoch: Epoch = None,
) -> None:
    """End a review by approving the work.

    An agent must hold the review. An operator need not, and can overrule a verdict.
    """
    await _review(cli, task, Verdict.APPROVED, reason, epoch)


@as_agent
async def return_(
    cli: Invocation,
    task: Reviewed,
    reason: Annotated[str, option("--reason TEXT", "What the author must change, or - for stdin.")],
    epoch: Epoch = None,
) -> None:
    """End a review by sending the work back to its author.

    An agent must hold the review. An operator need not, and can overrule a verdict.

    Example:
      cotal task return task-6hc4hqjm19r5 --reason 'It fails on an empty file'
    """
    await _review(cli, task, Verdict.CHANGES_WANTED, reason, epoch)


async def _review(
    cli: Invocation, task: str, verdict: Verdict, reason: str | None, epoch: int | None
) -> None:
    review = await cli.client.review_task(
        task, verdict, reason=_given(reason), epoch=epoch, timeout_s=cli.timeout_s
    )
    _show_result(cli, review)


def _given(text: str | None) -> str | None:
    if text != "-":
        return text
    most = 4 * MAX_RESULT_CHARACTERS
    return decode_text(stdin.read(most + 1), "standard input", most).rstrip("\n")
