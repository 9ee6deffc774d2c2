"""Every alias at once, from a listing of the store and the keeper's last word. Only a hint."""

from collections.abc import Mapping

from cotal.text import is_alias
from cotal_keeper.protocol import Seat
from cotal_manager.lifecycle.planner import NoAnswer, Observation
from cotal_manager.lifecycle.rows import Slot, Spec, Unreadable
from cotal_manager.store.rows import Store


class Listing:
    def __init__(
        self, slots: dict[str, Slot | Unreadable], specs: dict[str, Spec | Unreadable]
    ) -> None:
        self._slots = slots
        self._specs = specs

    @classmethod
    async def read(cls, store: Store) -> "Listing":
        return cls(await store.slots.scan(), await store.specs.scan())

    def observe(self, seats: Mapping[str, Seat], unknown: NoAnswer | None) -> list[Observation]:
        """By alias. With `unknown`, `seats` only adds names."""
        aliases = filter(is_alias, self._slots.keys() | self._specs.keys() | seats.keys())
        return [
            Observation(a, self._slots.get(a), self._specs.get(a), unknown or seats.get(a))
            for a in sorted(aliases)
        ]
