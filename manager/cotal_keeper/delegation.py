"""Find the cgroup that systemd has delegated to the keeper, and make room in it for the seats'.

    cotal-keeper.service/      delegated, and without a process of its own
        keeper/                the keeper, its standby, and whatever else the unit had started
        HOME-MARK/             one for each process tree (`tree_cgroups`)

Only systemd's word proves a delegation. Root can write every cgroup, but must leave them to their
owner. A unit that was delegated to another program, such as a CI runner, is that program's too.
"""

import contextlib
import os
import re
import subprocess
import time
from pathlib import Path

from cotal_keeper.cgroup import Cgroup, folder_of

CONTROLLERS = ("cpu", "memory", "pids")
VARIABLE = "COTAL_DELEGATED"
"""Our keeper's unit sets this to its own name, so it means nothing to a process in another unit."""

_KEEPERS_LEAF = "keeper"
_OUR_UNIT = re.compile(r"(cotal.*|run-.+)\.(service|scope)")
"""These are the names of our own units, and those that `systemd-run` makes up."""
_PATIENCE_S = 10
_POLL_S = 0.02
_MAX_ROUNDS = 10


class NotDelegated(Exception):
    """The message says why the keeper has no cgroups, and how to get them."""


def find() -> Path:
    """Return the delegated cgroup that this process is in, or raise `NotDelegated`."""
    if (own := folder_of(os.getpid())) is None:
        raise NotDelegated("this host does not use cgroup v2 alone; boot it with that, and systemd")
    unit = own.parent if own.name == _KEEPERS_LEAF else own
    if os.environ.get(VARIABLE) == unit.name or _systemd_has_delegated(unit):
        return unit
    raise NotDelegated(
        "the keeper has no delegated cgroup; start it from the units of `cotal service install`"
    )


def _systemd_has_delegated(unit: Path) -> bool:
    if not _OUR_UNIT.fullmatch(unit.name):
        return False
    is_users = any(part.startswith("user@") for part in unit.parts)
    show = ["systemctl", "--user" if is_users else "--system", "show", "--value"]
    try:
        done = subprocess.run(
            [*show, "--property=Delegate", unit.name],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE_S,
        )
    except (OSError, subprocess.SubprocessError):
        return False
    return done.stdout.strip() == b"yes"


def enabled_controllers(unit: Path) -> set[str]:
    return set(Cgroup(unit).read("cgroup.subtree_control").split()).intersection(CONTROLLERS)


def take(unit: Path) -> None:
    """Enable the unit's controllers for its children, or raise `OSError`. It is safe to repeat.

    The kernel allows that only in a cgroup without processes, so these move to a child first.
    """
    root, leaf = Cgroup(unit), Cgroup(unit / _KEEPERS_LEAF)
    leaf.folder.mkdir(exist_ok=True)
    for _ in range(_MAX_ROUNDS):  # A process may fork before it is moved.
        for pid in (pids := root.read("cgroup.procs").split()):
            with contextlib.suppress(ProcessLookupError):
                leaf.write("cgroup.procs", pid)
        if not pids:
            break
    offered = root.read("cgroup.controllers").split()
    for name in CONTROLLERS:
        if name in offered:
            # One may be refused alone, as cpu is beside a real-time process.
            with contextlib.suppress(OSError):
                root.write("cgroup.subtree_control", f"+{name}")


def await_main_process(unit: Path) -> None:
    """Wait for the process that `reopen` has made room for. systemd starts it after a second."""
    deadline = time.monotonic() + _PATIENCE_S
    while not Cgroup(unit).read("cgroup.procs") and time.monotonic() < deadline:
        time.sleep(_POLL_S)


def leave(cgroup: Cgroup) -> None:
    """Move this process from a tree's cgroup to the keeper's."""
    with contextlib.suppress(OSError):
        Cgroup(cgroup.folder.with_name(_KEEPERS_LEAF)).write("cgroup.procs", os.getpid())
