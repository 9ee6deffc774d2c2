"""The outbox holds the history entries of a host's manager and keeper until they are delivered.

Both append to the file `current` under a shared lock. The manager seals that file by renaming it,
and reads it once it can take the lock exclusively. So neither ever waits for the other.

A line is a revision in hex, a state, a space and a JSON object. Each line is also preceded by a
newline, so that a torn line spoils no other. The state follows the revision because one write sets
both, and a kill can cut that write short.
"""

import contextlib
import errno
import fcntl
import json
import os
import time
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from cotal import files

MAX_FILE_BYTES = 32 * 1024 * 1024
"""This limit applies separately to `current` and to the sealed file."""
MAX_DETAIL_CHARACTERS = 500

Fields = dict[str, Any]

_DIGITS = 16
_BODY = _DIGITS + 2
_MAX_OPENS = 3


class EntryState(Enum):
    PREPARED = b"?"
    COMMITTED = b"+"
    ABANDONED = b"-"
    UNPROVED = b"!"


_STATES = {state.value: state for state in EntryState}


class OutboxEntry(NamedTuple):
    offset: int
    line: bytes

    @property
    def end(self) -> int:
        return self.offset + len(self.line)

    @property
    def state(self) -> EntryState:
        """A damaged line counts as committed, so that it is delivered as a gap."""
        return _STATES.get(self.line[_DIGITS : _DIGITS + 1], EntryState.COMMITTED)

    def fields(self) -> Fields | None:
        """Return the entry's fields, or None if the line is damaged."""
        try:
            fields, revision = json.loads(self.line[_BODY:]), int(self.line[:_DIGITS], 16)
            if b"\\ud" in self.line:
                json.dumps(fields, ensure_ascii=False).encode()  # A lone surrogate is damage too.
            if not (isinstance(fields["at"], float) and isinstance(fields["kind"], str)):
                return None
        except (ValueError, KeyError, TypeError, RecursionError):
            return None
        if self.state in (EntryState.PREPARED, EntryState.UNPROVED):
            return {**fields, "unproved": True}
        return {**fields, "revision": revision} if revision else dict(fields)


def event(kind: str, **facts: object) -> Fields:
    """Return an entry's fields. `facts` are those of `cotal.models.history.Event`, and two more.

    `once` names the occurrence, in the whole fleet. It gives the event an id that a repeat shares.
    `implies` is another event about the same agent, which is recorded exactly if this one is.
    """
    detail = facts.get("detail")
    if isinstance(detail, str):
        facts["detail"] = detail[:MAX_DETAIL_CHARACTERS]
    return {"at": time.time(), "kind": kind} | {k: v for k, v in facts.items() if v is not None}


class Outbox:
    """One writer's handle on the outbox. Entries that it cannot write are recorded as a gap."""

    def __init__(self, folder: Path, writer: str) -> None:
        self.folder = folder
        self.bookmark = folder.with_name("bookmark.json")
        self._current = str(folder / "current")
        self._writer = writer
        self._flag = folder / f"gap.{writer}"
        """This file says that a gap is unrecorded. It is empty, so a full disk allows it."""
        self._lost = 0
        self.problem = "it could not write" if os.path.exists(self._flag) else None
        """This says why entries were lost, until the gap has been recorded."""

    def append(
        self, fields: Fields, state: EntryState = EntryState.COMMITTED
    ) -> OutboxEntry | None:
        """Append an entry, or return None. It never raises, so that history blocks no work."""
        try:
            if self.problem is not None:
                self._record_gap()
            return self._write(fields, state)
        except OSError as error:
            self._lost, self.problem = self._lost + 1, error.strerror or str(error)
            with contextlib.suppress(OSError):
                self._flag.touch(0o600)
            return None

    def holds(self, fields: Fields) -> bool:
        """True if an entry with these fields is waiting to be delivered."""
        ending = json.dumps(fields).encode() + b"\n"
        with contextlib.suppress(OSError):
            return any(entry.line.endswith(ending) for entry in self.unsent())
        return False

    def prepare(self) -> None:
        """Create the folder. If a bookmark shows that an earlier one was deleted, record a gap."""
        self.folder.parent.mkdir(mode=0o700, exist_ok=True)
        was_used = self.bookmark.exists()
        with contextlib.suppress(FileExistsError):
            self.folder.mkdir(mode=0o700)
            if was_used:
                self.append(event("gap", cause="outbox-lost", detail="the outbox was deleted"))

    def catch_up(self) -> bool:
        """Record the gap, if there is one. Return False if it still cannot be written."""
        with contextlib.suppress(OSError):
            if self.problem is not None:
                self._record_gap()
        return self.problem is None

    def _record_gap(self) -> None:
        what = f"the {self._writer} lost {self._lost or 'some'} of its entries: {self.problem}"
        self._write(event("gap", cause="not-recorded", detail=what), EntryState.COMMITTED)
        self._lost, self.problem = 0, None
        self._flag.unlink(missing_ok=True)

    def _write(self, fields: Fields, state: EntryState) -> OutboxEntry:
        line = b"%s %s\n" % (_header(state, 0), json.dumps(fields).encode())
        fd, size = self._open()
        try:
            if size + len(line) >= MAX_FILE_BYTES:
                raise OSError(errno.EFBIG, "the outbox was full")
            if os.write(fd, b"\n" + line) <= len(line):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return OutboxEntry(os.lseek(fd, 0, os.SEEK_CUR) - len(line), line)
        finally:
            self._release(fd)

    def _release(self, fd: int) -> None:
        os.close(fd)

    def _open(self) -> tuple[int, int]:
        """Open and lock `current`, retrying if it was just sealed. Return its fd and size."""
        for _ in range(_MAX_OPENS):
            try:
                fd = os.open(self._current, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            except FileNotFoundError:
                self.prepare()
                continue
            with contextlib.suppress(OSError):
                fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
                found = os.fstat(fd)
                if os.path.samestat(found, os.stat(self._current)):
                    return fd, found.st_size
            os.close(fd)
        raise OSError(errno.EBUSY, "the outbox was locked")

    def settle(self, entry: OutboxEntry, state: EntryState, revision: int = 0) -> None:
        """Set an entry's state in place, which needs no free space. Ignore a missing entry."""
        header = _header(state, revision)
        if not self._overwrite_in_current(entry, header):
            for path in self.sealed():
                _overwrite_in(str(path), entry, header)

    def _overwrite_in_current(self, entry: OutboxEntry, header: bytes) -> bool:
        return _overwrite_in(self._current, entry, header)

    def sealed(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]" * 12 + ".sealed"))

    def seal(self, number: int) -> Path | None:
        """Rename `current` to a sealed file and return its path, or None if it is empty."""
        with contextlib.suppress(FileNotFoundError):
            if os.stat(self._current).st_size:
                return Path(self._current).rename(self.folder / f"{number:012}.sealed")
        return None

    def archive(self, to: Path) -> None:
        to.parent.mkdir(mode=0o700, exist_ok=True)
        to.mkdir(mode=0o700)
        for path in (*self.sealed(), Path(self._current)):
            with contextlib.suppress(FileNotFoundError):
                path.rename(to / path.name)

    def unsent(self, number: int = 0, offset: int = 0) -> Iterator[OutboxEntry]:
        """Yield every entry from `offset` in sealed file `number` to the end of `current`."""
        for path in self.sealed():
            if int(path.stem) >= number:
                yield from entries(path, offset if int(path.stem) == number else 0)
        yield from entries(Path(self._current))


def entries(path: Path, offset: int = 0) -> Iterator[OutboxEntry]:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        file.seek(offset)
        while offset < size and (line := file.readline(size - offset)):
            if line != b"\n":
                yield OutboxEntry(offset, line)
            offset += len(line)


def close(sealed: Path) -> bool:
    """Sync a sealed file to disk. Return False if a writer from before the sealing still has it."""
    with sealed.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    files.sync(sealed)
    files.sync(sealed.parent)
    return True


def _header(state: EntryState, revision: int) -> bytes:
    return b"%0*x%s" % (_DIGITS, revision, state.value)


def _overwrite_in(path: str, entry: OutboxEntry, header: bytes) -> bool:
    try:
        fd = os.open(path, os.O_RDWR)
    except FileNotFoundError:
        return False
    try:
        return overwrite(fd, entry, header)
    finally:
        os.close(fd)


def overwrite(fd: int, entry: OutboxEntry, header: bytes) -> bool:
    """Replace the entry's header. Return False if the entry is not in this file."""
    here = os.pread(fd, len(entry.line), entry.offset) == entry.line
    if here:
        os.pwrite(fd, header, entry.offset)
    return here
