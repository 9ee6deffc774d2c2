"""deploy/stack/, installed in a scratch folder as the manual installs it in /srv/shop."""

import contextlib
import fcntl
import os
import re
import shutil
import sqlite3
import sys

from smoke.rig.hosts import free_ports
from smoke.rig.tools import ROOT, tool

EXAMPLE = ROOT / "deploy/stack"

_WORK = "time.sleep(items / 10)"
_WAIT_AT_GATE = """
    import fcntl
    gate = open(f"../../{os.environ['COTAL_NAME']}.gate", "a")
    fcntl.flock(gate, fcntl.LOCK_SH)
"""


class Shop:
    """Besides folder and ports, two things differ from the example.

    The report is due every five seconds. And a task cannot end while its worker's gate is shut.
    """

    def __init__(self, site):
        self.site = site
        self.root = site.folder / "shop"
        self.settings = self.root / "shop.env"
        self.fleet_file = self.root / "current/fleet.yaml"
        self.port, redis_port = free_ports(2)
        self._changes = {
            _WORK: _WORK + _WAIT_AT_GATE,
            "0 6 * * *": "*/5 * * * * *",
            "6380": str(redis_port),
            "8000": str(self.port),
            "/srv/shop": str(self.root),
        }
        site.env["PATH"] += os.pathsep + os.path.dirname(tool("redis-server"))
        (self.root / "data").mkdir(parents=True)
        (self.root / "venv").symlink_to(sys.prefix)
        shutil.copy(self.release("1") / "shop.env", self.settings)

    def release(self, name, migration=None):
        """Unpack a release, and point `current` at it."""
        folder = self.root / "releases" / name
        shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("__pycache__"))
        changed = re.compile("|".join(map(re.escape, self._changes)))
        for path in filter(os.path.isfile, folder.iterdir()):
            path.write_text(changed.sub(lambda old: self._changes[old[0]], path.read_text()))
        if migration is not None:
            earlier = self.root / "current/migrations"
            shutil.copytree(earlier, folder / "migrations", dirs_exist_ok=True)
            (folder / f"migrations/{name:0>3}.sql").write_text(migration)
        self.switch_to(name)
        return folder

    def switch_to(self, name):
        (self.root / "next").symlink_to(f"releases/{name}")
        (self.root / "next").replace(self.root / "current")

    def shut_gate(self, worker):
        """Return the worker's gate, which is shut until that file is closed."""
        gate = (self.root / f"{worker}.gate").open("a")
        fcntl.flock(gate, fcntl.LOCK_EX)
        return gate

    def tasks_in_hand(self, worker):
        since_its_start = self.site.output(worker).rpartition("Connected to redis")[2]
        return since_its_start.count("] received") - since_its_start.count("] succeeded")

    def column(self, sql):
        with contextlib.closing(sqlite3.connect(self.root / "data/shop.db", timeout=30)) as db:
            return [value for [value] in db.execute(sql)]

    def unpacked(self):
        return self.column("SELECT id FROM orders EXCEPT SELECT order_id FROM parcels")


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
