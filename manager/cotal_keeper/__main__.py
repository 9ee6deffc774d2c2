"""`python -m cotal_keeper HOME` runs the keeper. SIGTERM ends every seat, then the keeper.

The first keeper of a home forks at once, and the process that was started becomes its standby.
Everything is imported here and now, so that an upgrade on disk cannot hurt a running keeper.
"""

import contextlib
import fcntl
import gc
import os
import signal
import sys
from pathlib import Path

from cotal import files
from cotal.home import Home
from cotal_keeper import code_image, standby, upgrade
from cotal_keeper.keeper import Keeper
from cotal_keeper.loop import Loop
from cotal_keeper.standby_link import StandbyLink, take_keepers_lock

_YOUNG_OBJECTS = 10_000
"""Collecting after Python's usual 700 would walk over each new seat several times."""


def main() -> None:
    home = Home(Path(sys.argv[1]))
    is_trial = upgrade.TRIAL in sys.argv
    gc.freeze()  # The collector need not look at the modules again.
    gc.set_threshold(_YOUNG_OBJECTS)
    os.chdir("/")
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # Whoever sees the lock may signal at once; the signal waits until there is a handler.
    signal.pthread_sigmask(signal.SIG_SETMASK, standby.SIGNALS)
    if standby.HANDOVER in os.environ:
        held, (standby_pid, *_) = standby.take_over()
    else:
        held, standby_pid = {"lock": [_take_home(home)]}, 0
    if not is_trial:
        take_keepers_lock(held["lock"][0])
    loop = Loop()
    link = StandbyLink(loop, held, standby_pid)
    if not is_trial:
        link.connect()
    keeper = Keeper(home, loop, link)
    if is_trial:
        code_image.write(sys.stdout.fileno(), home)
        return
    keeper.recover()
    if not code_image.IN_USE:
        link.hold("code", code_image.make(home))
    keeper.serve()
    with contextlib.suppress(OSError):
        home.keeper_halted.touch()


def _take_home(home: Home) -> int:
    """Lock the whole file, which fails while a keeper of any release, or a standby, runs."""
    lock = files.try_lock(home.lock("keeper"))
    if lock is None:
        sys.exit(f"another keeper already holds {home.root}")
    home.keeper_halted.unlink(missing_ok=True)
    fcntl.lockf(lock, fcntl.LOCK_UN, 0, 1)
    return lock


if __name__ == "__main__":
    main()
