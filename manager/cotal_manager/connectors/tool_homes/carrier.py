"""Watch the logins of the sandboxed tools that have seats, and carry each change at once."""

import contextlib
import json
import threading
import time
from pathlib import Path

from cotal import files
from cotal_manager.connectors.tool_homes.logins import Login
from cotal_manager.log import log

POLL_S = 0.25
_RETRY_S = 5
_NOTE = "login.json"
"""This file in a lifecycle's folder tells the next manager which login to watch."""


class LoginCarrier:
    """Its methods wait for the disk, so call them in a thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._watched: dict[Path, Login] = {}
        self._is_polling = False

    def begin(self, lifecycle_folder: Path, login: Login) -> None:
        with self._lock:
            files.replace(lifecycle_folder / _NOTE, json.dumps(login).encode(), durable=True)
            if not any(login.copy == other.copy for other in self._watched.values()):
                self._carry(login, is_last=True)  # An earlier agent may have left anything there.
            self._carry(login)
        self.resume(lifecycle_folder)

    def resume(self, lifecycle_folder: Path) -> None:
        if (login := _noted(lifecycle_folder)) is None:
            return
        with self._lock:
            self._watched[lifecycle_folder] = login
            if not self._is_polling:
                self._is_polling = True
                threading.Thread(target=self._poll, name="logins", daemon=True).start()

    def end(self, lifecycle_folder: Path) -> None:
        if (login := _noted(lifecycle_folder)) is None:
            return
        with self._lock:
            self._watched.pop(lifecycle_folder, None)
            is_shared = any(login.copy == other.copy for other in self._watched.values())
            self._carry(login, is_last=not is_shared)

    def _poll(self) -> None:
        seen: dict[Path, object] = {}
        while True:
            with self._lock:
                if not self._watched:
                    self._is_polling = False
                    return
                seen = {
                    folder: self._look(login, seen.get(folder))
                    for folder, login in self._watched.items()
                }
            time.sleep(POLL_S)

    def _look(self, login: Login, seen: object) -> object:
        """Carry the login if it has changed. A failure is tried again now and then, silently."""
        stamp = login.stamp()
        if seen == stamp:
            return stamp
        failure = (stamp, time.monotonic() // _RETRY_S)
        if seen == failure:
            return failure
        is_repeat = isinstance(seen, tuple)
        return stamp if self._carry(login, is_quiet=is_repeat) else failure

    def _carry(self, login: Login, *, is_last: bool = False, is_quiet: bool = False) -> bool:
        try:
            login.carry(is_last=is_last)
        except (OSError, ValueError, RecursionError) as error:
            if not is_quiet:
                log.warning("login-not-carried", path=login.users, copy=login.copy, why=str(error))
            return False
        return True


def _noted(lifecycle_folder: Path) -> Login | None:
    with contextlib.suppress(OSError, ValueError):
        return Login(*json.loads((lifecycle_folder / _NOTE).read_bytes()))
    return None
