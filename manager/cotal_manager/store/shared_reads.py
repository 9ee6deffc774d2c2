"""Lets many fresh reads share one request to the broker.

How it works. A lone read asks the broker for its rows. When many are under way, as in a sweep, the
further ones wait together for one look at the stream's last sequence and its count of rows. The
manager's copy of the store (`scan.py`) is brought up to that sequence, and each read takes its rows
from the copy. That needs no further request for the writes that this manager made itself.

Why it is safe. The look begins after each read that shares it. Every write takes the next sequence,
and a deletion lowers the count. So a copy that has every write up to that sequence, and that count,
is the store as it was at an instant during the read. If the copy cannot show that, each read asks
the broker after all. No row is ever taken from the copy without such a look.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence

from cotal_manager.concurrency import SharedCall
from cotal_manager.store.bucket import BucketEntry

MAX_LONE_READS = 4
"""So many reads at once ask for themselves. For them, waiting for others would gain nothing."""

Confirmed = Mapping[str, BucketEntry]


class SharedReads:
    def __init__(self, confirm: Callable[[Collection[str]], Awaitable[Confirmed]]) -> None:
        """`confirm` returns what the subjects hold now, or nothing if it cannot tell cheaply."""
        self._confirm = confirm
        self._wanted: set[str] = set()
        self._look = SharedCall(self._look_at_wanted)
        self._lone = 0

    async def read(
        self, subjects: Sequence[str], alone: Callable[[], Awaitable[list[BucketEntry]]]
    ) -> list[BucketEntry]:
        if self._lone >= MAX_LONE_READS or self._look.callers:
            self._wanted.update(subjects)
            confirmed = await self._look()
            if confirmed.keys() >= set(subjects):
                return [confirmed[subject] for subject in subjects]
        self._lone += 1
        try:
            return await alone()
        finally:
            self._lone -= 1

    async def _look_at_wanted(self) -> Confirmed:
        wanted, self._wanted = self._wanted, set()
        return await self._confirm(wanted)
