"""Write private files atomically, and take locks whose holder the kernel can name."""

import contextlib
import fcntl
import os
import struct
from pathlib import Path

_FLOCK = struct.Struct("hhqqi4x")


def open_private(path: Path | str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)


def replace(path: Path, data: bytes, *, durable: bool, owner: int | None = None) -> None:
    """Replace a file atomically. If `durable`, the change also survives a power cut."""
    draft = _draft_as_text(path)
    try:
        fd = open_private(draft, os.O_WRONLY | os.O_TRUNC)
        try:
            while data:
                data = data[os.write(fd, data) :]
            if owner is not None:
                os.fchown(fd, owner, -1)
            if durable:
                os.fsync(fd)
        finally:
            os.close(fd)
        os.replace(draft, path)
    except OSError as error:
        _unlink(draft)
        error.filename = str(path)
        raise
    if durable:
        sync(path.parent)


def remove(path: Path) -> None:
    """Remove a file, and the draft that a crash in `replace` may have left beside it."""
    _unlink(_draft_as_text(path))
    _unlink(path)


def _unlink(path: Path | str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def draft_of(path: Path) -> Path:
    return Path(_draft_as_text(path))


def _draft_as_text(path: Path) -> str:
    """Making a `Path` takes as long as writing a small file."""
    folder, slash, name = str(path).rpartition("/")
    return f"{folder}{slash}.{name}.new"


def sync(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def try_lock(path: Path) -> int | None:
    """Lock `path` for the life of this process; None if another process holds it.

    This is a POSIX record lock: it survives `exec`, children do not inherit it, and it can be
    probed without taking it. The price is that closing any descriptor of the file drops it,
    so a holder must never call `lock_holder` on its own lock.
    """
    fd = open_private(path, os.O_RDWR)
    try:
        fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        os.close(fd)
        return None
    return fd


def lock_holder(path: Path) -> int | None:
    """Return the holder's pid, None if the lock is free, or 0 for another pid namespace.

    If several processes hold parts of the file, the one that has its first byte is the holder.
    """
    try:
        fd = os.open(path, os.O_RDWR)
    except FileNotFoundError:
        return None
    try:
        for length in (1, 0):
            question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, length, 0)
            kind, _, _, _, pid = _FLOCK.unpack(fcntl.fcntl(fd, fcntl.F_GETLK, question))
            if kind != fcntl.F_UNLCK:
                return int(pid)
    finally:
        os.close(fd)
    return None
