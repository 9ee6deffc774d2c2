"""`run_locked LOCK PROGRAM...`: become a program that holds a lock for as long as it lives.

A broker's program is checked at every start, because it may be replaced under a running manager.
"""

import os
import sys
from pathlib import Path

from cotal import files
from cotal.errors import CotalError
from cotal.home import Home
from cotal_manager.trust import server_program

if __name__ == "__main__":
    path, program = Path(sys.argv[1]), sys.argv[2]
    lock = files.try_lock(path)
    if lock is None:
        sys.exit(f"another process holds {path}")
    os.set_inheritable(lock, True)
    home = Home(path.parent.parent)
    try:
        if path.name == home.lock("broker").name:
            server_program.remember(home, program, server_program.check(home, program))
        os.execv(program, sys.argv[2:])
    except CotalError as error:
        sys.exit(f"{error.message}; {error.remedy}")
    except OSError as error:
        sys.exit(f"cannot run {program}: {error.strerror}")
