"""Real git repositories for lanes, and a user's git configuration that a test controls."""

import os
import subprocess
from pathlib import Path

from smoke.rig.processes import until
from smoke.rig.tools import tool

GIT = "git -c user.name=t -c user.email=t@localhost"

# A pre-push hook, written as git's own sample is: it looks at the commits that would be sent.
REFUSE_ENV = """#!/bin/sh
while read local_ref local remote_ref remote; do
    if git log -m --name-only --format= "$local" --not --remotes="$1" | grep -qx .env; then
        echo "do not push .env"; exit 1
    fi
done
"""


def commit(name, text="x"):
    return f"echo {text} > {name}; git add -A; {GIT} commit -qm {name}"


def script_at(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def configure_git(site, *settings, lfs=False):
    """Give the site's manager, and so its agents, a home folder with these settings alone."""
    home = site.folder / "user"
    home.mkdir(exist_ok=True)
    site.env = {k: v for k, v in site.env.items() if not k.startswith(("GIT_", "XDG_CONFIG"))}
    site.env |= {"HOME": str(home), "GIT_CONFIG_NOSYSTEM": "1"}
    identity = "user.name=t", "user.email=t@localhost", "protocol.file.allow=always"
    for setting in (*identity, *settings):
        subprocess.run(["git", "config", "--global", *setting.split("=", 1)], env=site.env)
    if lfs:
        argv = [tool("git-lfs"), "install", "--skip-repo"]
        subprocess.run(argv, env=site.env, cwd=home, check=True, capture_output=True)
    return site


def path_without(program, folder):
    """Return a PATH that has every program of the present one except `program`."""
    folder.mkdir()
    for source in map(Path, os.environ["PATH"].split(":")):
        for found in source.glob("*"):
            if found.name != program and not (folder / found.name).is_symlink():
                (folder / found.name).symlink_to(found)
    return str(folder)


class Repo:
    """A bare repository and a clone. The default branch is `trunk`, and the path needs quoting."""

    def __init__(self, site, name="a $(repo)"):
        self.site = site
        self.keys = {}
        """`begin` gives these to each lane's launch."""
        self.path = site.folder / f"{name}.git"
        self.clone = site.folder / f"{name}.clone"
        self.sh(f"git init -q --bare -b trunk '{self.path}'", site.folder)
        self.sh(f"git clone -q -o origin '{self.path}' '{self.clone}'", site.folder)
        self.sh(f"git config -f '{self.path}/config' receive.denyNonFastForwards true")
        self.sh(f"git checkout -qB trunk; {commit('readme')}; git push -q origin trunk")

    def sh(self, script, cwd=None):
        argv = ["sh", "-ec", script]
        done = subprocess.run(argv, cwd=cwd or self.clone, env=self.site.env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().strip()

    def files(self, branch="trunk"):
        return self.sh(f"git --git-dir=. ls-tree --name-only {branch} || true", self.path).split()

    def every_file(self):
        """Return the names of the files in any commit that the repository has."""
        return set(self.sh("git --git-dir=. log -m --all --name-only --format=", self.path).split())

    def push(self, branch, script):
        self.sh(f"git fetch -q; git checkout -q origin/{branch}; {script}")
        self.sh(f"git push -q origin HEAD:{branch}")

    def in_fresh_clone(self, script):
        """Run the script in a new clone with submodules and LFS content, and return its output."""
        lfs = "-c filter.lfs.process='git-lfs filter-process' -c filter.lfs.required=true"
        clone = f"git {lfs} clone -q --recurse-submodules 'file://{self.path}' fresh"
        return self.sh(f"rm -rf fresh; {clone}; cd fresh; {script}", self.site.folder)

    def add(self, name, script, *flags, code=0):
        arguments = "add", name, "--repo", str(self.path), *flags, "--", "sh", "-ec", script
        return self.lane(*arguments, code=code)

    def lane(self, *arguments, code=0):
        done = self.site.cotal("lane", *arguments, code=code)
        return done.stdout + done.stderr

    def row(self, name):
        return next(x for x in self.site.call("list-lanes")["lanes"] if x["name"] == name)

    # The same through the public client, which is quicker.

    def begin(self, name, script, *checks, **more):
        # An agent inherits few of its manager's variables.
        env = {k: v for k, v in self.site.env.items() if k == "GIT_CONFIG_NOSYSTEM"}
        launch = self.site.launch(
            ["sh", "-ec", script], restart="never", **{"env": env} | self.keys
        )
        request = {"name": name, "repo": str(self.path), "launch": launch, "checks": checks}
        return self.site.call("add-lane", **request, **more)

    def wait(self, name):
        def settled():
            lane = self.site.call("await-lane", name=name)
            return lane["state"] in ("checked", "landed", "stuck") and lane

        return until(settled)

    def work(self, name, script, *checks, **more):
        """Run a lane until it has passed."""
        self.begin(name, script, *checks, **more)
        lane = self.wait(name)
        logs = [self.site.output(name), *(self.check_log(check) for check in lane["checks"])]
        assert lane.get("verdict") == "passed", (lane, logs)
        return lane

    def check_log(self, check):
        return check.get("detail") and self.site.cotal("logs", check["run"], code=None).stdout

    def land(self, name):
        return self.site.call("land-lane", name=name)

    def remove(self, name):
        self.site.call("remove-lane", name=name)

    def why_not_land(self, name):
        return self.site.refusal("land-lane", name=name).message

    def why_not_remove(self, name):
        return self.site.refusal("remove-lane", name=name).message
