"""Asks the manager what the pages show. However many are open, they share the costly answers."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from cotal import commands
from cotal.client import Client
from cotal.errors import Code, CotalError
from cotal.models.agents import AgentDetail
from cotal.models.hosts import Host, HostState
from cotal.models.lanes import Diff, Lane
from cotal.models.mail import Inbox
from cotal.models.messages import Empty, Listing
from cotal.models.status import Status
from cotal_cli.commands.web import questions
from cotal_cli.commands.web.questions import Question

TIMEOUT_S = 10.0

_KEEP_S = 0.5
_PAUSE_FACTOR = 3
"""An answer is kept this many times as long as it took to get, to spare a busy manager."""
_MAX_PAUSE_S = 4.0
_KEEP_DIFF_S = 30.0
"""For each diff, the lane's host fetches the repository."""

_Answer = TypeVar("_Answer")


class HostReport(NamedTuple):
    host: Host
    status: Status | None
    """This is None if its manager does not answer."""


@dataclass
class _Kept:
    task: asyncio.Task[Any]
    until: float = math.inf


class FleetReader:
    def __init__(self, client: Client) -> None:
        self.client = client
        self._kept: dict[str, _Kept] = {}

    def forget(self) -> None:
        """Make sure that whatever is read from now on was asked for after this call."""
        self._kept = {}

    async def agents(self, *, wide: bool = False) -> Listing:
        return await self._shared(
            f"agents {wide}", lambda: self.client.ps(all=True, wide=wide, timeout_s=TIMEOUT_S)
        )

    async def agent(self, name: str) -> tuple[AgentDetail | None, Question | None]:
        """Return the agent, unless there is none of that name, and its open question."""
        try:
            agent = await self.client.inspect(name, timeout_s=TIMEOUT_S)
        except CotalError as error:
            if error.code != Code.NOT_FOUND:
                raise
            return None, None
        return agent, await questions.open_for(self.client, agent)

    async def asking(self, names: list[str]) -> list[tuple[AgentDetail, Question]]:
        async def ask_each() -> list[tuple[AgentDetail, Question]]:
            found = await asyncio.gather(*map(self.agent, names))
            return [(agent, question) for agent, question in found if agent and question]

        return await self._shared(f"asking {names}", ask_each)

    async def lanes(self) -> list[Lane]:
        return await self._shared("lanes", lambda: self.client.list_lanes(timeout_s=TIMEOUT_S))

    async def mail(self) -> Inbox | None:
        """Return None if the credential is of a release that had no mail."""
        if not await self.client.permits(commands.PEEK_MAIL):
            return None
        return await self._shared("mail", lambda: self.client.peek_mail(timeout_s=TIMEOUT_S))

    async def diff(self, lane: Lane) -> Diff:
        """If the patch is too large to be sent, the result has only the files."""

        async def ask() -> Diff:
            try:
                return await self.client.diff_lane(lane.name, binary=False)
            except CotalError as error:
                if error.code != Code.TOO_LARGE:
                    raise
                return await self.client.diff_lane(lane.name, stat=True)

        key = f"diff {lane.name} {lane.commit} {lane.landed}"
        return await self._shared(key, ask, _KEEP_DIFF_S)

    async def hosts(self) -> list[HostReport]:
        async def ask_each() -> list[HostReport]:
            found = await self.client.hosts(timeout_s=TIMEOUT_S)
            return await asyncio.gather(*map(self._report_of, found.hosts))

        return await self._shared("hosts", ask_each)

    async def _report_of(self, host: Host) -> HostReport:
        status = None
        if host.state is HostState.LIVE:
            with contextlib.suppress(CotalError):
                status = await self.client.call(
                    commands.STATUS, Empty(), timeout_s=TIMEOUT_S, instance=host.instance_id
                )
        return HostReport(host, status)

    async def _shared(
        self, key: str, ask: Callable[[], Coroutine[Any, Any, _Answer]], keep_s: float = _KEEP_S
    ) -> _Answer:
        """Return a recent answer, or the one that is on its way, or else ask."""
        began = time.monotonic()
        self._kept = {name: kept for name, kept in self._kept.items() if kept.until > began}
        if key not in self._kept:
            kept = self._kept[key] = _Kept(asyncio.create_task(ask(), name=f"reading {key}"))

            def note_its_end(task: asyncio.Task[Any]) -> None:
                now = time.monotonic()
                pause_s = min((now - began) * _PAUSE_FACTOR, _MAX_PAUSE_S)
                has_failed = task.cancelled() or task.exception() is not None
                kept.until = now + (_KEEP_S if has_failed else max(keep_s, pause_s))

            kept.task.add_done_callback(note_its_end)
        answer: _Answer = await asyncio.shield(self._kept[key].task)
        return answer
