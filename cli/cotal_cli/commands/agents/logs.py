"""`cotal logs`. It reads through the manager, or from this host's files while none answers."""

import asyncio
import base64
import os
import sys
import time
from collections.abc import AsyncIterator
from typing import Annotated

from cotal import commands
from cotal.errors import Code, CotalError, ExitCode, is_about_a_silent_host
from cotal.models.messages import LogsInput
from cotal_cli import offline
from cotal_cli.agent_names import AgentNames
from cotal_cli.display.output import OutputPrinter
from cotal_cli.invocation import Invocation, option, warn
from cotal_keeper import client
from cotal_keeper import logs as log_files

MAX_NAMES = 256

_ASK_AGAIN_S = 5.0
_LOCAL_WAIT_S = 1.0
_UNFINISHED_LINE_S = 1.0


class _LogReader:
    """Reads logs through the manager, and falls back on this host's files.

    After a fallback, the manager is tried again every few seconds. `partial` is set once the output
    may be incomplete.
    """

    def __init__(self, cli: Invocation) -> None:
        self._cli = cli
        self._ask_manager_at = 0.0
        self._manager_error: CotalError | None = None
        self._unreachable: set[str] = set()
        self._warned_offline = False
        self.partial = False

    @property
    def manager_answered(self) -> bool:
        return self._manager_error is None

    async def resolve(self, names: list[str]) -> list[str]:
        try:
            return await self._cli.resolve(names)
        except CotalError as error:
            if self._cli.remote or not offline.manager_is_silent(error):
                raise
            self._manager_error = error
            self._ask_manager_at = time.monotonic() + _ASK_AGAIN_S
        home, found = self._cli.home, []
        for name in names:
            numbers = (
                path.stem.removeprefix(f"{name}-") for path in home.logs.glob(f"{name}-*.log")
            )
            replicas = [f"{name}-{n}" for n in sorted(int(n) for n in numbers if n.isdecimal())]
            found += replicas if replicas and not home.agent_log(name).exists() else [name]
        return list(dict.fromkeys(found))

    async def read(self, request: LogsInput) -> log_files.Chunk:
        if time.monotonic() >= self._ask_manager_at:
            try:
                # The manager holds a waiting request, so --timeout does not apply to that one.
                timeout_s = commands.DEFAULT_TIMEOUT_S if request.wait else self._cli.timeout_s
                chunk = await self._cli.client.call(commands.LOGS, request, timeout_s=timeout_s)
                data = base64.b64decode(chunk.base64)
                return log_files.Chunk(data, chunk.cursor, chunk.remaining_bytes)
            except CotalError as error:
                if self._cli.remote or not offline.manager_is_silent(error):
                    raise
                if is_about_a_silent_host(error):
                    raise  # The agent is on another host, so any file here is out of date.
                self._manager_error, self._ask_manager_at = error, time.monotonic() + _ASK_AGAIN_S
        if self._manager_error is not None and not self._is_local(request):
            raise self._manager_error
        if not self._warned_offline:
            warn(f"{self._manager_error}; reading this host's log files")
            self._warned_offline = self.partial = True
        if request.wait:
            await asyncio.to_thread(self._await_output, request)
        return log_files.read(self._cli.home.agent_log(request.name), request.cursor, request.lines)

    def _is_local(self, request: LogsInput) -> bool:
        files = log_files.generations(self._cli.home.agent_log(request.name))
        if any(map(os.path.exists, files)):
            return True
        return any(agent.name == request.name for agent in offline.agents(self._cli) or ())

    def _await_output(self, request: LogsInput) -> None:
        cursor = request.cursor and log_files.plain(request.cursor)
        question = {"alias": request.name, "cursor": cursor, "wait_s": _LOCAL_WAIT_S}
        try:
            client.ask(self._cli.home, 2 * _LOCAL_WAIT_S, op="await-output", **question)
        except offline.KEEPER_ERRORS:
            time.sleep(_LOCAL_WAIT_S)

    async def read_or_skip(self, request: LogsInput) -> log_files.Chunk | None:
        """Read a chunk, or return None if the agent is unreachable, so that the others go on.

        The user is warned once for each outage.
        """
        try:
            chunk = await self.read(request)
        except CotalError as error:
            if not offline.manager_is_silent(error):
                raise
            if request.name not in self._unreachable:
                warn(f"{request.name}: {error.message}")
            self._unreachable.add(request.name)
            self.partial = True
            return None
        self._unreachable.discard(request.name)
        return chunk

    async def stream(
        self, request: LogsInput, chunk: log_files.Chunk | None, *, follow: bool
    ) -> AsyncIterator[bytes]:
        """Yield `chunk`, the answer to `request`, and then the rest of the log.

        Unless `follow` is set, it stops once it has the bytes that the log held at that answer.
        """
        left = len(chunk.data) + chunk.remaining_bytes if chunk else 0
        while True:
            if chunk is not None:
                yield chunk.data
                left -= len(chunk.data)
                caught_up = follow and not chunk.remaining_bytes
                request = LogsInput(name=request.name, cursor=chunk.cursor, wait=caught_up)
            if not follow and (chunk is None or left <= 0 or not chunk.remaining_bytes):
                return
            if chunk is None:
                await asyncio.sleep(_LOCAL_WAIT_S)
            chunk = await self.read_or_skip(request)


async def logs(
    cli: Invocation,
    names: AgentNames,
    follow: Annotated[bool, option("--follow -f", "Keep printing new output.")] = False,
    lines: Annotated[int, option("--lines -n N", "How many lines to print for each agent.")] = 100,
) -> ExitCode:
    """Print the last lines of agents' output.

    Example:
      cotal logs web worker -n 20 --follow
    """
    LogsInput(name=names[0], lines=lines)  # This refuses bad input before any request.
    reader = _LogReader(cli)
    requests = [LogsInput(name=name, lines=lines) for name in await reader.resolve(names)]
    if len(requests) > MAX_NAMES:
        raise CotalError(Code.TOO_LARGE, f"the limit is {MAX_NAMES} names", "name fewer agents")
    cli.check_follow(follow)
    read = reader.read_or_skip if len(requests) > 1 and reader.manager_answered else reader.read
    streams = {r.name: reader.stream(r, await read(r), follow=follow) for r in requests}
    width = max(map(len, streams), default=0)

    async def print_log(name: str) -> None:
        printer = OutputPrinter(f"{name:{width}} | " if len(streams) > 1 else "", sys.stdout)
        idle = None
        async for data in streams[name]:
            printer.write(data)
            # A prompt has no line end, so an unfinished line is printed after a pause.
            if idle is not None:
                idle.cancel()
            idle = asyncio.get_running_loop().call_later(_UNFINISHED_LINE_S, printer.finish)
        printer.finish()

    if cli.as_json:
        found = []
        for name, stream in streams.items():
            text = b"".join([data async for data in stream]).decode(errors="replace")
            found.append({"name": name, "text": text})
        cli.show({"complete": not reader.partial, "logs": found}, lambda: None)
    elif follow:
        await asyncio.gather(*map(print_log, streams))
    else:
        for name in streams:
            await print_log(name)
    return ExitCode.PARTIAL if reader.partial else ExitCode.DONE
