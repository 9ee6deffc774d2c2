"""A real tmux, as the terminal in which a person runs `cotal attach`."""

import shlex
import subprocess

from smoke.rig import tools
from smoke.rig.processes import until
from smoke.rig.site import BIN


class Tmux:
    """One pane on a server of its own. It prints "mine" before it attaches, and "left" after."""

    def __init__(self, site, *arguments, rows=24, columns=80, name="tmux"):
        self._site, self._socket = site, f"{name}.socket"
        attach = shlex.join([str(BIN / "cotal"), "attach", *arguments])
        (settings := site.folder / "tmux.conf").write_text(
            "set -g history-limit 10000\nset -g status off\nset -s extended-keys on\n"
            "set -s set-clipboard on\nset -g default-shell /bin/sh\n"
        )
        script = f"echo mine; {attach}; echo left; exec cat -v"
        self.run("-f", settings, "new", "-d", f"-x{columns}", f"-y{rows}", script)

    def run(self, *arguments):
        argv = [tools.tool("tmux"), "-u", "-S", self._socket, *arguments]
        site = self._site
        done = subprocess.run(
            argv, cwd=site.folder, env=site.env, check=True, capture_output=True, text=True
        )
        return done.stdout

    def resize(self, rows, columns):
        self.run("resize-window", f"-x{columns}", f"-y{rows}")

    def screen(self):
        return self.run("capture-pane", "-p")

    def everything(self):
        """Return the scrollback and the screen, with wrapped lines joined."""
        return self.run("capture-pane", "-p", "-J", "-S", "-")

    def sees(self, words):
        try:
            until(lambda: words in self.screen())
        except AssertionError:
            raise AssertionError(f"{words!r} never showed:\n{self.screen()}") from None
