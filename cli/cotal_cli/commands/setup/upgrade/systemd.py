"""Keeping a home's units and its running processes in one installation."""

import shlex
import sys

from cotal.errors import Code, CotalError
from cotal.home import Home
from cotal_cli.commands.setup import units
from cotal_cli.commands.setup.upgrade.steps import in_same_folder


def refuse_other_installation(home: Home) -> None:
    """Refuse if a unit would undo the upgrade at its next start."""
    installed = units.find(home)
    if installed is None:
        return
    for component in installed.components():
        file, program = installed.program(component)
        if not in_same_folder(program, sys.executable):
            first = f"run `{_install_command(home, installed)}`"
            if file != installed.path(component):
                first = f"correct `ExecStart` in {file}"
            raise CotalError(
                Code.REFUSED,
                f"nothing was moved, because {file} starts another installation, {program}",
                f"{first}, then `{installed.systemctl('daemon-reload')}`, "
                f"then `{cotal_command(home, 'upgrade')}`",
            )


def cotal_command(home: Home, *words: str) -> str:
    """Return a command of this installation, whichever `cotal` is first on the PATH."""
    return shlex.join([sys.executable, "-P", "-m", "cotal_cli", *words, "--home", str(home.root)])


def _install_command(home: Home, installed: units.Units) -> str:
    name = installed.prefix.partition("-")[2]
    words = ["service", "install", *(["--name", name] if name else [])]
    if installed.user:
        return cotal_command(home, *words, "--user")
    return f"sudo {cotal_command(home, *words)}"
