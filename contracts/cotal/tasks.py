"""The client's methods for tasks. From `claim_task` on, they are for `Client.of_agent()`."""

import os
import time
from collections.abc import Sequence
from typing import Any

from cotal import commands, waiting
from cotal.caller import Caller
from cotal.commands import DEFAULT_TIMEOUT_S, Command, Out
from cotal.errors import Code, CotalError, is_passing
from cotal.models import tasks as t

_AGAIN_S = 0.25


class Tasks(Caller):
    async def add_task(
        self,
        title: str,
        *,
        brief: str | None = None,
        needs: Sequence[str] = (),
        scopes: Sequence[str] = (),
        after: Sequence[str] = (),
        group: str | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> t.Task:
        links = {"needs": needs, "scopes": scopes, "after": after}
        return await self._send(
            commands.ADD_TASK, timeout_s, title=title, brief=brief, group=group, **links
        )

    async def list_tasks(
        self,
        group: str | None = None,
        *,
        all: bool = False,
        limit: int = t.MAX_LISTED,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> t.Tasks:
        return await self._repeating(
            commands.LIST_TASKS, timeout_s, group=group, all=all, limit=limit
        )

    async def show_task(self, task: str, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> t.TaskDetail:
        return await self._repeating(commands.SHOW_TASK, timeout_s, task=task)

    async def mark_task(
        self,
        task: str,
        state: t.State | str,
        *,
        reason: str | None = None,
        for_ms: int | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> t.Task:
        """Mark a task as `blocked`, `deferred`, `cancelled` or `open`. That ends any claim."""
        return await self._repeating(
            commands.MARK_TASK, timeout_s, task=task, state=state, reason=reason, for_ms=for_ms
        )

    async def review_task(
        self,
        task: str,
        verdict: t.Verdict | str,
        *,
        reason: str | None = None,
        epoch: int | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> t.Task:
        """End a review as `approved` or `changes-wanted`, and return it. An agent must hold it."""
        return await self._repeating(
            commands.REVIEW_TASK, timeout_s, task=task, epoch=epoch, verdict=verdict, reason=reason
        )

    async def claim_task(
        self,
        task: str | None = None,
        *,
        group: str | None = None,
        lease_ms: int | None = None,
        wait_s: float = 0,
        request_id: str | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> t.Assignment | None:
        """Claim `task`, or the oldest eligible task. Return None if `wait_s` brings none.

        While the agent holds a task from a call with the same `request_id`, it gets that again.
        """
        until = time.monotonic() + wait_s
        asked = {"task": task, "group": group, "lease_ms": lease_ms}
        asked["request"] = request_id or os.urandom(16).hex()
        while (left_s := until - time.monotonic()) > _AGAIN_S:
            try:
                # The manager answers a waiting claim before the time-out.
                found = await self._repeating(
                    commands.CLAIM_TASK, min(left_s, timeout_s), wait=True, **asked
                )
            except CotalError as error:
                if not is_passing(error):
                    raise
            else:
                if found.task is not None:
                    return found.task
        return (await self._repeating(commands.CLAIM_TASK, timeout_s, **asked)).task

    async def renew_task(
        self,
        task: str,
        *,
        lease_ms: int | None = None,
        epoch: int | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> t.Task:
        return await self._repeating(
            commands.RENEW_TASK, timeout_s, task=task, epoch=epoch, lease_ms=lease_ms
        )

    async def release_task(
        self, task: str, *, epoch: int | None = None, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> t.Task:
        return await self._repeating(commands.RELEASE_TASK, timeout_s, task=task, epoch=epoch)

    async def transfer_task(
        self, task: str, to: str, *, epoch: int | None = None, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> t.Task:
        return await self._repeating(
            commands.TRANSFER_TASK, timeout_s, task=task, epoch=epoch, to=to
        )

    async def finish_task(
        self,
        task: str,
        *,
        review: bool = False,
        then: str | None = None,
        result: str | None = None,
        epoch: int | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> t.Task:
        """Finish a task that the agent holds. Finishing a review approves the work."""
        asked = {"review": review, "then": then, "result": result}
        return await self._repeating(
            commands.FINISH_TASK, timeout_s, task=task, epoch=epoch, **asked
        )

    async def _repeating(
        self, command: Command[Any, Out], timeout_s: float, /, **fields: Any
    ) -> Out:
        """Send a command that is safe to repeat. An agent retries it through an outage."""
        until = time.monotonic() + timeout_s
        while True:
            try:
                return await self._send(command, max(until - time.monotonic(), _AGAIN_S), **fields)
            except CotalError as error:
                passing = self.is_agent and error.code in (Code.UNREACHABLE, Code.STOPPING)
                if not passing or time.monotonic() + _AGAIN_S > until:
                    raise
            await waiting.sleep(_AGAIN_S)
