"""A tool that sends no status itself, but into which its adapter loads a plugin.

The plugin reads the real tool's insides, so it cannot run here. If the tool is set up to load it,
the stand-in sends what the plugin would.
"""

import os

from smoke.rig.coding.stand_in.program import Program, encoded, status

_KINDS = {401: "auth", 429: "rate-limit"}


class ObservedProgram(Program):
    plugins: list[str]
    """The URL of each script that the tool is told to load."""
    shell_name: str

    def __init__(self, arguments):
        super().__init__(arguments)
        self.load_plugin()

    def load_plugin(self):
        self._questions = 0
        self._open_question = None
        self._last_report = None

    def on_ready(self):
        self.report("idle")

    def on_turn(self, prompt):
        self.report("working")

    def on_question(self, command):
        self.report("blocked", kind="permission", msg=f"{self.shell_name}: {command}")

    def on_answered(self, allowed):
        self.report("working")

    def on_retry(self, error):
        self.report("blocked", kind="rate-limit", msg=error.message)

    def on_done(self):
        self.report("done")

    def on_interrupted(self):
        self.report("idle")

    def on_failed(self, error):
        kind = {"kind": _KINDS[error.status]} if error.status in _KINDS else {}
        self.report("error", msg=error.message, **kind)

    def report(self, state, **fields):
        """Each question is a record of its own, which goes once its successor stands."""
        if (state, fields) == self._last_report:
            return
        self._last_report = state, fields
        answered = status(state="clear", id=self._open_question) if self._open_question else ""
        self._open_question = None
        if state == "blocked":
            self._questions += 1
            self._open_question = f"question/{self._questions}"
            fields = {"id": self._open_question, **fields}
        self.send_as_plugin(status(state=state, **fields) + answered)

    def report_session(self, session):
        self.send_as_plugin(f"\x1b]1337;SetUserVar=cotalSession={encoded(session)}\x07")

    def send_as_plugin(self, sequences):
        if any(os.path.exists(url.removeprefix("file://")) for url in self.plugins):
            self.send(sequences)
