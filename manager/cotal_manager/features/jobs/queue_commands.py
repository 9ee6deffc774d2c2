"""The commands about queues."""

from functools import partial

from cotal.errors import Code, CotalError
from cotal.models import jobs
from cotal.models.agents import State
from cotal.models.messages import Empty, Name
from cotal_manager.features.agents import views as agent_views
from cotal_manager.features.jobs import queue_rules, views
from cotal_manager.features.jobs.controller import JobController
from cotal_manager.features.jobs.queue_table import no_such_queue
from cotal_manager.features.jobs.rows import QUEUES, QueueRow, is_named, shard_name
from cotal_manager.hosts.peers import PeerSilent
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes

MAX_QUEUES = 256


class QueueCommands:
    def __init__(self, reconciler: Reconciler, controller: JobController) -> None:
        self._reconciler = reconciler
        self._ports = reconciler.ports
        self._table = reconciler.ports.store.table(QUEUES)
        self._controller = controller

    async def set(self, request: jobs.QueueInput) -> jobs.Queue:
        await Changes(self._reconciler).wait(self._ports.lease.wait_until_held)
        if len({*filter(is_named, await self._table.scan_bytes()), request.name}) > MAX_QUEUES:
            what = f"the limit is {MAX_QUEUES} queues"
            raise CotalError(Code.REFUSED, what, "remove some with `cotal queue rm`")
        bounds = request.model_dump(by_alias=False, exclude={"name"})
        row = await self._controller.queues.change(
            request.name, lambda old: queue_rules.admit(old.model_copy(update=bounds)), QueueRow()
        )
        return views.queue(request.name, row)

    async def list(self, _: Empty) -> jobs.Queues:
        rows = sorted((await self._table.scan()).items())
        named = ((n, row) for n, row in rows if is_named(n) and isinstance(row, QueueRow))
        return jobs.Queues(queues=[views.queue(name, row) for name, row in named])

    async def show(self, request: Name) -> jobs.QueueDetail:
        if (row := await self._controller.queues.read(request.name)) is None:
            raise no_such_queue(request.name)
        seen = {s.alias: s for s in (await self._reconciler.reader.everything(stopped=True)).seen}
        return jobs.QueueDetail(
            **dict(views.queue(request.name, row)),
            places=[
                self._holder(request.name, ticket.run, index, seen)
                for ticket in row.tickets
                for index in ticket.holding
            ],
            line=[jobs.Waiter(run=ticket.run, shards=ticket.waiting) for ticket in row.line],
        )

    def _holder(
        self, queue: str, run: str, index: int, seen: dict[str, Observation]
    ) -> jobs.Holder:
        """Describe the shard that holds a place, and what keeps it from moving on."""
        name = shard_name(run, index)
        holder = partial(jobs.Holder, run=run, index=index, name=name)
        found, failure = seen.get(name), self._reconciler.failure(name)
        if found is None:
            blocker = self._controller.problem(queue, run)
            remedy = blocker and f"it is tried again by itself, or run `cotal cancel {run}`"
            return holder(state=State.STARTING, blocker=blocker, remedy=remedy)
        agent = agent_views.detail(found, failure, self._ports.instance, self._ports.now(), None)
        blocker, remedy = agent.blocker, agent.remedy
        away = isinstance(found.slot, Slot) and found.slot.instance != self._ports.instance
        if agent.state is State.UNKNOWN and away:
            remedy = PeerSilent(agent.host or "").remedy
        elif agent.state is State.STARTING and (waiting := self._reconciler.waiting(name)):
            blocker, remedy = waiting, f"make room on a host, or run `cotal cancel {run}`"
        elif isinstance(found.slot, Slot) and not found.slot.taken and failure is None:
            blocker = self._controller.problem(queue, run) or "its place is about to be freed"
            remedy = "run `cotal reconcile` if this lasts"
        return holder(state=agent.state, host=agent.host, blocker=blocker, remedy=remedy)

    async def remove(self, request: Name) -> Empty:
        name = request.name
        row, revision = await self._table.read(name)
        if row is None:
            raise no_such_queue(name)
        if not (isinstance(row, QueueRow) and row.tickets):
            await self._table.delete(name, revision)
            if (await self._table.read(name)).row is None:
                return Empty()
        remedy = f"wait, or cancel those that `cotal queue show {name}` lists"
        raise CotalError(Code.REFUSED, f"the queue {name} has unfinished runs", remedy)
