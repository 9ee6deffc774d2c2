"""This machine's memory, load and disk."""

import os
from pathlib import Path

from cotal.text import format_size

MIN_FREE_DISK_BYTES = 1024 * 1024

_MIN_FREE_INODES = 16


def free_memory_bytes() -> int:
    with open("/proc/meminfo", "rb") as facts:
        return int(facts.read().partition(b"MemAvailable:")[2].split()[0]) * 1024


def load_average() -> float:
    return round(os.getloadavg()[0], 2)


def disk_problem(home: Path) -> str | None:
    """Say why the disk has no room for a launch's credential, seat record and log, if so."""
    try:
        disk = os.statvfs(home)
    except OSError as error:
        return f"its home cannot be reached: {error.strerror}"
    # Only root may use a file system's reserve. Some file systems count no inodes.
    free_bytes = (disk.f_bfree if os.geteuid() == 0 else disk.f_bavail) * disk.f_frsize
    if disk.f_flag & os.ST_RDONLY:
        return "its home's disk is read-only"
    if disk.f_blocks and free_bytes < MIN_FREE_DISK_BYTES:
        return f"its home's disk is full ({format_size(free_bytes)} free)"
    if disk.f_files and disk.f_favail < _MIN_FREE_INODES:
        return "its home's disk is full (it has no inodes left)"
    return None
