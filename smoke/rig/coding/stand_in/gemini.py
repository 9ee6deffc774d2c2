"""The stand-in for Gemini CLI. Its title says "Ready" even at the trust dialog."""

import json
import os
import re
import sys
from pathlib import Path

from smoke.rig.coding.stand_in.keyboard import ESCAPE
from smoke.rig.coding.stand_in.observed import ObservedProgram
from smoke.rig.coding.stand_in.program import read_json, status, title

_TITLES = {"working": "✦  Working…", "permission": "✋  Action Required"}
_TRUST_QUESTION = "Do you trust the files in this folder?"


class StandIn(ObservedProgram):
    name = "gemini"
    ready_words = "Type your message"
    question_words = "Allow execution of [Shell]?"
    denying_keys = (ESCAPE, "3")
    shell_name = "Shell"
    gives_prompt_back = True

    def __init__(self, arguments):
        super().__init__(arguments)
        self.url = os.environ["GOOGLE_GEMINI_BASE_URL"]
        self.allows_all = self.option("--approval-mode") == "yolo"
        self.headless_prompt = self.option("-p", "--prompt")
        self.plugins = re.findall(r"--import=(\S+)", os.environ.get("NODE_OPTIONS", ""))

    def first_conversation(self):
        if session := self.option("--resume"):
            complaint = f'Error resuming session: Invalid session identifier "{session}".'
            return self.resumed(session, complaint, code=42)
        conversation = self.new_conversation(self.option("--session-id"))
        if conversation.is_saved:
            self.fail(f'Error starting session: Session ID "{conversation.id}" already exists.', 42)
        return conversation

    def suspend(self):
        """Ctrl-Z is the key for undo."""

    def on_start(self):
        self._set_title("idle")
        path = Path.home() / ".gemini/trustedFolders.json"
        trusted = read_json(path)
        if os.getcwd() in trusted or os.environ.get("GEMINI_CLI_TRUST_WORKSPACE") == "true":
            return
        self.show(f"{_TRUST_QUESTION}\n│ ● 1. Trust folder ({Path.cwd().name})")
        super().report("blocked", kind="permission", msg=_TRUST_QUESTION)
        if not self.choose():
            sys.exit(0)
        path.write_text(json.dumps(trusted | {os.getcwd(): "TRUST_FOLDER"}))
        self.clear_screen()
        self.send_as_plugin(status(state="clear"))
        self.load_plugin()  # The tool starts itself anew.

    def on_answered(self, allowed):
        if allowed:
            self.report("working")

    def on_session(self, source):
        self.report_session(self.conversation.id)

    def report(self, state, **fields):
        super().report(state, **fields)
        self._set_title(fields.get("kind", state))

    def _set_title(self, state):
        self.send(title(f"{_TITLES.get(state, '◇  Ready')} ({Path.cwd().name})".ljust(80)))
