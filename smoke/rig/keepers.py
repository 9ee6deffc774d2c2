"""Talking to a home's keeper as a manager does, and killing it or its standby."""

import base64
import compileall
import contextlib
import hashlib
import inspect
import itertools
import os
import shutil
import signal
import socket
from functools import partial
from pathlib import Path

from cotal_keeper import client, framing, protocol
from cotal_keeper.outbox import Outbox
from cotal_keeper.protocol import ProcessConfig, SeatConfig
from smoke.rig import keeper_tripwire
from smoke.rig.processes import PATIENCE_S, descendants, frozen, kill, until

UID = "1" * 32
AWAIT_GO = "until [ -e go ]; do sleep 0.01; done"

_MAX_REPEATS = 50


class Manager:
    """The keeper's view of one. If the keeper hangs up, it asks the next one again."""

    def __init__(self, home, epoch=1):
        self.home = home
        self._epoch = epoch
        self._ids, self._unanswered, self._replies = itertools.count(), {}, {}
        self.told = []
        """The keeper's answers and events, in order, as far as they have been read."""
        self._connect()
        self._result("hello")

    def _connect(self):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(PATIENCE_S)
        with framing.short_address(self.home.keeper_socket) as address:
            until(lambda: self._socket.connect_ex(address) == 0)
        self._decoder = framing.Decoder(1 << 24)
        self._write({"id": "hello", "op": "hello", "epoch": self._epoch})
        for request in self._unanswered.values():
            self._write(request)

    def _write(self, request):
        with contextlib.suppress(ConnectionError):
            self._socket.sendall(framing.encode(request))

    def send(self, op, **fields):
        number = next(self._ids)
        self._unanswered[number] = {"id": number, "op": op, **fields}
        self._write(self._unanswered[number])
        return partial(self._result, number)

    def _result(self, number):
        for _ in range(_MAX_REPEATS):
            with contextlib.suppress(ConnectionError):
                while number not in self._replies and (data := self._socket.recv(65536)):
                    frames = list(self._decoder.feed(data))
                    self._replies |= {frame["id"]: frame for frame in frames if "id" in frame}
                    self.told += frames
            for answered in self._replies:
                self._unanswered.pop(answered, None)
            if number in self._replies:
                return protocol.result_of(self._replies.pop(number))
            self._socket.close()
            self._connect()
        raise AssertionError("the keeper keeps hanging up")

    def ask(self, op, **fields):
        return self.send(op, **fields)()

    def program(self, script, tty=False, cwd=None):
        argv = ["sh", "-c", script] if isinstance(script, str) else script
        return ProcessConfig(argv, cwd or str(self.home.root), {"PATH": os.defpath}, tty)

    def start(self, script, **options):
        self.begin_start(script, **options)()

    def begin_start(
        self, script, alias="a", uid=None, tty=False, restart="never", grace_s=0.2, **more
    ):
        program, uid = self.program(script, tty), uid or uid_of(alias)
        config = SeatConfig(alias, uid, "actor", program, restart, grace_s, True, "", **more)
        return self.send("start", **config.frame())

    def end(self, alias="a", uid=None):
        return self.send("end", alias=alias, uid=uid or uid_of(alias), grace_s=0)

    def clean(self, script, timeout_s=60, **options):
        program = self.program(script, **options).frame()
        return self.send("clean", alias="a", uid=UID, program=program, timeout_s=timeout_s)

    def seat(self, alias="a"):
        return self.ask("seat", alias=alias)["seat"]

    def output(self, alias="a"):
        log = self.home.agent_log(alias)
        return log.read_text() if log.exists() else ""

    def finished(self, alias="a"):
        until(lambda: self.seat(alias)["activity"] == "gone")
        return self.output(alias)

    def type(self, data, input_id, alias="a", enter=False):
        encoded = base64.b64encode(data).decode()
        fields = {"input_id": input_id, "base64": encoded, "enter": enter, "wait_s": PATIENCE_S}
        return self.send("input", alias=alias, **fields)

    def terminal_output(self, alias="a"):
        pieces = self.ask("tape", alias=alias)["pieces"]
        return b"".join(base64.b64decode(piece["base64"]) for piece in pieces)

    def events(self, alias):
        """Return the kind and the exit code of each of the alias's entries in the outbox."""
        entries = (entry.fields() for entry in Outbox(self.home.outbox, "test").unsent())
        return [(e["kind"], e.get("code")) for e in entries if e.get("alias") == alias]

    def others(self):
        keepers = pair(self.home).values()
        return [process for process in descendants() if process.pid not in keepers]


def copy_of_the_keeper(folder, **endings):
    """Copy the keeper's package, add text to these modules, and return a `PYTHONPATH` for it."""
    package = shutil.copytree(Path(client.__file__).parent, folder / "cotal_keeper")
    for module, text in endings.items():
        with (package / f"{module.replace('.', '/')}.py").open("a") as file:
            file.write(f"\n{text}\n")
    compileall.compile_dir(package, quiet=2)
    return str(folder)


def wired_copy(folder):
    """Return a `PYTHONPATH` under which the keeper and its standby obey `keeper_tripwire`."""
    wire = "import sys, cotal_keeper.tripwire as t; t.wire(sys.modules[__name__])"
    modules = {module: wire for module, *_ in keeper_tripwire.STEPS.values()}
    return copy_of_the_keeper(folder, tripwire=inspect.getsource(keeper_tripwire), **modules)


def uid_of(alias):
    return UID if alias == "a" else hashlib.md5(alias.encode()).hexdigest()


def _hello(home):
    with contextlib.suppress(ConnectionError, FileNotFoundError):
        return client.hello(home, PATIENCE_S)


def pair(home):
    """Wait until the keeper serves and has a standby. Return the pid of each, by its role."""

    def covered():
        hello = _hello(home)
        return hello and hello.standby_pid and {"keeper": hello.pid, "standby": hello.standby_pid}

    return until(covered, "the keeper has a standby")


def kill_one(home, role):
    """Kill the keeper or the standby, and wait until there is a new pair."""
    before = pair(home)
    kill(before[role])
    until(lambda: pair(home)["keeper"] != before["keeper"], "a new keeper serves")


def kill_both(home):
    """Kill the keeper and its standby at once, so that the seats are lost."""
    hello = until(lambda: _hello(home), "the keeper answers")
    if hello.build is None:  # The first release has no standby.
        kill(hello.pid)
        return
    pids = pair(home)
    with frozen(pids["standby"]):
        kill(pids["keeper"])
        os.kill(pids["standby"], signal.SIGKILL)
    kill(pids["standby"])


def go(home):
    """Release every agent that waits in `AWAIT_GO`."""
    (home.root / "go").touch()
