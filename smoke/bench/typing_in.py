"""How soon text from a command, or a key from an attached terminal, reaches an agent."""

import contextlib
import os
import select
import statistics
import subprocess
import sys
import time

from smoke.bench import contenders, race
from smoke.bench.agents import Fifo
from smoke.rig import tools
from smoke.rig.processes import until
from smoke.rig.site import BIN

_LISTENER = r"""
import os, tty
def report(state):
    os.write(1, b"\x1b]7501;state=%s\x1b\\" % state)
heard = os.open("heard", os.O_WRONLY)
line = b""
if os.isatty(0):
    tty.setraw(0)
report(b"idle")
os.write(heard, b"\n")
while keys := os.read(0, 4096).replace(b"\r", b"\n"):
    os.write(heard, keys)
    os.write(1, keys)
    line += keys
    if line.strip() and line.endswith(b"\n"):
        report(b"working")
        report(b"done")
    line = line.rpartition(b"\n")[2]
"""
"""The agent. It passes on what it reads, draws it, and takes a turn for each line that has text."""

_TEXT = "hello"


class Cotal(contenders.Cotal):
    def configure(self):
        super().configure(tty=True)

    def send(self):
        return self.command(BIN / "cotal", "prompt", "a", _TEXT)

    def attach(self):
        return _on_terminal(self, BIN / "cotal", "attach", "a")


class Tmux(contenders.Contender):
    """With its defaults, on a socket of its own."""

    name = "tmux"

    def configure(self):
        self.control = tools.tool("tmux"), "-f", os.devnull, "-S", "socket"

    def up(self):
        return self.command(*self.control, "new", "-d", *self.program)

    def send(self):
        return self.command(*self.control, "send-keys", _TEXT, "Enter")

    def attach(self):
        return _on_terminal(self, *self.control, "attach")


class Pm2(contenders.Pm2):
    """Its agent has a pipe, and `attach` sends whole lines. So the key that is timed is Enter."""

    def send(self):
        return self.command(*self.control, "send", "0", _TEXT)

    def attach(self):
        return _on_terminal(self, *self.control, "attach", "0")


class Floor(contenders.Contender):
    """The agent is on the person's own terminal, and the command writes straight to that."""

    name = "floor"

    def up(self):
        self.keyboard = _on_terminal(self, *self.program)

    def send(self):
        script = f"{contenders.LEAST_CLIENT}; print({_TEXT!r}, flush=True)"
        return subprocess.Popen([sys.executable, "-c", script], env=self.env, stdout=self.keyboard)

    def attach(self):
        return self.keyboard


ALL = (Cotal, Tmux, Pm2, Floor)


def _on_terminal(contender, *argv):
    """Start a command on a new terminal, and return the end at which a person sits."""
    ours, theirs = os.openpty()
    subprocess.Popen(
        ["setsid", "--ctty", *argv],
        cwd=contender.folder,
        env=contender.env | {"TERM": "xterm-256color"},
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
    )
    os.close(theirs)
    return ours


def latencies(kind, folder):
    (script := folder / "listener.py").write_text(_LISTENER)
    contender = kind(folder, 1, [sys.executable, "-S", str(script)])
    with contextlib.closing(contender.agents), contextlib.closing(Fifo(folder / "heard")) as heard:
        race.finish(contender.up())
        heard.read()
        sent = [_send_s(contender, heard) for _ in range(5)]
        keyboard = contender.attach()
        _await_attached(keyboard, heard)
        key_s = race.median_of(lambda: _key_s(keyboard, heard), 51, 5)
        os.close(keyboard)
    text_s, enter_s = map(statistics.median, zip(*sent, strict=True))
    return {"text": text_s, "enter": enter_s, "key": key_s}


def _send_s(contender, heard):
    """Return the times until the agent has read the first of the text, and the Enter after it."""
    time.sleep(0.1)
    began = time.perf_counter()
    command = contender.send()
    read = heard.read()
    text_s = time.perf_counter() - began
    while not read.endswith(b"\n"):
        read += heard.read()
    enter_s = time.perf_counter() - began
    race.finish(command)
    assert read.decode() == f"{_TEXT}\n", read
    return text_s, enter_s


def _await_attached(keyboard, heard):
    """A client may discard keys while it starts, so press until one arrives. Then await quiet."""

    def arrives():
        os.write(keyboard, b"\r")
        return heard.has_data(0.2)

    until(arrives, "a key reaches the agent")
    while heard.has_data(0.3):
        heard.read()


def _key_s(keyboard, heard):
    time.sleep(0.02)
    while select.select([keyboard], [], [], 0)[0]:
        os.read(keyboard, 65536)
    began = time.perf_counter()
    os.write(keyboard, b"\r")
    read = heard.read()
    took_s = time.perf_counter() - began
    assert read == b"\n", read
    return took_s
