"""Learn when each tree's first process exits, and with what status.

The keeper reaps the leaders that it started. A leader that an earlier keeper started is *adopted*:
its parent may be the standby, or init. Its pidfd shows when it has exited, and the status comes
from the first of these that has it: the zombie, the pidfd (since Linux 6.15), the standby's notes.

The standby holds a pidfd for every leader. The keeper needs none for its own children, whose pids
cannot be reused until it reaps them, so it opens those only when it must supply a new standby.
"""

import contextlib
import os
import select
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from cotal_keeper import libc, procfs, standby
from cotal_keeper.loop import Callback, Loop, Timer, guarded
from cotal_keeper.protocol import ProcessExit
from cotal_keeper.standby_link import StandbyLink
from cotal_keeper.state import State

OnExit = Callable[[ProcessExit], None]

_NOT_EXITS = (os.CLD_STOPPED, os.CLD_TRAPPED, os.CLD_CONTINUED)
_RETRY_S = 0.05
_MAX_RETRIES = 40
_REAP_S = 0.02
"""Reaping yields to the loop after this long, so that a thousand exits stall no other agent."""


@dataclass(eq=False, slots=True)
class Leader:
    pid: int
    mark: int
    name: str
    on_exit: OnExit
    handle: int | None = None
    """Only an adopted leader has this pidfd."""

    def holds_its_pid(self) -> bool:
        """True if what was just read about the pid was about this process."""
        return self.handle is None or not self.has_exited()

    def send(self, *numbers: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            for number in numbers:
                if self.handle is None:
                    os.kill(self.pid, number)
                else:
                    libc.pidfd_send_signal(self.handle, number)

    def has_exited(self) -> bool:
        if self.handle is None:
            return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        poll = select.poll()
        poll.register(self.handle, select.POLLIN)
        return bool(poll.poll(0))


class Leaders:
    def __init__(self, loop: Loop, state: State, link: StandbyLink, on_change: Callback) -> None:
        """`on_change` is called after a child, or an adopted leader, has exited."""
        self._loop = loop
        self._state = state
        self._link = link
        self._on_change = on_change
        (self._notes,) = link.keep("exits", lambda: [libc.memory_file("exits", append=True)])
        self.by_pid: dict[int, Leader] = {}
        self.by_mark: dict[int, Leader] = {}
        self.on_stop_or_continue: dict[int, Callback] = {}
        """Each is called for the leader with that mark. Only a leader's parent is told of that."""
        self._adopted: set[Leader] = set()
        self._next_reap: Timer | None = None
        self._quiet_from = 0.0
        loop.on_signal(signal.SIGCHLD, self.reap)
        link.before_fork = self._hold_pidfds

    @property
    def own_count(self) -> int:
        """Return how many leaders are not adopted."""
        return len(self.by_pid) - len(self._adopted)

    def watch(self, pid: int, mark: int, name: str, on_exit: OnExit, *, is_ours: bool) -> None:
        """Watch a process that cannot have been reaped yet, or whose pidfd is already held."""
        leader = Leader(pid, mark, f"leader {pid} {name}", on_exit)
        self._hold_pidfd(leader)
        self.by_pid[pid] = self.by_mark[mark] = leader
        if is_ours:
            self._link.leave_to_standby(leader.name)
        else:
            self.adopt(leader)

    def awaits_reaping(self, mark: int) -> bool:
        """True if the tree's leader has exited by itself, and that has yet to be reported."""
        leader = self.by_mark.get(mark)
        return leader is not None and leader.has_exited()

    def adopt(self, leader: Leader) -> None:
        if leader.handle is None:
            leader.handle = self._hold_pidfd(leader)
            self._adopted.add(leader)
            self._loop.watch(leader.handle, partial(self._look_up_status, leader, leader.handle, 0))

    def _hold_pidfd(self, leader: Leader) -> int:
        return self._link.keep(leader.name, lambda: [libc.pidfd_open(leader.pid)])[0]

    def _hold_pidfds(self) -> None:
        """Hold one for each of our children, or else for none, so that clients can connect."""
        with contextlib.ExitStack() as on_failure:
            for leader in self.by_pid.values():
                if leader.handle is None:
                    self._hold_pidfd(leader)
                    on_failure.callback(self._link.leave_to_standby, leader.name)
            on_failure.pop_all()

    def other_children(self) -> set[int] | None:
        """Return the keeper's children that are not leaders, or None if that is unknown."""
        children = procfs.children_listing()
        if children is None:
            return None
        # Each leader that is not adopted is a child, so counting is usually enough.
        if len(children) == self.own_count:
            return set()
        return set(map(int, children)).difference(self.by_pid)

    def reap(self) -> None:
        if self._next_reap is not None:
            self._next_reap.cancel()
        now = time.monotonic()
        # An exit after a quiet spell is usually alone. Its restart need not wait for the kernel to
        # walk over all our children to prove that.
        yield_at = now if now > self._quiet_from else now + _REAP_S
        while child := _changed_child():
            if child.si_code in _NOT_EXITS:
                self._note_stop_or_continue(child.si_pid)
            else:
                self._reap_one(child)
            if time.monotonic() >= yield_at:
                break
        self._on_change()
        self._quiet_from = time.monotonic() + _REAP_S
        if child is not None:
            self._next_reap = self._loop.after(0, self.reap)

    def _reap_one(self, child: os.waitid_result) -> None:
        leader = self.by_pid.get(child.si_pid)
        if leader is not None and (leader.handle is None or _is_unreaped(leader.handle)):
            # The zombie keeps the status for the next keeper, until the state has it.
            self._exited(leader, standby.status_of(child))
        os.waitpid(child.si_pid, 0)

    def _note_stop_or_continue(self, pid: int) -> None:
        with contextlib.suppress(ChildProcessError):  # It has exited since.
            os.waitid(os.P_PID, pid, os.WSTOPPED | os.WCONTINUED | os.WNOHANG)
        if leader := self.by_pid.get(pid):
            guarded(self.on_stop_or_continue.get(leader.mark))

    def _look_up_status(self, leader: Leader, handle: int, retries: int) -> None:
        if leader not in self._adopted or leader.holds_its_pid():
            return
        self._loop.unwatch(handle)
        try:
            status = procfs.status_of_zombie(leader.pid)
        except OSError:  # We are out of descriptors for now.
            self._loop.after(_RETRY_S, partial(self._look_up_status, leader, handle, retries))
            return
        if not _is_unreaped(handle):
            status = libc.pidfd_exit_status(handle)
            status = self._noted_status(leader) if status is None else status
        elif status is None and retries < _MAX_RETRIES:
            # It is another user's, so only its parent can tell.
            self._loop.after(_RETRY_S, partial(self._look_up_status, leader, handle, retries + 1))
            return
        self._exited(leader, status)
        self._on_change()

    def _noted_status(self, leader: Leader) -> int | None:
        notes = os.pread(self._notes, os.fstat(self._notes).st_size, 0).decode()
        status, newline, _ = notes.partition(f"{leader.name}=")[2].partition("\n")
        return int(status) if newline else None

    def _exited(self, leader: Leader, status: int | None) -> None:
        if leader.handle is not None:
            self._loop.unwatch(leader.handle)
        if self.by_pid.get(leader.pid) is leader:
            del self.by_pid[leader.pid]
        self.by_mark.pop(leader.mark, None)
        guarded(partial(leader.on_exit, _exit_of(status)))
        self._state.commit()
        self._link.release(leader.name)
        self._adopted.discard(leader)
        if leader.handle is not None and not self._adopted:
            os.ftruncate(self._notes, 0)


def _exit_of(status: int | None) -> ProcessExit:
    """The status is the exit code, the negated number of a signal, or None if it is unknown."""
    if status is None or status >= 0:
        return ProcessExit(time.time(), code=status)
    try:
        return ProcessExit(time.time(), signal=signal.Signals(-status).name)
    except ValueError:
        return ProcessExit(time.time(), signal=f"SIGRTMIN+{-status - signal.SIGRTMIN}")


def _changed_child() -> os.waitid_result | None:
    """Ask for every kind of change at once, because the kernel walks all children each time."""
    changes = os.WEXITED | os.WSTOPPED | os.WCONTINUED
    try:
        return os.waitid(os.P_ALL, 0, changes | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return None


def _is_unreaped(handle: int) -> bool:
    try:
        libc.pidfd_send_signal(handle, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    return True
