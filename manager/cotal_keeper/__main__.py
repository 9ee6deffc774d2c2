"""`python -m cotal_keeper HOME` runs the keeper. SIGTERM ends every seat, then the keeper.

Everything is imported here and now, so that an upgrade on disk cannot hurt a running keeper.
"""

import contextlib
import os
import signal
import sys
from pathlib import Path

from cotal import files
from cotal.home import Home
from cotal.notify import Notifier
from cotal_keeper.keeper import Keeper


def main() -> None:
    home = Home(Path(sys.argv[1]))
    os.chdir("/")
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # Whoever sees the lock may signal at once; the signal waits until there is a handler.
    signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGTERM, signal.SIGINT})
    if files.try_lock(home.lock("keeper")) is None:
        sys.exit(f"another keeper already holds {home.root}")
    home.keeper_halted.unlink(missing_ok=True)
    keeper = Keeper(home)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    Notifier().ready()
    keeper.loop.run()
    with contextlib.suppress(OSError):
        home.keeper_halted.touch()


if __name__ == "__main__":
    main()
