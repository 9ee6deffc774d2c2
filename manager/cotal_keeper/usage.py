"""Measure what process trees use, and stop those that pass their ceiling on memory."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from cotal_keeper import procfs
from cotal_keeper.cgroup import Cgroup
from cotal_keeper.loop import Loop

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
CHECKED_EVERY_S = 1.0
_REST_PER_CHECK = 20


@dataclass
class TreeUsage:
    cpu_s: float = 0
    """Without a cgroup, this has the time of ended processes only if the tree has reaped them."""
    resident: dict[int, int] = field(default_factory=dict)
    """Each pid maps to its resident bytes, in which a shared page counts in full."""
    held_bytes: int | None = None
    """The tree's cgroup is charged with this much, not counting the page cache."""

    def memory_bytes(self) -> int:
        """Return the total, with shared pages divided among their users. This walks every page."""
        if self.held_bytes is not None:
            # The charge begins anew if the controller was disabled for a moment (`reopen`).
            own = sum(procfs.proportional_bytes(pid, b"Pss_Anon") or 0 for pid in self.resident)
            return max(self.held_bytes, own)
        shares = ((procfs.proportional_bytes(pid), most) for pid, most in self.resident.items())
        return sum(most if share is None else share for share, most in shares)

    def most_bytes(self) -> int:
        """Return a bound on `memory_bytes` that costs nothing."""
        return max(self.held_bytes or 0, sum(self.resident.values()))


def measure(cgroups: Mapping[int, Cgroup | None]) -> dict[int, TreeUsage]:
    """Measure the tree of each mark by its cgroup or, if it has none, by a scan for the mark."""
    trees = {mark: _of_cgroup(cgroup) for mark, cgroup in cgroups.items() if cgroup is not None}
    scanned = cgroups.keys() - trees.keys()
    for pid, mark in procfs.marks().items() if scanned else ():
        if mark is not None and mark in scanned and (stat := procfs.stat_of(pid)):
            tree = trees.setdefault(mark, TreeUsage())
            tree.cpu_s += sum(map(int, stat[11:15])) / procfs.TICKS_PER_S
            tree.resident[pid] = _resident_bytes(stat)
    return trees


def _of_cgroup(cgroup: Cgroup) -> TreeUsage:
    resident = {p: _resident_bytes(stat) for p in cgroup.pids() if (stat := procfs.stat_of(p))}
    return TreeUsage(cgroup.cpu_s(), resident, cgroup.held_bytes())


def _resident_bytes(stat: list[bytes]) -> int:
    return int(stat[21]) * _PAGE_BYTES


class MemoryLimits:
    """One scan checks every seat that has a limit. Nothing is scanned while no seat has one."""

    def __init__(self, loop: Loop, cgroup_of: Callable[[int], Cgroup | None]) -> None:
        self._loop = loop
        self._cgroup_of = cgroup_of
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
            for mark, tree in measure({m: self._cgroup_of(m) for m in self._limits}).items():
                limit, on_exceeded = self._limits[mark]
                if tree.most_bytes() > limit and (used := tree.memory_bytes()) > limit:
                    on_exceeded(used)
        finally:
            self._check_after(max(CHECKED_EVERY_S, (time.monotonic() - began) * _REST_PER_CHECK))
