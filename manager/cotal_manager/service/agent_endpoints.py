"""The commands that agents call as themselves.

The broker lets an agent publish only under its own alias and uid, so the subject says who calls.
The server is not bound by that: it sends JetStream's answers and deliveries to any subject that an
agent with a stream asks for. A delivery keeps the subject that it was stored under. An answer has
no inbox to reply to, and is empty or has a key that no request has. So neither is taken for a call,
except that an empty `ready` or `progress` counts, since agents have always been able to send those.
"""

import contextlib
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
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
"""The most `ready` and `progress` reports that one agent may have in progress."""
MAX_COMMANDS = 64
"""The most other calls, some of which wait, that one agent may have in progress."""

_REPORTS: tuple[Command[Any, Any], ...] = (commands.READY, commands.PROGRESS)

AgentHandler = Callable[[Any, Slot], Awaitable[Any]]
"""A handler gets the request and the caller's slot, with the `restarts` of the calling process."""


@dataclass
class AgentEndpoints:
    responder: Responder
    tasks: TaskGroup
    handlers: Mapping[Command[Any, Any], AgentHandler]
    keeper: KeeperLink
    slots: Table[Slot]

    def __post_init__(self) -> None:
        self._by_name = {command.name: (command, act) for command, act in self.handlers.items()}
        self._calls: Counter[tuple[str, int]] = Counter()

    async def run(self) -> None:
        me, link = self.responder.identity, self.responder.link
        connection = None
        while True:
            connection = await link.next_connection(after=connection)
            with contextlib.suppress(Unreachable), connection.within(link.timeout_s) as nats:
                # The group gives each call to one of two connections that overlap in a renewal.
                every = subjects.agent_commands(me.space, "*", "*", "*")
                await nats.subscribe(every, queue=me.instance, cb=self._accept)

    async def _accept(self, message: Msg) -> None:
        if self.responder.replies.take_request_for_part(message):
            return
        if (called := _called(message, self.responder.identity.space)) is None:
            return
        alias, uid, name = called
        seat = self.keeper.known.get(alias)
        if seat is None or seat.uid != uid or self.tasks.cancel_scope.cancel_called:
            return  # If it runs on another host, that one answers.
        if not message.reply.startswith(f"{subjects.INBOX_ROOT}."):
            if not message.data and name in self._by_name:
                return  # It may be the server's answer to another agent's acknowledgement.
            message.reply = ""
        limit = MAX_COMMANDS if name in self._by_name else MAX_CALLS
        budget = uid, limit
        if (endpoint := self._endpoint(name, seat, _restarts(message, seat))) is None:
            known = ", ".join([*(c.name for c in _REPORTS), *self._by_name])
            unknown = CotalError(Code.NOT_FOUND, "no such command", f"call one of {known}")
            await self.responder.reply_error(message, unknown)
        elif self._calls[budget] >= limit:
            busy = CotalError(Code.REFUSED, f"{limit} calls are in progress", "call less often")
            await self.responder.reply_error(message, busy)
        else:
            self._calls[budget] += 1
            start_task(self.tasks, f"answer {alias}", self._serve, endpoint, message, alias, budget)

    async def _serve(
        self, endpoint: Endpoint[Any, Any], message: Msg, alias: str, budget: tuple[str, int]
    ) -> None:
        try:
            await self.responder.serve(endpoint, message, f"agent {alias}")
        finally:
            self._calls[budget] -= 1
            if not self._calls[budget]:
                del self._calls[budget]

    def _endpoint(self, name: str, seat: Seat, restarts: int) -> Endpoint[Any, Any] | None:
        if name in self._by_name:
            command, act = self._by_name[name]
            return Endpoint(command, partial(self._handle, act, seat, restarts))
        for report in _REPORTS:
            if report.name == name:
                return Endpoint(report, partial(self._report, seat, restarts), writes_rows=False)
        return None

    async def _report(self, seat: Seat, restarts: int, request: ProgressInput | Empty) -> Empty:
        fields: dict[str, Any] = {"alias": seat.alias, "uid": seat.uid, "restarts": restarts}
        if isinstance(request, ProgressInput):
            fields |= {"progress": request.text, "age_s": request.age_ms / 1000}
        await self.keeper.ask("report", 0, "health", **fields)
        return Empty()

    async def _handle(self, act: AgentHandler, seat: Seat, restarts: int, request: Any) -> Any:
        alias, uid = seat.alias, seat.uid
        slot = (await self.slots.read(alias)).row
        # An agent that is being retired may still clear up after itself.
        if not isinstance(slot, Slot) or slot.lifecycle_uid != uid or slot.phase is Phase.RETIRED:
            what = f"this lifecycle of {alias} no longer holds that name"
            raise CotalError(Code.REFUSED, what, f"see `cotal inspect {alias}`")
        if restarts < seat.restarts and not slot.launch.resumes:
            what = f"this process of {alias} has been replaced"
            raise CotalError(Code.REFUSED, what, "pass COTAL_RESTARTS on as the keeper has set it")
        return await act(request, slot.model_copy(update={"restarts": restarts}))


def _called(message: Msg, space: str) -> list[str] | None:
    """Return the alias, the uid and the command's name, if the whole subject is a call's."""
    words = message.subject.split(".")[-3:]
    is_call = len(words) == 3 and message.subject == subjects.agent_commands(space, *words)
    return words if is_call else None


def _restarts(message: Msg, seat: Seat) -> int:
    """Return the restart count of the process that sent the request.

    It may be below the seat's: a request can wait at the broker while its process is replaced.
    """
    stated = (message.headers or {}).get(subjects.RESTARTS_HEADER, "")
    return int(stated) if re.fullmatch("[0-9]{1,9}", stated) else seat.restarts
