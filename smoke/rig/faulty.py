"""`faulty.py FOLDER run ...`: the real `manager run`, on a machine whose faults a test steers.

Only this process is affected, and not the broker or the keeper that it starts. While
FOLDER/clock-ahead exists, the clock is ahead by the seconds in it. While FOLDER/sync-fails exists,
each sync fails as it does on a dying disk. While FOLDER/disk exists, each of the broker's files is
copied there when it is synced, so that folder has what the worst power cut would leave.
"""

import errno
import os
import shutil
import sys
import time
from pathlib import Path


def command(site):
    return [sys.executable, "-P", __file__, str(site.folder)]


def install(folder):
    real_time, real_fsync = time.time, os.fsync

    def stepped_time():
        try:
            return real_time() + float((folder / "clock-ahead").read_text() or 0)
        except FileNotFoundError:
            return real_time()

    def failing_fsync(fd):
        if (folder / "sync-fails").exists():
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        real_fsync(fd)
        _copy_to_disk(fd, folder / "disk")

    time.time, os.fsync = stepped_time, failing_fsync


def _copy_to_disk(fd, disk):
    opened = Path(f"/proc/self/fd/{fd}")
    _, is_brokers, name = str(opened.readlink()).partition("/broker/")
    if is_brokers and opened.is_file() and disk.exists():
        (disk / name).parent.mkdir(parents=True, exist_ok=True)
        # Through a draft, since the manager may be killed meanwhile.
        shutil.copyfile(opened, draft := disk.with_name(f"draft-{fd}"))
        draft.replace(disk / name)


if __name__ == "__main__":
    from cotal_manager.main import main

    install(Path(sys.argv.pop(1)))
    main()
