"""`units.py FOLDER`: write the units of a typical system-wide installation, for reading."""

import sys
from pathlib import Path

from cotal_cli.commands.setup.units import COMPONENTS
from cotal_cli.commands.setup.units.render import UnitParameters, render

TYPICAL = UnitParameters(
    "cotal", "/var/lib/cotal", "/opt/cotal/bin/python", "cotal", "PATH=/usr/sbin"
)

if __name__ == "__main__":
    for component in COMPONENTS:
        Path(sys.argv[1], f"cotal-{component}.service").write_text(render(TYPICAL, component))
