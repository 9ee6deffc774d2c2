"""The key `takesTasks`: claim a task for an idle agent of this host, and prompt it once.

The claim comes first, so that one task costs one agent a turn. It says that a prompt is owed, and
the prompt's id is the task and the claim's epoch. The keeper types each id once, and a claim ends
with its lifecycle, and so cannot outlive the keeper's receipt. A manager can therefore be killed at
any step: the next one reads the claim and the receipt, and carries on.

An agent that goes idle and keeps its task is reminded once, and then loses the task. `offers.py`
has the limits beyond that.
"""

import contextlib
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial

import anyio

from cotal.errors import CotalError
from cotal.models.prompts import Stage
from cotal_keeper.protocol import Seat
from cotal_manager.concurrency import Wakeup
from cotal_manager.features.prompts.delivery import Prompter, why_busy
from cotal_manager.features.tasks import offers, rules, texts, views
from cotal_manager.features.tasks.controller import TaskController
from cotal_manager.features.tasks.index import Backlog
from cotal_manager.features.tasks.notices import Notices
from cotal_manager.features.tasks.rows import Claim, TaskRow
from cotal_manager.features.tasks.rules import Claimant
from cotal_manager.features.tasks.writer import Change, TaskWriter
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Slot, Spec
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.redrive.controller import Do
from cotal_manager.redrive.findings import Later, Rest
from cotal_manager.store.listing import AliasListing

_LOOK_EVERY_S = 0.5
"""Another host's write is seen this soon, while an agent here is idle."""
_RECONSIDER_S = 5.0
"""A lease, a deferral and the patience with an idle agent all end with no write."""
_TRY_AGAIN_S = 2.0
"""A person's draft and an open menu end with no event."""
_BETWEEN_LOOKS_S = 0.1

Need = Rest | Later | Do


class TaskTakers:
    def __init__(
        self,
        reconciler: Reconciler,
        writer: TaskWriter,
        controller: TaskController,
        prompter: Prompter,
        notices: Notices,
        patience_s: float,
    ) -> None:
        self._ports = reconciler.ports
        self._reader = reconciler.reader
        self._writer = writer
        self._controller = controller
        self._prompter = prompter
        self._notices = notices
        self._patience_s = patience_s
        self._later = Later(min(_RECONSIDER_S, patience_s))
        self._wanted: set[str] = set()
        """These aliases may have the key. The seats of others are not worth a read."""
        self._updated_to: dict[str, int] = {}
        self._reported: dict[str, set[str]] = {}
        """For each alias, this has what a person has been told of and is still so."""
        self._wakeup = Wakeup()
        self.runner = reconciler.runner(
            "tasks", "give an agent a task", self, self._sweep, needs_keeper=True
        )

    async def before_start(self, slot: Slot) -> None:
        if slot.launch.takes_tasks:
            self._wanted.add(slot.alias)

    def seat_changed(self, alias: str) -> None:
        if (seat := self._ports.seats.known.get(alias)) is None:
            self._updated_to.pop(alias, None)
        elif seat.status and seat.updated_to not in (None, self._updated_to.get(alias)):
            self._updated_to[alias] = seat.updated_to or 0
            self._wanted.add(alias)  # An update in place may have given it the key.
        if alias in self._wanted:
            self.runner.engine.trigger(alias)
            self._wakeup.set()

    async def watch_backlog(self) -> None:
        """Look at the idle agents again whenever a task changes. With none, nothing is read."""
        seen = None
        while True:
            while not self._idle():
                await self._wakeup.wait()
            written = self._writer.written.next
            with contextlib.suppress(CotalError):  # Their own reads fail too, which status shows.
                await self._ports.lease.wait_until_held()
                if (backlog := await self._writer.index.read()) is not seen:
                    seen = backlog
                    for alias in self._idle():
                        self.runner.engine.trigger(alias)
            await anyio.sleep(_BETWEEN_LOOKS_S)
            with anyio.move_on_after(_LOOK_EVERY_S):
                await written.wait()

    def _idle(self) -> list[str]:
        return [alias for alias in self._wanted if not why_busy(self._ports.seats.known.get(alias))]

    async def examine(self, key: str) -> Need:
        slot = (await self._ports.store.slots.read(key)).row
        seat = self._ports.seats.known.get(key)
        if not (isinstance(slot, Slot) and slot.taken and slot.launch.takes_tasks):
            return await self._without_key(key, slot if isinstance(slot, Slot) else None)
        agent = Claimant.if_live(Observation(key, slot, None, seat))
        if agent is None or seat is None:
            return Rest()
        backlog = await self._writer.index.read()
        own = offers.own_tasks(backlog, agent, self._ports.now())
        for task, claim in own:
            if claim.prompt == "owed":
                return await self._prompt(slot, task, claim, backlog)
        if why_busy(seat):
            return Rest()
        if own:
            return await self._follow_up(slot, seat, own)
        need = await self._offer(agent, seat, backlog)
        if not isinstance(need, Do):  # A full inbox must not keep the agent from other tasks.
            await self._report(agent, backlog)
        return need

    async def _without_key(self, alias: str, slot: Slot | None) -> Need:
        if slot is not None and slot.taken:
            spec = (await self._ports.store.specs.read(alias)).row
            if isinstance(spec, Spec) and spec.launch.takes_tasks and spec.run == slot.run:
                return Later(_LOOK_EVERY_S)  # The keeper hears of an update before the slot does.
            for task in (await self._writer.index.read()).held.values():
                claim = task.claim
                if claim and claim.prompt == "owed" and claim.lifecycle_uid == slot.lifecycle_uid:
                    return await self._leave_unprompted(task, claim)
        self._wanted.discard(alias)
        self._reported.pop(alias, None)
        return Rest()

    async def _leave_unprompted(self, task: TaskRow, claim: Claim) -> Do:
        receipt = await self._prompter.receipt(claim.alias, _prompt_id(task, claim))
        if receipt.stage is Stage.WAITING and claim.known_to is None and task.given_up is None:
            return self._change(task, partial(offers.withdrawn, claim=claim))
        return self._note(task, claim, "told")

    async def _offer(self, agent: Claimant, seat: Seat, backlog: Backlog) -> Need:
        now, has_waited = self._ports.now(), self._has_waited(seat)
        if seat.status and seat.status.state == "error" and not has_waited:
            return self._later
        rework = offers.kept_for(agent, backlog) if has_waited else []
        ignored = [work for work in rework if not await self._notices.is_on_its_way(work)]
        choose = partial(offers.choose, agent, ignored)
        if choose(backlog, now) is None:
            return self._later
        if await self._prompter.obstacle(agent.alias) is not None:
            return Later(_TRY_AGAIN_S)

        async def claim() -> None:
            await self._writer.take(choose, agent.has_outlived)
            # The agent may have gone meanwhile, and had all its claims released but this one.
            self._controller.check(agent.alias)
            self.runner.engine.trigger(agent.alias)

        return Do(claim)

    async def _prompt(self, slot: Slot, task: TaskRow, claim: Claim, backlog: Backlog) -> Need:
        note_told = self._note(task, claim, "told")
        if claim.known_to is not None:
            return note_told  # The agent has found the task by itself.
        shown = views.assignment(task, backlog, self._ports.now())
        text = texts.assignment(shown, has_tools=await self._has_tools(slot))
        stage = await self._type(slot, _prompt_id(task, claim), text)
        if stage is Stage.WAITING and task.given_up is None:
            # Something else has got there first. Only a task that was transferred waits for it.
            return self._change(task, partial(offers.withdrawn, claim=claim))
        return Later(_TRY_AGAIN_S) if stage in (Stage.WAITING, Stage.TYPING) else note_told

    async def _follow_up(self, slot: Slot, seat: Seat, own: list[tuple[TaskRow, Claim]]) -> Need:
        """A claim with a lease is left alone, since it ends by itself."""
        long_ago = self._ports.now() - timedelta(seconds=self._patience_s)
        lying = [
            (task, claim)
            for task, claim in own
            if claim.until is None and (claim.prompted_at or long_ago) <= long_ago
        ]
        if not (lying and self._has_waited(seat)):
            return self._later
        task, claim = lying[0]
        if claim.prompt == "reminded":
            take_back = partial(offers.taken_back, claim=claim, now=self._ports.now())
            return self._change(task, take_back)
        shown = views.summary(task, self._ports.now())
        text = texts.reminder(shown, self._patience_s, has_tools=await self._has_tools(slot))
        stage = await self._type(slot, f"{_prompt_id(task, claim)}.reminder", text)
        if stage in (Stage.WAITING, Stage.TYPING):
            return Later(_TRY_AGAIN_S)
        return self._note(task, claim, "reminded")

    async def _report(self, agent: Claimant, backlog: Backlog) -> None:
        """Tell a person if tasks wait only because nobody is prompted with them any more."""
        reachable = list(offers.within_reach(backlog, agent, self._ports.now()))
        due: dict[str, Callable[[], Awaitable[None]]] = {}
        for task in reachable:
            if offers.is_spent(task, agent):
                due[f"{task.id}.{task.epoch}"] = partial(self._report_if_left, task, backlog)
        if len(reachable) > len(due) and (since := offers.paused(backlog).get(agent.uid)):
            due[str(since)] = partial(self._notices.paused, agent, since)
        for what in due.keys() - self._reported.get(agent.alias, set()):
            await due[what]()
        self._reported[agent.alias] = set(due)

    async def _report_if_left(self, task: TaskRow, backlog: Backlog) -> None:
        live = filter(None, map(Claimant.if_live, (await self._reader.everything()).seen))
        takers = [each for each in live if offers.is_due(task, each)]
        paused = offers.paused(backlog)
        if all(each.uid in paused or any(rules.objections(task, (), each)) for each in takers):
            await self._notices.left_lying(task)

    async def _type(self, slot: Slot, prompt_id: str, text: str) -> Stage:
        deliver = self._prompter.deliver
        return (await deliver(slot.alias, prompt_id, text, lifecycle=slot.lifecycle_uid)).stage

    def _note(self, task: TaskRow, claim: Claim, prompt: str) -> Do:
        note = partial(offers.prompted, epoch=claim.epoch, prompt=prompt, now=self._ports.now())
        return self._change(task, note)

    def _change(self, task: TaskRow, change: Change) -> Do:
        async def run() -> None:
            await self._writer.change_if_there(task.id, change)

        return Do(run, state=(task.id, task.write_id))

    def _has_waited(self, seat: Seat) -> bool:
        """True if the agent's activity has been the same for as long as a task waits for it."""
        return seat.status is not None and time.time() >= seat.status.since + self._patience_s

    async def _has_tools(self, slot: Slot) -> bool:
        adapter = await self._ports.environment.adapter(slot.launch)
        return slot.launch.mcp is not False and adapter is not None and adapter.keys is not None

    async def _sweep(self, listing: AliasListing) -> None:
        known = self._ports.seats.known
        for seen in listing.observe({}, None):
            if isinstance(seen.slot, Slot) and seen.slot.launch.takes_tasks and seen.alias in known:
                self._wanted.add(seen.alias)
                self.seat_changed(seen.alias)


def _prompt_id(task: TaskRow, claim: Claim) -> str:
    return f"{task.id}.{claim.epoch}"
