"""Syncing all that is in a folder. Even a clean file's sync costs a flush of the disk."""

import contextlib
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cotal import files

_SETTLED_NS = 2_000_000_000
"""A file's times are coarse, so one that has changed more lately could change again unseen."""
_AT_ONCE = 4


class FolderSync:
    def __init__(self, root: Path, skip: Callable[[Path], bool] = lambda folder: False) -> None:
        self._root = root
        self._skip = skip
        self._synced: dict[str, tuple[int, int, int]] = {}
        """The inode, size and time of change that each settled path had before its last sync."""

    def run(self) -> None:
        """Sync each file and folder that may have changed since it was last synced."""
        synced, changed = {}, []
        for folder, below, names in os.walk(self._root):
            below[:] = [name for name in below if not self._skip(Path(folder, name))]
            for path in (*(f"{folder}/{name}" for name in names), folder):
                with contextlib.suppress(FileNotFoundError):
                    now_ns, found = time.time_ns(), os.stat(path)
                    state = (found.st_ino, found.st_size, found.st_ctime_ns)
                    if self._synced.get(path) != state:
                        changed.append(Path(path))
                    if now_ns - found.st_ctime_ns > _SETTLED_NS:
                        synced[path] = state
        # Syncs that overlap share the file system's commit, and the disk's flush.
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            list(threads.map(_sync_unless_gone, changed))
        self._synced = synced


def _sync_unless_gone(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        files.sync(path)
