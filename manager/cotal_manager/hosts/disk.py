"""Whether the home's disk has room for a launch's credential, seat record and log."""

import os
from dataclasses import dataclass

from cotal.home import Home
from cotal.text import format_size
from cotal_manager.trust import room

_MIN_FREE_INODES = 16


@dataclass(eq=False)
class HomeDisk:
    home: Home
    _write_has_failed: bool = False

    def note_failed_write(self) -> None:
        """Try real writes until they work, since free space shows no quota and no failing disk."""
        self._write_has_failed = True

    def problem(self) -> str | None:
        return self._lack_of_space() or self._failed_trial()

    def _lack_of_space(self) -> str | None:
        try:
            disk = os.statvfs(self.home.root)
        except OSError as error:
            return f"its home cannot be reached: {error.strerror}"
        # Only root may use a file system's reserve. Some file systems count no inodes.
        free_bytes = (disk.f_bfree if os.geteuid() == 0 else disk.f_bavail) * disk.f_frsize
        if disk.f_flag & os.ST_RDONLY:
            return "its home's disk is read-only"
        if disk.f_blocks and free_bytes < room.ROOM_BYTES:
            return f"its home's disk is full ({format_size(free_bytes)} free)"
        if disk.f_files and disk.f_favail < _MIN_FREE_INODES:
            return "its home's disk is full (it has no inodes left)"
        return None

    def _failed_trial(self) -> str | None:
        for folder in (self.home.creds, self.home.seats) if self._write_has_failed else ():
            if why := room.why_no_room(folder):
                return f"it cannot write in {folder}: {why}"
        self._write_has_failed = False
        return None
