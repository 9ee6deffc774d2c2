"""This host's lanes, on an engine of their own. To read a lane is to ask git, so it is polled."""

from collections.abc import Callable

from anyio.abc import TaskGroup

from cotal.models.messages import Empty, Name
from cotal_manager.features.lanes.rows import LaneRow
from cotal_manager.features.lanes.steps import LaneSteps
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.redrive.controller import Chore
from cotal_manager.redrive.findings import Finding, Later, Rest
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.listing import AliasListing


class LaneController(Chore[AliasListing]):
    def __init__(
        self, reconciler: Reconciler, tasks: TaskGroup, visit: Callable[[LaneRow, int], LaneSteps]
    ) -> None:
        self._ports = reconciler.ports
        self._visit = visit
        super().__init__("lanes", "tend a lane", reconciler.gate, tasks, reconciler.ports.now)
        self._fetches: set[str] = set()
        reconciler.ports.on_freed.append(self._on_freed)
        reconciler.sweeper.also.append(self)

    async def tend(self, request: Name) -> Empty:
        """Returns after a visit that began after this call, and that asked the repository too."""
        self._fetches.add(request.name)
        self._engine.rearm(request.name)
        await self._engine.drive(request.name)
        return Empty()

    def _on_freed(self, slot: Slot) -> None:
        if slot.launch.env.get("COTAL_LANE") == slot.alias:
            self._engine.trigger(slot.alias)

    async def ready(self) -> None:
        await self._ports.lease.wait_until_held()
        await self._ports.seats.wait_until_adopted()

    async def examine(self, key: str) -> Finding[bool]:
        fetch, delay_s = key in self._fetches, None
        self._fetches.discard(key)
        # A stop does not wait for git. What is cut short is done again.
        with self._gate.waiting():
            row, revision = await self._ports.store.lanes.read(key)
            if isinstance(row, LaneRow) and row.instance == self._ports.instance:
                try:
                    delay_s = await self._visit(row, revision).run(fetch=fetch)
                except Conflict:
                    self._fetches |= {key} if fetch else set()
                    self._engine.trigger(key)
        return Finding(None, Rest() if delay_s is None else Later(delay_s), False)

    async def _sweep(self, _: AliasListing) -> None:
        for name, row in (await self._ports.store.lanes.scan()).items():
            if isinstance(row, LaneRow) and row.instance == self._ports.instance:
                self._engine.trigger(name)
