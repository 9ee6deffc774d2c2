"""Seat records tell a keeper that starts afresh which seats the previous one held.

The alias and uid are in the file's name, so even a damaged record says whose processes to end.

A record is replaced as a whole, by a rename. But what changes in a seat's life comes first, padded
to the size of a disk's sector. If nothing else has changed, that sector is written in place, which
neither a kill nor a power cut can divide, and which spares the file system a new file.
"""

import contextlib
import json
import os
import re
import signal
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

from cotal import files
from cotal.text import ALIAS_PATTERN
from cotal_keeper.framing import encode
from cotal_keeper.loop import Loop
from cotal_keeper.protocol import Activity, EndReason, Frame, ProcessExit, Seat, SeatConfig
from cotal_keeper.status_reports import SESSION_ID

UID_PATTERN = "[0-9a-f]{32}"
UNKNOWN_GRACE_S = 10
"""A seat whose record is damaged or missing gets this long to stop."""

_SECTOR_BYTES = 512
_NAME = re.compile(rf"({ALIAS_PATTERN})\.({UID_PATTERN})\.json")


class SeatRecord(NamedTuple):
    seat: Seat
    grace_s: float
    origin: str | None
    stop_signal: int = signal.SIGTERM
    main_only: bool = False

    @classmethod
    def of(cls, seat: Seat, config: SeatConfig) -> Self:
        stop_signal = signal.Signals[config.stop_signal]
        return cls(seat, config.grace_s, config.origin, stop_signal, config.main_only)

    def frame(self) -> Frame:
        """Return the record as plain values, with no enums."""
        seat = self.seat.frame()
        for name in seat.keys() & {"activity", "fate"}:
            seat[name] = str(seat[name])
        return {"seat": seat, **self._settings()}

    def text(self) -> bytes:
        head = b'{"seat":' + encode(self.seat.frame()).rstrip() + b","
        return head.ljust(_SECTOR_BYTES) + encode(self._settings()).removeprefix(b"{")

    def _settings(self) -> Frame:
        return {
            "grace_s": self.grace_s,
            "origin": self.origin,
            "stop_signal": int(self.stop_signal),
            "main_only": self.main_only,
        }

    @classmethod
    def parse(cls, frame: Frame) -> Self:
        seat = Seat.parse(frame["seat"])
        main_only = frame.get("main_only", False)
        return cls(seat, frame["grace_s"], frame["origin"], frame["stop_signal"], main_only)


class SeatRecords:
    def __init__(self, folder: Path, loop: Loop) -> None:
        self._folder = folder
        self._loop = loop
        self._unsynced: deque[Path] = deque()
        self.damaged: list[str] = []

    def save(self, record: SeatRecord) -> None:
        path, text = self._path(record.seat), record.text()
        if not _rewrite_first_sector(path, text):
            try:
                files.replace(path, text, durable=False)
            except FileNotFoundError:
                self._folder.mkdir(mode=0o700, exist_ok=True)
                files.replace(path, text, durable=False)
        self._sync_if_needed(record.seat)

    def sync(self, seats: list[Seat]) -> None:
        """Put these seats' records on the disk."""
        with contextlib.ExitStack() as stack:
            records = [stack.enter_context(self._path(seat).open("rb")) for seat in seats]
            for record in records:
                # This starts the write, so that the first sync commits all of them together.
                os.posix_fadvise(record.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            for record in records:
                os.fsync(record.fileno())
        for folder in (self._folder, self._folder.parent):
            files.sync(folder)

    def tidy(self, seats: Iterable[Seat]) -> None:
        """After a hand-over, finish the syncs, and remove the records of seats that never began."""
        names = set()
        for seat in seats:
            names.add(self._path(seat).name)
            self._sync_if_needed(seat)
        for path in self._folder.glob("*.json"):
            if path.name not in names and _NAME.fullmatch(path.name):
                with contextlib.suppress(OSError):
                    files.remove(path)

    def _sync_if_needed(self, seat: Seat) -> None:
        if seat.fate is EndReason.FINISHED or seat.session is not None:
            # After a power cut, a finished seat must not be taken for a lost one, and a tool must
            # resume the session that it was in.
            if not self._unsynced:
                self._loop.after(0, self._sync_one)
            self._unsynced.append(self._path(seat))

    def _sync_one(self) -> None:
        """Sync one record in each turn of the loop, so that a thousand exits stall no agent."""
        with contextlib.suppress(OSError):
            files.sync(self._unsynced.popleft())
            files.sync(self._folder)
        if self._unsynced:
            self._loop.after(0, self._sync_one)

    def remove(self, seat: Seat) -> None:
        files.remove(self._path(seat))

    def load(self) -> list[SeatRecord]:
        for draft in self._folder.glob(".*.new"):
            draft.unlink()
        found = []
        for path in sorted(self._folder.glob("*")):
            name = _NAME.fullmatch(path.name)
            if name is None:
                self.damaged.append(path.name)
                continue
            alias, uid = name.groups()
            try:
                found.append(_parse(json.loads(path.read_bytes()), alias, uid))
            except (OSError, ValueError, KeyError, TypeError, RecursionError):
                problem = None if _was_never_written(path) else "its seat record was damaged"
                self.damaged += [path.name] if problem else []
                seat = Seat(alias, uid, Activity.ENDING, fate=EndReason.LOST, problem=problem)
                found.append(SeatRecord(seat, UNKNOWN_GRACE_S, origin=None))
        return found

    def _path(self, seat: Seat) -> Path:
        return self._folder / f"{seat.alias}.{seat.uid}.json"


def _rewrite_first_sector(path: Path, text: bytes) -> bool:
    """Return True if that was enough to give the file this text."""
    try:
        fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        head, rest = text[:_SECTOR_BYTES], text[_SECTOR_BYTES:]
        if os.pread(fd, len(rest) + 1, _SECTOR_BYTES) != rest:
            return False
        return os.pwrite(fd, head, 0) == len(head)
    except OSError:
        return False
    finally:
        os.close(fd)


def _was_never_written(path: Path) -> bool:
    """True for a blank file from before this boot. A power cut leaves unsynced records so."""
    booted_at = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    with contextlib.suppress(OSError):
        return path.stat().st_mtime < booted_at and not path.read_bytes().strip(b"\0")
    return False


def _parse(frame: Frame, alias: str, uid: str) -> SeatRecord:
    """Keep only what outlives a keeper, and check each value, because the manager trusts it."""
    stored = Seat.parse(frame["seat"])
    last_exit = stored.last_exit and ProcessExit(
        at=float(stored.last_exit.at),
        code=None if stored.last_exit.code is None else int(stored.last_exit.code),
        signal=stored.last_exit.signal and str(stored.last_exit.signal),
        cause=stored.last_exit.cause and str(stored.last_exit.cause),
        detail=stored.last_exit.detail and str(stored.last_exit.detail),
    )
    finished = stored.fate is EndReason.FINISHED
    has_session = stored.session is not None and SESSION_ID.fullmatch(stored.session)
    seat = Seat(
        alias,
        uid,
        Activity.ENDING,
        actor=stored.actor and str(stored.actor),
        fate=stored.fate or EndReason.LOST,
        directory=stored.directory and str(stored.directory),
        restarts=abs(int(stored.restarts)),
        last_exit=last_exit,
        problem=str(stored.problem) if stored.problem and finished else None,
        session=stored.session if has_session else None,
    )
    origin = frame["origin"] and str(frame["origin"])
    stop_signal, main_only = signal.Signals(frame["stop_signal"]), bool(frame.get("main_only"))
    return SeatRecord(seat, float(frame["grace_s"]), origin, stop_signal, main_only)
