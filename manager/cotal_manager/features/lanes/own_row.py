"""A lane's row, as its host holds it during one pass."""

from typing import Any

from cotal.models.history import Kind
from cotal_keeper.outbox import event
from cotal_manager.features.history.journal import Journal
from cotal_manager.features.lanes import views
from cotal_manager.features.lanes.git.sandboxed import folder_of
from cotal_manager.features.lanes.rows import LANES, LaneRow
from cotal_manager.reconcile.ports import Ports


class OwnRow:
    """Each write raises `Conflict` if a command has written first. The pass then begins again."""

    def __init__(self, ports: Ports, journal: Journal, lane: LaneRow, revision: int) -> None:
        self._journal = journal
        self._table = ports.store.table(LANES)
        self._environment = ports.environment
        self._revision = revision
        self.name = lane.spec.name
        self.lane = lane
        self.folder = folder_of(lane, self._environment)

    async def update(self, **changes: Any) -> None:
        if (after := self.lane.model_copy(update=changes)) != self.lane:
            if after.checks != self.lane.checks:
                self._record_verdict(after)  # First, so that a crash can only repeat it.
            self._revision = await self._table.write(self.name, after, self._revision)
            self.lane, self.folder = after, folder_of(after, self._environment)

    def _record_verdict(self, lane: LaneRow) -> None:
        checks = lane.checks or []
        if (verdict := views.verdict_of(lane.checks)) is not None:
            once = " ".join([lane.task, lane.head or "", *(check.run for check in checks)])
            commit = f"{lane.branch} at {(lane.head or '')[:12]}"
            detail = ": ".join(filter(None, (commit, views.why_not_passed(checks))))
            self._record(Kind.LANE_VERDICT, once, verdict, detail)

    def record_giving_up(self, why: str | None) -> None:
        self._record(Kind.STUCK, f"{self.lane.task} {self._revision}", "lane", why)

    def _record(self, kind: Kind, once: str, cause: str, detail: str | None) -> None:
        self._journal.record(event(kind, alias=self.name, once=once, cause=cause, detail=detail))

    async def delete(self) -> None:
        await self._table.delete(self.name, self._revision)
