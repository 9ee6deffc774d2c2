"""Read and write the files of one cgroup, of version 2."""

import contextlib
import errno
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

MOUNT = Path("/sys/fs/cgroup")
PROC = Path("/proc")

_HELD_MEMORY = ("anon", "shmem", "kernel_stack", "pagetables", "slab_unreclaimable", "sock")
"""These are the kinds of memory that the kernel cannot just drop, as it can the page cache."""


def folder_of(pid: int) -> Path | None:
    """Return a process's cgroup, or None if it is gone or the controllers are not of version 2."""
    with contextlib.suppress(OSError):
        for line in os.fsdecode((PROC / f"{pid}/cgroup").read_bytes()).split("\n"):
            if line.startswith("0::/") and (MOUNT / "cgroup.controllers").exists():
                return MOUNT / line.removeprefix("0::/")
    return None


def name_for(home_inode: int, mark: int) -> str:
    """Name a tree's cgroup. The keepers of several homes may share one delegated cgroup."""
    return f"{home_inode}-{mark:x}"


@dataclass(frozen=True)
class Cgroup:
    folder: Path

    @classmethod
    def around(cls, pid: int, name: str) -> Self | None:
        """Return the cgroup of this name, if the process is in it or below it."""
        own = folder_of(pid)
        folders = () if own is None else (own, *own.parents)
        return next((cls(folder) for folder in folders if folder.name == name), None)

    def read(self, name: str) -> str:
        """Return no text if the cgroup or the file's controller is gone."""
        try:
            return (self.folder / name).read_text()
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP):
                return ""
            raise

    def write(self, name: str, value: object) -> None:
        fd = os.open(self.folder / name, os.O_WRONLY | os.O_TRUNC)
        try:
            os.write(fd, str(value).encode())
        finally:
            os.close(fd)

    def counters(self, name: str) -> dict[str, int]:
        return {key: int(count) for key, count in map(str.split, self.read(name).splitlines())}

    def pids(self) -> set[int]:
        """Return its living processes, with those in any cgroups that they have made below it."""
        found: set[int] = set()
        for folder, _, _ in os.walk(self.folder):
            found.update(map(int, Cgroup(Path(folder)).read("cgroup.procs").split()))
        return found - {0}  # That stands for a process of another pid namespace.

    def cpu_s(self) -> float:
        return self.counters("cpu.stat").get("usage_usec", 0) / 1e6

    def held_bytes(self) -> int | None:
        """Return the memory that is charged to it, less caches, or None if none is counted."""
        counted = self.counters("memory.stat")
        return sum(counted.get(kind, 0) for kind in _HELD_MEMORY) if counted else None

    def kill(self) -> None:
        """Kill all its processes at once, even another user's. Linux has that since 5.14."""
        with contextlib.suppress(OSError):
            self.write("cgroup.kill", 1)

    def freeze(self, frozen: bool) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.write("cgroup.freeze", int(frozen))

    def remove(self) -> bool:
        """Remove it, unless a process is in it. Return True if none is."""
        if self.counters("cgroup.events").get("populated"):
            return False
        for folder, _, _ in os.walk(self.folder, topdown=False):
            with contextlib.suppress(OSError):  # What root has made in it goes with the unit.
                os.rmdir(folder)
        return True
