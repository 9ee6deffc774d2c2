"""A lane's row, as its host holds it during one pass."""

from typing import Any

from cotal_manager.features.lanes.git.folder import LaneFolder
from cotal_manager.features.lanes.rows import LANES, LaneRow
from cotal_manager.store.rows import Store


class OwnRow:
    """Each write raises `Conflict` if a command has written first. The pass then begins again."""

    def __init__(self, store: Store, lane: LaneRow, revision: int) -> None:
        self._table = store.table(LANES)
        self._revision = revision
        self.name = lane.spec.name
        self.lane = lane
        self.folder = LaneFolder(lane)

    async def update(self, **changes: Any) -> None:
        if (after := self.lane.model_copy(update=changes)) != self.lane:
            self._revision = await self._table.write(self.name, after, self._revision)
            self.lane, self.folder = after, LaneFolder(after)

    async def delete(self) -> None:
        await self._table.delete(self.name, self._revision)
