"""`cotal logs`. It reads through the manager, or from this host's files while none answers."""

import contextlib
import os
import sys
import time
from collections.abc import AsyncIterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any

from cotal import commands, log_lines, waiting
from cotal.errors import CotalError, ExitCode, is_about_a_silent_host
from cotal.models.messages import LogChunk, LogsInput
from cotal.text import MAX_DURATION_S
from cotal_cli import offline
from cotal_cli.agent_names import AgentNames
from cotal_cli.commands.agents import log_text
from cotal_cli.display.output import OutputPrinter, print_lines
from cotal_cli.invocation import Invocation, duration, option, warn

if TYPE_CHECKING:
    from concurrent.futures import Executor

_ASK_AGAIN_S = 5.0
_LOCAL_WAIT_S = 1.0

_Source = AsyncIterator[LogChunk | None]


class _LogReader:
    """Reads logs through the manager, and falls back on this host's files.

    After a fallback, the manager is tried again every few seconds. `partial` is set once the output
    may be incomplete.
    """

    def __init__(self, cli: Invocation, *, warns_of_untimed: bool) -> None:
        self._cli = cli
        self._warns_of_untimed = warns_of_untimed
        self._untimed: set[str] = set()
        self._ask_manager_at = 0.0
        self._manager_error: CotalError | None = None
        self._unreachable: set[str] = set()
        self._warned_offline = False
        self._is_closed = False
        self.partial = False

    def close(self) -> None:
        """Note that the command ends. It closes its connection under any read that still waits."""
        self._is_closed = True

    @cached_property
    def _threads(self) -> "Executor":
        """Each log needs a thread to wait in, or its lines would come late and out of order."""
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(log_lines.MAX_NAMES)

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

    async def read(self, request: LogsInput) -> LogChunk:
        chunk = await self._read(request)
        is_timed = chunk.times and all(mark.at_ms is not None for mark in chunk.times)
        is_news = chunk.base64 and not is_timed and request.name not in self._untimed
        if self._warns_of_untimed and is_news:
            self._untimed.add(request.name)
            warn(f"{request.name}: some output has no recorded time, and may be older than --since")
        return chunk

    async def _read(self, request: LogsInput) -> LogChunk:
        if time.monotonic() >= self._ask_manager_at:
            try:
                # The manager holds a waiting request, so --timeout does not apply to that one.
                timeout_s = commands.DEFAULT_TIMEOUT_S if request.wait else self._cli.timeout_s
                call = partial(self._cli.client.call, commands.LOGS, timeout_s=timeout_s)
                return await log_lines.ask(call, request)
            except CotalError as error:
                if self._is_closed:
                    raise waiting.interruption() from None
                if self._cli.remote or not offline.manager_is_silent(error):
                    raise
                if is_about_a_silent_host(error):
                    raise  # The agent is on another host, so any file here is out of date.
                self._manager_error, self._ask_manager_at = error, time.monotonic() + _ASK_AGAIN_S
        return await self._read_files(request)

    async def _read_files(self, request: LogsInput) -> LogChunk:
        from cotal_keeper import logs as log_files

        if self._manager_error is not None and not self._is_local(request):
            raise self._manager_error
        if not self._warned_offline:
            warn(f"{self._manager_error}; reading this host's log files")
            self._warned_offline = self.partial = True
        if request.wait:
            import asyncio

            loop = asyncio.get_running_loop()
            await loop.run_in_executor(self._threads, self._await_output, request)
        path = self._cli.home.agent_log(request.name)
        found = log_files.read(path, request.cursor, request.lines, **request.reading())
        return LogChunk.of(*found)

    def _is_local(self, request: LogsInput) -> bool:
        from cotal_keeper import logs as log_files

        files = log_files.generations(self._cli.home.agent_log(request.name))
        if any(map(os.path.exists, files)):
            return True
        return any(agent.name == request.name for agent in offline.agents(self._cli) or ())

    def _await_output(self, request: LogsInput) -> None:
        from cotal_keeper import client
        from cotal_keeper import logs as log_files

        cursor = request.cursor and log_files.plain(request.cursor)
        question = {"alias": request.name, "cursor": cursor, "wait_s": _LOCAL_WAIT_S}
        try:
            client.ask(self._cli.home, 2 * _LOCAL_WAIT_S, op="await-output", **question)
        except offline.keeper_errors():
            time.sleep(_LOCAL_WAIT_S)

    async def read_or_skip(self, request: LogsInput) -> LogChunk | None:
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


async def logs(
    cli: Invocation,
    names: AgentNames,
    follow: Annotated[bool, option("--follow -f", "Keep printing new output.")] = False,
    lines: Annotated[
        int | None,
        option("--lines -n N", "How many lines of each agent.  [default: 100, or all in --since]"),
    ] = None,
    timestamps: Annotated[
        bool, option("--timestamps -t", "Put the time at which it was written before each line.")
    ] = False,
    since: Annotated[
        str | None, option("--since DURATION", "Show only this far back, such as 10m or 2h.")
    ] = None,
    text: Annotated[
        bool, option("--text", "Turn a full-screen program's output into text, even in a pipe.")
    ] = False,
) -> ExitCode:
    """Print the last lines of agents' output.

    With --timestamps or --since, the lines of several agents are merged by time.

    Example:
      cotal logs web worker --since 10m --timestamps --follow
    """
    since_ms = None if since is None else round(duration("--since", since, MAX_DURATION_S) * 1e3)
    timed = timestamps or since is not None
    request_for = partial(log_lines.first_request, lines=lines, since_ms=since_ms, timed=timed)
    request_for(names[0])  # This refuses bad input before any request.
    if follow or timestamps:
        await waiting.event_loop()  # Those need it anyway, and now it costs no second connection.
    reader = _LogReader(cli, warns_of_untimed=since is not None)
    agents = await reader.resolve(names)
    log_lines.check_count(agents)
    cli.check_follow(follow)
    read = reader.read_or_skip if len(agents) > 1 and reader.manager_answered else reader.read
    as_text = text or (sys.stdout.isatty() and not cli.as_json)
    sources: dict[str, _Source] = {}
    for first in map(request_for, agents):
        if as_text:
            source = await log_text.chunks(read, reader.read_or_skip, first, lines, follow=follow)
        else:
            source = log_lines.chunks(reader.read_or_skip, first, await read(first), follow=follow)
        sources[first.name] = source
    width = max(map(len, agents), default=0)
    labels = {name: f"{name:{width}} | " if len(agents) > 1 else "" for name in agents}
    with contextlib.closing(reader):
        if cli.as_json:
            document = await _document(sources, timed=timed)
            cli.show({"complete": not reader.partial} | document, lambda: None)
        elif timestamps or (timed and len(agents) > 1):
            async with contextlib.aclosing(log_lines.merged(sources, follow=follow)) as batches:
                async for batch in batches:
                    print_lines(batch, labels, sys.stdout, timestamps=timestamps)
        elif follow:
            await _follow_logs(sources, labels)
        else:
            for name in agents:
                await _print_log(sources[name], labels[name])
    return ExitCode.PARTIAL if reader.partial else ExitCode.DONE


async def _print_log(source: _Source, label: str) -> None:
    printer = OutputPrinter(label, sys.stdout)
    async for chunk in source:
        if chunk is not None:
            printer.write(chunk.data())
    printer.finish()


async def _follow_logs(sources: dict[str, _Source], labels: dict[str, str]) -> None:
    import asyncio

    await asyncio.gather(*(_follow_log(sources[name], labels[name]) for name in sources))


async def _follow_log(source: _Source, label: str) -> None:
    import asyncio

    printer, idle = OutputPrinter(label, sys.stdout), None
    async for chunk in source:
        if chunk is not None:
            printer.write(chunk.data())
            if idle is not None:
                idle.cancel()
            loop = asyncio.get_running_loop()
            idle = loop.call_later(log_lines.UNFINISHED_LINE_S, printer.finish)
    printer.finish()


async def _document(sources: dict[str, _Source], *, timed: bool) -> dict[str, Any]:
    texts = {name: bytearray() for name in sources}

    async def keeping_text(name: str) -> _Source:
        async for chunk in sources[name]:
            texts[name] += chunk.data() if chunk else b""
            yield chunk

    kept, document = {name: keeping_text(name) for name in sources}, {}
    if timed:
        batches = log_lines.merged(kept, follow=False)
        document["lines"] = [line.document() async for batch in batches for line in batch]
    else:
        for source in kept.values():
            async for _ in source:
                pass
    logs = [{"name": name, "text": text.decode(errors="replace")} for name, text in texts.items()]
    return {"logs": logs} | document
