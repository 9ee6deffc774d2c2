"""Give each process tree a cgroup, where systemd has delegated one to the keeper.

A cgroup is made just before a tree's first process, which joins it before it runs its program. It
is removed when the tree is proved gone (`trees`), so each restart begins with fresh counters. It is
named after the tree's mark, so the next keeper finds it even if no state or record is left.

A tree may have no cgroup, as when an earlier release started it. Its mark then finds its processes.

The unit's controllers may be disabled for a moment (`reopen`), which drops every limit. So the
limits are kept in the state, and are written again when that is seen. Nothing starts meanwhile.
"""

import contextlib
import os
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from cotal_keeper import delegation, limits
from cotal_keeper.cgroup import MOUNT, Cgroup, name_for
from cotal_keeper.loop import Loop, guarded
from cotal_keeper.protocol import CgroupSupport, Limits, ProcessExit, Refusal, Refused
from cotal_keeper.standby import report
from cotal_keeper.state import State

_UNIT = ("delegated cgroup",)
_CHECKED_EVERY_S = 0.5


class TreeCgroups:
    def __init__(self, loop: Loop, state: State, home_root: Path) -> None:
        self._loop = loop
        self._state = state
        self._home_inode = os.stat(home_root).st_ino
        self._unit: Path | None = None
        self._controllers: set[str] = set()
        self._problem: str | None = None

    def take(self) -> None:
        """Take the delegated cgroup, if there is one. An upgrade's trial must not call this."""
        try:
            unit = Path(self._state.get(_UNIT) or delegation.find())
            delegation.take(unit)
        except delegation.NotDelegated as why:
            self._problem = str(why)
        except OSError as error:
            self._problem = f"the keeper cannot use its cgroup ({error.strerror}); restart its unit"
            report(self._problem)
        else:
            self._unit = unit
            self._state.put(_UNIT, str(unit))
            self._restore_limits(unit)
            self._check_regularly()

    @property
    def support(self) -> CgroupSupport:
        return CgroupSupport(sorted(self._controllers), self._problem)

    def of(self, mark: int) -> Cgroup | None:
        cgroup = self._place_for(mark)
        return cgroup if cgroup is not None and cgroup.folder.exists() else None

    def marks(self) -> list[int]:
        """Return the mark of each of this home's cgroups."""
        folders = self._unit.glob(f"{self._home_inode}-*") if self._unit else ()
        return [int(folder.name.partition("-")[2], 16) for folder in folders]

    @contextlib.contextmanager
    def entrance(self, mark: int, wanted: Limits | None) -> Iterator[int | None]:
        """Make a tree's cgroup, and yield a descriptor to which a process writes 0 to join it.

        Yield None if it gets no cgroup. Raise `Refused` if it would then run without a limit.
        """
        if wanted is not None:
            self._check_controllers()
            if why := limits.unenforceable(wanted, self.support):
                raise Refused(Refusal.CANNOT_START, why)
        if wanted is None or (cgroup := self._place_for(mark)) is None:
            yield None
            return
        with contextlib.ExitStack() as stack:
            stack.callback(self.remove, mark)  # That does nothing once a process is in it.
            try:
                cgroup.folder.mkdir(exist_ok=True)
                self.set_limits(mark, wanted)
                fd = os.open(cgroup.folder / "cgroup.procs", os.O_WRONLY)
            except OSError as error:
                why = f"cannot make its cgroup: {error.strerror}"
                raise Refused(Refusal.CANNOT_START, why) from None
            try:
                yield fd
            finally:
                os.close(fd)
            stack.pop_all()

    def mounts_for_sandbox(self, mark: int) -> list[str]:
        """Return bubblewrap's options to show a tree no cgroup but its own.

        A read-only mount is not enough: `clone3` can start a child in any cgroup that it can open.
        """
        if self._unit is None:
            return []
        own = ["--ro-bind", *[str(cgroup.folder)] * 2] if (cgroup := self.of(mark)) else []
        return ["--tmpfs", str(MOUNT), *own, "--remount-ro", str(MOUNT)]

    def set_limits(self, mark: int, wanted: Limits) -> None:
        if (cgroup := self.of(mark)) is None:
            return
        self._state.put(("limits", mark), wanted.frame())
        for name, text in limits.settings(wanted).items():
            if name == "memory.max" and text.isdecimal() and (cgroup.held_bytes() or 0) > int(text):
                continue  # The kernel would kill it at once. The graceful stop is about to come.
            if name.partition(".")[0] in self._controllers and (cgroup.folder / name).exists():
                cgroup.write(name, text)

    def memory_kill(self, mark: int, ended: ProcessExit) -> str | None:
        """Return how the kernel has killed a tree for memory, if that is why it has ended."""
        if (cgroup := self.of(mark)) is None:
            return None
        return limits.memory_kill(self._limits_of(mark), cgroup.counters("memory.events"), ended)

    def refused_forks(self, mark: int) -> str | None:
        """Return words for a tree that has run into its limit on processes, if it has."""
        cgroup, most = self.of(mark), self._limits_of(mark).processes
        if cgroup is None or most is None or not cgroup.counters("pids.events").get("max"):
            return None
        return f"it had reached its limit of {most} processes and threads"

    def remove(self, mark: int) -> bool:
        """Remove a tree's cgroup, unless a process is in it. Return True if none is."""
        if (cgroup := self.of(mark)) is not None and not cgroup.remove():
            return False
        self._state.drop(("limits", mark))
        return True

    def strays(self, in_use: Collection[int]) -> list[int]:
        """Remove the cgroups that are not in use. Return the marks of those with processes."""
        known = {*self.marks(), *(key[1] for key, _ in self._state.of_kind("limits"))}
        return [mark for mark in known.difference(in_use) if not self.remove(mark)]

    def _place_for(self, mark: int) -> Cgroup | None:
        return Cgroup(self._unit / name_for(self._home_inode, mark)) if self._unit else None

    def _limits_of(self, mark: int) -> Limits:
        return Limits.parse(self._state.get(("limits", mark), {}))

    def _check_regularly(self) -> None:
        self._loop.after(_CHECKED_EVERY_S, self._check_regularly)
        self._check_controllers()

    def _check_controllers(self) -> None:
        unit = self._unit
        if unit and (enabled := delegation.enabled_controllers(unit)) != self._controllers:
            report("the controllers of the keeper's cgroup have changed; setting the limits again")
            if not enabled:
                delegation.await_main_process(unit)
            delegation.take(unit)
            self._restore_limits(unit)

    def _restore_limits(self, unit: Path) -> None:
        self._controllers = delegation.enabled_controllers(unit)
        for (_, mark), _ in self._state.of_kind("limits"):
            guarded(partial(self.set_limits, mark, self._limits_of(mark)))
        for cgroup in filter(None, map(self.of, self.marks())):
            cgroup.freeze(False)
