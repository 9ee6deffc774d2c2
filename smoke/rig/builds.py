"""Other builds of today's code, each in a venv of its own, for `cotal upgrade` to move between."""

import json
import shutil
import signal
import subprocess
import sysconfig
import venv
from importlib.util import find_spec
from pathlib import Path

import psutil

_PACKAGES = ("cotal", "cotal_keeper", "cotal_terminal", "cotal_manager", "cotal_cli")


class Build:
    """A copy of today's sources. It is the same build as today's until it is changed."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        (self._packages,) = folder.glob("lib/python*/site-packages")
        for package in _PACKAGES:
            shutil.copytree(Path(find_spec(package).origin).parent, self._packages / package)
        (self._packages / "dependencies.pth").write_text(sysconfig.get_path("purelib") + "\n")
        self._armed = folder / "armed"
        self.interpreter = str(folder / "bin/python")
        # A mutant's check has today's code on PYTHONPATH.
        self.python = ["env", "-u", "PYTHONPATH", self.interpreter, "-P"]
        self.manager = [*self.python, "-m", "cotal_manager"]

    @property
    def name(self):
        script = "from cotal import build; print(build.installed())"
        return subprocess.check_output([*self.python, "-c", script], text=True).strip()

    def runs(self, pid):
        return psutil.Process(pid).cmdline()[0] == self.interpreter

    def append(self, file="cotal/errors.py", text="# This is another build."):
        with (self._packages / file).open("a") as source:
            source.write(f"\n{text}\n")
        return self

    def replace(self, file, old, new):
        source = (self._packages / file).read_text()
        assert source.count(old) == 1
        (self._packages / file).write_text(source.replace(old, new))
        return self

    def wire(self, file, function, when, number=signal.SIGKILL):
        """Once armed, a process signals itself at a call of `function`: see `step_signals.wire`."""
        # A restarted keeper can import only the product's own modules.
        shutil.copy(Path(__file__).with_name("step_signals.py"), self._packages / "cotal")
        settings = repr((function, when, int(number), str(self._armed)))
        return self.append(
            file, f"from cotal.step_signals import wire\nwire(__name__, *{settings})"
        )

    def arm(self):
        self._armed.touch()

    @property
    def armed(self):
        return self._armed.exists()

    def begin(self, site, *arguments):
        """Start this build's `cotal`, and do not wait for it."""
        argv = [*self.python, "-m", "cotal_cli", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(argv, env=site.env, cwd=site.folder, process_group=0, **pipes)

    def cotal(self, site, *arguments, code=0):
        return finish(self.begin(site, *arguments), code)

    def json(self, site, *arguments, code=0):
        return json.loads(self.cotal(site, *arguments, "--json", code=code))


def finish(command, code=0):
    """Wait for a command, and return what it printed."""
    stdout, stderr = command.communicate(timeout=120)
    assert command.returncode == code, (command.returncode, stdout, stderr)
    assert "Traceback" not in stderr, stderr
    return stdout
