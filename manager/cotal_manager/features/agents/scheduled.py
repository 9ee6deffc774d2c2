"""The everyday commands, each followed by what a feature adds to it for a schedule."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from cotal.models import messages
from cotal.models.agents import Agent
from cotal_manager.feature import Feature
from cotal_manager.service.changes import Changes

Request = TypeVar("Request")
Shown = TypeVar("Shown", bound=Agent)
Selection = TypeVar("Selection", bound=messages.Selection)
Start = Callable[[Selection], Awaitable[messages.Agents]]
ReadLog = Callable[[messages.LogsInput], Awaitable[messages.LogChunk]]


async def described(features: Sequence[Feature], agents: list[Shown]) -> list[Shown]:
    """Add what only the features know, such as a schedule's last run."""
    for feature in features:
        if feature.describe is not None:
            agents = await feature.describe(agents)
    return agents


@dataclass(frozen=True)
class WithSchedules:
    features: Sequence[Feature]
    changes: Changes

    def one(
        self, handle: Callable[[Request], Awaitable[Shown]]
    ) -> Callable[[Request], Awaitable[Shown]]:
        async def handle_and_describe(request: Request) -> Shown:
            return (await described(self.features, [await handle(request)]))[0]

        return handle_and_describe

    def logs(self, handle: ReadLog) -> ReadLog:
        async def read_any_log(request: messages.LogsInput) -> messages.LogChunk:
            for feature in self.features:
                if feature.read_log is not None and (chunk := await feature.read_log(request)):
                    return chunk
            return await handle(request)

        return read_any_log

    def starting(self, handle: Start[Selection], *, restarts: bool) -> Start[Selection]:
        """Only a schedule that is asked for by name may run now, so `--all` runs none."""

        async def after_start(name: str) -> None:
            for feature in self.features:
                if feature.after_start is not None:
                    await feature.after_start(name, restarts)

        async def handle_and_run(request: Selection) -> messages.Agents:
            started = await handle(request)
            if not request.all:
                await self.changes.each((a.name for a in started.agents if a.schedule), after_start)
            agents = await described(self.features, started.agents)
            return started.model_copy(update={"agents": agents})

        return handle_and_run
