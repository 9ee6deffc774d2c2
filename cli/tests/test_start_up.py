"""What a command loads before it does anything. `make bench` has the times."""

import re
import subprocess
import sys

import typer
from typer.testing import CliRunner

from cotal_cli import main

HEAVY = {
    "anyio", "cotal_manager", "cotal_terminal", "cryptography", "dotenv", "jsonschema",
    "prometheus_client", "rich", "structlog", "textual", "yaml",
}  # fmt: skip


def loaded_by(package, *arguments):
    script = (
        "import atexit, sys\n"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
        f"from {package}.main import main\n"
        "main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    return set(done.stderr.splitlines()[-1].split())


def test_help_loads_nothing_heavy():
    loaded = loaded_by("cotal_cli", "--help")
    assert "cotal_cli.commands.terminals.terminal" in loaded
    assert not loaded & HEAVY


def test_ps_loads_nothing_heavy_and_no_other_commands(tmp_path):
    loaded = loaded_by("cotal_cli", "ps", "--home", str(tmp_path))
    assert "cotal_cli.commands.agents.control" in loaded
    assert not loaded & (
        HEAVY
        | {
            "cotal_cli.commands.setup.up_down",
            "cotal_cli.commands.apply.importers",
            "cotal_cli.commands.agents.logs",
        }
    )


def test_help_has_every_command_once_and_those_for_a_newcomer_first():
    shown = CliRunner().invoke(app := main.build(), ["--help"]).output
    listed = re.findall(r"^  ([a-z]+) ", shown.partition("Start here:")[2], re.MULTILINE)
    assert listed[:3] == ["up", "spawn", "ps"]
    assert sorted(listed) == sorted(typer.main.get_command(app).commands)
