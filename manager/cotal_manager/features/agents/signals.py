"""`signal`, which the agent's own host answers."""

import secrets

from cotal.errors import Code, CotalError
from cotal.models.agents import Agent, Phase
from cotal.models.messages import SignalInput
from cotal_keeper.protocol import Refusal
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.lifecycle import intents
from cotal_manager.seats.link import KeeperLink, KeeperRefused, outdated
from cotal_manager.service.changes import Changes
from cotal_manager.service.requester import asked


class SignalCommand:
    def __init__(self, queries: AgentQueries, keeper: KeeperLink) -> None:
        self._queries = queries
        self._keeper = keeper
        self._changes = Changes(queries.reconciler)

    async def signal(self, request: SignalInput) -> Agent:
        alias = request.name
        seen = (await self._changes.read(alias)).seen
        intents.check_lifecycle(seen, request.lifecycle)
        slot, _ = intents.existing(seen, even_if_removed=True)
        if slot is None or slot.phase is Phase.RETIRED:
            raise _not_running(alias)
        if slot.foreign_freeze is not None:
            what = f"{alias} is held, and a signal could end it"
            raise CotalError(Code.REFUSED, what, f"run `cotal release {alias}` first")
        if self._keeper.lacks("services"):
            raise outdated(Code.REFUSED, "signals")
        requester = asked.get()
        try:
            await self._keeper.ask(
                "signal",
                alias=alias,
                uid=slot.lifecycle_uid,
                signal=request.signal,
                signal_id=secrets.token_hex(8),
                requester=requester and requester.requester,
            )
        except KeeperRefused as error:
            if error.refusal == Refusal.NOT_RUNNING:
                raise _not_running(alias) from None
            raise
        return self._queries.view(seen)


def _not_running(alias: str) -> CotalError:
    return CotalError(Code.REFUSED, f"no process of {alias} runs", f"see `cotal inspect {alias}`")
