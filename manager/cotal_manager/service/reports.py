"""The commands that agents call as themselves: `ready` and `progress`.

The broker lets an agent publish only under its own alias and uid, so the subject says who calls.
"""

import contextlib
import json
from collections import Counter
from functools import partial

from anyio.abc import TaskGroup
from nats.aio.msg import Msg
from nats.micro.request import ERROR_HEADER

from cotal import commands, subjects
from cotal.errors import Code, CotalError
from cotal.home import Identity
from cotal_manager.bus import Link, Unreachable
from cotal_manager.seats.link import KeeperLink
from cotal_manager.service import wire

MAX_CALLS = 8
"""In progress for one agent."""


class Reports:
    def __init__(self, me: Identity, link: Link, keeper: KeeperLink, tasks: TaskGroup) -> None:
        self._me = me
        self._link = link
        self._keeper = keeper
        self._tasks = tasks
        self._calls: Counter[str] = Counter()

    async def run(self) -> None:
        connection = None
        while True:
            connection = await self._link.next_connection(after=connection)
            with contextlib.suppress(Unreachable), connection.within(self._link.timeout_s) as nats:
                # The group gives each call to one of two connections that overlap in a renewal.
                every = subjects.agent_commands(self._me.space, "*", "*", "*")
                await nats.subscribe(every, queue=self._me.instance, cb=self._accept)

    async def _accept(self, message: Msg) -> None:
        *_, alias, uid, name = message.subject.split(".")
        seat = self._keeper.known.get(alias)
        if seat is None or seat.uid != uid or self._tasks.cancel_scope.cancel_called:
            return  # If it runs on another host, that one answers.
        if self._calls[uid] >= MAX_CALLS:
            busy = CotalError(Code.REFUSED, f"{MAX_CALLS} calls are in progress", "call less often")
            await self._reply(message, busy)
            return
        self._calls[uid] += 1
        self._tasks.start_soon(self._serve, message, alias, uid, name)

    async def _serve(self, message: Msg, alias: str, uid: str, name: str) -> None:
        report, failure = (
            partial(self._keeper.ask, "report", 0, "health", alias=alias, uid=uid),
            None,
        )
        try:
            if name == commands.PROGRESS.name:
                request = wire.decode(commands.PROGRESS, message.data)
                await report(progress=request.text, age_s=request.age_ms / 1000)
            elif name == commands.READY.name:
                wire.decode(commands.READY, message.data)
                await report()
            else:
                raise CotalError(Code.NOT_FOUND, "no such command", "call `ready` or `progress`")
        except CotalError as error:
            failure = error
        finally:
            self._calls[uid] -= 1
            if not self._calls[uid]:
                del self._calls[uid]
        await self._reply(message, failure)

    async def _reply(self, message: Msg, failure: CotalError | None) -> None:
        if not message.reply.startswith(f"{subjects.INBOX_ROOT}."):
            return
        body = json.dumps(failure.document() if failure else {}).encode()
        headers = {ERROR_HEADER: str(failure.code)} if failure else None
        with contextlib.suppress(Unreachable):
            connection = await self._link.connection()
            with connection.within(self._link.timeout_s) as nats:
                await nats.publish(message.reply, body, headers=headers)
