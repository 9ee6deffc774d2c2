"""Taking the calls of `redeem`. Managers of earlier releases do not listen, so they get none.

The broker lets an invitation publish only under its credential's public key, so the subject says
who calls. The whole subject is checked, for the reason that `service/agent_endpoints.py` gives.
"""

import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial

import anyio
from anyio.abc import TaskGroup
from nats.aio.msg import Msg

from cotal import commands, subjects
from cotal.models.hosts import RedeemInput, SealedKeys
from cotal_manager.bus import Unreachable
from cotal_manager.concurrency import start_task
from cotal_manager.feature import Core
from cotal_manager.service.responder import Endpoint

MAX_CALLS = 8
"""The most calls that one invitation may have in progress. Further ones are dropped."""


class RedeemListener:
    def __init__(
        self, core: Core, redeem: Callable[[str, RedeemInput], Awaitable[SealedKeys]]
    ) -> None:
        self.store_is_open = anyio.Event()
        self._space = core.identity.space
        self._responder = core.agents_responder
        self._redeem = redeem
        self._calls: Counter[str] = Counter()
        self._listening = False

    async def run(self) -> None:
        await self.store_is_open.wait()
        async with anyio.create_task_group() as tasks:
            self._listening = True
            try:
                await self._subscribe_on_each_connection(partial(self._accept, tasks))
            finally:
                self._listening = False  # The subscription outlives the tasks by a moment.

    async def _subscribe_on_each_connection(self, accept: Callable[[Msg], Awaitable[None]]) -> None:
        link, connection = self._responder.link, None
        while True:
            connection = await link.next_connection(after=connection)
            with contextlib.suppress(Unreachable), connection.within(link.timeout_s) as nats:
                # All managers are in one group, so that just one of them answers.
                await nats.subscribe(self._subject("*"), queue="managers", cb=accept)

    def _subject(self, actor: str) -> str:
        return subjects.invited_commands(self._space, actor, commands.REDEEM.name)

    async def _accept(self, tasks: TaskGroup, message: Msg) -> None:
        actor = message.subject.rpartition(".")[0].rpartition(".")[2]
        is_call = message.subject == self._subject(actor)
        to_own_inbox = message.reply.startswith(f"{subjects.inbox(actor)}.")
        if is_call and to_own_inbox and self._calls[actor] < MAX_CALLS and self._listening:
            self._calls[actor] += 1
            start_task(tasks, "answer an invited host", self._serve, actor, message)

    async def _serve(self, actor: str, message: Msg) -> None:
        try:
            endpoint = Endpoint(commands.REDEEM, partial(self._redeem, actor))
            await self._responder.serve(endpoint, message, "an invited host")
        finally:
            self._calls[actor] -= 1
            if not self._calls[actor]:
                del self._calls[actor]
