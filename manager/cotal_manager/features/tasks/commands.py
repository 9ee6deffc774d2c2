"""The commands about tasks. `agent` is the caller's slot, unless an operator calls."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial
from itertools import chain, islice

import anyio
from anyio.lowlevel import checkpoint

from cotal.errors import Code, CotalError
from cotal.models import tasks as t
from cotal_manager.features.tasks import rules
from cotal_manager.features.tasks.controller import TaskController
from cotal_manager.features.tasks.index import Backlog
from cotal_manager.features.tasks.rows import Claim, TaskRow
from cotal_manager.features.tasks.rules import Claimant
from cotal_manager.features.tasks.writer import Choice, TaskWriter, no_such_task
from cotal_manager.lifecycle.ids import new_id
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes
from cotal_manager.service.requester import asked

MAX_TASKS = 50_000

_HOLD_S = 10.0
_LOOK_EVERY_S = 0.25
_RECONSIDER_S = 1.0
"""A lease or a deferral runs out with no write."""
_TIME_TO_ANSWER_S = 0.2
_MAX_NAMED = 10
_VIEWS_PER_TURN = 500
"""A long listing must not hold up the pulses, the lease or other commands."""


class TaskCommands:
    def __init__(
        self, reconciler: Reconciler, writer: TaskWriter, controller: TaskController
    ) -> None:
        self._reconciler = reconciler
        self._ports = reconciler.ports
        self._changes = Changes(reconciler)
        self._writer = writer
        self._controller = controller

    async def add(self, request: t.AddInput, agent: Slot | None = None) -> t.Task:
        if agent is not None:
            self._peer(agent)
        tasks, now, who = (await self._writer.index.read()).tasks, self._ports.now(), asked.get()
        if missing := [name for name in request.after if name not in tasks]:
            raise no_such_task(missing[0])
        if len(tasks) >= MAX_TASKS:
            remedy = "finish or cancel some, and lower the `task_retention` setting"
            raise CotalError(Code.REFUSED, f"the store holds {MAX_TASKS} tasks", remedy)
        by = who.requester if who else None
        task = TaskRow(id=new_id("task", now), requester=by, created_at=now, **dict(request))
        await self._changes.wait(self._ports.lease.wait_until_held)
        await self._writer.create(task)
        return rules.view(task, now)

    async def list_tasks(self, request: t.ListInput, agent: Slot | None = None) -> t.Tasks:
        backlog, now, group = await self._writer.index.read(), self._ports.now(), request.group
        rows = (
            backlog.tasks[n] for n in (sorted(backlog.tasks) if request.all else backlog.unfinished)
        )
        found = list(islice((row for row in rows if group in (None, row.group)), request.limit + 1))
        coordinator = None
        if group is not None:
            live = await self._live_peers()
            claims = [row.claim for row in _held(backlog, now) if row.group == group]
            holders = [peer.alias for peer in live if any(map(peer.made, claims))]
            coordinator = rules.coordinator(group, holders)
        shown = []
        for count, row in enumerate(found[: request.limit], 1):
            shown.append(rules.view(row, now))
            if count % _VIEWS_PER_TURN == 0:
                await checkpoint()
        return t.Tasks(tasks=shown, more=len(found) > request.limit, coordinator=coordinator)

    async def _live_peers(self) -> list[Claimant]:
        return list(
            filter(None, map(Claimant.if_live, (await self._reconciler.reader.everything()).seen))
        )

    async def show(self, request: t.TaskName, agent: Slot | None = None) -> t.TaskDetail:
        task = await self._writer.change(request.task, lambda row: None)
        backlog, now = await self._writer.index.read(), self._ports.now()
        obstacles, held = list(rules.obstacles(task, backlog.tasks, now)), _held(backlog, now)
        against = {p.alias: [*rules.objections(task, held, p)] for p in await self._live_peers()}
        eligible = [] if obstacles else [alias for alias, why in against.items() if not why]
        if rules.state_of(task, now) is t.State.OPEN:
            if agent is not None:
                obstacles += rules.objections(task, held, self._peer(agent))
            elif all(against.values()):
                obstacles += _summary(against)
        shown = dict(rules.view(task, now))
        return t.TaskDetail(**shown, brief=task.brief, obstacles=obstacles, eligible=eligible)

    async def mark(self, request: t.MarkInput, agent: Slot | None = None) -> t.Task:
        peer = self._peer(agent) if agent else None
        return await self._change(request, partial(rules.mark, peer=peer, request=request))

    async def renew(self, request: t.RenewInput, agent: Slot) -> t.Task:
        change = partial(rules.renew, peer=self._peer(agent), request=request)
        return await self._change(request, change)

    async def release(self, request: t.HeldInput, agent: Slot) -> t.Task:
        change = partial(rules.release, peer=self._peer(agent), request=request)
        return await self._change(request, change)

    async def finish(self, request: t.FinishInput, agent: Slot) -> t.Task:
        ids = partial(new_id, "task", self._ports.now())
        change = partial(rules.finish, peer=self._peer(agent), request=request, new_id=ids)
        return await self._change(request, change)

    async def _change(self, request: t.TaskName, change: partial[TaskRow | None]) -> t.Task:
        await self._changes.wait(self._ports.lease.wait_until_held)
        task = await self._writer.change(request.task, lambda r: change(r, now=self._ports.now()))
        await self._controller.deliver(task)
        return rules.view(task, self._ports.now())

    def _peer(self, agent: Slot) -> Claimant:
        return Claimant.of(agent, agent.restarts)

    async def claim(self, request: t.ClaimInput, agent: Slot) -> t.Claimed:
        peer = self._peer(agent)
        if agent.cause is not None:
            raise CotalError(Code.REFUSED, f"{peer.alias} is being retired", "claim nothing more")
        told = partial(rules.told, peer=peer, request=request)
        while (task := await self._take(peer, partial(self._choose, request, peer))) is not None:
            if told(task, now=self._ports.now()) is not None:
                task = await self._writer.change(task.id, lambda r: told(r, now=self._ports.now()))
            # Another call of the same process may have been given it first.
            if (
                task.claim
                and peer.made(task.claim)
                and (request.task or task.claim.request == request.request)
            ):
                return t.Claimed(task=rules.view(task, self._ports.now()))
        if request.wait:
            # Then the caller asks again, so nothing is ever claimed for one that has gone.
            deadline = anyio.current_effective_deadline() - _TIME_TO_ANSWER_S
            with anyio.move_on_at(min(anyio.current_time() + _HOLD_S, deadline)):
                await self._changes.wait(partial(self._await_choice, request, peer))
        return t.Claimed()

    def _choose(
        self, request: t.ClaimInput, peer: Claimant, backlog: Backlog, now: datetime
    ) -> tuple[TaskRow, Claim | None] | None:
        held = _held(backlog, now)
        own = [(task, task.claim) for task in held if task.claim and peer.made(task.claim)]
        for task, claim in own:
            if task.id == request.task or (request.request and claim.request == request.request):
                return task, None
        for task, claim in own if request.task is None else ():
            # It was transferred to this peer, or claimed before the peer resumed.
            if claim.known_to != peer.restarts and request.group in (None, task.group):
                return task, None
        for name in backlog.unfinished if request.task is None else [request.task]:
            if (found := backlog.tasks.get(name)) is None:
                raise no_such_task(name)
            if request.task is None and request.group not in (None, found.group):
                continue
            why = chain(
                rules.obstacles(found, backlog.tasks, now), rules.objections(found, held, peer)
            )
            if (first := next(why, None)) is None:
                known = {"request": request.request, "known_to": peer.restarts}
                return found, peer.claim(found, request.lease_ms, now).model_copy(update=known)
            if request.task is not None and (not request.wait or found.state in rules.CLOSED):
                raise _cannot_take(peer, name, [first, *why])
        return None

    async def _await_choice(self, request: t.ClaimInput, peer: Claimant) -> None:
        seen, seen_at = None, 0.0
        while True:
            written, backlog = self._writer.written.next, await self._writer.index.read()
            if backlog is not seen or anyio.current_time() - seen_at > _RECONSIDER_S:
                if self._choose(request, peer, backlog, self._ports.now()) is not None:
                    return
                seen, seen_at = backlog, anyio.current_time()
            # All who wait look at the same moment, and so share the read.
            with anyio.move_on_after(_LOOK_EVERY_S - anyio.current_time() % _LOOK_EVERY_S):
                await written.wait()

    async def transfer(self, request: t.TransferInput, agent: Slot) -> t.Task:
        giver, taker = self._peer(agent), await self._live_peer(request.to)

        def choose(backlog: Backlog, now: datetime) -> tuple[TaskRow, Claim | None]:
            if (task := backlog.tasks.get(request.task)) is None:
                raise no_such_task(request.task)
            if (
                task.claim
                and task.claim.alias == request.to
                and rules.has_given_up(task, giver, request)
            ):
                return task, None
            lease_ms = rules.own_claim(task, giver, request, now).lease_ms
            if taker is None:
                what = f"{request.to} is no live peer"
                raise CotalError(Code.REFUSED, what, f"see `cotal inspect {request.to}`")
            if why := list(rules.objections(task, _held(backlog, now), taker)):
                raise _cannot_take(taker, task.id, why)
            return task, None if taker.uid == giver.uid else taker.claim(task, lease_ms, now)

        task = await self._take(giver, choose)
        return rules.view(
            task or await self._writer.change(request.task, lambda row: None), self._ports.now()
        )

    async def _live_peer(self, alias: str) -> Claimant | None:
        return Claimant.if_live((await self._reconciler.reader.one(alias)).seen)

    async def _take(self, caller: Claimant, choose: Choice) -> TaskRow | None:
        def is_void(claim: Claim) -> bool:
            ours = claim.lifecycle_uid == caller.uid and claim.process is not None
            return ours and (claim.process or 0) < (caller.process or 0)

        await self._changes.wait(self._ports.lease.wait_until_held)
        task = await self._writer.take(choose, is_void)
        if task is not None and task.claim is not None:
            # Its holder may have gone meanwhile, and been released from all but this.
            self._controller.check(task.claim.alias)
        return task


def _held(backlog: Backlog, now: datetime) -> list[TaskRow]:
    return [task for task in backlog.held.values() if rules.state_of(task, now) is t.State.CLAIMED]


def _summary(against: dict[str, list[str]]) -> Iterator[str]:
    """Each reason once, with whom it stops."""
    if not against:
        yield "no agent is running"
    for reason in dict.fromkeys(chain(*against.values())):
        aliases = [alias for alias, reasons in against.items() if reason in reasons]
        more = f" and {len(aliases) - _MAX_NAMED} more" * (len(aliases) > _MAX_NAMED)
        yield f"{reason} (so not {', '.join(aliases[:_MAX_NAMED])}{more})"


def _cannot_take(peer: Claimant, task: str, reasons: list[str]) -> CotalError:
    what = f"{peer.alias} cannot take {task}: {'; '.join(reasons)}"
    return CotalError(Code.REFUSED, what, f"see `cotal task why {task}`")
