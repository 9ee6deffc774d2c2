"""What an agent asks, and whether that is still what a page showed."""

from datetime import datetime
from typing import NamedTuple

from cotal.client import Client
from cotal.models.agents import Activity, ActivityState, Agent, Condition, ConditionKind

_LINES = 8
"""A prompt such as `Remove it?` says little, and is the same each time, without the lines above."""


class Question(NamedTuple):
    kind: str
    text: str | None
    since: datetime
    id: str | None
    """Only a question that the agent has reported has this. Others are seen on its screen."""

    @property
    def tie(self) -> str:
        """A button sends this back, to say which question its page showed."""
        return self.id or self.text or ""

    @property
    def identity(self) -> str:
        """This is like `tie`, but it stays the same while an answer is being typed."""
        return self.id or f"{self.since} {self.tie.rpartition(chr(10))[0]}"

    def is_being_answered(self, shown: str) -> bool:
        """True if it differs from the `tie` that was shown by no more than a half-typed answer."""
        above, _, last = self.tie.rpartition("\n")
        shown_above, _, shown_last = shown.rpartition("\n")
        has_same_start = last.startswith(shown_last) or shown_last.startswith(last)
        return bool(shown) and above == shown_above and has_same_start


def source(agent: Agent) -> Activity | Condition | None:
    """Return the report or the screen pattern which says that the agent waits for a person."""
    if agent.activity is not None and agent.activity.state is ActivityState.BLOCKED:
        return agent.activity
    return next((c for c in agent.conditions or () if c.kind is not ConditionKind.STALLED), None)


async def open_for(client: Client, agent: Agent) -> Question | None:
    found = source(agent)
    if found is None:
        return None
    if isinstance(found, Activity):
        kind = f"blocked ({found.kind})" if found.kind else "blocked"
        return Question(kind, found.detail, found.since, found.id)
    lines = [line for line in (await client.screen(agent.name)).lines if line][-_LINES:]
    matched = [] if any(found.detail in line for line in lines) else [found.detail, "…"]
    return Question(found.kind, "\n".join([*matched, *lines]), found.since, None)
