"""What each agent's paths led to when it was launched: its directory, and its `envFile` values.

A record is a file in the home of the agent's host, and never leaves that host. So no earlier
release has to read it, and the store learns nothing about the values. Even the file holds only a
digest of them, made with a key that is in no backup.

A record is only a hint for `apply`. If it is missing, what the paths lead to now takes its place,
so that not knowing never ends a process. These methods block, so call them in a thread.
"""

import contextlib
import hmac
import json
import os
import secrets
import threading
from pathlib import Path

from pydantic import ValidationError

from cotal import files
from cotal.errors import CotalError
from cotal.models.base import Wire
from cotal.models.launch import Launch
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.log import log
from cotal_manager.reconcile.launching import envfile

UNREADABLE = "unreadable"


class Resolved(Wire):
    """What a launch's paths lead to at one moment."""

    directory: str
    variables: str | None = None
    """The digest of what `envFile` gives the process, or `UNREADABLE`. None if it gives nothing."""


class _Record(Wire):
    lifecycle_uid: str
    resolved: Resolved


class LaunchRecords:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._key: bytes | None = None

    def resolve(self, launch: Launch) -> Resolved:
        try:
            given = _given_by_files(launch)
            digest = hmac.digest(self._own_key(), given, "sha256").hex() if given else None
        except CotalError:
            digest = UNREADABLE
        return Resolved(directory=os.path.realpath(launch.cwd), variables=digest)

    def note(self, slots: list[Slot]) -> None:
        """Record what the paths of the slots' one launch lead to now. A failure holds none up."""
        resolved = None
        for slot in slots:
            try:
                resolved = resolved or self.resolve(slot.launch)
                self._write(slot, resolved)
            except OSError as error:
                log.warning("cannot record a launch", alias=slot.alias, error=error.strerror)

    def of(self, slot: Slot) -> Resolved:
        """Return the lifecycle's record. If it has none, record what its paths lead to now."""
        with contextlib.suppress(OSError, ValidationError):
            record = _Record.model_validate_json(self._path(slot.alias).read_bytes())
            if record.lifecycle_uid == slot.lifecycle_uid:
                return record.resolved
        resolved = self.resolve(slot.launch)
        if resolved.variables != UNREADABLE:
            with contextlib.suppress(OSError):
                self._write(slot, resolved)
        return resolved

    def remove(self, alias: str) -> None:
        files.remove(self._path(alias))

    def _write(self, slot: Slot, resolved: Resolved) -> None:
        record = _Record(lifecycle_uid=slot.lifecycle_uid, resolved=resolved)
        # After a power cut any other agent is launched again, and gets a new record.
        durable = bool(slot.launch.one_shot)
        with self._lock:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            files.replace(self._path(slot.alias), record.encode(), durable=durable)

    def _own_key(self) -> bytes:
        path = self.folder / "key"
        with self._lock:
            if self._key is None:
                if not path.exists():
                    self.folder.mkdir(mode=0o700, exist_ok=True)
                    files.replace(path, secrets.token_bytes(32), durable=True)
                self._key = path.read_bytes()
            return self._key

    def _path(self, alias: str) -> Path:
        return self.folder / f"{alias}.json"


def _given_by_files(launch: Launch) -> bytes:
    """Return the variables of `envFile`, in a form that comments and order do not change."""
    lines = [line for path in launch.env_files for line in envfile.lines(Path(path))]
    if launch.expand_env and any("$" in value for _, value, _ in lines):
        return json.dumps(lines).encode()  # A line may use those before it, so order matters.
    overridden = {} if launch.expand_env else launch.env
    variables = {name: value for name, value, _ in lines if name not in overridden}
    return json.dumps(variables, sort_keys=True).encode() if variables else b""
