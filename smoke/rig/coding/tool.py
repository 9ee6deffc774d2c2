"""A site whose user has the four coding tools, set up to talk to a mock model."""

import json
import math
import os
import shlex
import shutil
import subprocess
import time
from pathlib import Path

from smoke.rig.coding import settings
from smoke.rig.coding.model import PATIENCE_S
from smoke.rig.processes import until

NAMES = ("claude", "codex", "gemini", "opencode")

# The site's commands are forked only if they have the test's own values of these.
_KEPT_VARIABLES = ("COTAL_", "PYTHON", "LANG", "LC_", "TZ")

TRUST_DIALOGS = {
    "claude": "Yes, I trust this folder",
    "codex": "Trust",
    "gemini": "Do you trust the files in this folder?",
}

QUESTIONS = {
    "claude": "Do you want to proceed?",
    "codex": "Would you like to run",
    "gemini": "Allow execution",
    "opencode": "Permission required",
}

READY = {
    "claude": "for shortcuts",
    "codex": "Ask Codex to do anything",
    "gemini": "Type your message",
    "opencode": "Ask anything",
}

_CLAUDE_IS_ON_NO = "\u276f No, exit"
_PRESS_AGAIN_S = 3
_AFTER_PASTE_S = 0.05
"""Gemini takes an Enter within 40 ms of a paste for a new line."""


def _letters(text):
    """Leave out the spaces and borders that wrapping a line puts into it."""
    return "".join(filter(str.isalnum, text))


def furnish(site, model, programs):
    """Give the site a clean environment, a user's home directory, and these programs by name."""
    home = site.folder / "user"
    for name, text in settings.files(model.url).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    (folder := site.folder / "bin").mkdir()
    for name, argv in programs.items():
        variables = settings.OFFLINE[name] | {"GOOGLE_GEMINI_BASE_URL": model.url}
        exports = "".join(f"export {key}={value}\n" for key, value in variables.items())
        (folder / name).write_text(f'#!/bin/sh\n{exports}exec {shlex.join(map(str, argv))} "$@"\n')
        (folder / name).chmod(0o755)
    # The project's own `bin` is left out, as it is where `cotal` was installed with pipx.
    needed = filter(None, map(shutil.which, ("node", "nats-server")))
    path = [str(folder), "/usr/bin", "/bin", *(str(Path(found).parent) for found in needed)]
    site.env = {key: value for key, value in site.env.items() if key.startswith(_KEPT_VARIABLES)}
    site.env |= settings.variables(model.url)
    site.env |= {"HOME": str(home), "PATH": os.pathsep.join(dict.fromkeys(path))}


class Tool:
    """One coding tool, on a site that `furnish` has prepared."""

    def __init__(self, name, site, model):
        self.name = name
        self.site = site
        self.model = model
        self.home = Path(site.env["HOME"])
        self.asking = settings.ASKING[name]
        self.allowing = settings.ALLOWING[name]

    def folder(self, name):
        """Return a git repository to work in. Codex has no trust dialog in other folders."""
        path = self.site.folder / "work" / name
        subprocess.run(["git", "init", "--quiet", path], env=self.site.env, check=True)
        return path

    def spawn(self, name, *flags, args=None):
        """Spawn the tool in the agent's own folder, and return that. It asks, unless `args` say."""
        folder = self.folder(name)
        options = ["--connector", self.name, "--cwd", str(folder), *flags]
        self.site.cotal("spawn", name, *options, "--", *(self.asking if args is None else args))
        return folder

    def sees(self, name, words):
        """Wait until the agent's screen has these words, and return the screen."""
        try:
            until(lambda: words in self.site.screen(name), patience_s=PATIENCE_S)
        except AssertionError:
            raise AssertionError(f"{words!r} never showed:\n{self.site.screen(name)}") from None
        return self.site.screen(name)

    def start_by_hand(self, name, *flags, args=None):
        """Spawn the tool, and get to its prompt by reading the screen and pressing keys."""
        folder = self.spawn(name, *flags, args=args)
        if self.name in TRUST_DIALOGS:
            self.say_yes(name, TRUST_DIALOGS[self.name])
        self.sees(name, READY[self.name])
        return folder

    def say_yes(self, name, dialog):
        self.sees(name, dialog)
        if _CLAUDE_IS_ON_NO in self.site.screen(name):
            self.press_until_closed(name, _CLAUDE_IS_ON_NO, "\x1b[B")
        self.press_until_closed(name, dialog, "\r")

    def press_until_closed(self, name, dialog, keys):
        """Claude ignores keys at first in a dialog, so they are repeated while it shows."""
        pressed_at = -math.inf

        def closed():
            nonlocal pressed_at
            is_open = dialog in self.site.screen(name)
            if is_open and time.monotonic() > pressed_at + _PRESS_AGAIN_S:
                self.press(name, keys)
                pressed_at = time.monotonic()
            return not is_open

        until(closed, f"{dialog!r} closes", PATIENCE_S)

    def press(self, name, keys):
        self.site.cotal("input", name, "--no-enter", "--", keys)

    def paste(self, name, text):
        """Paste the text, and press Enter once it shows, as a person at the keyboard would."""
        before, end = self.site.screen(name), _letters(text)[-8:]

        def shows():
            screen = self.site.screen(name)
            return screen != before and (end in _letters(screen) or "[Pasted" in screen)

        self.press(name, f"\x1b[200~{text}\x1b[201~")
        until(shows, f"the paste of {text!r} shows", PATIENCE_S)
        time.sleep(_AFTER_PASTE_S)
        self.press(name, "\r")

    # Only a stand-in keeps a transcript.

    def starts(self, name):
        """Return the `arguments` and `variables` of each process that the agent has had."""
        return [entry for entry in self._transcript(name) if "arguments" in entry]

    def keys(self, name):
        """Return all that the agent has read from its terminal, answers to queries included."""
        return "".join(entry.get("keys", "") for entry in self._transcript(name))

    def _transcript(self, name):
        path = self.home / f".stand-in-{name}.jsonl"
        lines = path.read_text().split("\n") if path.exists() else [""]
        return [json.loads(line) for line in lines[:-1]]  # The last may be half written.
