"""The commands that agents call as themselves.

The broker lets an agent publish only under its own alias and uid, so the subject says who calls.
"""

import contextlib
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from anyio.abc import TaskGroup
from nats.aio.msg import Msg

from cotal import commands, subjects
from cotal.commands import Command
from cotal.errors import Code, CotalError
from cotal.models.agents import Phase
from cotal.models.messages import Empty, ProgressInput
from cotal_keeper.protocol import Seat
from cotal_manager.bus import Unreachable
from cotal_manager.concurrency import start_task
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.seats.link import KeeperLink
from cotal_manager.service.responder import Endpoint, Responder
from cotal_manager.store.table import Table

MAX_CALLS = 8
"""Reports in progress for one agent."""
MAX_COMMANDS = 64
"""Its other calls, some of which wait."""

_REPORTS: tuple[Command[Any, Any], ...] = (commands.READY, commands.PROGRESS)

AgentHandler = Callable[[Any, Slot], Awaitable[Any]]
"""It gets the caller's slot, with the `restarts` of the process that calls."""


class AgentEndpoints:
    def __init__(
        self,
        responder: Responder,
        tasks: TaskGroup,
        handlers: Mapping[Command[Any, Any], AgentHandler],
        keeper: KeeperLink,
        slots: Table[Slot],
    ) -> None:
        self._me = responder.identity
        self._link = responder.link
        self._keeper = keeper
        self._slots = slots
        self._tasks = tasks
        self._responder = responder
        self._handlers = {command.name: (command, act) for command, act in handlers.items()}
        self._calls: Counter[tuple[str, int]] = Counter()

    async def run(self) -> None:
        connection = None
        while True:
            connection = await self._link.next_connection(after=connection)
            with contextlib.suppress(Unreachable), connection.within(self._link.timeout_s) as nats:
                # The group gives each call to one of two connections that overlap in a renewal.
                every = subjects.agent_commands(self._me.space, "*", "*", "*")
                await nats.subscribe(every, queue=self._me.instance, cb=self._accept)

    async def _accept(self, message: Msg) -> None:
        if self._responder.replies.take_request_for_part(message):
            return
        *_, alias, uid, name = message.subject.split(".")
        seat = self._keeper.known.get(alias)
        if seat is None or seat.uid != uid or self._tasks.cancel_scope.cancel_called:
            return  # If it runs on another host, that one answers.
        if not message.reply.startswith(f"{subjects.INBOX_ROOT}."):
            message.reply = ""
        budget = uid, MAX_COMMANDS if name in self._handlers else MAX_CALLS
        if (endpoint := self._endpoint(name, seat, _restarts(message, seat))) is None:
            known = ", ".join([*(c.name for c in _REPORTS), *self._handlers])
            unknown = CotalError(Code.NOT_FOUND, "no such command", f"call one of {known}")
            await self._responder.reply_error(message, unknown)
        elif self._calls[budget] >= budget[1]:
            busy = CotalError(Code.REFUSED, f"{budget[1]} calls are in progress", "call less often")
            await self._responder.reply_error(message, busy)
        else:
            self._calls[budget] += 1
            start_task(
                self._tasks, f"answer {alias}", self._serve, endpoint, message, alias, budget
            )

    async def _serve(
        self, endpoint: Endpoint[Any, Any], message: Msg, alias: str, budget: tuple[str, int]
    ) -> None:
        try:
            await self._responder.serve(endpoint, message, f"agent {alias}")
        finally:
            self._calls[budget] -= 1
            if not self._calls[budget]:
                del self._calls[budget]

    def _endpoint(self, name: str, seat: Seat, restarts: int) -> Endpoint[Any, Any] | None:
        if name in self._handlers:
            command, act = self._handlers[name]
            return Endpoint(command, partial(self._as_itself, act, seat, restarts))
        for report in _REPORTS:
            if report.name == name:
                return Endpoint(report, partial(self._report, seat, restarts), writes_rows=False)
        return None

    async def _report(self, seat: Seat, restarts: int, request: ProgressInput | Empty) -> Empty:
        fields: dict[str, Any] = {"alias": seat.alias, "uid": seat.uid, "restarts": restarts}
        if isinstance(request, ProgressInput):
            fields |= {"progress": request.text, "age_s": request.age_ms / 1000}
        await self._keeper.ask("report", 0, "health", **fields)
        return Empty()

    async def _as_itself(self, act: AgentHandler, seat: Seat, restarts: int, request: Any) -> Any:
        alias, uid = seat.alias, seat.uid
        slot = (await self._slots.read(alias)).row
        # One that is being retired may still clear up after itself.
        if not isinstance(slot, Slot) or slot.lifecycle_uid != uid or slot.phase is Phase.RETIRED:
            what = f"this lifecycle of {alias} no longer has its slot"
            raise CotalError(Code.REFUSED, what, f"see `cotal inspect {alias}`")
        if restarts < seat.restarts and not slot.launch.resumes:
            what = f"this process of {alias} has been replaced"
            raise CotalError(Code.REFUSED, what, "pass COTAL_RESTARTS on as the keeper has set it")
        return await act(request, slot.model_copy(update={"restarts": restarts}))


def _restarts(message: Msg, seat: Seat) -> int:
    """A request can wait at the broker while its process dies, and the next one starts."""
    stated = (message.headers or {}).get(subjects.RESTARTS_HEADER, "")
    return int(stated) if re.fullmatch("[0-9]{1,9}", stated) else seat.restarts
