"""Each contender at its best settings, driven by its installed commands.

All run the same agents, restart them, and keep their output in files. Where a setting helps one
row and hurts another, a subclass has the setting, and runs the rows that it helps.
"""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from cotal import files
from cotal.home import Home
from cotal_keeper import client
from cotal_manager.trust.broker import find_server
from smoke.bench.agents import Agents
from smoke.rig.site import BIN

PEERS = Path(__file__).parents[2] / ".cache/bench"
LEAST_CLIENT = "import json, socket, nacl.signing"
"""What a Python command needs to make one signed request."""


class Contender:
    """All get the same small environment, since pm2 stores a copy of it with each process."""

    rows = frozenset({"up", "restart", "ps", "stop", "rest"})

    def __init__(self, folder, count, program=None):
        self.folder, self.count, self.agents = folder, count, Agents(folder)
        self.program = program or self.agents.command
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "LANG": "C.UTF-8"}
        self.configure()

    def configure(self):
        """Write its settings. This is not timed."""

    def command(self, *argv):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        return subprocess.Popen(argv, cwd=self.folder, env=self.env, **quiet)

    def daemons(self):
        return [int((self.folder / self.pid_file).read_text())]


class Cotal(Contender):
    """With its defaults."""

    name = "cotal"
    rows = Contender.rows | {"json"}

    def configure(self, **keys):
        self.home = Home(self.folder / "home")
        self.env["COTAL_HOME"] = str(self.home.root)
        if server := os.environ.get("COTAL_NATS_SERVER"):
            self.env["COTAL_NATS_SERVER"] = server
        agent = {"command": self.program, **(keys or {"replicas": self.count})}
        fleet = {"apiVersion": "cotal/v1", "kind": "Fleet", "agents": {"a": agent}}
        (self.folder / "fleet.yaml").write_text(json.dumps(fleet))

    def up(self):
        return self.command(BIN / "cotal", "up", "-f", "fleet.yaml")

    def ps(self):
        return self.command(BIN / "cotal", "ps")

    def ps_as_json(self):
        return self.command(BIN / "cotal", "ps", "--json")

    def stop_all(self):
        return self.command(BIN / "cotal", "stop", "--all")

    def daemons(self):
        hello = client.hello(self.home, 30)
        others = [files.lock_holder(self.home.lock(part)) for part in ("manager", "broker")]
        return [*others, hello.pid, hello.standby_pid]


class Supervisord(Contender):
    """With no start delay, one log for both streams, and no line in its own log for each agent.

    It inherits a raised limit of open files, like the others. Its `minfds` is low, because it
    closes every descriptor up to that number in each child.
    """

    name, pid_file = "supervisord", "pid"
    control = (str(PEERS / "venv/bin/supervisorctl"), "-c", "s.conf")

    def configure(self):
        (self.folder / "s.conf").write_text(
            "[supervisord]\npidfile=%(here)s/pid\nchildlogdir=%(here)s\nloglevel=error\n"
            "minfds=16\n[unix_http_server]\nfile=%(here)s/sock\n"
            "[supervisorctl]\nserverurl=unix://%(here)s/sock\n"
            "[rpcinterface:supervisor]\n"
            "supervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface\n"
            f"[program:a]\ncommand={shlex.join(self.program)}\nnumprocs={self.count}\n"
            "process_name=%(process_num)s\nstartsecs=0\nautorestart=true\nredirect_stderr=true\n"
        )

    def up(self):
        """It starts nothing until its first tick, after a second, unless a request wakes it."""
        daemon = shlex.join([str(PEERS / "venv/bin/supervisord"), "-c", "s.conf"])
        return self.command("/bin/sh", "-c", f"{daemon} && exec {shlex.join(self.control)} pid")

    def ps(self):
        return self.command(*self.control, "status")

    def stop_all(self):
        return self.command(*self.control, "stop", "all")


class Pm2(Contender):
    """In fork mode, with one log, all actions at once, and no optional work."""

    name, pid_file = "pm2", "pm2/pm2.pid"
    rows = Contender.rows - {"rest"} | {"json"}
    control = (PEERS / "node_modules/.bin/pm2",)

    def configure(self):
        (self.folder / "pm2").mkdir()
        (self.folder / "pm2/touch").touch()  # Its first run would ask for the newest version.
        self.env |= {
            "PM2_HOME": str(self.folder / "pm2"),
            "PM2_DISABLE_VERSION_CHECK": "true",
            "PM2_DISCRETE_MODE": "true",
            "PM2_NO_INTERACTION": "true",
            "PM2_CONCURRENT_ACTIONS": str(self.count),
            "PM2_KILL_RETRY_TIME": "10",
        }
        script, *arguments = self.program
        app = {"name": "a", "script": script, "args": arguments, "interpreter": "none"}
        app |= {"instances": self.count, "exec_mode": "fork"}
        app |= {"out_file": os.devnull, "error_file": os.devnull}
        app |= {"log_file": "all.log", "merge_logs": True}
        app |= {"vizion": False, "pmx": False, "treekill": False}
        (self.folder / "apps.json").write_text(json.dumps({"apps": [app]}))

    def up(self):
        return self.command(*self.control, "start", "apps.json", "--silent")

    def ps(self):
        return self.command(*self.control, "list")

    def ps_as_json(self):
        return self.command(*self.control, "jlist")

    def stop_all(self):
        return self.command(*self.control, "stop", "all", "--silent")


class FrugalPm2(Pm2):
    """With full garbage collections, which save memory and cost time."""

    rows = frozenset({"rest"})

    def configure(self):
        super().configure()
        self.env["PM2_OPTIMIZE_MEMORY"] = "true"


class Circus(Contender):
    """One watcher with no warm-up, on Unix sockets, with no discovery and no statistics.

    Its agents inherit its own output, a file, which is cheaper than a `FileStream`. `use_sockets`
    spares it closing descriptors in each child.
    """

    name, pid_file = "circus", "pid"
    rows = Contender.rows - {"restart"}
    check_delay_s = 5

    def configure(self):
        self.env["CIRCUSCTL_ENDPOINT"] = f"ipc://{self.folder}/sock"
        (self.folder / "c.ini").write_text(
            f"[circus]\nendpoint=ipc://{self.folder}/sock\n"
            f"pubsub_endpoint=ipc://{self.folder}/events\nmulticast_endpoint=\n"
            f"check_delay={self.check_delay_s}\npidfile=pid\nloglevel=error\n"
            f"[watcher:a]\ncmd={shlex.join(self.program)}\nnumprocesses={self.count}\n"
            f"working_dir={self.folder}\nwarmup_delay=0\ncopy_env=true\n"
            "use_sockets=true\nclose_child_stdin=false\n"
        )

    def up(self):
        daemon = shlex.quote(str(PEERS / "venv/bin/circusd"))
        return self.command("/bin/sh", "-c", f"{daemon} c.ini >>all.log 2>&1 &")

    def ps(self):
        """This prints only the pids. `stats` tells as much as the others' listings, slowly."""
        return self.command(PEERS / "venv/bin/circusctl", "list", "a")

    def stop_all(self):
        return self.command(PEERS / "venv/bin/circusctl", "--timeout", "300", "stop", "--waiting")


class WatchfulCircus(Circus):
    """circus finds a dead process only by polling. This one polls as often as it can."""

    rows = frozenset({"restart"})
    check_delay_s = 0.001


_BARE = """
import os, signal, sys
def spawn():
    return os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ)
def stop(*_):
    for pid in pids:
        os.kill(pid, signal.SIGTERM)
    for pid in pids:
        os.waitpid(pid, 0)
    os._exit(0)
signal.signal(signal.SIGTERM, stop)
pids = {spawn() for _ in range(int(sys.argv[1]))}
while True:
    pids.remove(os.wait()[0])
    pids.add(spawn())
"""


class Floor(Contender):
    """A loop that spawns, signals and waits, and a command that only loads its libraries."""

    name = "floor"

    def up(self):
        self._loop = self.command(sys.executable, "-S", "-c", _BARE, str(self.count), *self.program)

    def ps(self):
        return self.command(sys.executable, "-c", LEAST_CLIENT)

    def stop_all(self):
        self._loop.send_signal(signal.SIGTERM)
        return self._loop

    def daemons(self):
        return [self._loop.pid]


class DurableLoop(Floor):
    """The floor of a program that also keeps cotal's rows, history and credentials."""

    name = "durable loop"
    rows = frozenset({"up", "restart", "stop"})

    def configure(self):
        self._server = find_server(os.environ.get("COTAL_NATS_SERVER"))

    def up(self):
        loop = sys.executable, "-P", Path(__file__).with_name("durable_loop.py")
        self._loop = self.command(*loop, self._server, str(self.count), *self.program)


ALL = (Cotal, Supervisord, Pm2, FrugalPm2, Circus, WatchfulCircus, Floor)
RACERS = (*ALL, DurableLoop)
