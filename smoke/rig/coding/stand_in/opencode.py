"""The stand-in for opencode. It asks for no trust, and a session has no id before its prompt."""

import os

from smoke.rig.coding.stand_in.conversation import Conversation
from smoke.rig.coding.stand_in.keyboard import ENTER
from smoke.rig.coding.stand_in.observed import ObservedProgram
from smoke.rig.coding.stand_in.program import read_json, title


class StandIn(ObservedProgram):
    name = "opencode"
    ready_words = "Ask anything"
    question_words = "Permission required"
    allowing_keys = (ENTER,)
    shell_name = "bash"

    def __init__(self, arguments):
        super().__init__(arguments)
        settings = read_json(os.path.expanduser("~/.config/opencode/opencode.json"))
        self.url = settings["provider"]["anthropic"]["options"]["baseURL"]
        self.allows_all = self.option("--agent") == "unattended"
        self.headless_prompt = arguments[-1] if "run" in arguments else None
        self.plugins = read_json(os.environ.get("OPENCODE_TUI_CONFIG", "")).get("plugin", [])

    def new_conversation(self):
        return super().new_conversation(f"ses_{os.urandom(13).hex()}")

    def first_conversation(self):
        if session := self.option("--session"):
            return self.resumed(session, f"Error: Session not found: {session}")
        latest = "--continue" in self.arguments and Conversation.latest(self.name)
        return latest or self.new_conversation()

    def on_start(self):
        self.send("\x1b[?1049h" + title("OpenCode"))

    def on_session(self, source):
        if source != "startup":
            self.report_session(self.conversation.id if source == "resume" else "")

    def on_turn(self, prompt):
        self.report_session(self.conversation.id)
        super().on_turn(prompt)
