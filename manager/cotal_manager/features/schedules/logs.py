"""A schedule's log, which is the logs of its kept runs, one after the other, from any host.

A cursor must keep the form `identity:offset`, which clients check. So the number of the run goes
into the offset's upper digits, which no log file is large enough to use.
"""

from dataclasses import dataclass, field

import anyio

from cotal import commands
from cotal.errors import Code, CotalError
from cotal.models.messages import LogChunk, LogsInput
from cotal_keeper.logs import CHUNK_BYTES
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.features.jobs.rows import shard_name
from cotal_manager.features.schedules.rows import SCHEDULES, RunNote, ScheduleRow
from cotal_manager.hosts.peers import PeerSilent
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes
from cotal_manager.service.forwarding import host_of_agent

_BEGINNING = "0:0"
_OFFSETS = 10**9
_NUMBERS = 10**6
_WAIT_S = 10.0
_LOOK_EVERY_S = 0.25


@dataclass
class _Joined:
    """Chunks of consecutive runs, as one."""

    cursor: str
    data: bytes = b""
    remaining_bytes: int = 0
    skipped: bool = False
    times: list[tuple[int, int | None]] = field(default_factory=list)

    def add(self, run: RunNote, chunk: LogChunk) -> None:
        data = chunk.data()
        if self.remaining_bytes or len(self.data) >= CHUNK_BYTES:
            self.remaining_bytes += len(data) + chunk.remaining_bytes
            return
        if data and run.outcome and not chunk.remaining_bytes and not data.endswith(b"\n"):
            data += b"\n"  # The next run's output begins on a line of its own.
        self.times += [(len(self.data) + mark.offset, mark.at_ms) for mark in chunk.times or ()]
        self.data += data
        self.remaining_bytes = chunk.remaining_bytes
        self.skipped |= bool(chunk.skipped)
        identity, offset = chunk.cursor.split(":")
        self.cursor = f"{identity}:{run.number % _NUMBERS * _OFFSETS + int(offset)}"


@dataclass
class ScheduleLogs:
    reconciler: Reconciler
    queries: AgentQueries

    async def read(self, request: LogsInput) -> LogChunk | None:
        """Return the next chunk, or None if the name is no schedule's."""
        ports = self.reconciler.ports
        if request.name in ports.seats.known or not ports.lease.held:
            return None  # An agent's log must be readable without the store.
        until = anyio.current_time() + _WAIT_S * request.wait
        while True:
            row = (await ports.store.table(SCHEDULES).read(request.name)).row
            if not isinstance(row, ScheduleRow):
                return None
            found = await self._read_runs(row.runs, request)
            if found.data or anyio.current_time() >= until:
                return LogChunk.of(
                    found.data, found.cursor, found.remaining_bytes, found.skipped, found.times
                )
            request = request.model_copy(update={"cursor": found.cursor})
            await Changes(self.reconciler).sleep(_LOOK_EVERY_S)

    async def _read_runs(self, runs: list[RunNote], request: LogsInput) -> _Joined:
        joined = _Joined(request.cursor or _BEGINNING)
        if not runs:
            return joined
        if request.cursor is None:
            number, first = await self._find_tail(runs, request)
        else:
            number, cursor = _split(request.cursor, runs[-1].number)
            first = request.model_copy(update={"cursor": cursor})
        whole = request.model_copy(update={"cursor": _BEGINNING})
        for run in runs:
            if run.number >= number:
                joined.add(run, await self._read_run(run, first if run.number == number else whole))
        return joined

    async def _find_tail(self, runs: list[RunNote], request: LogsInput) -> tuple[int, LogsInput]:
        """Return the run in which the last lines begin, and the request for its part of them."""
        for run in reversed(runs[1:]):
            chunk = await self._read_run(run, request)
            lines = chunk.data().count(b"\n")
            while chunk.remaining_bytes and lines < request.lines:
                rest = LogsInput(name=request.name, cursor=chunk.cursor)
                chunk = await self._read_run(run, rest)
                lines += chunk.data().count(b"\n")
            lines += chunk.data()[-1:] not in (b"", b"\n")
            if lines >= request.lines:
                return run.number, request
            request = request.model_copy(update={"lines": request.lines - lines})
        return runs[0].number, request

    async def _read_run(self, run: RunNote, request: LogsInput) -> LogChunk:
        request = request.model_copy(update={"name": shard_name(run.id, 0), "wait": False})
        nothing = LogChunk(base64="", cursor=request.cursor or _BEGINNING, remaining_bytes=0)
        try:
            if host := await host_of_agent(self.reconciler, request):
                return await self.reconciler.peers.call(host, commands.LOGS, request)
            return await self.queries.logs(request)
        except PeerSilent:
            if run.outcome is None:
                raise
            return nothing.model_copy(update={"skipped": True})  # It must not hide later runs.
        except CotalError as error:
            if error.code != Code.NOT_FOUND:
                raise
            return nothing


def _split(cursor: str, newest: int) -> tuple[int, str]:
    """Return the number of the cursor's run, and the cursor within that run's log."""
    identity, position = cursor.split(":")
    if cursor == _BEGINNING:
        return 0, cursor
    wrapped, offset = divmod(int(position), _OFFSETS)
    return newest - (newest - wrapped) % _NUMBERS, f"{identity}:{offset}"
