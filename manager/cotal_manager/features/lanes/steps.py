"""One pass over a lane, on its host. Each step is safe to repeat, and is recorded once done."""

from cotal.errors import CotalError, is_passing
from cotal.models.lanes import ProbeInput, State, Verdict
from cotal.models.tasks import State as TaskState
from cotal_manager.features.history.journal import Journal
from cotal_manager.features.lanes import probes, views
from cotal_manager.features.lanes.agent import LaneAgent
from cotal_manager.features.lanes.briefing.briefer import Briefer, ToolAccess
from cotal_manager.features.lanes.checks import CheckRunner
from cotal_manager.features.lanes.landing import Lander
from cotal_manager.features.lanes.own_row import OwnRow
from cotal_manager.features.lanes.rows import Landing, LaneRow, predecessors
from cotal_manager.features.tasks.rows import TASKS, TaskRow
from cotal_manager.features.tasks.writer import TaskWriter
from cotal_manager.lifecycle import intents
from cotal_manager.lifecycle.rows import Desired, Slot
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.reconcile.snapshot import Snapshot
from cotal_manager.repositories.repository import LaneError, remove
from cotal_manager.store.bucket import Conflict

BUSY_S, WATCHING_S, STUCK_S = 0.25, 2.0, 10.0


class LaneSteps:
    def __init__(
        self,
        reconciler: Reconciler,
        tasks: TaskWriter,
        checker: CheckRunner,
        prober: probes.ToolProber,
        tools: ToolAccess,
        journal: Journal,
        lane: LaneRow,
        revision: int,
    ) -> None:
        self._ports = reconciler.ports
        self._store = reconciler.ports.store
        self._tasks = tasks
        self._checker = checker
        self._prober = prober
        self._row = OwnRow(self._ports, journal, lane, revision)
        self._agent = LaneAgent(self._row, reconciler)
        self._briefer = Briefer(self._row, self._ports, tools, checker)
        self._lander = Lander(self._row, self._ports, checker)

    async def run(self, *, fetch: bool) -> float | None:
        """Take the steps that are due. Return the seconds until the next pass, if one is needed."""
        try:
            if self._row.lane.removal is not None:
                return await self._remove()
            if self._row.lane.landed is not None:
                await self._finish_landed()
                return None
            if not self._row.folder.work.exists() and not await self._prepare():
                return WATCHING_S
            if not self._row.lane.started:
                await self._agent.start()
            return await self._push_check_and_land(fetch)
        except (CotalError, OSError) as error:
            if isinstance(error, Conflict) or (isinstance(error, CotalError) and is_passing(error)):
                raise
            await self._record_error(str(error))
            return STUCK_S

    async def _record_error(self, what: str) -> None:
        if self._row.lane.removal is not None:
            await self._row.update(removal=None, refusal=f"not removed: {what}")
        elif self._row.lane.landing is not None and not self._row.lane.landing.pushing:
            await self._lander.give_up(what)
        else:
            await self._row.update(**{"blocker" if self._row.lane.started else "stuck": what})

    async def _prepare(self) -> bool:
        """Make the lane's task and checkout. Return False if it must wait for another lane."""
        spec = self._row.lane.spec
        before = await predecessors(self._store, self._row.lane)
        await self._add_task([other.task for other in before])
        unlanded = [other for other in before if not other.landed and not self._row.lane.started]
        for other in unlanded:
            passed = views.verdict_of(other.checks) is Verdict.PASSED
            if not passed or other.pushed != other.head:
                lack = "is not pushed" if passed else "has not passed"
                why = f"it comes after {other.spec.name}, which {lack}"
                failed = views.state_of(other) in (State.STUCK, State.CHECKED)
                await self._row.update(
                    stuck=why if failed else None, blocker=None if failed else why
                )
                return False
        probed = await self._prober.probe(ProbeInput(launch=spec.launch, requires=spec.requires))
        if wrong := probes.mismatch(probed.probes):
            raise LaneError(wrong)
        if not self._row.lane.started:
            await self._row.update(starts_from={other.spec.name: other.head for other in unlanded})
        await self._row.folder.create(self._row.lane.starts_from)
        return True

    async def _add_task(self, after: list[str]) -> None:
        lane = self._row.lane
        if (await self._store.table(TASKS).read(lane.task)).row is None:
            task = TaskRow(
                id=lane.task,
                title=f"lane {self._row.name}",
                brief=lane.spec.brief,
                after=after,
                lane=self._row.name,
                requester=lane.asked.requester if lane.asked else None,
                created_at=lane.created_at,
            )
            await self._tasks.create(task)

    async def _close_task(self, state: TaskState, result: str | None = None) -> None:
        def close(task: TaskRow) -> TaskRow | None:
            closed = {"state": state, "closed_at": self._ports.now(), "result": result}
            return None if task.closed_at else task.model_copy(update=closed)

        await self._tasks.change_if_there(self._row.lane.task, close)

    async def _push_check_and_land(self, fetch: bool) -> float:
        if self._row.lane.landing is not None and self._row.lane.landing.pushing:
            await self._land(self._row.lane.landing)
            return BUSY_S
        # The agent is read before the head: if it has ended, that head is its last.
        seen = (await Snapshot.read(self._ports, self._row.name)).seen
        slot = seen.slot if isinstance(seen.slot, Slot) and self._agent.is_ours(seen.slot) else None
        stuck, succeeded = self._agent.how_it_ended(slot, seen.spec)
        await self._briefer.follow(slot)
        stuck = stuck or self._briefer.why_stuck(has_exited=succeeded)
        has_finished = not stuck and (succeeded or self._briefer.has_finished)
        if fetch and self._row.lane.pushed:
            try:
                await self._row.folder.catch_up()
            except LaneError:
                await self._row.update(pushed=None)  # A push restores the branch, or says why not.
        try:
            head = await self._row.folder.head()
        except LaneError as error:
            await self._checker.cancel(self._row.lane, self._row.lane.checks)
            if has_finished and self._briefer.follows_turns:
                stuck = await self._briefer.hand_back_fault(error.message)
            elif stuck or has_finished:
                stuck = error.message
            await self._row.update(checks=None, stuck=stuck)
            raise
        await self._drop_stale_checks(head, slot.lifecycle_uid if slot else None)
        blocker = None
        if not self._row.folder.has_pushed(head):
            try:
                await self._row.folder.push(head, ask_hook_again=fetch)
                await self._row.update(pushed=head)
            except LaneError as error:
                blocker = error.message
        if self._briefer.follows_turns and self._row.lane.checks is None:
            stuck = await self._begin_tools_checks(head, stuck, has_finished=has_finished)
        else:
            await self._begin_checks(head, wanted=has_finished)
        await self._advance_checks()
        await self._row.update(stuck=stuck, blocker=blocker)
        if self._row.lane.landing is not None:
            await self._land(self._row.lane.landing)
        busy = views.state_of(self._row.lane) in (State.CHECKING, State.LANDING, State.LANDED)
        return BUSY_S if busy else STUCK_S if blocker else WATCHING_S

    async def _drop_stale_checks(self, head: str, uid: str | None) -> None:
        lane = self._row.lane
        if head != lane.head or uid not in (None, lane.lifecycle_uid):
            await self._checker.cancel(lane, lane.checks)
            cleared = dict.fromkeys(("checks", "caveat", "refusal"))
            await self._row.update(head=head, lifecycle_uid=uid or lane.lifecycle_uid, **cleared)

    async def _begin_tools_checks(
        self, head: str, stuck: str | None, *, has_finished: bool
    ) -> str | None:
        """Begin the checks if the tool's work is all there. Return why the lane is stuck, if so."""
        lane, folder = self._row.lane, self._row.folder
        # A turn's end starts the checks anyway, and until then their verdict would mean little.
        is_signalled = lane.signals > lane.signals_seen and (stuck or not self._briefer.is_at_work)
        if has_finished or is_signalled:
            fault = None if await folder.has_work(head) else "the branch has no commit with changes"
            if not (is_signalled and lane.stuck) and (left := await folder.uncommitted()):
                fault = f"the checkout has {left}"
            if fault is None:
                await self._begin_checks(head, wanted=True)
            elif has_finished:
                stuck = await self._briefer.hand_back_fault(fault)
        if stuck and self._briefer.is_running:  # An agent that has ended has events of its own.
            await self._briefer.record_giving_up(stuck)
        await self._row.update(stuck=stuck, signals_seen=lane.signals)
        return stuck

    async def _begin_checks(self, head: str, *, wanted: bool) -> None:
        lane = self._row.lane
        signalled = lane.signals > lane.signals_seen
        # A signal repeats checks that have not passed. It joins those that are under way.
        again = signalled and views.verdict_of(lane.checks) not in (None, Verdict.PASSED)
        if again or (lane.checks is None and (wanted or signalled)):
            checks = self._checker.plan(lane, head)
            caveat = await self._row.folder.uncommitted()
            await self._row.update(checks=checks, caveat=caveat, signals_seen=lane.signals)
        await self._row.update(signals_seen=lane.signals)

    async def _advance_checks(self) -> None:
        lane = self._row.lane
        if lane.checks is None or views.verdict_of(lane.checks) is not None:
            return
        checks = await self._checker.advance(lane, lane.checks, merged=False)
        has_failed = views.verdict_of(checks) is Verdict.FAILED
        if not (has_failed and await self._briefer.hand_back_failure(checks)):
            await self._row.update(checks=checks)

    async def _land(self, landing: Landing) -> None:
        await self._lander.advance(landing)
        if self._row.lane.landed is not None:
            await self._finish_landed()

    async def _finish_landed(self) -> None:
        """Close the task, and stop the agent, whose further commits would never land."""
        lane = self._row.lane
        await self._close_task(TaskState.DONE, f"Landed on {lane.base}, as {lane.landed}.")
        await self._agent.end(Desired.STOPPED)
        await remove(self._row.folder.merging)

    async def _remove(self) -> float | None:
        """Remove the lane, checking for unsaved work both before and after its agent ends.

        The first check lets a refusal leave the agent running.
        """
        lane = self._row.lane
        slot = (await Snapshot.read(self._ports, self._row.name)).seen.slot
        was_running = self._agent.is_ours(slot) and intents.is_taken(slot)
        if lane.removal == "safe":
            await self._require_saved()
        if not await self._agent.end(Desired.REMOVED) or was_running:
            return BUSY_S
        landing_checks = lane.landing.checks if lane.landing else []
        await self._checker.cancel(lane, [*(lane.checks or ()), *landing_checks])
        await self._close_task(TaskState.CANCELLED)
        # The rename is atomic, so a half-deleted checkout is never taken for a whole one.
        if self._row.folder.work.exists():
            self._row.folder.work.rename(self._row.folder.root / "draft-removed")
        await remove(self._row.folder.root)
        await self._row.delete()
        return BUSY_S

    async def _require_saved(self) -> None:
        lane, why = self._row.lane, ""
        if self._row.folder.work.exists():
            try:
                # Until the lane lands, its branch is the only other copy, and it may be gone.
                head = await self._row.folder.head()
                if head != lane.pushed or not lane.landed:
                    await self._row.folder.push(head)
            except LaneError as error:
                why = f"; {error.message}"
        if unsaved := await self._row.folder.unsaved():
            raise LaneError(f"{lane.checkout} has {unsaved}{why}")
