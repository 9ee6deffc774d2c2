"""Syncing all that is in a folder. Even a clean file's sync costs a flush of the disk."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

from cotal import files

_SETTLED_NS = 2_000_000_000
"""A file's times are coarse, so one that has changed more lately could change again unseen."""


class FolderSync:
    def __init__(self, root: Path, skip: Callable[[Path], bool] = lambda folder: False) -> None:
        self._root = root
        self._skip = skip
        self._synced: dict[str, tuple[int, int, int]] = {}
        """The inode, size and time of change that each settled path had before its last sync."""

    def run(self) -> None:
        """Sync each file and folder that may have changed since it was last synced."""
        synced = {}
        for folder, below, names in os.walk(self._root):
            below[:] = [name for name in below if not self._skip(Path(folder, name))]
            for path in (*(f"{folder}/{name}" for name in names), folder):
                with contextlib.suppress(FileNotFoundError):
                    now_ns, found = time.time_ns(), os.stat(path)
                    state = (found.st_ino, found.st_size, found.st_ctime_ns)
                    if self._synced.get(path) != state:
                        files.sync(Path(path))
                    if now_ns - found.st_ctime_ns > _SETTLED_NS:
                        synced[path] = state
        self._synced = synced
