"""Checking whether a folder's disk takes writes."""

import os
import shutil
import tempfile
from pathlib import Path

ROOM_BYTES = 1024 * 1024
"""With less than this, a server that is started would fail again at once."""


def looks_full(folder: Path) -> bool:
    """Judge by free space, which is cheap but ignores quotas, inodes and root's reserve."""
    try:
        return shutil.disk_usage(folder).free < ROOM_BYTES
    except OSError:
        return True


def why_no_room(folder: Path, *, sync: bool = False) -> str | None:
    """Try a real write, and return the system's words if it fails. It leaves no file."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            os.posix_fallocate(file.fileno(), 0, ROOM_BYTES)
            if sync:
                os.fsync(file.fileno())
    except OSError as error:
        return error.strerror or str(error)
    return None
