"""The sizes of the terminals that a log was written on, in a file beside it.

What a full-screen program wrote makes sense only at the size for which it was drawn. Each entry has
a time, which `log_times` relates to the log's bytes, so a rotation of the log changes nothing here.
"""

import contextlib
import os
import struct
import time
from pathlib import Path
from typing import NamedTuple

from cotal import files

KEPT_ENTRIES = 2048

_ENTRY = struct.Struct("<qHH?3x")


class Entry(NamedTuple):
    at_ms: int
    rows: int
    columns: int
    """A process on pipes has a size of 0 by 0."""
    is_start: bool
    """True if a process started then, and False if its terminal was resized."""


def path_of(log: Path) -> Path:
    return Path(_path_as_text(str(log)))


def _path_as_text(log: str) -> str:
    folder, slash, name = log.rpartition("/")
    return f"{folder}{slash}.{os.path.splitext(name)[0]}.sizes"


def note(log: str, size: tuple[int, int] | None, *, is_start: bool) -> None:
    """Add an entry, if the disk allows. A log that has only ever been on pipes needs none."""
    if size is None and not os.access(_path_as_text(log), os.F_OK):
        return
    path = Path(_path_as_text(log))
    entry = _ENTRY.pack(time.time_ns() // 1_000_000, *(size or (0, 0)), is_start)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with open(files.open_private(path, os.O_RDWR | os.O_NONBLOCK), "r+b", 0) as file:
            count = file.seek(0, os.SEEK_END) // _ENTRY.size
            os.pwrite(file.fileno(), entry, count * _ENTRY.size)
        if count >= 2 * KEPT_ENTRIES:
            files.replace(path, path.read_bytes()[-KEPT_ENTRIES * _ENTRY.size :], durable=False)


def read(log: Path, from_ms: int | None) -> list[Entry]:
    """Return the entry that held at that time and the later ones, or all if no time is known."""
    try:
        data = path_of(log).read_bytes()
    except OSError:
        return []
    entries = [Entry(*each) for each in _ENTRY.iter_unpack(data[: len(data) & -_ENTRY.size])]
    earlier = sum(from_ms is not None and entry.at_ms < from_ms for entry in entries)
    return entries[max(0, earlier - 1) :]
