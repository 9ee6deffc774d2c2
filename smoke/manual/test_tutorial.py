"""Follows docs/tutorial.md as a reader would, in one shell, and compares what it shows.

A `console` block holds commands, after `$ `, with their output. A `yaml` block is a file, named by
its first line. The one `sh` block installs the product, which the packaging test covers.
"""

import os
import re
import shlex
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from smoke.rig import processes
from smoke.rig.hosts import free_ports
from smoke.rig.site import BIN
from smoke.rig.tools import tool

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"
PAGE_PORT = "8000"
PAGE_PID = r"\b41\d{3}\b"

# These change nothing, so they are repeated until the fleet has caught up with the page.
QUERIES = ("cotal ps", "cotal logs", "cotal history", "curl")

# What differs from one reader to the next, pids aside: the page's form, and any reader's.
VARYING = {
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d": r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d",
    r"\b\d+s\b": r"(?:\d+m)?\d+s",
    r"\b(?:you@)?desk\b": r"\S+",
    r"/home/you": r"/.+",
    r" +": r" +",
}
PROGRESS = re.compile(r"^\d+/\d+ ready.*\n", re.MULTILINE)


@dataclass(frozen=True)
class Step:
    command: str
    output: str = ""


def steps_of(page):
    for language, body in re.findall(r"^```(\w*)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if language == "console":
            for entry in re.split(r"^\$ ", body, flags=re.MULTILINE)[1:]:
                yield Step(*entry.split("\n", 1))
        elif language == "yaml":
            name = re.match(r"# (\S+)\n", body)[1]
            yield Step(f"printf %s {shlex.quote(body)} > {name}")
        else:
            assert "pip install" in body, f"no test would run this block:\n{body}"


class Shell:
    """One bash, so that `cd` and `export` last."""

    END = "end of the command:"

    def __init__(self, process):
        self._process = process

    def run(self, command):
        """Return the command's exit code, and both its streams."""
        self._process.stdin.write(f"{{ {command}\n}} </dev/null 2>&1; echo {self.END}$?\n")
        self._process.stdin.flush()
        output = ""
        for line in self._process.stdout:
            text, ended, code = line.partition(self.END)
            output += text
            if ended:
                return int(code), output
        raise AssertionError(f"the shell exited at `{command}`:\n{output}")


class Transcript:
    """Compares output with the page. Each pid on the page stands for one real pid throughout."""

    def __init__(self):
        self.pids = {}

    def with_real_pids(self, command):
        """A pid that no output has shown is a KeyError, so no stranger's process is killed."""
        return re.sub(PAGE_PID, lambda pid: self.pids[pid[0]], command)

    def matches(self, shown, output):
        found = re.fullmatch(_pattern(shown), PROGRESS.sub("", output))
        if found is None:
            return False
        pids = dict(self.pids)
        for on_page, real in zip(re.findall(PAGE_PID, shown), found.groups(), strict=True):
            if pids.setdefault(on_page, real) != real:
                return False
        if len(set(pids.values())) < len(pids):
            return False
        self.pids = pids
        return True


def _pattern(shown):
    forms = {PAGE_PID: r"(\d+)"} | VARYING
    pieces = re.split(f"({'|'.join(forms)})", shown)
    return "".join(
        next((forms[form] for form in forms if re.fullmatch(form, piece)), re.escape(piece))
        for piece in pieces
    )


def follow(step, shell, transcript):
    command = transcript.with_real_pids(step.command)
    deadline = time.monotonic() + processes.PATIENCE_S
    while True:
        code, output = shell.run(command)
        if code == 0 and transcript.matches(step.output, output):
            break
        may_repeat = command.startswith(QUERIES) and time.monotonic() < deadline
        assert may_repeat, f"$ {command}\n{output}exit {code}, but the page has:\n{step.output}"
    if command.startswith("kill "):
        # A reader is never so fast as to type the next command before the signal has landed.
        processes.until(lambda: not processes.alive(int(command.split()[-1])))


def test_the_tutorial_does_what_it_shows(site):
    path = os.pathsep.join([str(BIN), str(Path(tool("curl")).parent), os.environ["PATH"]])
    env = {"PATH": path, "HOME": str(site.folder), "LANG": "C.UTF-8"}
    env |= {name: value for name, value in site.env.items() if name.startswith("COTAL_")}
    page = PAGE.read_text().replace(PAGE_PORT, str(free_ports(1)[0]))
    steps = list(steps_of(page))
    assert steps

    bash = subprocess.Popen(
        ["bash"], env=env, cwd=site.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    try:
        shell, transcript = Shell(bash), Transcript()
        for step in steps:
            follow(step, shell, transcript)
    finally:
        bash.kill()
        bash.wait()
        bash.stdin.close()
        bash.stdout.close()

    processes.until(lambda: not processes.descendants(), "the tutorial leaves no process behind")
    assert not (site.folder / "cotal-tutorial").exists()


def test_a_pid_on_the_page_stands_for_one_process():
    transcript = Transcript()
    assert transcript.matches("web  41001  2s\n", "web 7 13s\n")
    assert transcript.with_real_pids("kill -9 41001") == "kill -9 7"
    assert not transcript.matches("web  41001\n", "web 8\n")
    assert not transcript.matches("web  41002\n", "web 7\n")
    assert not transcript.matches("web  41002\n", "db 8\n")
    assert transcript.matches("web  41002\n", "web 8\n")
