"""`prompt`, which the agent's own host answers. The client repeats it until it has an outcome."""

from dataclasses import dataclass

from cotal.models.activity import ENDED
from cotal.models.prompts import Prompted, PromptInput, Receipt, Stage
from cotal_manager.features.activity.waiter import ActivityWaiter
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.features.prompts.delivery import Prompter
from cotal_manager.service.changes import Changes, leaving_time_to_answer

_UNSENT_WAIT_MS = 1000
"""What keeps a prompt waiting, such as a draft or a missing process, may end with no event."""


@dataclass(frozen=True)
class PromptCommand:
    prompter: Prompter
    queries: AgentQueries
    waiter: ActivityWaiter
    changes: Changes

    async def prompt(self, request: PromptInput) -> Prompted:
        """Type before the wait, so that nothing is typed long after the caller has given up."""
        name = request.name
        with self.waiter.watching(name, lambda seat: True) as change:
            receipt = await self._step(request)
            agent = await self.queries.agent(name)
            activity_id = agent.activity and agent.activity.id
            is_news = (receipt.stage, activity_id) != (request.seen, request.seen_activity)
            if not is_news and agent.state not in ENDED:
                most_ms = _UNSENT_WAIT_MS if receipt.stage is Stage.WAITING else request.wait_ms
                with leaving_time_to_answer(min(request.wait_ms, most_ms) / 1000):
                    await self.changes.wait(change.wait)
        if receipt.stage is not Stage.WAITING:
            # The agent is read first, so a question that it shows belongs to this stage or earlier.
            agent = await self.queries.agent(name)
            receipt = await self.prompter.receipt(name, request.id)
        return Prompted(**dict(receipt), agent=agent)

    async def _step(self, request: PromptInput) -> Receipt:
        name, text, lifecycle = request.name, request.text, request.lifecycle
        if text is None or lifecycle is None:
            return await self.prompter.receipt(name, request.id)
        return await self.prompter.deliver(
            name, request.id, text, lifecycle=lifecycle, gives_up=True
        )
