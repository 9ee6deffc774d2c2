"""A program in a keeper's seat, whose status and whose reading of its input a test controls."""

import base64
import os

from smoke.rig.coding.stand_in.program import status
from smoke.rig.processes import until

# It reads nothing until it is told to, and then notes and echoes each key.
PROGRAM = "stty raw -echo; echo ready; until [ -e read ]; do sleep 0.01; done; exec tee keys"


class Reporter:
    def __init__(self, manager, state):
        self.manager, self.root = manager, manager.home.root
        manager.start(PROGRAM, tty=True)
        until(manager.output)
        self.pid = manager.seat()["pid"]
        self.status_id = self.becomes(state)
        self.presses = 0

    def prints(self, text):
        terminal = os.open(f"/proc/{self.pid}/fd/1", os.O_WRONLY | os.O_NOCTTY)
        os.write(terminal, text.encode())
        os.close(terminal)

    def becomes(self, state):
        self.prints(status(state=state))
        until(lambda: self.manager.seat().get("status", {}).get("state") == state)
        return self.manager.seat()["status"]["id"]

    def send(self, op, keys, wait_s=60, **fields):
        encoded = base64.b64encode(keys).decode()
        fields |= {"expects": self.status_id, "base64": encoded, "wait_s": wait_s}
        fields.setdefault("presses", self.presses)
        return self.manager.send(op, alias="a", **fields)

    def look(self, prompt_id="one"):
        return self.manager.ask("keyboard", alias="a", prompt_id=prompt_id)

    def stage(self):
        return (self.look()["receipt"] or {}).get("stage")

    def reads(self):
        (self.root / "read").touch()

    def await_settled(self):
        self.reads()
        until(lambda: self.look()["keyboard"]["settled"])
        self.presses = self.look()["keyboard"]["presses"]

    def all_keys(self):
        self.reads()
        self.manager.type(b"\0", os.urandom(4).hex())()
        keys = self.root / "keys"
        until(lambda: keys.exists() and keys.read_bytes().endswith(b"\0"))
        return keys.read_bytes().replace(b"\0", b"")
