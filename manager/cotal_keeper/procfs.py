"""Find processes by their mark, and signal them without hitting a reused pid.

A mark is a number in the soft `RLIMIT_LOCKS`, a limit that Linux inherits but does not enforce.
Unlike a process group or a variable, it stays through setsid, a double fork and a cleared
environment. It serves cleanup, not security: a process can change it.
"""

import contextlib
import os
import resource
import time
import zlib
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from cotal_keeper import libc

RLIMIT_LOCKS = 10
TICKS_PER_S = os.sysconf("SC_CLK_TCK")


class ProcessInfo(NamedTuple):
    pid: int
    parent: int
    birth: int
    """The start time is in clock ticks since boot. With the pid, it identifies one process."""
    zombie: bool
    stopped: bool = False
    threads: int = 0


def mark_for(home_inode: int, uid: str, *, hook: bool = False) -> int:
    """Derive a tree's mark, so that a new keeper finds the tree even if its record is damaged.

    The home's inode is mixed in because a copied home has the same uids, but not the same agents.
    """
    return 1 << 61 | (int(uid[:15], 16) ^ zlib.crc32(f"{home_inode} {hook}".encode()))


def holder_mark(mark: int) -> int:
    """Return the mark of the processes that hold this tree's sandbox, and are not a part of it."""
    return mark | 1 << 60


def tree_mark(mark: int) -> int:
    """Return the mark of the tree that a process with this mark is a part of, or holds."""
    return mark & ~(1 << 60)


def set_mark(pid: int, mark: int) -> None:
    resource.prlimit(pid, RLIMIT_LOCKS, (mark, resource.getrlimit(RLIMIT_LOCKS)[1]))


def marks(excluding: Collection[int] = ()) -> dict[int, int | None]:
    """Return the mark of every process, by pid."""
    pids = set(map(int, filter(str.isdigit, os.listdir("/proc"))))
    return {pid: mark_of(pid) for pid in sorted(pids.difference(excluding))}


def pids_with(wanted: Collection[int]) -> list[int]:
    return [pid for pid, mark in marks().items() if mark in wanted]


def own_children() -> set[int] | None:
    """Return our children's pids, or None if unknown. The set is exact while we reap none."""
    listing = children_listing()
    return None if listing is None else set(map(int, listing))


def children_listing(pid: int | None = None) -> list[bytes] | None:
    """Return the children of a process with one thread, by default ours, or None if unknown."""
    folder = f"self/task/{os.getpid()}" if pid is None else f"{pid}/task/{pid}"
    try:
        fd = os.open(f"/proc/{folder}/children", os.O_RDONLY)
        try:
            return b"".join(iter(partial(os.read, fd, 65536), b"")).split()
        finally:
            os.close(fd)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None


def is_childless(process: ProcessInfo) -> bool:
    """True if the process is known to have no child. Each thread would have a list of its own."""
    return process.threads == 1 and children_listing(process.pid) == []


def mark_of(pid: int) -> int | None:
    try:
        return resource.prlimit(pid, RLIMIT_LOCKS)[0]
    except ProcessLookupError:
        return None
    except PermissionError:
        # The process is another user's, or set-uid. Anyone can read this file, but more slowly.
        soft = _read(f"/proc/{pid}/limits").partition(b"Max file locks")[2].split(None, 1)[:1]
        return int(soft[0]) if soft and soft[0].isdigit() else None


def stat_of(pid: int) -> list[bytes]:
    """Return the fields of /proc/PID/stat after the name, or none if the process is gone."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def arguments_of(pid: int) -> list[str]:
    return [os.fsdecode(word) for word in _read(f"/proc/{pid}/cmdline", 1 << 18).split(b"\0")[:-1]]


def proportional_bytes(pid: int, kind: bytes = b"Pss") -> int | None:
    rollup = _read(f"/proc/{pid}/smaps_rollup")
    kibibytes = rollup.partition(b"\n%s:" % kind)[2].split(None, 1)[:1]
    return int(kibibytes[0]) * 1024 if kibibytes else None


def look_up(pid: int) -> ProcessInfo | None:
    stat = stat_of(pid)
    if not stat:
        return None
    # A process whose main thread has left shows as a zombie while its other threads run.
    threads = int(stat[17])
    zombie = stat[0] in b"ZX" and threads <= 1
    return ProcessInfo(pid, int(stat[1]), int(stat[19]), zombie, stat[0] == b"T", threads)


def status_of_zombie(pid: int) -> int | None:
    """Return a zombie's exit code or negated signal, or None if we may not see it."""
    try:
        # The status reads as 0 if it is hidden from us. This link has the same permission.
        os.readlink(f"/proc/{pid}/cwd")
    except FileNotFoundError:
        if (stat := stat_of(pid))[:1] == [b"Z"]:
            return os.waitstatus_to_exitcode(int(stat[49]))
    except (PermissionError, ProcessLookupError):
        pass
    return None


def ticks_since_boot() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) * TICKS_PER_S // 10**9


def eldest(mark: int, born_from: int) -> int | None:
    """Return the pid of the first process with this mark, dead or alive, since that tick."""
    found = (look_up(pid) for pid, its_mark in marks().items() if its_mark == mark)
    young = [process for process in found if process and process.birth >= born_from]
    pids = {process.pid for process in young}
    roots = [(process.birth, process.pid) for process in young if process.parent not in pids]
    return min(roots)[1] if roots else None


def send(process: ProcessInfo, *numbers: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        handle = libc.pidfd_open(process.pid)
        try:
            # The handle pins whichever process has the pid now; the birth says if it is ours.
            present = look_up(process.pid)
            if present is not None and present.birth == process.birth:
                for number in numbers:
                    libc.pidfd_send_signal(handle, number)
        finally:
            os.close(handle)


def _read(path: str, most: int = 4096) -> bytes:
    """Return no bytes if the process is gone or hidden. Other errors must not look like that."""
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return os.read(fd, most)
        finally:
            os.close(fd)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""
