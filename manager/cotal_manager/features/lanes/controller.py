"""Runs this host's lanes, on an engine of their own. Git reports no changes, so it polls."""

from collections.abc import Callable

from cotal.models.messages import Empty, Name
from cotal_manager.features.lanes.rows import LANES, LaneRow
from cotal_manager.features.lanes.steps import LaneSteps
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.redrive.findings import Later, Rest
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.listing import AliasListing


class LaneController:
    def __init__(self, reconciler: Reconciler, steps: Callable[[LaneRow, int], LaneSteps]) -> None:
        self._ports = reconciler.ports
        self._steps = steps
        self._gate = reconciler.gate
        self._lanes = reconciler.ports.store.table(LANES)
        self.runner = reconciler.runner(
            "lanes", "tend a lane", self, self._sweep, needs_keeper=True
        )
        self._to_fetch: set[str] = set()
        self._under_way: set[str] = set()
        """These are the names of this host's lanes that are not at rest."""

    async def advance(self, request: Name) -> Empty:
        """Wait for a pass over the lane that begins after this call. It also fetches the branch."""
        self._to_fetch.add(request.name)
        self.runner.engine.rearm(request.name)
        await self.runner.engine.drive(request.name)
        return Empty()

    def on_retired(self, slot: Slot) -> None:
        if slot.launch.env.get("COTAL_LANE") == slot.alias:
            self.runner.engine.trigger(slot.alias)

    def on_seat_changed(self, alias: str) -> None:
        if alias in self._under_way:
            self.runner.engine.trigger(alias)

    async def has_next_prompt(self, slot: Slot) -> bool:
        """True if the agent's lane owes it a prompt, or has yet to see how its last turn ended."""
        if slot.launch.env.get("COTAL_LANE") != slot.alias:
            return False
        row = (await self._lanes.read(slot.alias)).row
        briefing = row.briefing if isinstance(row, LaneRow) and row.landed is None else None
        return briefing is not None and (briefing.owed is not None or briefing.in_turn)

    async def examine(self, key: str) -> Rest | Later:
        fetch = key in self._to_fetch
        self._to_fetch.discard(key)
        # A stopping manager does not wait for git. A step that is cut short is repeated later.
        with self._gate.waiting():
            row, revision = await self._lanes.read(key)
            if isinstance(row, LaneRow) and row.instance == self._ports.instance:
                self._under_way.add(key)
                try:
                    delay_s = await self._steps(row, revision).run(fetch=fetch)
                    if delay_s is not None:
                        return Later(delay_s)
                except Conflict:
                    if fetch:
                        self._to_fetch.add(key)
                    self.runner.engine.trigger(key)
        self._under_way.discard(key)
        return Rest()

    async def _sweep(self, _: AliasListing) -> None:
        for name, row in (await self._lanes.scan()).items():
            if isinstance(row, LaneRow) and row.instance == self._ports.instance:
                self.runner.engine.trigger(name)
