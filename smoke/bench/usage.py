"""What a tool's processes use, from /proc."""

import contextlib
import os
import time
from collections import defaultdict
from pathlib import Path

_GLANCE_S = 0.2


def cpu_s(pids):
    """From the scheduler's own count, which is finer than ticks."""
    threads = (task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir())
    return sum(int((task / "schedstat").read_text().split()[0]) for task in threads) / 1e9


def settle(pids, at_most_s=3):
    """Wait until they have finished whatever they do after a command has returned."""
    for _ in range(round(at_most_s / _GLANCE_S)):
        before = cpu_s(pids)
        time.sleep(_GLANCE_S)
        if cpu_s(pids) - before < _GLANCE_S / 20:
            return


def memory_mib(pids):
    """Return their PSS as it would be if no other process shared their files' pages.

    The kernel's own figure would favour cotal, because the benchmark has loaded the same Python
    and the same libraries, and so would be charged half of them. Their files in memory count too.
    """
    own_kib, file_kib = 0, defaultdict(int)
    for pid in pids:
        ((_, totals),) = _mappings(f"/proc/{pid}/smaps_rollup")
        own_kib += totals["Pss_Anon"]
        for place, sizes in _mappings(f"/proc/{pid}/smaps"):
            file_kib[place] = max(file_kib[place], sizes["Rss"] - sizes["Anonymous"])
        for fd in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(fd).startswith("/memfd:"):
                    file_kib[fd.stat().st_ino] = fd.stat().st_blocks / 2
    return (own_kib + sum(file_kib.values())) / 1024


def _mappings(path):
    """Return each mapping's offset, device and inode, with its sizes in KiB by name."""
    found = []
    for words in map(str.split, Path(path).read_text().splitlines()):
        if not words[0].endswith(":"):
            found.append((tuple(words[2:5]), {}))
        elif words[-1] == "kB":
            found[-1][1][words[0][:-1]] = int(words[1])
    return found
