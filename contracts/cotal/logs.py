"""The client's methods for agents' logs."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial

from cotal import commands, log_lines
from cotal.caller import Caller
from cotal.commands import DEFAULT_TIMEOUT_S
from cotal.log_lines import LogLine
from cotal.models.base import invalid_input
from cotal.models.library import ValidationError
from cotal.models.messages import LogChunk, LogsInput


class Logs(Caller):
    async def logs(
        self,
        name: str,
        lines: int | None = None,
        *,
        since_ms: int | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> str:
        """Return the last lines of an agent's log as it wrote them, with escape sequences.

        By default those are 100 lines, or with `since_ms` all that may be newer than that age.
        """
        request = _first_request(name, lines, since_ms, timed=False)
        chunks = await self._log_chunks(request, timeout_s, follow=False)
        return b"".join([chunk.data() async for chunk in chunks if chunk]).decode(errors="replace")

    async def log_lines(
        self,
        *names: str,
        lines: int | None = None,
        since_ms: int | None = None,
        follow: bool = False,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> AsyncIterator[LogLine]:
        """Yield the lines that `logs` would return for each agent, with times, merged by time.

        A replica set's name stands for its replicas. With `follow`, it yields new lines for ever.
        """
        agents = (await self._send(commands.RESOLVE, timeout_s, names=names)).names
        log_lines.check_count(agents)
        sources = {}
        for name in agents:
            request = _first_request(name, lines, since_ms, timed=True)
            sources[name] = await self._log_chunks(request, timeout_s, follow=follow)
        async with contextlib.aclosing(log_lines.merged(sources, follow=follow)) as batches:
            async for batch in batches:
                for line in batch:
                    yield line

    async def _log_chunks(
        self, first: LogsInput, timeout_s: float, *, follow: bool
    ) -> AsyncIterator[LogChunk | None]:
        async def read(request: LogsInput) -> LogChunk:
            # The manager holds a waiting request, so the caller's time-out does not apply to it.
            patience_s = DEFAULT_TIMEOUT_S if request.wait else timeout_s
            call = partial(self.call, commands.LOGS, timeout_s=patience_s)
            return await log_lines.ask(call, request)

        return log_lines.chunks(read, first, await read(first), follow=follow)


def _first_request(name: str, lines: int | None, since_ms: int | None, *, timed: bool) -> LogsInput:
    try:
        return log_lines.first_request(name, lines, since_ms, timed=timed)
    except ValidationError as error:
        raise invalid_input(error) from None
