"""Seat records tell a new keeper which seats the previous one held.

The alias and uid are in the file's name, so even a damaged record says whose processes to end.
"""

import contextlib
import json
import re
import signal
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from cotal import files
from cotal.text import ALIAS_PATTERN
from cotal_keeper.loop import Loop
from cotal_keeper.protocol import Activity, EndReason, Frame, ProcessExit, Seat, encode

UID_PATTERN = "[0-9a-f]{32}"

_NAME = re.compile(rf"({ALIAS_PATTERN})\.({UID_PATTERN})\.json")


@dataclass(frozen=True)
class SeatRecord:
    seat: Seat
    grace_s: float
    origin: str | None
    stop_signal: int = signal.SIGTERM


class SeatRecords:
    def __init__(self, folder: Path, loop: Loop) -> None:
        self._folder = folder
        self._loop = loop
        self._unsynced: deque[Path] = deque()
        self.damaged: list[str] = []

    def save(self, record: SeatRecord) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        frame = vars(record) | {"seat": record.seat.frame()}
        files.replace(self._path(record.seat), encode(frame), durable=False)
        if record.seat.fate is EndReason.FINISHED:
            # After a power cut, a finished seat must not be taken for a lost one and run again.
            if not self._unsynced:
                self._loop.after(0, self._sync_one)
            self._unsynced.append(self._path(record.seat))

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
                self.damaged.append(path.name)
                problem = "its seat record was damaged"
                seat = Seat(alias, uid, Activity.ENDING, fate=EndReason.LOST, problem=problem)
                found.append(SeatRecord(seat, grace_s=10, origin=None))
        return found

    def _path(self, seat: Seat) -> Path:
        return self._folder / f"{seat.alias}.{seat.uid}.json"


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
    seat = Seat(
        alias,
        uid,
        Activity.ENDING,
        actor=stored.actor and str(stored.actor),
        fate=stored.fate or EndReason.LOST,
        restarts=abs(int(stored.restarts)),
        last_exit=last_exit,
        problem=str(stored.problem) if stored.problem and finished else None,
    )
    origin = frame["origin"] and str(frame["origin"])
    return SeatRecord(seat, float(frame["grace_s"]), origin, signal.Signals(frame["stop_signal"]))
