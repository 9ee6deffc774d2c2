"""Run one command line on the light path and on the full one, and compare what a user sees."""

import re
import subprocess
import sys
from typing import NamedTuple

import psutil

from smoke.rig import forkserver
from smoke.rig.site import BIN

FULL = [
    sys.executable,
    "-c",
    "import cotal.models.library; from cotal_cli.main import main; main()",
]
"""A process that has loaded the models keeps the real libraries. So does the fork server."""

_CHANGING = {
    r"(msg-|--key )[0-9a-f]{16}|task-[0-9a-z]{12}": "ID",
    r'"(id|request)": "[0-9a-f]{32}"': "ID",
    r'"uptimeMs": \d+|"cpuPercent": [\d.]+|"memoryBytes": \d+': "MEASURED",
    r"\b(\d+m)?\d+m?s\b|\b\d+m\b|\b\d+%|[\d.]+[KM]iB": "MEASURED",
    r"pid \d+": "PID",
    r"  +": "  ",
}
_TIME = r"\d{4}-\d\d-\d\dT[\d:.]+Z"


class Seen(NamedTuple):
    code: int
    stdout: str
    stderr: str


def start(site, arguments, *, light, env=None, **streams):
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
    popen = subprocess.Popen if light else forkserver.Forked
    argv = [str(BIN / "cotal"), *map(str, arguments)]
    return popen(argv, env=env or site.env, cwd=site.folder, **streams)


def finish(process, stdin=b""):
    printed = process.communicate(stdin, timeout=120)
    seen = Seen(
        process.returncode, *((p or b"").decode(errors="backslashreplace") for p in printed)
    )
    assert "Traceback" not in seen.stderr, seen.stderr
    return seen


def agree(light, full, *, times=True):
    """Compare them but for new ids and measurements, and without `times`, for those too."""

    def steady(text):
        for pattern, word in (_CHANGING if times else {_TIME: "TIME"} | _CHANGING).items():
            text = re.sub(pattern, word, text)
        return text

    assert (light.code, *map(steady, light[1:])) == (full.code, *map(steady, full[1:]))
    return light


def same(site, *arguments, code=0, stdin=b"", env=None, times=True):
    """Run the line on both paths, and return what it printed on the light one."""
    both = [start(site, arguments, light=light, env=env) for light in (True, False)]
    seen = agree(*(finish(process, stdin) for process in both), times=times)
    assert seen.code == code, (arguments, seen)
    return seen


def as_agent(site, name):
    """Return the environment of an agent's process."""
    variables = psutil.Process(site.agent(name)["pid"]).environ()
    kept = {key: value for key, value in site.env.items() if key != "COTAL_HOME"}
    return kept | {k: v for k, v in variables.items() if k.startswith(("COTAL_", "NATS_"))}
