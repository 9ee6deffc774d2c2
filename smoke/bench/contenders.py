"""Each contender, driven by its installed commands. All run `sleep` agents and restart them."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

from cotal import files
from cotal.home import Home
from cotal_keeper import client
from smoke.rig.release import Release
from smoke.rig.site import BIN

PEERS = Path(__file__).parents[2] / ".cache/bench"
SLEEP = "/bin/sleep"


class Contender:
    """All get the same small environment, since pm2 stores a copy of it with each process."""

    def __init__(self, folder, count):
        self.folder, self.count = folder, count
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "LANG": "C.UTF-8"}

    def command(self, *argv):
        quiet = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        }
        return subprocess.Popen(argv, cwd=self.folder, env=self.env, **quiet)

    def _pid_in(self, name):
        with contextlib.suppress(OSError, ValueError):
            return int((self.folder / name).read_text())

    def daemons(self):
        return [self.parent()]


class Cotal(Contender):
    name = "cotal"

    def __init__(self, folder, count):
        super().__init__(folder, count)
        self.cotal = [BIN / "cotal"]
        self.home = Home(folder / "home")
        self.env["COTAL_HOME"] = str(self.home.root)
        if server := os.environ.get("COTAL_NATS_SERVER"):
            self.env["COTAL_NATS_SERVER"] = server
        agent = {"command": [SLEEP, "1d"], "replicas": count}
        (folder / "fleet.yaml").write_text(
            json.dumps({"apiVersion": "cotal/v1", "kind": "Fleet", "agents": {"a": agent}})
        )

    def up(self):
        return self.command(*self.cotal, "up", "-f", "fleet.yaml")

    def ps(self):
        return self.command(*self.cotal, "ps")

    def stop_all(self):
        return self.command(*self.cotal, "stop", "--all")

    def parent(self):
        return files.lock_holder(self.home.lock("keeper"))

    def daemons(self):
        hello = client.hello(self.home, 30)
        others = [files.lock_holder(self.home.lock(part)) for part in ("manager", "broker")]
        return list(filter(None, [*others, hello.pid, hello.standby_pid]))


class Released(Cotal):
    """The first release, whose keeper saves no state and has no standby."""

    name = "released"

    def __init__(self, folder, count):
        super().__init__(folder, count)
        self.cotal = [*Release(folder / "release").python, "-m", "cotal_cli"]


class Supervisord(Contender):
    """With no start delay, and one log for both streams.

    It inherits a raised limit of open files, like the others. `minfds` would raise that too, but
    makes it close every descriptor up to that number in each child.
    """

    name = "supervisord"

    def __init__(self, folder, count):
        super().__init__(folder, count)
        (folder / "s.conf").write_text(
            "[supervisord]\npidfile=%(here)s/pid\nchildlogdir=%(here)s\n"
            "[unix_http_server]\nfile=%(here)s/sock\n[supervisorctl]\nserverurl=unix://%(here)s/sock\n"
            "[rpcinterface:supervisor]\n"
            "supervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface\n"
            f"[program:a]\ncommand={SLEEP} 1d\nnumprocs={count}\nprocess_name=%(process_num)s\n"
            "startsecs=0\nautorestart=true\nredirect_stderr=true\n"
        )

    def up(self):
        return self.command(PEERS / "venv/bin/supervisord", "-c", "s.conf")

    def ps(self):
        return self.command(PEERS / "venv/bin/supervisorctl", "-c", "s.conf", "status")

    def stop_all(self):
        return self.command(PEERS / "venv/bin/supervisorctl", "-c", "s.conf", "stop", "all")

    def parent(self):
        return self._pid_in("pid")


class Pm2(Contender):
    """In fork mode, 100 actions at once, with no version control look-up or update check."""

    name = "pm2"

    def __init__(self, folder, count):
        super().__init__(folder, count)
        (folder / "pm2").mkdir()
        (folder / "pm2/touch").touch()  # Its first run would ask for the newest version.
        self.env |= {
            "PM2_HOME": str(folder / "pm2"),
            "PM2_DISABLE_VERSION_CHECK": "true",
            "PM2_DISCRETE_MODE": "true",
            "PM2_NO_INTERACTION": "true",
            "PM2_CONCURRENT_ACTIONS": "100",
            "PM2_KILL_RETRY_TIME": "10",
        }
        app = {
            "name": "a",
            "script": SLEEP,
            "args": "1d",
            "interpreter": "none",
            "instances": count,
        }
        app |= {"exec_mode": "fork", "vizion": False, "pmx": False, "treekill": False}
        (folder / "apps.json").write_text(json.dumps({"apps": [app]}))

    def _pm2(self, *arguments):
        return self.command(PEERS / "node_modules/.bin/pm2", *arguments)

    def up(self):
        return self._pm2("start", "apps.json", "--silent")

    def ps(self):
        return self._pm2("list")

    def stop_all(self):
        return self._pm2("stop", "all", "--silent")

    def parent(self):
        return self._pid_in("pm2/pm2.pid")


_BARE = """
import os, signal, sys
def spawn():
    os.posix_spawn(sys.argv[1], [sys.argv[1], "1d"], {})
for _ in range(int(sys.argv[2])):
    spawn()
while True:
    os.wait()
    spawn()
"""


class Floor(Contender):
    """A loop that spawns and waits, and does nothing else."""

    name = "floor"
    ps = stop_all = None

    def up(self):
        self._loop = self.command(sys.executable, "-S", "-c", _BARE, SLEEP, str(self.count))

    def parent(self):
        return self._loop.pid


ALL = (Cotal, Supervisord, Pm2, Floor)
