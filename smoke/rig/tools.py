"""Other people's programs that the tests use."""

import os
import re
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

from smoke.rig.outcomes import NotMeasured

ROOT = Path(__file__).parents[2]


def tool(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:{ROOT}/.cache/tools/usr/bin")
    if found is None:
        raise NotMeasured(f"{name} is missing; `make tools` fetches it")
    return found


def verified(folder, *flags):
    """Have systemd verify the units in `folder`. Return each one's properties, by component."""
    paths = sorted(folder.glob("*.service"))
    argv = [tool("systemd-analyze"), *flags, "verify", *paths]
    env = {"HOME": str(folder), "XDG_RUNTIME_DIR": str(folder), "LANG": "C.UTF-8"}
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    # An unknown key or a bad value is only a warning.
    faults = [line for line in done.stderr.splitlines() if any(p.name in line for p in paths)]
    assert (done.returncode, faults) == (0, []), done.stderr
    env["SYSTEMD_LOG_LEVEL"] = "debug"
    dump = subprocess.run(argv, env=env, capture_output=True, text=True).stdout
    units = {}
    for section in dump.split("-> Unit ")[1:]:
        properties = units[re.match(r"\S+-(\w+)\.service", section)[1]] = defaultdict(list)
        for key, value in re.findall(r"^\t+([\w ]+): (.*?)(?: \(origin-.*\))?$", section, re.M):
            properties[key].append(value)
    assert len(units) == len(paths), dump
    return units
