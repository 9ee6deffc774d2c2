"""Finding processes by their mark, and signalling them without hitting a reused pid.

A mark is a number in the soft `RLIMIT_LOCKS`, a limit that Linux inherits but does not enforce.
Unlike a process group or a variable, it stays through setsid, a double fork and a cleared
environment. It serves cleanup, not security: a process can change it.
"""

import contextlib
import os
import resource
import zlib
from collections.abc import Collection
from typing import NamedTuple

from cotal_keeper import libc

RLIMIT_LOCKS = 10


class ProcessInfo(NamedTuple):
    pid: int
    parent: int
    birth: int
    """Clock ticks from boot. With the pid, it names one process."""
    zombie: bool


def mark_for(home_inode: int, uid: str, *, errand: bool = False) -> int:
    """Derived, not stored, so that a new keeper finds a tree even if its record is damaged.

    A copy of the home has the same uids, and must not take the original's agents for strays.
    """
    return 1 << 61 | (int(uid[:15], 16) ^ zlib.crc32(f"{home_inode} {errand}".encode()))


def marks(but_for: Collection[int] = ()) -> dict[int, int | None]:
    """Every process's mark, by pid."""
    pids = set(map(int, filter(str.isdigit, os.listdir("/proc"))))
    return {pid: mark_of(pid) for pid in sorted(pids.difference(but_for))}


def own_children() -> set[int] | None:
    """None if the kernel does not say. The list is exact while the caller reaps none."""
    try:
        with open(f"/proc/self/task/{os.getpid()}/children", "rb") as file:
            return set(map(int, file.read().split()))
    except FileNotFoundError:
        return None


def mark_of(pid: int) -> int | None:
    try:
        return resource.prlimit(pid, RLIMIT_LOCKS)[0]
    except ProcessLookupError:
        return None
    except PermissionError:
        # Another user's process, or a set-uid one. The file is open to all, but much slower.
        soft = _read(f"/proc/{pid}/limits").partition(b"Max file locks")[2].split(None, 1)[:1]
        return int(soft[0]) if soft and soft[0].isdigit() else None


def stat_of(pid: int) -> list[bytes]:
    """The fields after its name. None are left of a process that is gone."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def proportional_bytes(pid: int) -> int | None:
    kibibytes = _read(f"/proc/{pid}/smaps_rollup").partition(b"\nPss:")[2].split(None, 1)[:1]
    return int(kibibytes[0]) * 1024 if kibibytes else None


def look_up(pid: int) -> ProcessInfo | None:
    if not (stat := stat_of(pid)):
        return None
    # A process whose main thread has left shows as a zombie while its other threads run.
    return ProcessInfo(
        pid, int(stat[1]), int(stat[19]), zombie=stat[0] in b"ZX" and int(stat[17]) <= 1
    )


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


def _read(path: str) -> bytes:
    """Empty if the process is gone or hidden. Any other error must not pass for that."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(4096)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""
