"""`run_locked LOCK PROGRAM...`: become a program that holds a lock for as long as it lives."""

import os
import sys
from pathlib import Path

from cotal import files

if __name__ == "__main__":
    lock = files.try_lock(Path(sys.argv[1]))
    if lock is None:
        sys.exit(f"another process holds {sys.argv[1]}")
    os.set_inheritable(lock, True)
    try:
        os.execv(sys.argv[2], sys.argv[2:])
    except OSError as error:
        sys.exit(f"cannot run {sys.argv[2]}: {error.strerror}")
