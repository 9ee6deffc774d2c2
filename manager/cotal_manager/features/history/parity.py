"""Folding the history, newest first, and comparing it with the slots. No I/O.

Hosts deliver at their own pace and clocks differ, so neither order can be trusted. A trace goes
from a row to the write that made it, and from each write to the one that it followed.
"""

from collections import deque
from datetime import datetime
from math import inf

from cotal.chronicle import BOOTSTRAPPED
from cotal.models.history import Kind
from cotal_keeper.outbox import Fields
from cotal_manager.features.history import entries
from cotal_manager.lifecycle.rows import Slot

_MAX_OLDEST_WRITES = 1000


class Trace:
    def __init__(self, slot: Slot, revision: int) -> None:
        self._facts = entries.facts_of(slot)
        self._folded: set[str] = set()
        self._head = self._wanted = entries.mark_of(slot, revision)
        self._unlinked: dict[str, Fields] = {}
        """The events that the trace has not reached, by mark, or by write id if unproved."""
        self._differs: str | None = None
        self.rewritten = self._head != f"{slot.write_id}@{revision}"
        """True if the last write changed nothing, so that the row is younger than its event."""

    @property
    def whole(self) -> bool:
        """True once the trace has reached the alias's first write, or the start of a lineage."""
        return self._wanted is None

    @property
    def begun(self) -> bool:
        return self._wanted != self._head

    def take(self, event: Fields) -> None:
        if event["kind"] == Kind.FOUND and event.get("mark") == self._head:
            self._wanted = self._head
        if self._wanted is None or (key := _key_of(event)) is None:
            return
        self._unlinked.setdefault(key, event)
        while self._wanted is not None and (step := self._step_to(self._wanted)):
            for name, value in step.get("changes", {}).items():
                if name not in self._folded and self._facts.get(name) != value:
                    self._differs = self._differs or name
                self._folded.add(name)
            self._folded.update(step.get("omitted", ()))
            self._wanted = step.get("follows")
        if self._wanted is None:
            self._unlinked, self._facts, self._folded = {}, {}, set()

    def _step_to(self, mark: str) -> Fields | None:
        return self._unlinked.pop(mark, None) or self._unlinked.pop(entries.split(mark)[0], None)

    def drift(self, kept_after: float) -> str | None:
        """Say how the row and its events differ. Revisions up to `kept_after` need no event."""
        if self._differs is not None:
            return f"its {self._differs.replace('_', ' ')} is not the history's"
        if self._wanted is None:
            return None
        write_id, revision = entries.split(self._wanted)
        if any(entries.split(key)[0] == write_id for key in self._unlinked):
            return f"its row was written from outside, at revision {revision}"
        return self.unexplained if revision > kept_after else None

    @property
    def unexplained(self) -> str:
        return f"no event explains revision {entries.split(self._wanted or '')[1]} of its row"


def _key_of(event: Fields) -> str | None:
    write_id: str | None = event.get("writeId")
    if write_id is None:
        return event.get("mark")
    return f"{write_id}@{event['revision']}" if "revision" in event else write_id


class Fold:
    def __init__(self, traces: dict[str, Trace]) -> None:
        self.traces = traces
        self._open = len(traces)
        self._oldest = deque[tuple[float, int]](maxlen=_MAX_OLDEST_WRITES)
        self._rowless: dict[str, tuple[int, bool]] = {}
        """For each alias without a row: its last revision, and whether that was pruned."""
        self._in_lineage = True

    @property
    def finished(self) -> bool:
        return not (self._in_lineage or self._open)

    @property
    def missing(self) -> list[str]:
        return [alias for alias, (_, pruned) in self._rowless.items() if not pruned]

    def kept_after(self, trimmed_until: datetime | None) -> float:
        """Return the revision of the earliest write known to be later than what was trimmed."""
        if trimmed_until is None:
            return -1
        return min((n for at, n in self._oldest if at >= trimmed_until.timestamp()), default=inf)

    def take(self, event: Fields) -> None:
        alias, pruned = event.get("alias", ""), event["kind"] == Kind.PRUNED
        if self._in_lineage and "writeId" in event and "revision" in event:
            self._oldest.append((float(event["at"]), int(event["revision"])))
        if event["kind"] == BOOTSTRAPPED:
            self._in_lineage = False
        elif (trace := self.traces.get(alias)) is not None:
            was_whole = trace.whole
            trace.take(event)
            self._open -= trace.whole - was_whole
        elif self._in_lineage:
            mark = event.get("follows") if pruned else _key_of(event)
            if revision := entries.split(mark or "")[1]:
                self._rowless[alias] = max(self._rowless.get(alias, (0, False)), (revision, pruned))
