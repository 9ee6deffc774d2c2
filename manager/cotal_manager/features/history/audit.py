"""`journal verify`: it reads the slots, flushes every host's outbox, then reads the history."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime

from cotal.models.history import Drift, Parity
from cotal_manager.features.history.journal import every_slot
from cotal_manager.features.history.parity import Fold, Trace
from cotal_manager.features.history.reader import HistoryReader
from cotal_manager.features.history.stream import Extent, HistoryStream
from cotal_manager.lifecycle.rows import Slot, Unreadable
from cotal_manager.store.table import Table

_GONE = "its row is gone, and no event says so"


@dataclass(frozen=True)
class HistoryAudit:
    slots: Table[Slot]
    history: HistoryStream
    reader: HistoryReader
    written_at: Callable[[str], Awaitable[datetime | None]]
    """Returns when a row was written, by the broker's clock."""

    async def verify(self, flush: Callable[[], Awaitable[bool]]) -> Parity:
        found = await self._compare(flush, None)
        # A slot that was made after the rows were read would pass for one that is gone.
        if gone := [drift.alias for drift in found.drift if drift.why == _GONE]:
            again = (await self._compare(flush, gone)).drift
            drift = [d for d in found.drift if d.why != _GONE or d in again]
            return found.model_copy(update={"parity": not drift, "drift": drift})
        return found

    async def _compare(
        self, flush: Callable[[], Awaitable[bool]], among: list[str] | None
    ) -> Parity:
        traces, drift, trimmed = dict[str, Trace](), dict[str, str](), 0
        async for alias, (row, revision) in every_slot(self.slots, among):
            if isinstance(row, Unreadable):
                drift[alias] = "its row is unreadable"
            elif row is not None:
                traces[alias] = Trace(row, revision)
        count = len(traces) + len(drift)
        complete = await flush()
        fold = Fold(traces)
        extent = await self._fold(fold, among)
        for alias in fold.missing:
            if among is None or alias in among:
                drift.setdefault(alias, _GONE)
        edge = extent.trimmed_until
        kept_after = fold.kept_after(edge)
        for alias, trace in traces.items():
            if why := trace.drift(kept_after):
                drift[alias] = why
            elif edge is not None and not trace.begun:
                key = self.slots.key_of(alias)
                if trace.rewritten or (await self.written_at(key) or edge) <= edge:
                    trimmed += 1
                else:
                    drift[alias] = trace.unexplained
        return Parity(
            parity=not drift,
            complete=complete,
            slots=count,
            trimmed=trimmed,
            drift=[Drift(alias=alias, why=drift[alias]) for alias in sorted(drift)],
        )

    async def _fold(self, fold: Fold, among: list[str] | None) -> Extent:
        """Fold the history. Return its extent afterwards, since it may be trimmed meanwhile."""
        extent = await self.history.extent()
        newest_first = range(extent.last, extent.first - 1, -1)
        async for delivery in self.reader.deliveries(extent, newest_first, among):
            for event in reversed(delivery.batch.events if delivery.batch else ()):
                # An event that is malformed explains nothing, which shows as drift.
                with contextlib.suppress(KeyError, TypeError, AttributeError, ValueError):
                    fold.take(event)
            if fold.finished:
                break
        return await self.history.extent()
