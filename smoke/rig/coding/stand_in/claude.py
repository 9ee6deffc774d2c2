"""The stand-in for Claude Code. It reports only if the terminal has answered its query."""

import json
import os
import sys
import time
from pathlib import Path

from smoke.rig.coding.stand_in import hooks
from smoke.rig.coding.stand_in.keyboard import DOWN, ENTER, ESCAPE
from smoke.rig.coding.stand_in.program import Program, read_json, status, title


class StandIn(Program):
    name = "claude"
    ready_words = "? for shortcuts"
    question_words = "Do you want to proceed?"
    deaf_s = 0.1
    gives_prompt_back = True
    retried_statuses = (401, 429)

    def __init__(self, arguments):
        super().__init__(arguments)
        self.url = os.environ["ANTHROPIC_BASE_URL"]
        self.allows_all = self.option("--allowedTools") == "Bash"
        self.headless_prompt = self.option("-p", "--print")
        self._is_heard = False
        given = self.option("--settings") or "{}"
        self._hooks = (json.loads(given) if given[0] == "{" else read_json(given)).get("hooks", {})
        for folder in self.options("--plugin-dir"):
            plugin = read_json(Path(folder, ".claude-plugin/plugin.json"))
            for event, groups in plugin.get("hooks", {}).items():
                self._hooks.setdefault(event, []).extend(groups)

    def first_conversation(self):
        if session := self.option("--resume"):
            return self.resumed(session, f"No conversation found with session ID: {session}")
        conversation = self.new_conversation(self.option("--session-id"))
        if conversation.is_saved:
            self.fail(f"Error: Session ID {conversation.id} is already in use.")
        return conversation

    def on_start(self):
        # Every terminal answers the last query, so no answer to the first can come after that.
        self.send("\x1b]7501;?\x07\x1b[c")
        while not ((answer := self.keyboard.next()).startswith("\x1b[?") and answer.endswith("c")):
            self._is_heard |= answer.startswith("\x1b]7501;?")
        self._ask_for_trust()
        self.send(title("Claude Code") + "\x1b[?1049h")

    def _ask_for_trust(self):
        path = Path(os.environ.get("CLAUDE_CONFIG_DIR", Path.home()), ".claude.json")
        settings = read_json(path)
        projects = settings.setdefault("projects", {})
        folders = map(str, [Path.cwd(), *Path.cwd().parents])
        if any(projects.get(folder, {}).get("hasTrustDialogAccepted") for folder in folders):
            return
        self.show("Trust this folder?\n\u276f No, exit\n  Yes, I trust this folder")
        self._report("blocked", kind="permission", msg="trust this folder")
        hears_from, is_on_yes = time.monotonic() + self.deaf_s, False
        while (key := self.keyboard.next()) not in (ENTER, ESCAPE) or time.monotonic() < hears_from:
            if key == DOWN and time.monotonic() >= hears_from:
                is_on_yes = not is_on_yes
                self.clear_screen()
                no, yes = " \u276f" if is_on_yes else "\u276f "
                self.show(f"Trust this folder?\n{no} No, exit\n{yes} Yes, I trust this folder")
        if key == ESCAPE or not is_on_yes:
            sys.exit(1)
        projects[os.getcwd()] = {"hasTrustDialogAccepted": True}
        path.write_text(json.dumps(settings))
        self.clear_screen()
        self.send(status("\x07", state="clear"))

    def on_session(self, source):
        if source == "clear":
            self._report("working")
        self._hook("SessionStart", source=source)
        if source == "clear":
            self._report("idle")

    def on_ready(self):
        self._report("idle")

    def on_turn(self, prompt):
        self._report("working")
        self._hook("UserPromptSubmit", prompt=prompt)

    def on_question(self, command):
        self._hook("PermissionRequest", tool_name="Bash", tool_input={"command": command})
        self._report("blocked", kind="permission", msg=f"approve Bash: {command}")

    def on_answered(self, allowed):
        if allowed:
            self._report("working")

    def on_done(self):
        self._hook("Stop")
        self._report("done")

    def on_interrupted(self):
        self._report("idle")

    def on_failed(self, error):
        self._report("error")

    def _hook(self, event, **fields):
        hooks.run(self._hooks, event, self.conversation.id, **fields)

    def _report(self, state, **fields):
        if self._is_heard:
            self.send(status("\x07", state=state, app="claude-code", **fields))
