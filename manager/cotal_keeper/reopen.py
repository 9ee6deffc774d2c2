"""`python -m cotal_keeper.reopen` lets systemd start the unit's main process beside agents.

Before version 254, systemd puts that process in the unit's own cgroup. The kernel refuses this
while controllers are enabled there, so a unit whose agents outlive its main process could never
start again. systemd runs this program after each end of the main process. After such a refusal, it
disables the controllers, which drops every limit. So it first freezes the trees that have one. The
keeper sets their limits again and thaws them once the new process is there (`tree_cgroups`).
"""

import os
from pathlib import Path

from cotal_keeper import delegation
from cotal_keeper.cgroup import Cgroup, folder_of

_COULD_NOT_JOIN_CGROUP = "219"
_LIMITS = ("cpu.max", "memory.max", "pids.max")


def reopen(unit: Path) -> None:
    trees = [Cgroup(folder) for folder in unit.glob("*-*")]
    limited = [t for t in trees if any(t.read(name)[:1].isdecimal() for name in _LIMITS)]
    for tree in limited:
        tree.freeze(True)
    try:
        for folder, _, _ in os.walk(unit, topdown=False):
            cgroup = Cgroup(Path(folder))
            if enabled := cgroup.read("cgroup.subtree_control").split():
                cgroup.write("cgroup.subtree_control", " ".join(f"-{name}" for name in enabled))
    except OSError:
        for tree in limited:
            tree.freeze(False)
        raise


def main() -> None:
    own = folder_of(os.getpid())  # systemd runs this in a child of the unit's cgroup.
    is_in_unit = own is not None and own.parent.name == os.environ.get(delegation.VARIABLE)
    if own and is_in_unit and os.environ.get("EXIT_STATUS") == _COULD_NOT_JOIN_CGROUP:
        reopen(own.parent)


if __name__ == "__main__":
    main()
