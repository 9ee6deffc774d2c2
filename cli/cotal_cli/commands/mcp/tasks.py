"""The tools about tasks."""

from typing import Annotated, Literal

from cotal import commands
from cotal.errors import Code, CotalError
from cotal.models.tasks import State
from cotal_cli.commands.mcp.toolkit import (
    MAX_LISTED,
    Effect,
    Toolkit,
    Wait,
    about,
    line,
    listing,
    tool,
)

_SUMMARY = "id title state holder group needs after reason reviewOf keptFor verdict sentBack"
_INTERNAL = "lifecycleUid epoch createdAt eligible"

_NEXT_TASK = "mcp"
"""Every claim of the next task has this request id, so the manager takes each for a repeat while
the agent holds a task from one. A call whose answer the model never saw thus strands no task."""

TaskId = Annotated[str, about("The task's id.")]
Group = Annotated[str, about("Only this group's tasks.")]


class TaskTools(Toolkit):
    @tool(Effect.LOOKS, commands.LIST_TASKS)
    async def list_tasks(
        self, group: Group = "", finished: Annotated[bool, about("List those too.")] = False
    ) -> str:
        """List the unfinished tasks of the shared backlog, oldest first, with who holds each."""
        found = await self.client.list_tasks(
            group or None, all=finished, limit=MAX_LISTED + 1, timeout_s=self.timeout_s
        )
        lines = (line(task, only=_SUMMARY) for task in found.tasks)
        return listing(lines, if_empty="There are no tasks.", if_cut="name a `group`")

    @tool(Effect.LOOKS, commands.SHOW_TASK)
    async def show_task(self, task: TaskId) -> str:
        """Show a task with its brief and result, the results that it builds on, and what keeps
        it from being claimed."""
        return line(await self.client.show_task(task, timeout_s=self.timeout_s), without=_INTERNAL)

    @tool(Effect.RECORDS, commands.ADD_TASK)
    async def add_task(
        self,
        title: Annotated[str, about("One line that says what to do.")],
        brief: Annotated[str, about("Full instructions, for a reader with no context.")] = "",
        needs: Annotated[tuple[str, ...], about("Capabilities that its taker must have.")] = (),
        scopes: Annotated[
            tuple[str, ...], about("Paths or globs that it changes. Overlapping tasks take turns.")
        ] = (),
        after: Annotated[tuple[str, ...], about("Ids of tasks that must be done first.")] = (),
        group: Annotated[str, about("A label for tasks that belong together.")] = "",
    ) -> str:
        """Add a task to the backlog, for any agent that may take it."""
        added = await self.client.add_task(
            title,
            brief=brief or None,
            needs=needs,
            scopes=scopes,
            after=after,
            group=group or None,
            timeout_s=self.timeout_s,
        )
        return line(added, only=_SUMMARY)

    @tool(Effect.RECORDS, commands.CLAIM_TASK)
    async def claim_task(
        self,
        task: Annotated[str, about("Leave this out for the oldest that you may take.")] = "",
        group: Group = "",
        wait_s: Wait = 0,
    ) -> str:
        """Take a task, so that nobody else works on it, and get its brief. Without an id, you get
        the same task again until you have finished or released it."""
        claimed = await self.client.claim_task(
            task or None,
            group=group or None,
            wait_s=wait_s,
            request_id=None if task else _NEXT_TASK,
            timeout_s=self.timeout_s,
        )
        if claimed is None:
            return "There is no task that you may take now."
        ending = "review_task" if claimed.review_of else "finish_task"
        return f"{line(claimed, without=_INTERNAL)}\nYou hold this task. End it with `{ending}`."

    @tool(Effect.RECORDS, commands.FINISH_TASK)
    async def finish_task(
        self,
        task: TaskId,
        result: Annotated[str, about("What you did and where, for reviewers and later tasks.")],
        review: Annotated[bool, about("Have another agent review the work.")] = False,
        then: Annotated[str, about("The title of a follow-up task to add.")] = "",
    ) -> str:
        """Finish a task that you hold. If a review wants changes, you get a message."""
        finished = await self.client.finish_task(
            task, result=result or None, review=review, then=then or None, timeout_s=self.timeout_s
        )
        return line(finished, only=f"{_SUMMARY} review then")

    @tool(Effect.RECORDS, commands.REVIEW_TASK)
    async def review_task(
        self,
        task: Annotated[str, about("The review's id. An agent must hold it.")],
        verdict: Literal["approved", "changes-wanted"],
        reason: Annotated[str, about("What the author must change, or why it is good.")] = "",
    ) -> str:
        """End a review. `changes-wanted` sends the work back to its author with the reason."""
        reviewed = await self.client.review_task(
            task, verdict, reason=reason or None, timeout_s=self.timeout_s
        )
        return line(reviewed, only=_SUMMARY)

    @tool(Effect.RECORDS, commands.RELEASE_TASK, commands.MARK_TASK, commands.TRANSFER_TASK)
    async def release_task(
        self,
        task: TaskId,
        blocked_by: Annotated[
            str, about("Why nobody can do it now. It then waits for a person to reopen it.")
        ] = "",
        to: Annotated[str, about("An agent to hand it to.")] = "",
    ) -> str:
        """Give up a task that you hold, unfinished. By default it goes back to the backlog."""
        client, timeout_s = self.client, self.timeout_s
        if blocked_by and to:
            what = "a blocked task cannot be handed on"
            raise CotalError(Code.INVALID_INPUT, what, "give `blocked_by` or `to`, but not both")
        if blocked_by:
            left = client.mark_task(task, State.BLOCKED, reason=blocked_by, timeout_s=timeout_s)
        elif to:
            left = client.transfer_task(task, to, timeout_s=timeout_s)
        else:
            left = client.release_task(task, timeout_s=timeout_s)
        return line(await left, only=_SUMMARY)


class BacklogTools(Toolkit):
    @tool(Effect.RECORDS, commands.MARK_TASK)
    async def mark_task(
        self,
        task: TaskId,
        state: Literal["open", "blocked", "deferred", "cancelled"],
        reason: str = "",
    ) -> str:
        """Reopen, block, defer or cancel a task. An agent that holds it loses it."""
        marked = await self.client.mark_task(
            task, state, reason=reason or None, timeout_s=self.timeout_s
        )
        return line(marked, only=_SUMMARY)
