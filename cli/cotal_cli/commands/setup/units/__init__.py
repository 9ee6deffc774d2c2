"""A home's systemd units: their names, and finding them.

The unit files are the only record that systemd runs a home, so removing them undoes it.
"""

import contextlib
import json
import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from cotal import files
from cotal.home import Component, Home

COMPONENTS: tuple[Component, ...] = ("broker", "keeper", "manager")
SYSTEM_FOLDER = Path("/etc/systemd/system")
HOME_KEY = "X-Cotal-Home="
"""systemd ignores a key that starts with X-. The value is a JSON string."""


@dataclass(frozen=True)
class Units:
    folder: Path
    prefix: str
    user: bool

    def name(self, component: Component) -> str:
        return f"{self.prefix}-{component}.service"

    def path(self, component: Component) -> Path:
        return self.folder / self.name(component)

    def components(self) -> list[Component]:
        return [component for component in COMPONENTS if self.path(component).exists()]

    def program(self, component: Component) -> tuple[Path, str]:
        """Return the file with the unit's last `ExecStart`, and the program that it runs."""
        unit = self.path(component)
        found = unit, ""
        for file in (unit, *sorted(self.folder.glob(f"{unit.name}.d/*.conf"))):
            for line in file.read_text(encoding="utf-8").replace("\\\n", " ").split("\n"):
                if line.startswith("ExecStart="):
                    words = shlex.split(line.removeprefix("ExecStart=")) or [""]
                    # Python's first option follows it, also if a shell has to start it.
                    program = words[words.index("-P") - 1] if "-P" in words else words[0]
                    found = file, program.removeprefix(":").replace("%%", "%")
        return found

    def systemctl(self, verb: str, *components: Component) -> str:
        program = "systemctl --user" if self.user else "sudo systemctl"
        return " ".join([program, verb, *map(self.name, components)])

    def runs(self, home: Home, component: Component) -> bool:
        """True if the unit started the process that holds the component's lock."""
        pid = files.lock_holder(home.lock(component))
        if pid:
            with contextlib.suppress(OSError):
                variables = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
                return os.fsencode(f"COTAL_UNIT={self.name(component)}") in variables
        return False


def configuration(user: bool) -> Path:
    """Return the configuration folder, which a unit calls `%E`."""
    personal = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return Path(personal if user else "/etc")


def default_folder(user: bool) -> Path:
    return configuration(user) / "systemd/user" if user else SYSTEM_FOLDER


def home_of(unit: Path) -> str | None:
    """Return the home that a unit serves, or None if `cotal service install` did not write it."""
    with contextlib.suppress(OSError, ValueError):
        for line in unit.read_text(encoding="utf-8").split("\n"):
            if line.startswith(HOME_KEY):
                return str(json.loads(line.removeprefix(HOME_KEY)))
    return None


def find(home: Home) -> Units | None:
    for user in (True, False):
        with contextlib.suppress(OSError):
            for unit in sorted(default_folder(user).glob("cotal*-manager.service")):
                if home_of(unit) == str(home.root):
                    return Units(unit.parent, unit.name.removesuffix("-manager.service"), user)
    return None
