"""The commands about tasks. `agent` is the caller's slot, unless an operator calls."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import chain, islice

import anyio
from anyio.lowlevel import checkpoint

from cotal.errors import Code, CotalError
from cotal.models import tasks
from cotal_manager.features.tasks import offers, reviews, rules, views
from cotal_manager.features.tasks.controller import TaskController
from cotal_manager.features.tasks.index import Backlog
from cotal_manager.features.tasks.notices import Notices
from cotal_manager.features.tasks.rows import CLOSED, Claim, TaskRow
from cotal_manager.features.tasks.rules import Claimant
from cotal_manager.features.tasks.verdicts import VerdictController
from cotal_manager.features.tasks.writer import Choice, TaskWriter, no_such_task
from cotal_manager.lifecycle.ids import new_id
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes, leaving_time_to_answer
from cotal_manager.service.requester import asked

MAX_TASKS = 50_000

_LONG_POLL_S = 10.0
_LOOK_EVERY_S = 0.25
_RECONSIDER_S = 1.0
"""A waiting claim looks again this often, since a lease or a deferral ends with no write."""
_MAX_NAMED = 10
_VIEWS_PER_TURN = 500
"""A long listing must not hold up the event loop, which also renews the host lease."""


@dataclass
class TaskCommands:
    reconciler: Reconciler
    writer: TaskWriter
    controller: TaskController
    verdicts: VerdictController
    notices: Notices

    def __post_init__(self) -> None:
        self._ports = self.reconciler.ports
        self._changes = Changes(self.reconciler)

    async def add(self, request: tasks.AddInput, agent: Slot | None = None) -> tasks.Task:
        if agent is not None:
            _caller(agent)  # Refuses a job.
        backlog = await self.writer.index.read()
        if missing := [name for name in request.after if name not in backlog.tasks]:
            raise no_such_task(missing[0])
        if len(backlog.tasks) >= MAX_TASKS:
            remedy = "finish or cancel some, and lower the `task_retention` setting"
            raise CotalError(Code.REFUSED, f"the store holds {MAX_TASKS} tasks", remedy)
        now = self._ports.now()
        who = asked.get()
        by = who.requester if who else None
        task = TaskRow(id=new_id("task", now), requester=by, created_at=now, **dict(request))
        await self._changes.wait(self._ports.lease.wait_until_held)
        await self.writer.create(task)
        return views.summary(task, now)

    async def list_tasks(self, request: tasks.ListInput, agent: Slot | None = None) -> tasks.Tasks:
        backlog, now = await self.writer.index.read(), self._ports.now()
        group = request.group
        names = sorted(backlog.tasks) if request.all else backlog.unfinished
        rows = (backlog.tasks[name] for name in names)
        found = list(islice((row for row in rows if group in (None, row.group)), request.limit + 1))
        coordinator = None
        if group is not None:
            live = await self._live_agents()
            claims = [row.claim for row in rules.held_now(backlog, now) if row.group == group]
            holders = [each.alias for each in live if any(map(each.made, claims))]
            coordinator = rules.coordinator(group, holders)
        shown = []
        for count, row in enumerate(found[: request.limit], 1):
            shown.append(views.summary(row, now))
            if count % _VIEWS_PER_TURN == 0:
                await checkpoint()
        return tasks.Tasks(tasks=shown, more=len(found) > request.limit, coordinator=coordinator)

    async def _live_agents(self) -> list[Claimant]:
        reading = await self.reconciler.reader.everything()
        return list(filter(None, map(Claimant.if_live, reading.seen)))

    async def show(self, request: tasks.TaskName, agent: Slot | None = None) -> tasks.TaskDetail:
        task = await self.writer.read(request.task)
        backlog, now = await self.writer.index.read(), self._ports.now()
        obstacles = list(rules.obstacles(task, backlog, now))
        held = rules.held_now(backlog, now)
        live = await self._live_agents()
        against = {each.alias: [*rules.objections(task, held, each)] for each in live}
        eligible = [] if obstacles else [alias for alias, why in against.items() if not why]
        if rules.state_of(task, now) is tasks.State.OPEN:
            if agent is not None:
                obstacles += rules.objections(task, held, _caller(agent))
            elif all(against.values()):
                obstacles += _summary(against)
        takers = [each for each in live if each.takes_tasks and each.alias in eligible]
        paused = offers.paused(backlog) if takers else {}
        unprompted = [a.alias for a in takers if a.uid in paused or not offers.is_due(task, a)]
        return tasks.TaskDetail(
            **dict(views.assignment(task, backlog, now)),
            result=task.result,
            obstacles=obstacles,
            eligible=eligible,
            unprompted=unprompted or None,
        )

    async def mark(self, request: tasks.MarkInput, agent: Slot | None = None) -> tasks.Task:
        return await self._change(rules.mark, _caller(agent) if agent else None, request)

    async def renew(self, request: tasks.RenewInput, agent: Slot) -> tasks.Task:
        return await self._change(rules.renew, _caller(agent), request)

    async def release(self, request: tasks.HeldInput, agent: Slot) -> tasks.Task:
        return await self._change(rules.release, _caller(agent), request)

    async def finish(self, request: tasks.FinishInput, agent: Slot) -> tasks.Task:
        ids = partial(new_id, "task", self._ports.now())
        return await self._change(partial(rules.finish, new_id=ids), _caller(agent), request)

    async def review(self, request: tasks.ReviewInput, agent: Slot | None = None) -> tasks.Task:
        named = await self.writer.read(request.task)
        request = request.model_copy(update={"task": reviews.review_meant_by(named)})
        backlog = await self.writer.index.read()
        judge = partial(reviews.judge, work=backlog.tasks.get(named.review_of or named.id))
        return await self._change(judge, _caller(agent) if agent else None, request)

    async def _change(
        self, rule: Callable[..., TaskRow | None], caller: Claimant | None, request: tasks.TaskName
    ) -> tasks.Task:
        await self._changes.wait(self._ports.lease.wait_until_held)
        began = self._ports.now()
        task = await self.writer.change(
            request.task, lambda row: rule(row, caller, request, self._ports.now())
        )
        is_newly_done = task.state is tasks.State.DONE and (task.closed_at or began) >= began
        if caller is not None and is_newly_done:
            await self.notices.mail.note_finished_task(caller.alias)
        await self.controller.create_successors(task)
        if task.unsettled:
            await self.verdicts.settle(task)
        return views.summary(task, self._ports.now())

    async def claim(self, request: tasks.ClaimInput, agent: Slot) -> tasks.Claimed:
        caller = _caller(agent)
        if agent.cause is not None:
            raise CotalError(Code.REFUSED, f"{caller.alias} is being retired", "claim nothing more")

        def hand_over(row: TaskRow) -> TaskRow | None:
            return rules.hand_over(row, caller, request, self._ports.now())

        while task := await self._take(caller, partial(self._choose, request, caller)):
            if hand_over(task) is not None:
                task = await self.writer.change(task.id, hand_over)
            # Another call of the same process may have been given it first.
            claim = task.claim
            if claim and caller.made(claim) and (request.task or claim.request == request.request):
                backlog = await self.writer.index.read() if task.predecessors else Backlog()
                return tasks.Claimed(task=views.assignment(task, backlog, self._ports.now()))
        if request.wait:
            # This only waits. The caller asks again, so nothing is claimed for one that has gone.
            with leaving_time_to_answer(_LONG_POLL_S):
                await self._changes.wait(partial(self._await_choice, request, caller))
        return tasks.Claimed()

    def _choose(
        self, request: tasks.ClaimInput, caller: Claimant, backlog: Backlog, now: datetime
    ) -> tuple[TaskRow, Claim | None] | None:
        held = rules.held_now(backlog, now)
        own = [(task, task.claim) for task in held if task.claim and caller.made(task.claim)]
        for task, claim in own:
            if task.id == request.task or (request.request and claim.request == request.request):
                return task, None
        for task, claim in own if request.task is None else ():
            # The task was transferred to the caller, or claimed before the caller resumed.
            if claim.known_to != caller.restarts and request.group in (None, task.group):
                return task, None
        for name in backlog.unfinished if request.task is None else [request.task]:
            if (found := backlog.tasks.get(name)) is None:
                raise no_such_task(name)
            if request.task is None and request.group not in (None, found.group):
                continue
            obstacles = rules.obstacles(found, backlog, now)
            why = chain(obstacles, rules.objections(found, held, caller))
            if (first := next(why, None)) is None:
                known = {"request": request.request, "known_to": caller.restarts}
                return found, caller.claim(found, request.lease_ms, now).model_copy(update=known)
            if request.task is not None and (not request.wait or found.state in CLOSED):
                raise _cannot_take(caller, name, [first, *why])
        return None

    async def _await_choice(self, request: tasks.ClaimInput, caller: Claimant) -> None:
        seen, seen_at = None, 0.0
        while True:
            written = self.writer.written.next
            backlog = await self.writer.index.read()
            if backlog is not seen or anyio.current_time() - seen_at > _RECONSIDER_S:
                if self._choose(request, caller, backlog, self._ports.now()) is not None:
                    return
                seen, seen_at = backlog, anyio.current_time()
            # All who wait look at the same moment, and so share the read.
            with anyio.move_on_after(_LOOK_EVERY_S - anyio.current_time() % _LOOK_EVERY_S):
                await written.wait()

    async def transfer(self, request: tasks.TransferInput, agent: Slot) -> tasks.Task:
        giver = _caller(agent)
        taker = Claimant.if_live((await self.reconciler.reader.one(request.to)).seen)

        def choose(backlog: Backlog, now: datetime) -> tuple[TaskRow, Claim | None]:
            if (task := backlog.tasks.get(request.task)) is None:
                raise no_such_task(request.task)
            has_arrived = task.claim is not None and task.claim.alias == request.to
            if has_arrived and rules.has_given_up(task, giver, request):
                return task, None
            lease_ms = rules.own_claim(task, giver, request, now).lease_ms
            if taker is None:
                what = f"{request.to} is no live peer"
                raise CotalError(Code.REFUSED, what, f"see `cotal inspect {request.to}`")
            given_away = rules.changed(task, kept=None)
            if why := list(rules.objections(given_away, rules.held_now(backlog, now), taker)):
                raise _cannot_take(taker, task.id, why)
            if taker.uid == giver.uid:
                return task, None
            if not taker.takes_tasks:
                return task, taker.claim(task, lease_ms, now)
            if offers.is_spent(task, taker):
                raise _cannot_take(taker, task.id, ["it is not prompted with that task again"])
            return task, offers.claim_for(task, taker, lease_ms, now)

        task = await self._take(giver, choose) or await self.writer.read(request.task)
        return views.summary(task, self._ports.now())

    async def _take(self, caller: Claimant, choose: Choice) -> TaskRow | None:
        await self._changes.wait(self._ports.lease.wait_until_held)
        task = await self.writer.take(choose, caller.has_outlived)
        if task is not None and task.claim is not None:
            # The holder may have gone meanwhile, and had all its claims released but this one.
            self.controller.check(task.claim.alias)
        return task


def _caller(agent: Slot) -> Claimant:
    return Claimant.of(agent, agent.restarts)


def _summary(against: dict[str, list[str]]) -> Iterator[str]:
    """Yield each reason once, with the agents that it stops."""
    if not against:
        yield "no agent is running"
    for reason in dict.fromkeys(chain(*against.values())):
        aliases = [alias for alias, reasons in against.items() if reason in reasons]
        more = f" and {len(aliases) - _MAX_NAMED} more" * (len(aliases) > _MAX_NAMED)
        yield f"{reason} (so not {', '.join(aliases[:_MAX_NAMED])}{more})"


def _cannot_take(agent: Claimant, task: str, reasons: list[str]) -> CotalError:
    what = f"{agent.alias} cannot take {task}: {'; '.join(reasons)}"
    return CotalError(Code.REFUSED, what, f"see `cotal task why {task}`")
