"""`python -m cotal_keeper.foreground HOME` stands for the keeper before a service manager.

The keeper and its standby replace each other, so neither has a pid that systemd could watch. This
process starts them if they are not running, passes SIGTERM on, and exits when both are gone. It
holds nothing, so it too can be killed: the next one finds them, and waits for them again.
"""

import contextlib
import signal
import subprocess
import sys
from pathlib import Path

from cotal import files
from cotal.home import Home
from cotal.notify import Notifier
from cotal_keeper import client
from cotal_keeper.holder import holder_of

_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGCHLD}
_BUSY_POLL_S = 0.02
_IDLE_POLL_S = 1.0


def main() -> None:
    home, systemd = Home(Path(sys.argv[1])), Notifier()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, _SIGNALS)
    child = None if _runs(home) else subprocess.Popen(client.command(home))
    ready = stopping = False
    told = None
    while (child is not None and child.poll() is None) or _runs(home):
        if not ready and (child is None or _answers(home)):
            ready = True
            systemd.ready()
        if stopping:
            with holder_of(home.lock("keeper")) as holder:
                # A keeper that is killed may take the signal with it, so each new one is told.
                if holder is not None and holder.pid != told:
                    told = holder.pid
                    holder.send(signal.SIGTERM, signal.SIGCONT)
        poll_s = _IDLE_POLL_S if ready and not stopping else _BUSY_POLL_S
        received = signal.sigtimedwait(_SIGNALS, poll_s)
        stopping |= received is not None and received.si_signo != signal.SIGCHLD
    sys.exit(0 if home.keeper_halted.exists() else 1)


def _runs(home: Home) -> bool:
    return files.lock_holder(home.lock("keeper")) is not None


def _answers(home: Home) -> bool:
    with contextlib.suppress(OSError):
        client.ask(home, _IDLE_POLL_S, op="ping")
        return True
    return False


if __name__ == "__main__":
    main()
