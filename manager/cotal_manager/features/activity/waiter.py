"""Wait for a seat of this host to be in some state, however briefly."""

import contextlib
from collections.abc import Callable, Iterator

import anyio

from cotal_keeper.protocol import Seat
from cotal_manager.seats.link import KeeperLink


class Sighting:
    """The first seat that was wanted. A seat of None means that the keeper has none."""

    def __init__(self, is_wanted: Callable[[Seat | None], object]) -> None:
        self._is_wanted = is_wanted
        self._seen = anyio.Event()
        self.seat: Seat | None = None

    def offer(self, seat: Seat | None) -> None:
        if not self._seen.is_set() and self._is_wanted(seat):
            self.seat = seat
            self._seen.set()

    async def wait(self) -> Seat | None:
        await self._seen.wait()
        return self.seat


class ActivityWaiter:
    def __init__(self, keeper: KeeperLink) -> None:
        self._keeper = keeper
        self._sightings: dict[str, set[Sighting]] = {}
        self.has_had_first_prompt: Callable[[Seat], bool] = lambda seat: True
        """The feature that gives first prompts replaces this."""

    @contextlib.contextmanager
    def watching(
        self, alias: str, is_wanted: Callable[[Seat | None], object]
    ) -> Iterator[Sighting]:
        """Test each change of the seat as it arrives. Read its present state in the block."""
        sighting = Sighting(is_wanted)
        self._sightings.setdefault(alias, set()).add(sighting)
        try:
            yield sighting
        finally:
            self._sightings[alias].remove(sighting)
            if not self._sightings[alias]:
                del self._sightings[alias]

    def look_at(self, alias: str) -> None:
        for sighting in self._sightings.get(alias, ()):
            sighting.offer(self._keeper.known.get(alias))

    def look_at_all(self) -> None:
        for alias in self._sightings:
            self.look_at(alias)
