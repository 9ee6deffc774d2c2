"""The last release, built from git, for running it before and beside today's code."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import psutil

from smoke.rig.outcomes import NotMeasured

ROOT = Path(__file__).parents[2]


class Release:
    """Runs the release in its own venv, because a manager starts its keeper with its own Python."""

    def __init__(self, folder):
        argv = [ROOT / "scripts/build-release", sys.executable]
        built = subprocess.run(argv, capture_output=True, text=True)
        if built.returncode != 0:
            raise NotMeasured(f"cannot build the last release: {built.stderr}")
        self.code = Path(built.stdout.strip())
        venv.create(folder, symlinks=True)
        (packages,) = folder.glob("lib/python*/site-packages")
        # Python reads no .pth file in a folder that is added this way, so today's code is not seen.
        (packages / "release.pth").write_text(f"{self.code}\n{sysconfig.get_path('purelib')}\n")
        self._interpreter = str(folder / "bin/python")
        # A mutant's check has today's code on PYTHONPATH.
        self.python = ["env", "-u", "PYTHONPATH", self._interpreter, "-P"]
        self.manager = [*self.python, "-m", "cotal_manager"]

    def runs(self, pid):
        return psutil.Process(pid).cmdline()[0] == self._interpreter

    def cotal(self, site, *arguments, code=0):
        argv = [*self.python, "-m", "cotal_cli", *arguments]
        done = subprocess.run(
            argv, env=site.env, cwd=site.folder, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == code, (arguments, done.returncode, done.stdout, done.stderr)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, site, *arguments, code=0):
        return json.loads(self.cotal(site, *arguments, "--json", code=code).stdout)
