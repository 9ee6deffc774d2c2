"""What the light path loads while it does its work. `make bench` has the times."""

import subprocess
import sys

import pytest

from smoke.rig.both_paths import as_agent
from smoke.rig.processes import until

SLOW = {
    "asyncio", "cotal.client", "dataclasses", "hashlib", "inspect", "logging", "nats", "pydantic",
    "rich", "ssl", "subprocess", "typer",
}  # fmt: skip
FOR_THE_KEEPER = {"dataclasses", "inspect", "subprocess"}
MOST_MODULES = 150
"""A light command may add this many to those with which Python starts."""

_SCRIPT = """
import atexit, sys
before = set(sys.modules)
atexit.register(lambda: print(*sys.modules.keys() - before, file=sys.stderr))
from cotal_cli.main import main
main()
"""


def loaded_by(env, *arguments):
    argv = [sys.executable, "-c", _SCRIPT, *arguments]
    done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return set(done.stderr.splitlines()[-1].split())


def is_light(env, *arguments):
    loaded = loaded_by(env, *arguments)
    assert not loaded & SLOW, arguments
    assert len(loaded) <= MOST_MODULES, (arguments, sorted(loaded))


def test_the_frequent_commands_load_no_slow_library(fleet):
    fleet.spawn("worker", ["sh", "-c", "echo hello; exec sleep 3600"])
    until(lambda: fleet.output("worker"))
    fleet.call("add-task", title="Port it")
    is_light(fleet.env, "ps")
    is_light(fleet.env, "--home", fleet.home.root, "ps", "--wide", "--json")
    is_light(fleet.env, "logs", "worker", "-n", "5")
    is_light(fleet.env, "logs", "worker", "--text", "--since=1h")
    is_light(fleet.env, "input", "worker", "hello")
    is_light(fleet.env, "send", "worker", "hello")
    is_light(as_agent(fleet, "worker"), "task", "claim", "--next", "--lease", "5m")
    is_light(as_agent(fleet, "worker"), "inbox")
    assert loaded_by(fleet.env, "status") & SLOW <= FOR_THE_KEEPER
    for line in ("cotal st", "cotal logs w", "cotal attach w"):
        is_light(fleet.env | {"_COTAL_COMPLETE": "complete_zsh", "_TYPER_COMPLETE_ARGS": line})
    is_light(fleet.env, "stop", "--all")


@pytest.mark.parametrize("tool", ["claude"], indirect=True)
def test_a_prompt_and_a_wait_load_no_slow_library(tool):
    tool.spawn("coder", "--trust-folder")
    is_light(tool.site.env, "wait", "coder", "--until", "idle")
    is_light(tool.site.env, "prompt", "coder", "Say hello", "--wait")
