"""One scratch home, driven by the installed commands and the public client."""

import asyncio
import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import nats
import psutil
from nats.aio.client import RawCredentials

from cotal import commands, files
from cotal.access import authority_of
from cotal.client import Client
from cotal.errors import CotalError
from cotal.home import Home
from cotal.tls import tls_for
from smoke.rig import forkserver, keepers, processes
from smoke.rig.processes import until

BIN = Path(sys.executable).parent
SLEEP = ["sleep", "3600"]

# Steered by files: it notes each run, fails once for `trip.NAME`, waits while `block.NAME` exists,
# and fails while `fail.NAME` does.
CLEANUP = (
    'echo "$COTAL_NAME $COTAL_LIFECYCLE_UID" >> cleanups; '
    "rm trip.$COTAL_NAME 2>/dev/null && exit 1; "
    "while [ -e block.$COTAL_NAME ]; do sleep 0.02; done; "
    "[ ! -e fail.$COTAL_NAME ] || { echo the disk is on fire; exit 1; }"
)

_COMMANDS = {command.name: command for command in commands.ALL}


class Site:
    def __init__(self, folder, home="home", forked=False):
        """If `forked`, its commands and managers come from `forkserver`, which is faster."""
        self._popen = forkserver.popen if forked else subprocess.Popen
        self.folder = folder
        self.home = Home(folder / home)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("COTAL_")}
        self.env["COTAL_HOME"] = str(self.home.root)
        if server := os.environ.get("COTAL_NATS_SERVER"):
            self.env["COTAL_NATS_SERVER"] = server
        self.manager = None
        self.manager_command = [str(BIN / "manager")]
        self.log_file = folder / f"{self.home.root.name[:20]}.stderr"
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.client = Client(self.home)
        self._connections = []
        self.servers = []
        """The asyncio servers that run on this site's loop. They are closed with it."""

    def close(self):
        self.run(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _close(self):
        for server in self.servers:
            server.close()
        await self.client.close()
        for connection in self._connections:
            with contextlib.suppress(Exception):
                await asyncio.wait_for(connection.close(), 1)
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        if others:
            await asyncio.wait(others, timeout=1)

    def begin(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def run(self, coroutine):
        return self.begin(coroutine).result(120)

    # The manager's process.

    def configure(self, **settings):
        self.env |= {f"COTAL_{name.upper()}": str(value) for name, value in settings.items()}

    def launch_manager(self, *flags, command=None):
        with self.log_file.open("ab") as log:
            argv = [*(command or self.manager_command), "run", *flags]
            self.manager = self._popen(argv, env=self.env, cwd=self.folder, stderr=log)
        return self.manager

    def start(self, *flags, command=None, adopted=True):
        self.launch_manager(*flags, command=command)
        return self.await_manager(adopted)

    def await_manager(self, adopted=True):
        manager = self.manager

        def serves():
            assert manager.poll() is None, self.log()
            with contextlib.suppress(CotalError):
                status = self.call("status", timeout_s=0.5)
                return status["pid"] == manager.pid and not (adopted and "keeperProblem" in status)

        until(serves, "the manager serves")
        if "COTAL_JOIN" in self.env:
            until(lambda: self.events("serving"), "it has announced itself, as `cotal up` awaits")
        return self

    def kill_manager(self):
        self.manager.kill()
        self.manager.wait()

    def lose_manager(self):
        """Kill the manager, and wait until the broker stops sending requests to its connection."""
        self.kill_manager()
        until(lambda: "no manager serves" in self.refusal("status", timeout_s=0.2).message)

    def lose_seats(self):
        """Kill the manager, then the keeper and the agents. Only their rows and files are left."""
        self.kill_manager()
        self.lose_keeper()
        processes.kill(*self.agent_pids())

    def lose_keeper(self):
        keepers.kill_both(self.home)

    def pid(self, component):
        return files.lock_holder(self.home.lock(component))

    def log(self):
        return self.log_file.read_text()

    def events(self, event, **wanted):
        lines = (line for line in self.log().splitlines() if line.startswith("time="))
        parsed = (dict(pair.split("=", 1) for pair in shlex.split(line)) for line in lines)
        return [e for e in parsed if e["event"] == event and wanted.items() <= e.items()]

    # Commands.

    def popen(self, *arguments, program=BIN / "cotal", **streams):
        argv = [program, *arguments]
        return self._popen(argv, env=self.env, cwd=self.folder, text=True, **streams)

    def cotal(self, *arguments, code=0):
        process = self.popen(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        stdout, stderr = process.communicate(timeout=120)
        done = subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)
        assert code is None or done.returncode == code, (done.returncode, done.stdout, done.stderr)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, command, *arguments, code=0):
        return json.loads(self.cotal(command, "--json", *arguments, code=code).stdout)

    def send(self, command, timeout_s=60, **request):
        """Send a command without waiting, and return a future of its reply."""

        async def call():
            chosen = _COMMANDS[command]
            reply = await self.client.call(chosen, chosen.input(**request), timeout_s=timeout_s)
            return reply.document()

        return self.begin(call())

    def call(self, command, /, **request):
        """Send a command with the public client, which is faster than the command line."""
        return self.send(command, **request).result(120)

    def refusal(self, command, **request):
        try:
            answer = self.call(command, **request)
        except CotalError as error:
            return error
        raise AssertionError(f"`{command}` was not refused: {answer}")

    def launch(self, command=SLEEP, **options):
        return {"command": command, "cwd": str(self.folder), **options}

    def spawn(self, name, command=SLEEP, **options):
        return self.call("spawn", name=name, launch=self.launch(command, **options))

    def orphans(self, *names, **options):
        """Spawn agents that never restart, then lose their seats. Their slots stay active."""
        launch = self.launch(**{"restart": "never", "cleanup": CLEANUP} | options)
        spawns = [self.send("spawn", name=name, launch=launch) for name in names]
        agents = {name: spawn.result() for name, spawn in zip(names, spawns, strict=True)}
        self.lose_seats()
        return agents

    def agent(self, name):
        return self.call("inspect", name=name)

    def await_agent(self, name, **wanted):
        def matching():
            agent = self.agent(name)
            return agent if wanted.items() <= agent.items() else None

        return until(matching, f"{name} is {wanted}")

    def reconciliation(self):
        return self.call("status")["staticReconciliation"]

    def await_failure(self, alias, disposition):
        def matching():
            failures = self.reconciliation()["failures"]
            return next(
                (f for f in failures if (f["alias"], f["disposition"]) == (alias, disposition)),
                None,
            )

        return until(matching, f"{alias} is {disposition}")

    def history(self, name=None, **options):
        return self.run(self.client.history(name, **options)).document()["events"]

    def kinds(self, name):
        return [event["kind"] for event in self.history(name)]

    def screen(self, name):
        return "\n".join(self.call("screen", name=name)["lines"]).rstrip()

    def type(self, name, text, **options):
        return self.run(self.client.input(name, text, **options))

    def output(self, name):
        path = self.home.agent_log(name)
        return path.read_text() if path.exists() else ""

    # Steering `CLEANUP`.

    def flag(self, name):
        return self.folder / name

    def cleanups(self, name):
        """Return the uid that each run of `name`'s cleanup command was for."""
        path = self.folder / "cleanups"
        runs = map(str.split, path.read_text().splitlines() if path.exists() else [])
        return [uid for alias, uid in runs if alias == name]

    # What is really there.

    def _agent_processes(self):
        for process in processes.descendants():
            with contextlib.suppress(psutil.Error):
                variables = process.environ()
                if self._is_ours(variables):
                    yield process.pid, variables

    def _is_ours(self, variables):
        if "COTAL_RUN_ID" in variables and "NATS_CREDS" not in variables:
            return True  # A job with no credential does not show its home, so it counts for each.
        return variables.get("NATS_CREDS", "").startswith(str(self.home.creds))

    def agent_pids(self, name=None):
        return sorted(
            pid for pid, env in self._agent_processes() if name in (None, env["COTAL_NAME"])
        )

    def running_uids(self):
        return {env["COTAL_LIFECYCLE_UID"] for _, env in self._agent_processes()}

    def creds(self, agent):
        return self.home.agent_creds(agent["lifecycleUid"]).read_text()

    def connect(self, creds=None, errors=None, **options):
        """Connect a stock NATS client, with `creds` or else with the operator's credential."""

        async def on_error(error):
            if errors is not None:
                errors.append(str(error))

        async def connect():
            credentials = RawCredentials(creds or self.home.operator_creds.read_text())
            defaults = {
                "user_credentials": credentials,
                "allow_reconnect": False,
                "connect_timeout": 20,
            }
            url = self.home.identity().url
            tls = tls_for(url, authority_of(self.home))
            return await nats.connect(url, error_cb=on_error, tls=tls, **defaults | options)

        self._connections.append(self.run(connect()))
        return self._connections[-1]

    def accepts(self, creds):
        try:
            self.run(self.connect(creds).close())
        except nats.errors.Error as error:
            # The others are what a connection that races the push, or the expiry, is told.
            assert re.search("Authorization Violation|Authentication (Revoked|Expired)", str(error))
            return False
        return True

    def rows(self):
        return Rows(self)


class Rows:
    """Reads and writes the bucket with a stock client, as an outside writer would."""

    def __init__(self, site):
        self._site = site
        self._jetstream = site.connect().jetstream()
        self.bucket = site.run(self._jetstream.key_value("cotal_default"))

    def get(self, key):
        return json.loads(self._site.run(self.bucket.get(key)).value)

    def revision(self, key):
        return self._site.run(self.bucket.get(key)).revision

    def put(self, key, value):
        data = value if isinstance(value, bytes) else json.dumps(value).encode()
        self._site.run(self.bucket.put(key, data))

    def update(self, key, **changes):
        self.put(key, self.get(key) | changes)

    def names(self):
        """Return every key. The client's own `keys()` can miss some during a lease renewal."""
        info = self._site.run(self._jetstream.stream_info("KV_cotal_default", subjects_filter=">"))
        return sorted(subject.split(".", 2)[2] for subject in info.state.subjects)
