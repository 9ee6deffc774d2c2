"""Landing a lane: the merge, its checks and the push. Each step is recorded once it is done."""

from cotal.errors import CotalError
from cotal.models.lanes import Verdict
from cotal_manager.features.lanes import views
from cotal_manager.features.lanes.checks import CheckRunner
from cotal_manager.features.lanes.own_row import OwnRow
from cotal_manager.features.lanes.rows import Landing, LaneRow, is_open, predecessors
from cotal_manager.reconcile.ports import Ports
from cotal_manager.repositories.repository import LaneError, MergeConflict
from cotal_manager.store.rows import Store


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


class Lander:
    def __init__(self, row: OwnRow, ports: Ports, checker: CheckRunner) -> None:
        self._row = row
        self._ports = ports
        self._store = ports.store
        self._checker = checker

    async def advance(self, landing: Landing) -> None:
        lane, folder = self._row.lane, self._row.folder
        if landing.merged is None:
            if why := await self._why_stop_landing(landing):
                return await self.give_up(why)
            try:
                onto, merged = await folder.merge(landing.head)
            except MergeConflict as conflict:
                remedy = f"have its agent fetch and merge origin/{lane.base}, and land it again"
                return await self.give_up(f"{conflict.message}; {remedy}")
            for name, commit in lane.starts_from.items():
                if await folder.would_land(commit, landing.head, onto):
                    what = f"it has the commit {commit[:12]} of {name}, which {lane.base} lacks"
                    return await self.give_up(f"{what}; rebase it onto {lane.base}")
            checks = [] if merged == onto else self._checker.plan(lane, merged)
            landing = Landing(head=landing.head, onto=onto, merged=merged, checks=checks)
            await self._row.update(landing=landing)
        checks = await self._checker.advance(lane, landing.checks, merged=True)
        landing = landing.model_copy(update={"checks": checks})
        await self._row.update(landing=landing)
        verdict = views.verdict_of(checks)
        if verdict is None or landing.merged is None:
            return None
        if verdict is not Verdict.PASSED:
            failing = views.why_not_passed(checks)
            return await self.give_up(f"on the merged tree, {failing}")
        # This comes before any reason not to push: an earlier attempt may have pushed and died.
        tip, is_there = await folder.fetch_base(landing.merged)
        if not is_there:
            moved = tip != landing.onto and f"{lane.base} has moved meanwhile"
            if why := moved or await self._why_not_push(landing, tip, landing.merged):
                return await self.give_up(why)
            await self._row.update(landing=landing.model_copy(update={"pushing": True}))
            if why := await self._push_base(landing.merged):
                return await self.give_up(why)
        await self._row.update(landed=landing.merged, landing=None, refusal=None, blocker=None)
        return None

    async def _why_not_push(self, landing: Landing, onto: str, merged: str) -> str | None:
        """Run the hook and the upload. They can take long, so check the lane before and after."""
        try:
            if why := await self._why_stop_landing(landing):
                return why
            await self._row.folder.prepare_landing(onto, merged)
            await self._row.folder.catch_up()
        except LaneError as error:
            # A hook fails in its own way if it is told of a commit that the copy lacks.
            has_moved = (await self._row.folder.fetch_base(merged))[0] != onto
            return f"{self._row.lane.base} has moved meanwhile" if has_moved else error.message
        return await self._why_stop_landing(landing)

    async def _push_base(self, merged: str) -> str | None:
        """Push the merge to the base branch. Return why that was refused, if it was."""
        self._ports.lease.require()
        try:
            await self._row.folder.push_base(merged)
        except CotalError as error:
            _, is_there = await self._row.folder.fetch_base(merged)
            if not is_there:  # Otherwise the push went through, and only its answer was lost.
                return error.message
        return None

    async def _why_stop_landing(self, landing: Landing) -> str | None:
        if landing.head != await self._row.folder.head():
            return "it has a new commit"
        return await why_not_land(self._store, self._row.lane)

    async def give_up(self, why: str) -> None:
        if self._row.lane.landing:
            await self._checker.cancel(self._row.lane, self._row.lane.landing.checks)
        await self._row.update(landing=None, refusal=f"not landed: {why}")
