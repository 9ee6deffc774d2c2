"""Decide what a launch's sandbox hides and shows. The keeper turns that into mounts.

Only the spec and the manager's own variables have a say. An `envFile` has none, because the agent
may be able to write it. Nor have the keys of a job that a sandboxed agent has submitted.
"""

import contextlib
import functools
import os
import pwd
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from cotal import expansion
from cotal.addresses import canonical, is_path
from cotal.errors import CotalError
from cotal.home import Home
from cotal.models.launch import Launch
from cotal.text import read_text
from cotal_keeper import libc
from cotal_keeper.protocol import SandboxConfig
from cotal_keeper.sandbox.paths import is_within
from cotal_manager.connectors.catalog import BUILT_IN
from cotal_manager.connectors.folders import LaunchFolders, installed_command
from cotal_manager.connectors.tool_homes.plan import Places
from cotal_manager.lifecycle.start_errors import start_error
from cotal_manager.reconcile.launching import sandbox_places as places
from cotal_manager.trust import accounts
from cotal_manager.trust.sandbox_folders import OTHER_ACCOUNTS, SandboxFolders

_GIT_SECRET = re.compile(r"https?://[^/\s]+@|(extraheader|token|pass|password)\s*=", re.IGNORECASE)
_MAX_SETTINGS_BYTES = 1024 * 1024
_IN_THE_HOME = (
    "keys", "creds", "mirror", "seats", "journal", "logs", "broker", "run", "tools", "sandboxes",
    "home.json", "manager.toml", "connectors.toml",
)  # fmt: skip


class Sandboxes:
    def __init__(self, home: Home, environ: Mapping[str, str], tools: LaunchFolders) -> None:
        self._home = home
        self._environ = environ
        self._tools = tools
        self.folders = SandboxFolders(home)

    def config(
        self, launch: Launch, program: str, inherited: Mapping[str, str], uid: str | None
    ) -> SandboxConfig:
        """Return the sandbox of a lifecycle, or without a `uid`, one like it. This reads files."""
        account = accounts.other_account(launch)
        user_home = home_of(inherited)
        search_path = spec_variables(launch, inherited)["PATH"]
        programs = [os.path.join(launch.cwd, program)] if "/" in program else []
        if launch.submitter is not None:
            search_path = launch.submitter.search_path or self._environ.get("PATH", "")
            programs = []
        programs += [folder for folder in search_path.split(":") if folder.startswith("/")]
        programs += [expand(path, user_home) for path in places.NEEDED_BY_PROGRAMS]
        programs += [expand(path, user_home) for path in places.GIT_SETTINGS]
        programs += [each for each in map(canonical, launch.sockets or ()) if is_path(each)]
        own, tmp = [], None
        if uid is not None:
            folder = self.folders.path(uid, for_other_account=account is not None)
            tools = self._tools.path(uid, for_other_account=account is not None)
            own = [folder / "creds", tools, tools.with_name("cotal")]
            tmp = str(folder / "tmp") if folder.is_dir() else None
        bwrap = self._bubblewrap()
        return SandboxConfig(
            bwrap=bwrap,
            fleet_home=str(self._home.root),
            sealed=list(map(str, self._sealed())),
            hidden=list(self._hidden(user_home)),
            writable=[expand(path, user_home) for path in launch.writable or ()],
            readable=[expand(path, user_home) for path in launch.readable or ()],
            programs=programs,
            fixed=[bwrap, *_installation()],
            own=list(map(str, own)),
            searched=self._searched(),
            tmp=tmp,
            directory=launch.submitter.cwd if launch.submitter else None,
        )

    def _bubblewrap(self) -> str:
        """Return its path, or raise if this host cannot make a sandbox that keeps its promises."""
        found = shutil.which("bwrap", path=self._environ.get("PATH"))
        if found is None:
            what = "`sandbox` needs bubblewrap, and there is no `bwrap` on the manager's PATH"
            raise start_error(f"{what}; install it, as with `apt install bubblewrap`")
        is_abstract = "abstract=" in self._environ.get("DBUS_SESSION_BUS_ADDRESS", "")
        if is_abstract and not libc.can_shut_out_abstract_sockets():
            raise start_error(
                "this kernel cannot keep a sandbox from the session bus, which has an abstract "
                "address; use Linux 6.12 or later, or a bus with a socket file (dbus-user-session)"
            )
        return os.path.abspath(found)

    def _searched(self) -> list[str]:
        """Return where a file that the agent has made would be run, as `bwrap` or `rm` perhaps."""
        search_path = self._environ.get("PATH", os.defpath).split(":")
        # A venv comes first and whole, because its `lib64` and its `python` are links.
        venv = [sys.prefix] * (sys.prefix != sys.base_prefix)
        return list(map(os.path.abspath, [*venv, *search_path, *_imported_from()]))

    def _sealed(self) -> list[Path]:
        shared = [accounts.creds_folder(self._home), *self._tools.roots, OTHER_ACCOUNTS]
        return [*(self._home.root / name for name in _IN_THE_HOME), *shared]

    def _hidden(self, user_home: str) -> Iterator[str]:
        # A system account may have / or /usr/sbin for its home.
        homes = {user_home, home_of(self._environ), home_of({})}
        for home in sorted(homes):
            if not is_within(os.path.realpath(home), ["/usr", "/etc"]):
                yield home
            yield from (expand(path, home) for path in places.USERS_SECRETS)
            yield from filter(_holds_a_secret, (expand(path, home) for path in places.GIT_SETTINGS))
        # The manager's variables may have moved the folders in which the tools keep their logins.
        own = Places(self._environ, Path("/"), Path(home_of(self._environ)), Path("/"))
        yield from (str(tool.files(own).folder) for tool in BUILT_IN.values() if tool.files)
        yield from places.PRIVATE
        yield from map(str, Path("/etc/ssh").glob("ssh_host_*_key"))
        named = [self._environ.get(name, "") for name in places.NAMED_BY_VARIABLES]
        named += re.findall(r"path=([^,;]+)", self._environ.get("DBUS_SESSION_BUS_ADDRESS", ""))
        yield from (path for path in named if path.startswith("/"))


def variables(config: SandboxConfig, inherited: Mapping[str, str]) -> dict[str, str]:
    """Return what a sandboxed program inherits besides. Its caches must be where it can write."""
    home = home_of(inherited)
    known = {expand(path, home): name for name, path in places.CACHES.items()}
    kept = {known[path]: path for path in config.writable if path in known}
    others = [path for path in config.writable if path not in known]
    moved = {
        name: f"/tmp/{folder}"
        for name, folder in places.MOVED_CACHES.items()
        if not any(is_within(path, [f"{home}/{folder}"]) for path in others)
    }
    return moved | kept | {"COTAL_SANDBOX": "1"}


def spec_variables(launch: Launch, inherited: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that the launch would have without its `envFile`."""
    if not launch.expand_env:
        return {**inherited, **launch.env}
    known = {**inherited, "PWD": launch.cwd}
    try:
        own = {k: expansion.expand(k, v, known, expansion.IN_ENV) for k, v in launch.env.items()}
    except ValueError as error:
        raise start_error(str(error)) from None
    return {**inherited, **own}


def _holds_a_secret(path: str) -> bool:
    with contextlib.suppress(CotalError):
        text = read_text(Path(path), _MAX_SETTINGS_BYTES) if os.path.isfile(path) else ""
        return _GIT_SECRET.search(text) is not None
    return True


def home_of(variables: Mapping[str, str]) -> str:
    try:
        return os.path.abspath(variables.get("HOME") or pwd.getpwuid(os.geteuid()).pw_dir)
    except KeyError:
        return "/"


def expand(path: str, home: str) -> str:
    return os.path.normpath(home.rstrip("/") + path[1:]) if path.startswith("~") else path


@functools.cache
def _installation() -> list[str]:
    """Return where `cotal` and its Python are. The host runs these outside any sandbox."""
    return [installed_command(), sys.executable, f"{sys.base_prefix}/bin", *_imported_from()]


def _imported_from() -> list[str]:
    return list(filter(os.path.isabs, sys.path if sys.flags.safe_path else sys.path[1:]))
