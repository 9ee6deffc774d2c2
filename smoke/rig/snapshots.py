"""Showing that a start was refused, and that it changed nothing."""

import json
import subprocess

from smoke.rig.processes import until
from smoke.rig.site import BIN


def files_of(site):
    """Return the content of the home's files, except those that a running keeper may write."""
    home = site.home
    keepers = (home.run, home.seats, home.logs, home.journal, home.own_log("keeper"))
    return {
        path: path.read_bytes()
        for path in home.root.rglob("*")
        if path.is_file() and not any(map(path.is_relative_to, keepers))
    }


def refusal_of(site, command, *flags):
    """Run `manager COMMAND`, which must exit without serving, and return its error."""
    with (output := site.flag("refusal.json")).open("w") as stdout:
        argv = [BIN / "manager", command, "--json", *flags]
        process = subprocess.Popen(argv, env=site.env, cwd=site.folder, stdout=stdout)
    until(lambda: process.poll() is not None or output.read_text(), f"`{command}` is refused")
    answer = json.loads(output.read_text())
    assert "error" in answer, answer
    assert process.wait(30) != 0
    return answer["error"]
