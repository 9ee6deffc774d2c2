"""Reaping children, and ending whole process trees: stop signal, grace, SIGKILL, proof.

The keeper is a subreaper, so the last process of a tree dies as its child. Each SIGCHLD therefore
earns a scan, and one scan serves every tree that is being ended. The keeper does not reap during
a scan, so a tree that keeps forking always shows at least a zombie: an empty scan is a proof.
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
class _Ending:
    kill_at: float
    stop_signal: int
    inherited: bool
    """From a dead keeper: its processes are not our children, and send us no SIGCHLD."""
    waiters: list[Callback | None] = field(default_factory=list)
    births: dict[int, int] = field(default_factory=dict)
    """The last scan's members, which stay members if they lose both mark and parent."""
    asked: set[tuple[int, int]] = field(default_factory=set)
    empty_scans: int = 0


class Trees:
    def __init__(self, loop: Loop, home_root: Path) -> None:
        libc.become_subreaper()
        self._loop = loop
        self._home_inode = os.stat(home_root).st_ino
        self._leaders: dict[int, tuple[int, Callable[[int], None]]] = {}
        self._endings: dict[int, _Ending] = {}
        self._next_scan: tuple[float, Timer] | None = None
        self._rested_at = 0.0
        self._on_idle: Callback | None = None
        loop.on_signal(signal.SIGCHLD, self._reap)

    def mark(self, uid: str, *, errand: bool = False) -> int:
        return procfs.mark_for(self._home_inode, uid, errand=errand)

    def watch(self, pid: int, mark: int, on_exit: Callable[[int], None]) -> None:
        """`on_exit` gets the wait status of our child `pid`."""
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
        """A tree that is already being ended keeps its first deadline."""
        ending = self._endings.setdefault(
            mark, _Ending(time.monotonic() + grace_s, stop_signal, inherited)
        )
        ending.waiters.append(on_gone)
        self._scan_by(0)

    def when_idle(self, callback: Callback) -> None:
        """Called after each scan that leaves no tree being ended."""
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
        moment = max(moment, self._rested_at)
        if self._next_scan is not None:
            if self._next_scan[0] <= moment:
                return
            self._next_scan[1].cancel()
        self._next_scan = (moment, self._loop.after(moment - time.monotonic(), self._scan))

    def _scan(self) -> None:
        self._next_scan = None
        started = time.monotonic()
        gone: list[_Ending] = []
        try:
            for mark, members in self._members().items():
                if self._advance(self._endings[mark], members, started):
                    gone.append(self._endings.pop(mark))
        finally:
            now = time.monotonic()
            self._rested_at = now + (now - started) * _REST_PER_SCAN
            if self._endings:
                self._scan_by(min(_next_look(ending, started) for ending in self._endings.values()))
            for ending in gone:
                for waiter in ending.waiters:
                    guarded(waiter)
        if not self._endings:
            guarded(self._on_idle)

    def _advance(self, ending: _Ending, members: list[ProcessInfo], now: float) -> bool:
        """Send what is due. True once the tree is proven gone."""
        keeper = os.getpid()
        alive = [process for process in members if not process.zombie or process.parent == keeper]
        first_scan = not ending.asked
        ending.births = {process.pid: process.birth for process in alive}
        for process in alive:
            if now >= ending.kill_at:
                procfs.send(process, signal.SIGKILL)
            elif (process.pid, process.birth) not in ending.asked and (
                # Later children of a live process may be its way of shutting down: leave them.
                first_scan or process.parent not in ending.births
            ):
                ending.asked.add((process.pid, process.birth))
                procfs.send(process, ending.stop_signal, signal.SIGCONT)
        ending.empty_scans = 0 if alive else ending.empty_scans + 1
        # Someone else reaps an inherited tree, so one scan can fall between a fork and an exit.
        return ending.empty_scans >= (2 if ending.inherited else 1)

    def _holds_no_orphan(self) -> bool:
        """What is left of a tree with no leader descends from a child of ours that leads none."""
        if any(ending.inherited for ending in self._endings.values()):
            return False
        children = procfs.own_children()
        return children is not None and children <= self._leaders.keys()

    def _members(self) -> dict[int, list[ProcessInfo]]:
        leaders = {pid: m for pid, (m, _) in self._leaders.items() if m in self._endings}
        trees: dict[int, list[ProcessInfo]] = {mark: [] for mark in self._endings}
        if not leaders and self._holds_no_orphan():
            return trees
        marks = procfs.marks(but_for=self._leaders)
        del marks[os.getpid()]  # It may bear the mark of an agent whose command started it.
        births = {pid: (m, b) for m, e in self._endings.items() for pid, b in e.births.items()}
        ours = {mark for mark, _ in self._leaders.values()}.union(self._endings)
        strangers = []
        for pid, mark in (leaders | marks).items():
            if mark in trees and (process := procfs.look_up(pid)):
                # The pid may have been reused between the two reads.
                if pid in leaders or procfs.mark_of(pid) == mark:
                    trees[mark].append(process)
            elif pid in births and (process := procfs.look_up(pid)):
                if process.birth == births[pid][1]:
                    trees[births[pid][0]].append(process)
            elif mark not in ours:
                strangers.append(pid)
        if any(trees.values()):
            _add_unmarked_descendants(trees, strangers)
        return trees


def _add_unmarked_descendants(trees: dict[int, list[ProcessInfo]], strangers: list[int]) -> None:
    """`su` and `sudo` reset limits, and with them the mark."""
    children: defaultdict[int, list[ProcessInfo]] = defaultdict(list)
    for process in filter(None, map(procfs.look_up, strangers)):
        children[process.parent].append(process)
    for members in trees.values():
        for member in members:  # Grows as it is walked.
            members.extend(c for c in children.pop(member.pid, ()) if c.birth >= member.birth)


def _next_look(ending: _Ending, now: float) -> float:
    if ending.empty_scans:
        return now
    if now < ending.kill_at:
        return min(ending.kill_at, now + _RESCAN_S) if ending.inherited else ending.kill_at
    # What survives SIGKILL is stuck in the kernel or is another user's: look less and less often.
    return now + min(max(_RESCAN_S, now - ending.kill_at), 10)
