"""The stand-in for Codex. It reports unasked, but does not say what its question is."""

import json
import os
import subprocess
import sys
import time
import tomllib
from pathlib import Path

from smoke.rig.coding.stand_in import hooks
from smoke.rig.coding.stand_in.conversation import Conversation
from smoke.rig.coding.stand_in.keyboard import ENTER, ESCAPE, Paste
from smoke.rig.coding.stand_in.program import Program, read_json, status, title

_BURST_S = 0.12
"""An Enter this soon after unmarked text is taken for a part of it."""


class StandIn(Program):
    name = "codex"
    ready_words = "Ask Codex to do anything"
    question_words = "Would you like to run the following command?"
    allowing_keys = (ENTER, "1", "y")

    def __init__(self, arguments):
        super().__init__(arguments)
        self._home = Path(os.environ.get("CODEX_HOME", Path.home() / ".codex"))
        self._config = tomllib.loads((self._home / "config.toml").read_text())
        for setting in self.options("-c", "--config"):
            self._override(*setting.split("=", 1))
        self.url = self._config["model_providers"]["mock"]["base_url"]
        self.allows_all = self.option("-s", "--sandbox") == "danger-full-access"
        self.headless_prompt = arguments[-1] if "exec" in arguments else None
        self._state = None
        self._typed_at = 0.0
        self._source = None

    def _override(self, key, value):
        *tables, last = key.split(".")
        table = self._config
        for name in tables:
            table = table.setdefault(name, {})
        try:
            table[last] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            table[last] = value

    def first_conversation(self):
        session = self.option("resume")
        if session == "--last":
            return Conversation.latest(self.name) or self.new_conversation()
        if session:
            return self.resumed(session, f"ERROR: No saved session found with ID {session}.")
        return self.new_conversation()

    def run_headless(self):
        if not os.isatty(0):
            sys.stdin.read()
        super().run_headless()

    def shell_variables(self):
        """The shared daemon runs commands with the variables of the agent that started it."""
        return self._daemons_variables if self._is_interactive else os.environ

    def takes_enter_as_text(self):
        return time.monotonic() < self._typed_at + _BURST_S

    def suspend(self):
        self.send(status(state="clear"))
        self._report(self._state)

    def on_start(self):
        self.send("\x1b[>7u\x1b[?1049h")
        self._daemons_variables = dict(os.environ)
        if "--no-daemon" not in self.arguments:
            daemon = self._home / "daemon.json"
            self._daemons_variables = read_json(daemon) or self._daemons_variables
            daemon.write_text(json.dumps(self._daemons_variables))
        project = self._config.get("projects", {}).get(os.getcwd(), {})
        if os.path.exists(".git") and project.get("trust_level") != "trusted":
            self._ask_for_trust()
        self.send(title(Path.cwd().name))

    def _ask_for_trust(self):
        self.show("Trust this folder?\n\u203a 1. Trust and continue")
        self._report("blocked", kind="permission", id="startup/trust")
        while (key := self.keyboard.next()) not in (ENTER, ESCAPE):
            pass
        if key == ESCAPE:
            sys.exit(0)
        with (self._home / "config.toml").open("a") as config:
            config.write(f'\n[projects.{json.dumps(os.getcwd())}]\ntrust_level = "trusted"\n')
        self.clear_screen()
        self.send(status(state="clear", id="startup/trust"))

    def on_session(self, source):
        self._source = source  # Its hook runs only once there is a prompt.

    def on_ready(self):
        self._report("idle")

    def on_key(self, key):
        if self._state in ("done", "error"):
            self._report("idle")
        if key.isprintable() and not isinstance(key, Paste):
            self._typed_at = time.monotonic()

    def on_turn(self, prompt):
        self._report("working")
        if self._source:
            self._hook("SessionStart", source=self._source)
            self._source = None
        self._hook("UserPromptSubmit", prompt=prompt)

    def on_retry(self, error):
        self._hook("PostModelRequest", error=f"unexpected status {error.status}")

    def on_question(self, command):
        self._hook("PermissionRequest", tool_name="Bash", tool_input={"command": command})
        self._report("blocked", kind="permission")

    def on_answered(self, allowed):
        self._report("working")

    def on_done(self):
        self._hook("Stop")
        self._report("done")
        if notify := self._config.get("notify"):
            event = {"type": "agent-turn-complete", "thread-id": self.conversation.id}
            subprocess.run([*notify, json.dumps(event)], stdin=subprocess.DEVNULL, check=True)

    def on_interrupted(self):
        self._report("idle")

    def on_failed(self, error):
        self.on_retry(error)
        self._report("error")

    def _hook(self, event, **fields):
        hooks.run(self._config.get("hooks", {}), event, self.conversation.id, **fields)

    def _report(self, state, **fields):
        self._state = state
        self.send(status(state=state, app="codex", **fields))
