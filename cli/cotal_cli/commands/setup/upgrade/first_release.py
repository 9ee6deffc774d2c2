"""Restarting a manager of the first release, which cannot replace itself.

A process of its own stops that manager and then becomes the new one. So an interrupted command
cannot leave the home without a manager, or lose the old one's options and variables.
"""

import contextlib
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

from cotal import files
from cotal.home import Home
from cotal.successor import Installation, Successor
from cotal_cli.commands.setup.upgrade.steps import options_of, strings_of
from cotal_keeper.holder import holder_of

_DRAIN_S = 3600
_KINDS_OF_LIMIT = 16


def successor_of(pid: int, wanted: Installation) -> Successor:
    variables = dict(pair.split("=", 1) for pair in strings_of(pid, "environ") if "=" in pair)
    return Successor(wanted, options_of(pid), variables)


def start_replacing(home: Home, pid: int, turn: int) -> subprocess.Popen[bytes]:
    """Start the process. It holds `turn` until it has the home, so that a repeat waits for it."""
    with open(files.open_private(home.own_log("manager"), os.O_WRONLY | os.O_APPEND), "wb") as log:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(home.root), str(pid), str(turn)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
            pass_fds=[turn],
            start_new_session=True,
        )


def _replace(home: Home, pid: int) -> None:
    with holder_of(home.lock("manager")) as old:
        if old is None or old.pid != pid:
            return
        successor = successor_of(pid, Installation.own())
        os.chdir(f"/proc/{pid}/cwd")
        # One of the limits holds an agent's mark, if an agent has run the command.
        for kind in range(_KINDS_OF_LIMIT):
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(kind, resource.prlimit(pid, kind))
        old.send(signal.SIGTERM, signal.SIGCONT)
        old.exits_within(_DRAIN_S)
    lock = files.try_lock(home.lock("manager"))
    if lock is not None:
        successor.become(lock)


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[3]), False)
    _replace(Home(Path(sys.argv[1])), int(sys.argv[2]))
