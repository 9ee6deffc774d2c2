"""`manager run --check`: what could refuse a start, tried while another manager has the home."""

import contextlib
import os
from pathlib import Path

import anyio

from cotal import files
from cotal.access import identity_of
from cotal.errors import Code, CotalError
from cotal.home import Home
from cotal_manager.app import migrate
from cotal_manager.settings import Settings
from cotal_manager.setup import take_home
from cotal_manager.setup.home_setup import HomeSetup
from cotal_manager.trust import room


def check(home: Home, settings: Settings, home_setup: HomeSetup) -> None:
    """Raise if the home, its disk or the store would stop this manager. This changes nothing."""
    take_home.check_owner(home)
    take_home.next_identity(home, "manager", settings.broker_port, home_setup)
    if why := room.why_no_room(home.root):
        raise CotalError(Code.FAILED, f"it cannot write to {home.root}: {why}", "make room there")
    anyio.run(migrate.check_store, home, identity_of(home), settings)


def manager_listens_on(home: Home, port: int) -> bool:
    """True if the running manager has this TCP port, which it will give up to its successor."""
    process, held = Path(f"/proc/{files.lock_holder(home.lock('manager'))}"), set()
    for descriptor in process.glob("fd/*"):
        with contextlib.suppress(FileNotFoundError):
            held.add(os.readlink(descriptor))
    tables = (table.read_text().splitlines()[1:] for table in process.glob("net/tcp*"))
    rows = (line.split() for table in tables for line in table)
    return any(row[1].endswith(f":{port:04X}") and f"socket:[{row[9]}]" in held for row in rows)
