"""One pass over a lane, on its host. Each step is safe to repeat, and is recorded once done."""

from dataclasses import dataclass
from typing import Any

from cotal.errors import CotalError, is_passing
from cotal.models.lanes import ProbeInput, State, Verdict
from cotal.models.tasks import State as TaskState
from cotal.text import format_exit
from cotal_manager.features.lanes import probes, views
from cotal_manager.features.lanes.checks import CheckRunner
from cotal_manager.features.lanes.git.folder import LaneFolder
from cotal_manager.features.lanes.git.repository import LaneError, remove
from cotal_manager.features.lanes.rows import LANES, WINDOWS, Landing, LaneRow, WindowRow
from cotal_manager.features.tasks.rows import TASKS, TaskRow
from cotal_manager.features.tasks.writer import TaskWriter
from cotal_manager.lifecycle import intents, planner, plans
from cotal_manager.lifecycle.rows import Desired, Slot, Spec
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.reconcile.snapshot import Snapshot
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.rows import Store

BUSY_S, WATCHING_S, STUCK_S = 0.25, 2.0, 10.0

_TASK_VARIABLE = "COTAL_LANE_TASK"
"""The environment variable that tells a lane's own agent from any other of that name."""


async def all_lanes(store: Store) -> dict[str, LaneRow]:
    rows = await store.table(LANES).scan()
    return {name: row for name, row in rows.items() if isinstance(row, LaneRow)}


async def is_open(store: Store, window: str | None) -> bool:
    row = None if window is None else (await store.table(WINDOWS).read(window)).row
    return row is None or (isinstance(row, WindowRow) and row.open)


async def why_not_land(store: Store, lane: LaneRow) -> str | None:
    if (verdict := views.verdict_of(lane.checks)) is not Verdict.PASSED:
        failing = verdict and views.why_not_passed(lane.checks or ())
        return failing or f"it has no verdict for its last commit, and is {views.state_of(lane)}"
    if not await is_open(store, lane.spec.window):
        return f"the window {lane.spec.window} is closed"
    if lane.head == lane.start:
        return "it has no commit of its own"
    for other in await predecessors(store, lane):
        if not other.landed:
            return f"it comes after {other.spec.name}, which has not landed"
    return None


async def predecessors(store: Store, lane: LaneRow) -> list[LaneRow]:
    rows = [(await store.table(LANES).read(name)).row for name in lane.spec.after]
    return [row for row in rows if isinstance(row, LaneRow) and lane.follows(row)]


@dataclass
class LaneSteps:
    reconciler: Reconciler
    tasks: TaskWriter
    checker: CheckRunner
    prober: probes.ToolProber
    lane: LaneRow
    revision: int

    def __post_init__(self) -> None:
        self._ports, self._store = self.reconciler.ports, self.reconciler.ports.store
        self._name, self._folder = self.lane.spec.name, LaneFolder(self.lane)

    async def run(self, *, fetch: bool) -> float | None:
        """Take the steps that are due. Return the seconds until the next pass, if one is needed."""
        try:
            if self.lane.removal is not None:
                return await self._remove()
            if self.lane.landed is not None:
                await self._finish_landed()
                return None
            if not self._folder.work.exists() and not await self._prepare():
                return WATCHING_S
            if not self.lane.started:
                await self._start()
            return await self._push_check_and_land(fetch)
        except (CotalError, OSError) as error:
            if isinstance(error, Conflict) or (isinstance(error, CotalError) and is_passing(error)):
                raise
            await self._record_error(str(error))
            return STUCK_S

    async def _record_error(self, what: str) -> None:
        if self.lane.removal is not None:
            await self._record(removal=None, refusal=f"not removed: {what}")
        elif self.lane.landing is not None and not self.lane.landing.pushing:
            await self._give_up_landing(what)
        else:
            await self._record(**{"blocker" if self.lane.started else "stuck": what})

    async def _record(self, **changes: Any) -> None:
        if (after := self.lane.model_copy(update=changes)) != self.lane:
            self.revision = await self._store.table(LANES).write(self._name, after, self.revision)
            self.lane, self._folder = after, LaneFolder(after)

    async def _prepare(self) -> bool:
        """Make the lane's task and checkout. Return False if it must wait for another lane."""
        spec = self.lane.spec
        before = await predecessors(self._store, self.lane)
        await self._add_task([other.task for other in before])
        unlanded = [other for other in before if not other.landed and not self.lane.started]
        for other in unlanded:
            passed = views.verdict_of(other.checks) is Verdict.PASSED
            if not passed or other.pushed != other.head:
                lack = "is not pushed" if passed else "has not passed"
                why = f"it comes after {other.spec.name}, which {lack}"
                failed = views.state_of(other) in (State.STUCK, State.CHECKED)
                await self._record(stuck=why if failed else None, blocker=None if failed else why)
                return False
        probed = await self.prober.probe(ProbeInput(launch=spec.launch, requires=spec.requires))
        if wrong := probes.mismatch(probed.probes):
            raise LaneError(wrong)
        if not self.lane.started:
            await self._record(starts_from={other.spec.name: other.head for other in unlanded})
        await self._folder.create(self.lane.starts_from)
        return True

    async def _add_task(self, after: list[str]) -> None:
        lane = self.lane
        if (await self._store.table(TASKS).read(lane.task)).row is None:
            task = TaskRow(
                id=lane.task,
                title=f"lane {self._name}",
                brief=lane.spec.brief,
                after=after,
                lane=self._name,
                requester=lane.asked.requester if lane.asked else None,
                created_at=lane.created_at,
            )
            await self.tasks.create(task)

    async def _close_task(self, state: TaskState) -> None:
        def close(task: TaskRow) -> TaskRow | None:
            closed = {"state": state, "closed_at": self._ports.now()}
            return None if task.closed_at else task.model_copy(update=closed)

        await self.tasks.change_if_there(self.lane.task, close)

    def _is_ours(self, row: Spec | Slot | object) -> bool:
        return isinstance(row, Spec | Slot) and row.launch.env.get(_TASK_VARIABLE) == self.lane.task

    async def _start(self) -> None:
        lane = self.lane
        snapshot = await Snapshot.read(self._ports, self._name)
        start = await self._folder.first_commit()
        if not self._is_ours(snapshot.seen.spec):
            if intents.present(snapshot.seen) is not None:
                raise LaneError(f"another agent is named {self._name}")
            brief = str(self._folder.brief)
            variables = {"COTAL_LANE": self._name, "COTAL_BRIEF": brief, _TASK_VARIABLE: lane.task}
            place = {"cwd": lane.checkout, "on": lane.host, "env": lane.spec.launch.env | variables}
            no_input = {"empty_input": True} if lane.empty_input else {}
            launch = lane.spec.launch.model_copy(update=place | no_input)
            spec = intents.next_run(self._name, *intents.readable(snapshot.seen), launch, None)
            await snapshot.write_spec(spec.model_copy(update={"asked": lane.asked}))
        self.reconciler.engine.trigger(self._name)
        await self._record(start=start, stuck=None, blocker=None)

    async def _end_agent(self, desired: Desired) -> bool:
        """Ask for the lane's agent to be stopped or removed. True if it had ended already."""
        snapshot = await Snapshot.read(self._ports, self._name)
        spec = snapshot.seen.spec
        if not (isinstance(spec, Spec) and self._is_ours(spec)):
            return True
        if spec.desired not in (desired, Desired.REMOVED):
            await snapshot.write_spec(spec.model_copy(update={"desired": desired}))
            self.reconciler.engine.trigger(self._name)
            return False
        return not intents.is_taken(snapshot.seen.slot)

    async def _push_check_and_land(self, fetch: bool) -> float:
        if self.lane.landing is not None and self.lane.landing.pushing:
            await self._land(self.lane.landing)
            return BUSY_S
        # The agent is read before the head: if it has ended, that head is its last.
        seen = (await Snapshot.read(self._ports, self._name)).seen
        slot = seen.slot if isinstance(seen.slot, Slot) and self._is_ours(seen.slot) else None
        stuck, succeeded = self._how_it_ended(slot, seen.spec)
        if fetch and self.lane.pushed:
            try:
                await self._folder.catch_up()
            except LaneError:
                await self._record(pushed=None)  # A push restores the branch, or says why not.
        try:
            head = await self._folder.head()
        except LaneError as error:
            await self.checker.cancel(self.lane, self.lane.checks)
            await self._record(checks=None, stuck=error.message if stuck or succeeded else None)
            raise
        await self._drop_stale_checks(head, slot.lifecycle_uid if slot else None)
        blocker = None
        if not self._folder.has_pushed(head):
            try:
                await self._folder.push(head, ask_hook_again=fetch)
                await self._record(pushed=head)
            except LaneError as error:
                blocker = error.message
        await self._check(head, wanted=succeeded)
        await self._record(stuck=stuck, blocker=blocker)
        if self.lane.landing is not None:
            await self._land(self.lane.landing)
        busy = views.state_of(self.lane) in (State.CHECKING, State.LANDING, State.LANDED)
        return BUSY_S if busy else STUCK_S if blocker else WATCHING_S

    def _how_it_ended(self, slot: Slot | None, spec: object) -> tuple[str | None, bool]:
        """Return why the agent cannot finish, if it cannot, and whether it has succeeded."""
        if slot is not None and slot.taken:
            return None, False
        if isinstance(spec, Spec) and self._is_ours(spec) and spec.desired is Desired.RUNNING:
            if planner.next_launch(slot, spec, self._ports.now()) != plans.Leave():
                failure = self.reconciler.failure(self._name)
                return failure.last_error if failure else None, False
        elif slot is None or not slot.succeeded:
            return "its agent was stopped", False
        if slot is None or slot.succeeded:
            return None, True
        how = slot.last_exit and format_exit(slot.last_exit.code, slot.last_exit.signal)
        remedy = f"see `cotal logs {self._name}`, then `cotal start {self._name}`"
        return f"its agent has failed ({slot.detail or how or slot.cause}); {remedy}", False

    async def _drop_stale_checks(self, head: str, uid: str | None) -> None:
        lane = self.lane
        if head != lane.head or uid not in (None, lane.lifecycle_uid):
            await self.checker.cancel(lane, lane.checks)
            cleared = dict.fromkeys(("checks", "caveat", "refusal"))
            await self._record(head=head, lifecycle_uid=uid or lane.lifecycle_uid, **cleared)

    async def _check(self, head: str, *, wanted: bool) -> None:
        lane = self.lane
        signalled = lane.signals > lane.signals_seen
        # A signal repeats checks that have not passed. It joins those that are under way.
        again = signalled and views.verdict_of(lane.checks) not in (None, Verdict.PASSED)
        if again or (lane.checks is None and (wanted or signalled)):
            checks = self.checker.plan(lane, head)
            caveat = await self._folder.uncommitted()
            await self._record(checks=checks, caveat=caveat, signals_seen=lane.signals)
        await self._record(signals_seen=lane.signals)
        if self.lane.checks:
            checks = await self.checker.advance(lane, self.lane.checks, merged=False)
            await self._record(checks=checks)

    async def _land(self, landing: Landing) -> None:
        lane, folder = self.lane, self._folder
        if landing.merged is None:
            if why := await self._why_stop_landing(landing):
                return await self._give_up_landing(why)
            onto, merged = await folder.merge(landing.head)
            for name, commit in lane.starts_from.items():
                if await folder.would_land(commit, landing.head, onto):
                    what = f"it has the commit {commit[:12]} of {name}, which {lane.base} lacks"
                    return await self._give_up_landing(f"{what}; rebase it onto {lane.base}")
            checks = [] if merged == onto else self.checker.plan(lane, merged)
            landing = Landing(head=landing.head, onto=onto, merged=merged, checks=checks)
            await self._record(landing=landing)
        checks = await self.checker.advance(lane, landing.checks, merged=True)
        landing = landing.model_copy(update={"checks": checks})
        await self._record(landing=landing)
        verdict = views.verdict_of(checks)
        if verdict is None or landing.merged is None:
            return None
        if verdict is not Verdict.PASSED:
            failing = views.why_not_passed(checks)
            return await self._give_up_landing(f"on the merged tree, {failing}")
        # This comes before any reason not to push: an earlier attempt may have pushed and died.
        tip, is_there = await folder.fetch_base(landing.merged)
        if not is_there:
            moved = tip != landing.onto and f"{lane.base} has moved meanwhile"
            if why := moved or await self._why_not_push(landing, tip, landing.merged):
                return await self._give_up_landing(why)
            await self._record(landing=landing.model_copy(update={"pushing": True}))
            if why := await self._push_base(landing.merged):
                return await self._give_up_landing(why)
        await self._record(landed=landing.merged, landing=None, refusal=None, blocker=None)
        return await self._finish_landed()

    async def _finish_landed(self) -> None:
        """Close the task, and stop the agent, whose further commits would never land."""
        await self._close_task(TaskState.DONE)
        await self._end_agent(Desired.STOPPED)
        await remove(self._folder.merging)

    async def _why_not_push(self, landing: Landing, onto: str, merged: str) -> str | None:
        """Run the hook and the upload. They can take long, so check the lane before and after."""
        try:
            if why := await self._why_stop_landing(landing):
                return why
            await self._folder.prepare_landing(onto, merged)
            await self._folder.catch_up()
        except LaneError as error:
            # A hook fails in its own way if it is told of a commit that the copy lacks.
            has_moved = (await self._folder.fetch_base(merged))[0] != onto
            return f"{self.lane.base} has moved meanwhile" if has_moved else error.message
        return await self._why_stop_landing(landing)

    async def _push_base(self, merged: str) -> str | None:
        """Push the merge to the base branch. Return why that was refused, if it was."""
        self._ports.lease.require()
        try:
            await self._folder.push_base(merged)
        except CotalError as error:
            _, is_there = await self._folder.fetch_base(merged)
            if not is_there:  # Otherwise the push went through, and only its answer was lost.
                return error.message
        return None

    async def _why_stop_landing(self, landing: Landing) -> str | None:
        if landing.head != await self._folder.head():
            return "it has a new commit"
        return await why_not_land(self._store, self.lane)

    async def _give_up_landing(self, why: str) -> None:
        if self.lane.landing:
            await self.checker.cancel(self.lane, self.lane.landing.checks)
        await self._record(landing=None, refusal=f"not landed: {why}")

    async def _remove(self) -> float | None:
        """Remove the lane, checking for unsaved work both before and after its agent ends.

        The first check lets a refusal leave the agent running.
        """
        lane = self.lane
        slot = (await Snapshot.read(self._ports, self._name)).seen.slot
        was_running = self._is_ours(slot) and intents.is_taken(slot)
        if lane.removal == "safe":
            await self._require_saved()
        if not await self._end_agent(Desired.REMOVED) or was_running:
            return BUSY_S
        landing_checks = lane.landing.checks if lane.landing else []
        await self.checker.cancel(lane, [*(lane.checks or ()), *landing_checks])
        await self._close_task(TaskState.CANCELLED)
        # The rename is atomic, so a half-deleted checkout is never taken for a whole one.
        if self._folder.work.exists():
            self._folder.work.rename(self._folder.root / "draft-removed")
        await remove(self._folder.root)
        await self._store.table(LANES).delete(self._name, self.revision)
        return BUSY_S

    async def _require_saved(self) -> None:
        lane, why = self.lane, ""
        if self._folder.work.exists():
            try:
                # Until the lane lands, its branch is the only other copy, and it may be gone.
                head = await self._folder.head()
                if head != lane.pushed or not lane.landed:
                    await self._folder.push(head)
            except LaneError as error:
                why = f"; {error.message}"
        if unsaved := await self._folder.unsaved():
            raise LaneError(f"{lane.checkout} has {unsaved}{why}")
