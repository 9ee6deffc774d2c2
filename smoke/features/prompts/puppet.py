"""An agent that only notes the keys that it gets. The test reports its status for it."""

import os
import re
import sys

from smoke.rig.coding.stand_in.program import status
from smoke.rig.processes import until

_PROGRAM = r"""
import os, signal, sys, tty
signal.signal(signal.SIGUSR1, signal.SIG_IGN)
tty.setraw(0)
os.write(1, b"\x1b[?2004hstart %s is %d\n" % (os.environb[b"COTAL_RESTARTS"], os.getpid()))
with open(sys.argv[1], "ab", buffering=0) as keys:
    while data := os.read(0, 65536):
        keys.write(data)
        os.write(1, b".")
"""


def sent(text):
    return f"\x1b[200~{text}\x1b[201~\r"


class Puppet:
    def __init__(self, site, name="a", manager_dies=False, **options):
        self.site, self.name = site, name
        self._keys = site.folder / f"{name}.keys"
        command = [sys.executable, "-Sc", _PROGRAM, str(self._keys)]
        spawning = site.send("spawn", name=name, launch=site.launch(command, tty=True, **options))
        if not manager_dies:
            spawning.result(120)
        self.await_process(restarts=0)

    def await_process(self, restarts):
        started = re.compile(rf"start {restarts} is (\d+)\n")
        self.pid = int(until(lambda: started.search(self.site.output(self.name)))[1])

    def reports(self, *states, **fields):
        self.prints("".join(status(state=state, **fields) for state in states))

    def prints(self, text):
        """Write to the terminal as the program would, which needs neither manager nor keeper."""
        terminal = os.open(f"/proc/{self.pid}/fd/1", os.O_WRONLY | os.O_NOCTTY)
        os.write(terminal, text.encode())
        os.close(terminal)

    def got(self):
        return self._keys.read_bytes().decode() if self._keys.exists() else ""

    def await_enter(self, count=1):
        until(lambda: self.got().count("\r") >= count, "it gets an Enter")

    def all_keys(self):
        """Return every key so far. Input is written in order, so none can still be on its way."""
        self.site.type(self.name, "\x00", enter=False)
        until(lambda: self.got().endswith("\x00"))
        return self.got().replace("\x00", "")

    def prompt(self, text, **options):
        """Begin to send a prompt, and return a future. `waits` gets each reason for a delay."""
        self.waits = waits = []

        def note(progress):
            if progress.stage == "waiting":
                waits.append(progress.detail)

        options = {"timeout_s": 60, "on_progress": note} | options
        return self.site.begin(self.site.client.prompt(self.name, text, **options))

    def await_waiting(self, words):
        until(lambda: any(words in why for why in self.waits), f"the prompt waits: {words}")


def error_of(future):
    error = future.exception(120)
    assert error is not None, future.result()
    return error
