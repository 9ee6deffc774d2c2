"""Reap children, and end whole process trees: stop signal, grace, SIGKILL, then proof.

The keeper is a subreaper, so the last process of a tree dies as its child. Each SIGCHLD therefore
triggers a scan, and one scan serves every tree that is being ended. The keeper does not reap during
a scan, so a tree that keeps forking shows at least a zombie. An empty scan proves that it is gone.
"""

import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from cotal_keeper import libc, procfs
from cotal_keeper.loop import Callback, Loop, Timer, guarded
from cotal_keeper.procfs import ProcessInfo

_RESCAN_S = 0.1
_REST_PER_SCAN = 2
"""Scans take at most a third of the time, so that a thousand exits cost a few scans."""


@dataclass
class _EndingTree:
    kill_at: float
    stop_signal: int
    inherited: bool
    """True for a dead keeper's tree, whose processes are not our children and send no SIGCHLD."""
    waiters: list[Callback | None] = field(default_factory=list)
    births: dict[int, int] = field(default_factory=dict)
    """The last scan's members stay members even if they lose both their mark and their parent."""
    signalled: set[tuple[int, int]] = field(default_factory=set)
    empty_scans: int = 0


class ProcessTrees:
    def __init__(self, loop: Loop, home_root: Path) -> None:
        libc.become_subreaper()
        self._loop = loop
        self._home_inode = os.stat(home_root).st_ino
        self._leaders: dict[int, tuple[int, Callable[[int], None]]] = {}
        self._endings: dict[int, _EndingTree] = {}
        self._next_scan: tuple[float, Timer] | None = None
        self._rest_until = 0.0
        self._on_idle: Callback | None = None
        loop.on_signal(signal.SIGCHLD, self._reap)

    def mark(self, uid: str, *, hook: bool = False) -> int:
        return procfs.mark_for(self._home_inode, uid, hook=hook)

    def watch(self, pid: int, mark: int, on_exit: Callable[[int], None]) -> None:
        """Call `on_exit` with the wait status when our child `pid`, its tree's leader, exits."""
        self._leaders[pid] = (mark, on_exit)

    def end(
        self,
        mark: int,
        grace_s: float,
        on_gone: Callback | None,
        *,
        inherited: bool = False,
        stop_signal: int = signal.SIGTERM,
    ) -> None:
        """End a tree, then call `on_gone`. A second call keeps the first call's deadline."""
        new = _EndingTree(time.monotonic() + grace_s, stop_signal, inherited)
        self._endings.setdefault(mark, new).waiters.append(on_gone)
        self._scan_by(0)

    def when_idle(self, callback: Callback) -> None:
        """Call `callback` after each scan that leaves no tree being ended."""
        self._on_idle = callback
        self._scan_by(0)

    def _reap(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                break
            if pid == 0:
                break
            if pid in self._leaders:
                guarded(partial(self._leaders.pop(pid)[1], status))
        if self._endings:
            self._scan_by(0)

    def _scan_by(self, moment: float) -> None:
        moment = max(moment, self._rest_until)
        if self._next_scan is not None:
            if self._next_scan[0] <= moment:
                return
            self._next_scan[1].cancel()
        self._next_scan = (moment, self._loop.after(moment - time.monotonic(), self._scan))

    def _scan(self) -> None:
        self._next_scan = None
        started = time.monotonic()
        gone: list[_EndingTree] = []
        try:
            for mark, members in self._members().items():
                if self._advance(self._endings[mark], members, started):
                    gone.append(self._endings.pop(mark))
        finally:
            now = time.monotonic()
            self._rest_until = now + (now - started) * _REST_PER_SCAN
            if self._endings:
                self._scan_by(min(_next_scan_at(each, started) for each in self._endings.values()))
            for ending in gone:
                for waiter in ending.waiters:
                    guarded(waiter)
        if not self._endings:
            guarded(self._on_idle)

    def _advance(self, ending: _EndingTree, members: list[ProcessInfo], now: float) -> bool:
        """Send the signals that are due. Return True once the tree is proved gone."""
        keeper = os.getpid()
        alive = [process for process in members if not process.zombie or process.parent == keeper]
        first_scan = not ending.signalled
        ending.births = {process.pid: process.birth for process in alive}
        for process in alive:
            if now >= ending.kill_at:
                procfs.send(process, signal.SIGKILL)
            elif (process.pid, process.birth) not in ending.signalled and (
                # Spare a live process's later children, which may be how it shuts down.
                first_scan or process.parent not in ending.births
            ):
                ending.signalled.add((process.pid, process.birth))
                procfs.send(process, ending.stop_signal, signal.SIGCONT)
        ending.empty_scans = 0 if alive else ending.empty_scans + 1
        # Someone else reaps an inherited tree, so one scan can fall between a fork and an exit.
        return ending.empty_scans >= (2 if ending.inherited else 1)

    def _holds_no_orphan(self) -> bool:
        """True if all our children are leaders, so nothing of a leaderless tree can be left."""
        if any(ending.inherited for ending in self._endings.values()):
            return False
        children = procfs.own_children()
        return children is not None and children <= self._leaders.keys()

    def _members(self) -> dict[int, list[ProcessInfo]]:
        leaders = {pid: m for pid, (m, _) in self._leaders.items() if m in self._endings}
        trees: dict[int, list[ProcessInfo]] = {mark: [] for mark in self._endings}
        if not leaders and self._holds_no_orphan():
            return trees
        marks = procfs.marks(excluding=self._leaders)
        del marks[os.getpid()]  # We carry a mark if an agent's command started us.
        births = {pid: (m, b) for m, e in self._endings.items() for pid, b in e.births.items()}
        ours = {mark for mark, _ in self._leaders.values()}.union(self._endings)
        unmarked = []
        for pid, mark in (leaders | marks).items():
            if mark in trees and (process := procfs.look_up(pid)):
                # The pid may have been reused between the two reads.
                if pid in leaders or procfs.mark_of(pid) == mark:
                    trees[mark].append(process)
            elif pid in births and (process := procfs.look_up(pid)):
                if process.birth == births[pid][1]:
                    trees[births[pid][0]].append(process)
            elif mark not in ours:
                unmarked.append(pid)
        if any(trees.values()):
            _add_unmarked_descendants(trees, unmarked)
        return trees


def _add_unmarked_descendants(trees: dict[int, list[ProcessInfo]], unmarked: list[int]) -> None:
    """Add members' descendants that lost the mark, as they do when `su` or `sudo` resets limits."""
    children: defaultdict[int, list[ProcessInfo]] = defaultdict(list)
    for process in filter(None, map(procfs.look_up, unmarked)):
        children[process.parent].append(process)
    for members in trees.values():
        for member in members:  # The list grows as it is walked.
            members.extend(c for c in children.pop(member.pid, ()) if c.birth >= member.birth)


def _next_scan_at(ending: _EndingTree, now: float) -> float:
    if ending.empty_scans:
        return now
    if now < ending.kill_at:
        return min(ending.kill_at, now + _RESCAN_S) if ending.inherited else ending.kill_at
    # What survives SIGKILL is stuck in the kernel or is another user's: look less and less often.
    return now + min(max(_RESCAN_S, now - ending.kill_at), 10)
