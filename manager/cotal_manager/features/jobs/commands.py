"""The commands about runs. An agent calls the same ones, about its own."""

import math

import anyio
from anyio.lowlevel import checkpoint
from pydantic import ValidationError

from cotal import commands
from cotal.errors import Code, CotalError
from cotal.models import jobs as j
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
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes, cannot_start
from cotal_manager.service.requester import asked

_HOLD_S = 10.0
_FIRST_LOOK_S = 0.01
_SLOWEST_LOOK_S = 0.25
_TIME_TO_EXPLAIN_S = 0.25
_MAX_OUTPUT_CHARACTERS = 2 * 1024 * 1024


class JobCommands:
    def __init__(
        self, reconciler: Reconciler, controller: JobController, queries: AgentQueries
    ) -> None:
        self._reconciler = reconciler
        self._ports = reconciler.ports
        self._runs = reconciler.ports.store.table(RUNS)
        self._changes = Changes(reconciler)
        self._controller = controller
        self._queues = controller.queues
        self._queries = queries

    async def submit(self, request: j.RunInput, agent: Slot | None = None) -> j.Run:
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
        await self._check(row)
        return views.run(row, await self._controller.enrol(row), {}, now)

    async def _check(self, row: RunRow) -> None:
        """Before anything is written. A host that is full now may have room by its turn."""
        await self._controller.check_room(row)
        try:
            Launch.model_validate(dict(row.spec_of(len(row.results) - 1).launch))
        except ValidationError as error:
            raise invalid_input(error) from None
        await self._changes.wait(self._ports.seats.wait_until_adopted)
        placer = self._reconciler.scheduler.placer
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

    async def _row(self, run: str, agent: Slot | None) -> RunRow:
        row, _ = await read_run(self._reconciler, run)
        if row is None or not _may_see(agent, row):
            whose = f" of {agent.alias}" if agent else ""
            remedy = "see `cotal runs`; a finished one is kept for the `retention` setting"
            raise CotalError(Code.NOT_FOUND, f"there is no run {run}{whose}", remedy)
        return row

    async def _view(self, row: RunRow) -> j.Run:
        """Afresh. The queue comes first, since a ticket goes only after its results have come."""
        queue = await self._queues.read(row.queue)
        ticket = queue.ticket_of(row.id) if queue else None
        row = await self._row(row.id, None)
        names = row.names
        placed = (names[n] for n in (ticket.holding if ticket else ()) if not row.results[n])
        found = await side_by_side(placed, self._ports.store.slots.read)
        slots = {name: slot for name, (slot, _) in found.items() if isinstance(slot, Slot)}
        return views.run(row, queue, slots, self._ports.now())

    async def follow(self, request: j.FollowInput, agent: Slot | None = None) -> j.Followed:
        row = await self._row(request.run, agent)
        if any(place.index >= len(row.results) for place in request.output):
            what = f"{row.id} has {len(row.results)} shards"
            raise CotalError(Code.INVALID_INPUT, what, "they are counted from 0")
        return await self._await(row, request.output, _HOLD_S * request.wait)

    async def _await(self, row: RunRow, places: list[j.Place], hold_s: float) -> j.Followed:
        until = min(
            anyio.current_time() + hold_s, anyio.current_effective_deadline() - _TIME_TO_EXPLAIN_S
        )
        pause_s = _FIRST_LOOK_S
        # In case the manager that should have gone on with it has died.
        self._controller.trigger(row.queue, row.id)
        while True:
            with self._controller.watching(row.id) as changed:
                run = await self._view(row)
                output = await self._output(run, places)
                if output or run.state is j.Stage.FINISHED or anyio.current_time() >= until:
                    return j.Followed(run=run, output=output)
                with anyio.move_on_at(min(anyio.current_time() + pause_s, until)):
                    await self._changes.wait(changed.wait)
            pause_s = min(pause_s * 1.5, _SLOWEST_LOOK_S)

    async def _output(self, run: j.Run, places: list[j.Place]) -> list[j.Output]:
        """Of those that have news. `run` was read first, so a finished shard's is whole."""
        found, size = [], 0
        for place in places:
            shard, index = run.shards[place.index], place.index
            over = shard.state is j.Stage.FINISHED
            try:
                chunk = await self._read_log(shard, place.cursor)
            except CotalError as error:
                if over:
                    why = f"the rest of the output of {shard.name} is out of reach: {error}"
                    found.append(j.Output(index=index, problem=why))
                continue
            if chunk.base64 or over:
                cursor = None if over and not chunk.remaining_bytes else chunk.cursor
                lost = f"some output of {shard.name} was rotated away before it could be read"
                problem = lost if chunk.skipped else None
                found.append(
                    j.Output(index=index, base64=chunk.base64, cursor=cursor, problem=problem)
                )
            if (size := size + len(chunk.base64)) > _MAX_OUTPUT_CHARACTERS:
                break
        return found

    async def _read_log(self, shard: j.Shard, cursor: str) -> LogChunk:
        request = LogsInput(name=shard.name, cursor=cursor)
        if shard.host == self._ports.host:
            return await self._queries.logs(request)
        entry = self._ports.directory.registry.last.hosts.get(shard.host or "")
        if entry is None:
            return LogChunk(base64="", cursor=cursor, remaining_bytes=0)
        return await self._reconciler.peers.call(entry.instance, commands.LOGS, request)

    async def cancel(self, request: j.RunName, agent: Slot | None = None) -> j.Run:
        found, revision = await self._runs.read(request.run)
        if isinstance(found, Unreadable) and agent is None:
            await self._runs.delete(request.run, revision)
            await self.cancel_all([request.run])
            what = f"the row of {request.run} was unreadable, so it has been discarded"
            raise CotalError(Code.FAILED, what, "nothing: its shards are ended, with no result")
        row = await self._row(request.run, agent)
        await self._end(row.queue, [row.id])
        run = (await self._await(row, [], math.inf)).run
        if run.state is not j.Stage.FINISHED:
            raise await self._stuck(row, run)
        return run

    async def _end(self, queue: str, runs: list[str] | None) -> None:
        await self._changes.wait(self._ports.lease.wait_until_held)
        await self._controller.cancel(queue, runs, asked.get())

    async def _stuck(self, row: RunRow, run: j.Run) -> CotalError:
        name = next((s.name for s in run.shards if s.state is not j.Stage.FINISHED), run.id)
        why = self._controller.problem(row.queue, row.id)
        if failure := self._reconciler.failure(name):
            why = failure.last_error
        return CotalError(
            Code.TIMEOUT,
            f"timed out waiting for the end of {name}" + (f": {why}" if why else ""),
            f"the cancellation is recorded; see `cotal inspect {name}`",
        )

    async def cancel_all(self, runs: list[str] | None = None) -> None:
        """Returns once that is recorded."""
        for name, queue in (await self._ports.store.table(QUEUES).scan()).items():
            if isinstance(queue, QueueRow) and queue.tickets:
                await self._end(name, runs)

    async def runs(self, request: j.RunsInput, agent: Slot | None = None) -> j.Runs:
        store, rows = self._ports.store, list[RunRow]()
        queues, stored = await store.table(QUEUES).scan(), await self._runs.scan_bytes()
        for run in sorted(filter(is_run_id, stored), reverse=True):
            row = self._runs.decode(run, stored[run])
            if isinstance(row, RunRow) and request.queue in (None, row.queue):
                rows += [row] if _may_see(agent, row) else []
            if len(rows) > request.limit:
                break
            await checkpoint()  # A run has up to 256 shards, and the pulses must go on.
        live = (await store.listing()).observe({}, None)
        slots, now = {s.alias: s.slot for s in live if isinstance(s.slot, Slot)}, self._ports.now()
        readable = {name: queue for name, queue in queues.items() if isinstance(queue, QueueRow)}
        shown = []
        for row in rows[: request.limit]:
            shown.append(views.run(row, readable.get(row.queue), slots, now))
            await checkpoint()
        return j.Runs(runs=shown[::-1], more=len(rows) > request.limit)


def _may_see(agent: Slot | None, run: RunRow) -> bool:
    """By alias, so that a restart keeps its runs; but not past the loss of their queue."""
    return agent is None or (run.agent == agent.alias and run.queue in (agent.launch.queues or ()))
