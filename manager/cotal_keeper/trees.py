"""End whole process trees: stop signal, grace, SIGKILL, then proof.

The keeper is a subreaper, so the last process of a tree dies as its child. Each SIGCHLD therefore
triggers a scan, and one scan serves every tree that is being ended. The keeper does not reap during
a scan, so a tree that keeps forking shows at least a zombie. An empty scan proves that it is gone.

Many scans need not look at all of /proc. If the keeper holds no orphan that may be theirs, the
trees are their leaders and what descends from those. So childless leaders are all that there is.

A tree that an earlier keeper started is reaped by someone else, and sends no SIGCHLD. It is scanned
at intervals, and needs two empty scans in a row.

A tree with a cgroup has every process of that as a member, and is gone only once that is removed.

With `main_only`, the stop signal goes to the main process alone, which stops its children in its
own way. Each process that it leaves behind is then a main process in turn. So a wrapper script that
dies of the signal passes it on to its program, and not to that program's workers.

A sandboxed tree's holder is killed last, which kills whatever inside has shed its mark.
"""

import contextlib
import math
import os
import signal
import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from cotal_keeper import libc, procfs, shell_line
from cotal_keeper.leaders import Leaders
from cotal_keeper.loop import Callback, Loop, Timer, guarded
from cotal_keeper.procfs import ProcessInfo
from cotal_keeper.sandbox import holder
from cotal_keeper.standby_link import StandbyLink
from cotal_keeper.state import Kept, State
from cotal_keeper.tree_cgroups import TreeCgroups

_RESCAN_S = 0.1
_NEXT_MAIN_S = 1.0
"""A shell may go on to its next command, of which no SIGCHLD tells."""
_REST_PER_SCAN = 2
"""Scans take at most a third of the time, so that a thousand exits cost a few scans."""

_ByMark = dict[int, list[ProcessInfo]]


@dataclass
class _EndingTree(Kept):
    kill_at: float = 0
    stop_signal: int = 0
    births: dict[int, int] = field(default_factory=dict)
    """The last scan's members stay members even if they lose both their mark and their parent."""
    signalled: frozenset[tuple[int, int]] = frozenset()
    empty_scans: int = 0
    main_only: bool = False


class ProcessTrees:
    def __init__(
        self, loop: Loop, state: State, link: StandbyLink, home_root: Path, cgroups: TreeCgroups
    ) -> None:
        libc.become_subreaper()
        self.cgroups = cgroups
        self._loop = loop
        self._state = state
        self._home_inode = os.stat(home_root).st_ino
        self.leaders = Leaders(loop, state, link, self._scan_if_ending)
        self._endings = {key[1]: state.keep(key, _EndingTree()) for key, _ in state.of_kind("tree")}
        self._waiters: defaultdict[int, list[Callback | None]] = defaultdict(list)
        self._inherited = set(self._endings)
        """These are the marks of the trees that are not our descendants."""
        self._next_scan: tuple[float, Timer] | None = None
        self._rest_until = 0.0
        self._on_idle: Callback | None = None
        self._scan_if_ending()

    def mark(self, uid: str, *, hook: bool = False) -> int:
        return procfs.mark_for(self._home_inode, uid, hook=hook)

    def inherit(self, mark: int) -> None:
        self._inherited.add(mark)

    def note_sandbox(self, mark: int, sandbox: list[int]) -> None:
        self._state.put(("sandbox", mark), sandbox)

    def sandbox_of(self, mark: int) -> list[int] | None:
        sandbox: list[int] | None = self._state.get(("sandbox", mark))
        return sandbox

    def end_unused_sandbox(self, mark: int) -> None:
        """End the sandbox that was built for a process that has failed to start."""
        if (sandbox := self.sandbox_of(mark)) is not None:
            holder.end(holder.Sandbox(*sandbox))
            self._state.drop(("sandbox", mark))

    def inherit_all(self) -> None:
        """Call this after a fork, which has left every process with the parent."""
        self._inherited.update(self._endings)
        for leader in self.leaders.by_pid.values():
            self.leaders.adopt(leader)
            self.inherit(leader.mark)
        self._scan_if_ending()

    def end(
        self,
        mark: int,
        grace_s: float,
        on_gone: Callback | None,
        *,
        inherited: bool = False,
        stop_signal: int = signal.SIGTERM,
        main_only: bool = False,
    ) -> None:
        """End a tree, then call `on_gone`. A second call keeps the first call's deadline."""
        if mark not in self._endings:
            new = _EndingTree(time.monotonic() + grace_s, int(stop_signal))
            new.main_only = main_only
            self._endings[mark] = self._state.keep(("tree", mark), new)
            new.save()
        if inherited:
            self.inherit(mark)
        self._waiters[mark].append(on_gone)
        self._scan_by(0)

    def end_strays(self, grace_s: float) -> None:
        """End the trees that only their cgroups tell of, and remove the empty cgroups."""
        for mark in self.cgroups.strays(self.leaders.by_mark.keys() | self._endings):
            self.end(mark, grace_s, None, inherited=True)

    def signal_main(self, mark: int, number: int) -> bool:
        """Send a signal to the tree's main process. Return False if that has exited."""
        if (main := self.main_process(mark)) is None:
            return False
        procfs.send(main, number)
        return True

    def signal_group(self, mark: int, number: int) -> None:
        """Send a signal to the process group of the tree's first process, as a terminal would."""
        leader = self.leaders.by_mark.get(mark)
        if leader is not None and leader.holds_its_pid():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(leader.pid, number)

    def main_process(self, mark: int) -> ProcessInfo | None:
        leader = self.leaders.by_mark.get(mark)
        root = procfs.look_up(leader.pid) if leader else None
        if leader is None or root is None or root.zombie or not leader.holds_its_pid():
            return None
        # A scan of all processes for each replica of a large set would stall the keeper.
        children = procfs.children_listing(root.pid)
        pids = procfs.marks(self.leaders.by_pid) if children is None else map(int, children)
        others = filter(None, map(procfs.look_up, pids))
        return shell_line.main_process(root, others)

    def when_idle(self, callback: Callback) -> None:
        """Call `callback` after each scan that leaves no tree being ended."""
        self._on_idle = callback
        self._scan_by(0)

    def _scan_if_ending(self) -> None:
        if self._endings:
            self._scan_by(0)

    def _scan_by(self, moment: float) -> None:
        moment = max(moment, self._rest_until, time.monotonic())
        if self._next_scan is not None:
            if self._next_scan[0] <= moment:
                return
            self._next_scan[1].cancel()
        self._next_scan = (moment, self._loop.at(moment, self._scan))

    def _scan(self) -> None:
        self._next_scan = None
        started = time.monotonic()
        waiters: list[Callback | None] = []
        try:
            trees, holders = self._members()
            for mark, members in trees.items():
                members += self._others_in_cgroup(mark, members)
                # A tree is not over until its leader's exit has been reported.
                if self._advance(mark, members, started) and mark not in self.leaders.by_mark:
                    holders[mark] += self._noted_holder(mark)
                    for process in holders[mark]:
                        procfs.send(process, signal.SIGKILL)
                    if holders[mark] or not self.cgroups.remove(mark):
                        continue
                    self._state.drop(("sandbox", mark))
                    self._endings.pop(mark).discard()
                    self._inherited.discard(mark)
                    waiters += self._waiters.pop(mark, ())
        finally:
            now = time.monotonic()
            self._rest_until = now + (now - started) * _REST_PER_SCAN
            if self._endings:
                self._scan_by(min(self._next_scan_at(mark, started) for mark in self._endings))
            for waiter in waiters:
                guarded(waiter)
        if not self._endings:
            guarded(self._on_idle)

    def _advance(self, mark: int, members: list[ProcessInfo], now: float) -> bool:
        """Send the signals that are due. Return True once the tree is proved gone."""
        keeper, ending = os.getpid(), self._endings[mark]
        alive = [process for process in members if not process.zombie or process.parent == keeper]
        ending.births = {process.pid: process.birth for process in alive}
        signalled = set()
        if now >= ending.kill_at and (cgroup := self.cgroups.of(mark)):
            cgroup.kill()
        for process in alive if now >= ending.kill_at else self._to_signal(mark, alive):
            if now >= ending.kill_at:
                self._send(process, signal.SIGKILL)
            elif (process.pid, process.birth) not in ending.signalled:
                signalled.add((process.pid, process.birth))
                self._send(process, ending.stop_signal, signal.SIGCONT)
        ending.empty_scans = 0 if alive else ending.empty_scans + 1
        if signalled:
            # A kill just before this repeats the signal, which is better than never sending it.
            ending.signalled |= signalled
            self._state.commit()
        # Someone else reaps an inherited tree, so one scan can fall between a fork and an exit.
        return ending.empty_scans >= (2 if mark in self._inherited else 1)

    def _send(self, process: ProcessInfo, *numbers: int) -> None:
        leader = self.leaders.by_pid.get(process.pid)
        if leader is not None and leader.holds_its_pid():
            leader.send(*numbers)
        else:
            procfs.send(process, *numbers)

    def _to_signal(self, mark: int, alive: list[ProcessInfo]) -> list[ProcessInfo]:
        """Return the processes that should have had the stop signal by now."""
        ending, leader = self._endings[mark], self.leaders.by_mark.get(mark)
        roots = [process for process in alive if process.parent not in ending.births]
        if not ending.main_only:
            # Spare a live process's later children, which may be how it shuts down.
            return roots if ending.signalled else alive
        first = [root for root in roots if leader and root.pid == leader.pid and not root.zombie]
        return [shell_line.main_process(root, alive) for root in first or roots]

    def _next_scan_at(self, mark: int, now: float) -> float:
        ending = self._endings[mark]
        if ending.empty_scans:
            return now if ending.empty_scans == 1 else now + _RESCAN_S
        if now < ending.kill_at:
            own_pause_s = _NEXT_MAIN_S if ending.main_only else math.inf
            return min(
                ending.kill_at, now + (_RESCAN_S if mark in self._inherited else own_pause_s)
            )
        # What survives SIGKILL is stuck in the kernel or is another user's: look ever less often.
        return now + min(max(_RESCAN_S, now - ending.kill_at), 10)

    def _lone_leaders(self, pids: Collection[int]) -> list[ProcessInfo] | None:
        """Return these leaders if they are known to be all that is left of the ending trees."""
        if not self._inherited.isdisjoint(self._endings):
            return None
        found = []
        for process in map(procfs.look_up, pids):
            if process is None or not procfs.is_childless(process):
                return None
            found.append(process)
        # This comes second, because a leader's descendant may become our child at any moment.
        return found if self._holds_no_orphan() else None

    def _holds_no_orphan(self) -> bool:
        """True if each of our children is a leader, or has the mark of a tree that carries on."""
        others = self.leaders.other_children()
        return others is not None and all(map(self._carries_on, others))

    def _carries_on(self, pid: int) -> bool:
        mark = procfs.tree_mark(procfs.mark_of(pid) or 0)
        return mark in self.leaders.by_mark and mark not in self._endings

    def _noted_holder(self, mark: int) -> list[ProcessInfo]:
        """Find the holder without its mark, which the processes in its sandbox can change."""
        if (noted := self.sandbox_of(mark)) is None:
            return []
        sandbox = holder.Sandbox(*noted)
        found = procfs.look_up(sandbox.pid)
        return [found] if found and found.birth == sandbox.birth and not found.zombie else []

    def _others_in_cgroup(self, mark: int, members: list[ProcessInfo]) -> list[ProcessInfo]:
        if (cgroup := self.cgroups.of(mark)) is None:
            return []
        others = cgroup.pids().difference(member.pid for member in members)
        found = [process for pid in others if (process := procfs.look_up(pid))]
        # A pid may have been reused between the two reads.
        still_in = cgroup.pids() if found else set()
        return [process for process in found if process.pid in still_in]

    def _members(self) -> tuple[_ByMark, _ByMark]:
        """Return each ending tree's processes, and those that hold its sandbox."""
        everyone, by_mark = self.leaders.by_pid, self.leaders.by_mark
        leaders = {by_mark[mark].pid: mark for mark in self._endings if mark in by_mark}
        trees: _ByMark = {mark: [] for mark in self._endings}
        holders: _ByMark = {mark: [] for mark in self._endings}
        if (alone := self._lone_leaders(leaders)) is not None:
            for leader in alone:
                trees[leaders[leader.pid]].append(leader)
            return trees, holders
        held = {procfs.holder_mark(mark): mark for mark in self._endings}
        # We and the standby carry a mark if an agent's command started us.
        marks = procfs.marks(excluding={*everyone, os.getpid(), os.getppid()})
        births = {pid: (m, b) for m, e in self._endings.items() for pid, b in e.births.items()}
        ours = by_mark.keys() | self._endings
        unmarked = []
        for pid, mark in (leaders | marks).items():
            if mark in trees and (process := procfs.look_up(pid)):
                # The pid may have been reused between the two reads.
                if everyone[pid].holds_its_pid() if pid in leaders else procfs.mark_of(pid) == mark:
                    trees[mark].append(process)
            elif mark in held:
                if (process := procfs.look_up(pid)) and not process.zombie:
                    holders[held[mark]].append(process)
            elif pid in births and (process := procfs.look_up(pid)):
                if process.birth == births[pid][1]:
                    trees[births[pid][0]].append(process)
            elif mark not in ours:
                unmarked.append(pid)
        if any(trees.values()):
            _add_unmarked_descendants(trees, unmarked)
        return trees, holders


def _add_unmarked_descendants(trees: _ByMark, unmarked: list[int]) -> None:
    """Add members' descendants that lost the mark, as they do when `su` or `sudo` resets limits."""
    children: defaultdict[int, list[ProcessInfo]] = defaultdict(list)
    for process in filter(None, map(procfs.look_up, unmarked)):
        children[process.parent].append(process)
    for members in trees.values():
        for member in members:  # The list grows as it is walked.
            members.extend(c for c in children.pop(member.pid, ()) if c.birth >= member.birth)
