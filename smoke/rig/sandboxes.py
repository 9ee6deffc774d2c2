"""A host with a made-up user, whose agents are sandboxed."""

import shutil
import sys

from cotal_keeper.protocol import SandboxConfig
from smoke.rig.outcomes import NotMeasured
from smoke.rig.processes import until
from smoke.rig.site import SLEEP

SECRET = "a made-up secret"
CONNECT = (
    "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1].replace('@', '\\0'))"
)


def need_bubblewrap():
    if (found := shutil.which("bwrap")) is None:
        raise NotMeasured("there is no bwrap; `make tools` installs it on Debian")
    return found


def bare_sandbox():
    """Return a sandbox that hides nothing, for a test that speaks to the keeper itself."""
    return SandboxConfig(need_bubblewrap(), "/nonexistent", [], [], [], [], [], [], [])


class Yard:
    """A sandbox has its own /tmp, which would hide all of a test's files whatever else it did.

    So the whole of the test's folder is granted to be read, and stands for the system's files.
    """

    def __init__(self, site):
        need_bubblewrap()
        self.site = site
        self.user_home, self.work, self.runtime = map(site.flag, ("user", "work", "runtime"))
        for folder in (self.user_home, self.work, self.runtime):
            folder.mkdir()
        site.env |= {"HOME": str(self.user_home), "XDG_RUNTIME_DIR": str(self.runtime)}

    def start(self, *flags):
        self.site.start(*flags)
        return self

    def keys(self, readable=(), **more):
        granted = [str(self.site.folder), *map(str, readable)]
        return {"cwd": str(self.work), "sandbox": True, "readable": granted, **more}

    def spawn(self, name="a", command=SLEEP, **keys):
        command = ["sh", "-c", command] if isinstance(command, str) else command
        return self.site.spawn(name, command, **self.keys(**keys))

    def refusal(self, command=SLEEP, **keys):
        launch = self.site.launch(command, **self.keys(**keys))
        return self.site.refusal("spawn", name="refused", launch=launch).message

    def output_of(self, script, name="a", **keys):
        """Run a shell script as a sandboxed agent, and return all that it prints."""
        self.spawn(name, script, restart="never", **keys)
        until(lambda: self.site.agent(name)["state"] in ("exited", "failed"))
        return self.site.output(name)

    def allowed(self, attempts, name="a", **keys):
        """Return those of the shell commands that succeed for a sandboxed agent."""
        lines = [
            f"if ({line}) >/dev/null 2>&1; then echo {n}; fi" for n, line in enumerate(attempts)
        ]
        *numbers, last = self.output_of("\n".join([*lines, "echo tried"]), name, **keys).split()
        assert last == "tried"
        return [attempts[int(number)] for number in numbers]

    def secret(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(SECRET)
        return path


def connects(address):
    """Return a shell command that succeeds if it can connect. `@` begins an abstract address."""
    return f'{sys.executable} -c "{CONNECT}" {address}'
