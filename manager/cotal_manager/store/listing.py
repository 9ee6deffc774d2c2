"""A listing of every alias's slot and spec. It is only a hint, since any row may have changed.

A row is decoded when it has changed, not for each listing. Names that are stopped or removed are
kept apart, so that however many there are, they cost nothing to those who do not ask for them.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime

from anyio.lowlevel import checkpoint

from cotal.text import is_alias
from cotal_keeper.protocol import Seat
from cotal_manager.concurrency import SharedCall
from cotal_manager.lifecycle.planner import NoAnswer, Observation, retained_from
from cotal_manager.lifecycle.rows import Desired, Slot, Spec, Unreadable
from cotal_manager.store.table import Table

Rows = tuple[Slot | Unreadable | None, Spec | Unreadable | None]

_DECODES_PER_TURN = 100


@dataclass(frozen=True)
class _RowBytes:
    slots: Table[Slot]
    specs: Table[Spec]
    slot_bytes: Mapping[str, bytes]
    spec_bytes: Mapping[str, bytes]

    def rows(self, alias: str) -> Rows:
        slot, spec = self.slot_bytes.get(alias), self.spec_bytes.get(alias)
        return (
            None if slot is None else self.slots.decode(alias, slot),
            None if spec is None else self.specs.decode(alias, spec),
        )


@dataclass(frozen=True)
class AliasListing:
    _source: _RowBytes
    _live: dict[str, Rows]
    stopped: dict[str, None]
    """The names that are retired, and kept until `start`."""
    removed: dict[str, datetime]
    """The names that are removed, each with the time from which its retention counts."""

    def observe(
        self, seats: Mapping[str, Seat], unknown: NoAnswer | None, also: Collection[str] = ()
    ) -> list[Observation]:
        """Return an observation of each live alias, and of each in `seats` or `also`, in order.

        If `unknown` is given, it stands in for every seat, and `seats` only adds names.
        """
        aliases = self._live.keys() | filter(is_alias, {*seats, *also} - self._live.keys())
        return [
            Observation(a, *(self._live.get(a) or self._source.rows(a)), unknown or seats.get(a))
            for a in sorted(aliases)
        ]


class Lister:
    def __init__(self, slots: Table[Slot], specs: Table[Spec]) -> None:
        self._last = AliasListing(_RowBytes(slots, specs, {}, {}), {}, {}, {})
        self.read = SharedCall(self._read)
        self.live_count: int | None = None

    def lend(self, alias: str) -> None:
        """Offer the tables the alias's decoded rows, so that a sweep decodes each only once."""
        source, (slot, spec) = self._last._source, self._last._live.get(alias, (None, None))
        source.slots.offer(alias, source.slot_bytes.get(alias), slot)
        source.specs.offer(alias, source.spec_bytes.get(alias), spec)

    async def _read(self) -> AliasListing:
        last, old = self._last, self._last._source
        slots, specs = old.slots, old.specs
        new = _RowBytes(slots, specs, await slots.scan_bytes(), await specs.scan_bytes())
        touched = changed(old.slot_bytes, new.slot_bytes) | changed(old.spec_bytes, new.spec_bytes)
        live, stopped, removed = last._live, last.stopped, last.removed
        if touched:
            live, stopped, removed = dict(live), dict(stopped), dict(removed)
        for count, alias in enumerate(filter(is_alias, touched), 1):
            for group in (live, stopped, removed):
                group.pop(alias, None)
            match rows := new.rows(alias):
                case None, None:
                    pass
                case Slot(taken=False), Spec(desired=Desired.STOPPED):
                    stopped[alias] = None
                case Slot(taken=False, retired_at=datetime() as at), Spec(
                    desired=Desired.REMOVED
                ) as spec:
                    removed[alias] = retained_from(spec, at)
                case _:
                    live[alias] = rows
            if count % _DECODES_PER_TURN == 0:
                await checkpoint()
        self._last = AliasListing(new, live, stopped, removed)
        self.live_count = len(live)
        return self._last


def changed(old: Mapping[str, bytes], new: Mapping[str, bytes]) -> set[str]:
    if old is new:
        return set()
    return {key for key, data in new.items() if old.get(key) != data} | (old.keys() - new.keys())
