"""Record a session of each real tool, or of those that are named: `make recordings`.

The tool runs on an agent's terminal but without its connector, so the output is all its own.
"""

import codecs
import gzip
import json
import sys
import time

from cotal.models.terminals import Size
from smoke.agents.scratch import scratch_site
from smoke.rig.coding import recordings, settings
from smoke.rig.coding.model import PATIENCE_S
from smoke.rig.coding.tool import NAMES, QUESTIONS, READY, TRUST_DIALOGS, Tool
from smoke.rig.processes import until
from smoke.rig.tools import ROOT

QUIET_S = 1.5

# It is as long as the random end of the scratch folder's name, so nothing moves on the screen.
_FIXED_NAME = "recorded"


class Recorder:
    def __init__(self, tool):
        self._tool = tool
        self._events = []
        self._read = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")()

    def mark(self, step):
        """Take the output so far, and begin the next step."""
        self._take_output()
        self._add("m", step)

    def resize(self, rows, columns):
        self._add("r", f"{columns}x{rows}")
        site = self._tool.site
        site.run(site.client.resize("a", Size(rows=rows, columns=columns)))

    def await_quiet(self):
        log = self._tool.site.home.agent_log("a")
        began = time.time()

        def quiet():
            return time.time() > max(began, log.stat().st_mtime) + QUIET_S

        until(quiet, "the tool has finished drawing", PATIENCE_S)

    def save(self):
        self._take_output()
        header = {"version": 2, "width": recordings.COLUMNS, "height": recordings.ROWS}
        lines = (json.dumps(line, ensure_ascii=False) for line in [header, *self._events])
        random_name = self._tool.site.folder.name[-len(_FIXED_NAME) :]
        text = "\n".join(lines).replace(random_name, _FIXED_NAME) + "\n"
        for private in (str(ROOT), str((ROOT / ".cache").resolve())):
            assert private not in text, f"the recording shows {private}"
        recordings.path(self._tool.name).write_bytes(gzip.compress(text.encode(), mtime=0))

    def _take_output(self):
        log = self._tool.site.home.agent_log("a")
        data = log.read_bytes()[self._read :] if log.exists() else b""
        self._read += len(data)
        if data:
            self._add("o", self._decoder.decode(data))

    def _add(self, code, data):
        self._events.append([len(self._events) / 2, code, data])


def record(tool):
    recorder = Recorder(tool)
    tool.model.pause_s = 0.1

    def step(name):
        recorder.await_quiet()
        recorder.mark(name)

    recorder.mark("start")
    variables = [f"--env={name}" for name in settings.variables(tool.model.url)]
    options = ["--tty", "--cwd", str(tool.folder("shop")), *variables]
    tool.site.cotal("spawn", "a", *options, "--", tool.name, *tool.asking)
    if tool.name in TRUST_DIALOGS:
        tool.sees("a", TRUST_DIALOGS[tool.name])
        step("trust")
        tool.say_yes("a", TRUST_DIALOGS[tool.name])
    tool.sees("a", READY[tool.name])

    for turn, (name, prompt) in enumerate(
        [("prompt", "Hello."), ("long answer", "LINES{{60}}"), ("wide characters", "WIDE")], 1
    ):
        step(name)
        tool.paste("a", prompt)
        tool.sees("a", f"End of turn {turn}.")

    step("question")
    tool.paste("a", "ASK{{touch made}}")
    tool.sees("a", QUESTIONS[tool.name])
    recorder.mark("allow")  # A tool's spinner may go on turning while it asks.
    tool.say_yes("a", QUESTIONS[tool.name])
    tool.sees("a", "End of turn 4.")

    for name, rows, columns in (("grow", 40, 120), ("shrink", 20, 60)):
        step(name)
        recorder.resize(rows, columns)
    recorder.await_quiet()
    recorder.save()


if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        with scratch_site() as (site, model):
            record(Tool(name, site, model))
        print(f"Recorded {recordings.path(name).relative_to(ROOT)}.")
