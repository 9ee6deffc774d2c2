"""An agent's terminal has the settings of a tmux pane, and so has that of `cotal exec`."""

import json
import os
import subprocess
import sys

import pytest

from smoke.rig import tools
from smoke.rig.processes import until
from smoke.rig.terminal import Terminal

DESCRIBE = r"""
import fcntl, json, os, struct, subprocess, sys, termios
modes = subprocess.check_output(["stty", "-a"], text=True)
window = struct.unpack("4H", fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8)))
with open("draft", "w") as file:
    json.dump({"modes": modes, "window": window, "env": dict(os.environ)}, file)
os.rename("draft", sys.argv[1])
"""


def described(site, name):
    until(site.flag(name).exists)
    return json.loads(site.flag(name).read_text())


@pytest.fixture
def pane(site):
    socket = ["-S", "tmux.sock", "-f", os.devnull]
    new = ["new-session", "-d", "-x", "80", "-y", "24", sys.executable, "-c", DESCRIBE, "pane"]
    env = {"PATH": os.defpath, "LANG": "C.UTF-8"}
    subprocess.run([tools.tool("tmux"), *socket, *new], cwd=site.folder, env=env, check=True)
    return described(site, "pane")


def test_a_terminal_has_the_modes_of_tmux_and_says_what_it_is(site, pane):
    site.env |= {"TERM": "xterm-kitty", "LC_TERMINAL": "iTerm2", "LANG": ""}
    site.start()
    site.spawn("a", [sys.executable, "-c", DESCRIBE, "agent"], tty=True, restart="never")
    agent = described(site, "agent")
    site.spawn("b", env={"COLORTERM": "mine"})
    user = Terminal.cotal(site, "exec", "b", "--", sys.executable, "-c", DESCRIBE, "exec")
    assert user.exit_code() == 0
    beside = described(site, "exec")
    for found, colours in ((agent, "truecolor"), (beside, "mine")):
        assert (found["modes"], found["window"]) == (pane["modes"], [24, 80, 640, 384])
        wanted = {"TERM": "xterm-256color", "COLORTERM": colours, "LANG": "C.UTF-8"}
        wanted |= {"SHELL": pane["env"]["SHELL"], "LC_TERMINAL": None}
        assert {name: found["env"].get(name) for name in wanted} == wanted
