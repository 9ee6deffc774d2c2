"""Measure what process trees use, and enforce the limits on their memory."""

import os
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from cotal_keeper import procfs
from cotal_keeper.loop import Loop

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
CHECKED_EVERY_S = 1.0
_REST_PER_CHECK = 20


@dataclass
class TreeUsage:
    cpu_s: float = 0
    """The CPU time includes that of the children which the tree's processes have reaped."""
    resident: dict[int, int] = field(default_factory=dict)
    """Each pid maps to its resident bytes, in which a shared page counts in full."""

    def memory_bytes(self) -> int:
        """Return the total, with shared pages divided among their users. This walks every page."""
        shares = ((procfs.proportional_bytes(pid), most) for pid, most in self.resident.items())
        return sum(most if share is None else share for share, most in shares)


def measure(marks: Collection[int]) -> dict[int, TreeUsage]:
    trees: dict[int, TreeUsage] = {}
    for pid, mark in procfs.marks().items():
        if mark is not None and mark in marks and (stat := procfs.stat_of(pid)):
            tree = trees.setdefault(mark, TreeUsage())
            tree.cpu_s += sum(map(int, stat[11:15])) / procfs.TICKS_PER_S
            tree.resident[pid] = int(stat[21]) * _PAGE_BYTES
    return trees


class MemoryLimits:
    """One scan checks every seat that has a limit. Nothing is scanned while no seat has one."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._limits: dict[int, tuple[int, Callable[[int], None]]] = {}
        self._scheduled = False

    def enforce(self, mark: int, limit_bytes: int, on_exceeded: Callable[[int], None]) -> None:
        self._limits[mark] = (limit_bytes, on_exceeded)
        self._check_after(CHECKED_EVERY_S)

    def release(self, mark: int) -> None:
        self._limits.pop(mark, None)

    def _check_after(self, delay_s: float) -> None:
        if self._limits and not self._scheduled:
            self._scheduled = True
            self._loop.after(delay_s, self._check)

    def _check(self) -> None:
        self._scheduled, began = False, time.monotonic()
        try:
            for mark, tree in measure(self._limits).items():
                limit, on_exceeded = self._limits[mark]
                if sum(tree.resident.values()) > limit and (used := tree.memory_bytes()) > limit:
                    on_exceeded(used)
        finally:
            self._check_after(max(CHECKED_EVERY_S, (time.monotonic() - began) * _REST_PER_CHECK))
