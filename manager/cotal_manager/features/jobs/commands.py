"""The commands about runs. An agent can call them too, but sees only its own runs."""

import math
from dataclasses import dataclass

import anyio
from anyio.lowlevel import checkpoint
from pydantic import ValidationError

from cotal import commands
from cotal.errors import Code, CotalError
from cotal.models import jobs
from cotal.models.base import invalid_input
from cotal.models.launch import Launch
from cotal.models.messages import LogChunk, LogsInput
from cotal.text import is_run_id
from cotal_manager.concurrency import side_by_side
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.features.jobs import rights, views
from cotal_manager.features.jobs.controller import JobController
from cotal_manager.features.jobs.rows import NO_QUEUE, QUEUES, RUNS, QueueRow, RunRow
from cotal_manager.features.jobs.snapshot import read_run
from cotal_manager.lifecycle.ids import new_id
from cotal_manager.lifecycle.rows import Slot, Unreadable
from cotal_manager.lifecycle.start_errors import cannot_start
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes
from cotal_manager.service.requester import asked

_LONG_POLL_S = 10.0
_FIRST_LOOK_S = 0.01
_SLOWEST_LOOK_S = 0.25
_TIME_TO_EXPLAIN_S = 0.25
_MAX_OUTPUT_CHARACTERS = 2 * 1024 * 1024


@dataclass
class JobCommands:
    reconciler: Reconciler
    controller: JobController
    queries: AgentQueries

    def __post_init__(self) -> None:
        self._ports = self.reconciler.ports
        self._runs = self._ports.store.table(RUNS)
        self._changes = Changes(self.reconciler)

    async def submit(self, request: jobs.RunInput, agent: Slot | None = None) -> jobs.Run:
        now = self._ports.now()
        row = RunRow(
            id=new_id("run", now),
            queue=request.queue or NO_QUEUE,
            key=request.key,
            head=request.head,
            launch=request.launch if agent is None else rights.confine(request, agent),
            deadline_ms=request.deadline_ms,
            asked=asked.get(),
            agent=agent.alias if agent else None,
            submitted_at=now,
            results=[None] * request.shards,
        )
        await self._changes.wait(self._ports.lease.wait_until_held)
        await self._check_startable(row)
        return views.run(row, await self.controller.submit(row), {}, now)

    async def _check_startable(self, row: RunRow) -> None:
        """Refuse a run that cannot start. A full host is no reason: it may have room later."""
        await self.controller.check_room(row)
        try:
            Launch.model_validate(dict(row.spec_of(len(row.results) - 1).launch))
        except ValidationError as error:
            raise invalid_input(error) from None
        await self._changes.wait(self._ports.seats.wait_until_adopted)
        placer = self.reconciler.scheduler.placer
        offers = await placer.offers(row.launch, [], for_job=True)
        reasons = {i: offer.objection for i, offer in offers.items() if offer.objection}
        if len(reasons) == len(offers):
            alone = self._ports.directory.hosts.alone
            why = reasons[self._ports.instance] if alone else placer.explain(reasons)
            raise cannot_start("the job", why)

    async def shards_of(self, name: str) -> list[str]:
        """Return the names of a run's shards, or none if the name is no run's."""
        run = (await self._runs.read(name)).row if is_run_id(name) else None
        return run.names if isinstance(run, RunRow) else []

    async def _visible_run(self, run: str, agent: Slot | None) -> RunRow:
        row, _ = await read_run(self.reconciler, run)
        if row is None or not _may_see(agent, row):
            whose = f" of {agent.alias}" if agent else ""
            remedy = "see `cotal runs`; a finished one is kept for the `retention` setting"
            raise CotalError(Code.NOT_FOUND, f"there is no run {run}{whose}", remedy)
        return row

    async def _view(self, row: RunRow) -> jobs.Run:
        """Read the run afresh, after its queue, since a ticket goes only after its results."""
        queue = await self.controller.queues.read(row.queue)
        ticket = queue.ticket_of(row.id) if queue else None
        row = await self._visible_run(row.id, None)
        names = row.names
        placed = (names[n] for n in (ticket.holding if ticket else ()) if not row.results[n])
        found = await side_by_side(placed, self._ports.store.slots.read)
        slots = {name: slot for name, (slot, _) in found.items() if isinstance(slot, Slot)}
        return views.run(row, queue, slots, self._ports.now())

    async def follow(self, request: jobs.FollowInput, agent: Slot | None = None) -> jobs.Followed:
        row = await self._visible_run(request.run, agent)
        if any(position.index >= len(row.results) for position in request.output):
            what = f"{row.id} has {len(row.results)} shards"
            raise CotalError(Code.INVALID_INPUT, what, "they are counted from 0")
        return await self._await_news(row, request.output, _LONG_POLL_S * request.wait)

    async def _await_news(
        self, row: RunRow, positions: list[jobs.Place], wait_s: float
    ) -> jobs.Followed:
        deadline = anyio.current_effective_deadline() - _TIME_TO_EXPLAIN_S
        until = min(anyio.current_time() + wait_s, deadline)
        pause_s = _FIRST_LOOK_S
        # The manager that should have advanced the run may have died.
        self.controller.trigger(row.queue, row.id)
        while True:
            with self.controller.watching(row.id) as changed:
                run = await self._view(row)
                output = await self._output(run, positions)
                if output or run.state is jobs.Stage.FINISHED or anyio.current_time() >= until:
                    return jobs.Followed(run=run, output=output)
                with anyio.move_on_at(min(anyio.current_time() + pause_s, until)):
                    await self._changes.wait(changed.wait)
            pause_s = min(pause_s * 1.5, _SLOWEST_LOOK_S)

    async def _output(self, run: jobs.Run, positions: list[jobs.Place]) -> list[jobs.Output]:
        """Return the shards' new output. `run` was read first, so a finished shard's is whole."""
        found, size = [], 0
        for position in positions:
            shard, index = run.shards[position.index], position.index
            over = shard.state is jobs.Stage.FINISHED
            try:
                chunk = await self._read_log(shard, position.cursor)
            except CotalError as error:
                if over:
                    why = f"the rest of the output of {shard.name} is out of reach: {error}"
                    found.append(jobs.Output(index=index, problem=why))
                continue
            if chunk.base64 or over:
                cursor = None if over and not chunk.remaining_bytes else chunk.cursor
                lost = f"some output of {shard.name} was rotated away before it could be read"
                problem = lost if chunk.skipped else None
                news = jobs.Output(index=index, base64=chunk.base64, cursor=cursor, problem=problem)
                found.append(news)
            size += len(chunk.base64)
            if size > _MAX_OUTPUT_CHARACTERS:
                break
        return found

    async def _read_log(self, shard: jobs.Shard, cursor: str) -> LogChunk:
        request = LogsInput(name=shard.name, cursor=cursor)
        if shard.host == self._ports.host:
            return await self.queries.logs(request)
        entry = self._ports.directory.registry.last.hosts.get(shard.host or "")
        if entry is None:
            return LogChunk(base64="", cursor=cursor, remaining_bytes=0)
        return await self.reconciler.peers.call(entry.instance, commands.LOGS, request)

    async def cancel(self, request: jobs.RunName, agent: Slot | None = None) -> jobs.Run:
        found, revision = await self._runs.read(request.run)
        if isinstance(found, Unreadable) and agent is None:
            await self._runs.delete(request.run, revision)
            await self.cancel_all([request.run])
            what = f"the row of {request.run} was unreadable, so it has been discarded"
            raise CotalError(Code.FAILED, what, "nothing: its shards are ended, with no result")
        row = await self._visible_run(request.run, agent)
        await self._record_cancellation(row.queue, [row.id])
        run = (await self._await_news(row, [], math.inf)).run
        if run.state is not jobs.Stage.FINISHED:
            raise await self._stuck(row, run)
        return run

    async def _record_cancellation(self, queue: str, runs: list[str] | None) -> None:
        await self._changes.wait(self._ports.lease.wait_until_held)
        await self.controller.cancel(queue, runs, asked.get())

    async def _stuck(self, row: RunRow, run: jobs.Run) -> CotalError:
        name = next((s.name for s in run.shards if s.state is not jobs.Stage.FINISHED), run.id)
        why = self.controller.problem(row.queue, row.id)
        if failure := self.reconciler.failure(name):
            why = failure.last_error
        what = f"timed out waiting for the end of {name}" + (f": {why}" if why else "")
        remedy = f"the cancellation is recorded; see `cotal inspect {name}`"
        return CotalError(Code.TIMEOUT, what, remedy)

    async def cancel_all(self, runs: list[str] | None = None) -> None:
        """Cancel these runs, or all, in every queue. Return once that is recorded."""
        for name, queue in (await self._ports.store.table(QUEUES).scan()).items():
            if isinstance(queue, QueueRow) and queue.tickets:
                await self._record_cancellation(name, runs)

    async def runs(self, request: jobs.RunsInput, agent: Slot | None = None) -> jobs.Runs:
        queues = await self._ports.store.table(QUEUES).scan()
        stored = await self._runs.scan_bytes()
        rows: list[RunRow] = []
        for run in sorted(filter(is_run_id, stored), reverse=True):
            row = self._runs.decode(run, stored[run])
            if isinstance(row, RunRow) and request.queue in (None, row.queue):
                rows += [row] if _may_see(agent, row) else []
            if len(rows) > request.limit:
                break
            await checkpoint()  # A run has up to 256 shards, and other tasks must not wait.
        live = (await self._ports.store.listing()).observe({}, None)
        slots = {seen.alias: seen.slot for seen in live if isinstance(seen.slot, Slot)}
        now = self._ports.now()
        readable = {name: queue for name, queue in queues.items() if isinstance(queue, QueueRow)}
        shown = []
        for row in rows[: request.limit]:
            shown.append(views.run(row, readable.get(row.queue), slots, now))
            await checkpoint()
        return jobs.Runs(runs=shown[::-1], more=len(rows) > request.limit)


def _may_see(agent: Slot | None, run: RunRow) -> bool:
    """An agent sees its alias's runs, even after a restart, while it may still use their queue."""
    return agent is None or (run.agent == agent.alias and run.queue in (agent.launch.queues or ()))
