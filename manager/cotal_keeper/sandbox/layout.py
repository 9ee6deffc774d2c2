"""Turn a sandbox's lists of paths into bubblewrap's mounts.

All files are there, read-only, unless a rule says otherwise. A rule holds for a real path and all
that is under it. The deepest rule counts, and of those for one path, the last in `Access`.
"""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from enum import IntEnum

from cotal.addresses import is_path
from cotal.home import Home
from cotal.text import printable
from cotal_keeper.protocol import Refusal, Refused, SandboxConfig
from cotal_keeper.sandbox import installations
from cotal_keeper.sandbox.paths import Route, cannot_open, follow, is_within, parents

TERMINAL = "/dev/console"
"""The sandbox has terminals of its own, so the program's is under this name."""

_TMP = "/tmp"
_MADE_ANEW = ("/", _TMP, "/dev", "/dev/pts", "/dev/shm")


class Access(IntEnum):
    PROGRAM = 1
    """It can be read, and written too if it is in a writable folder."""
    FIXED = 2
    HIDDEN = 3
    READ = 4
    WRITE = 5


def mounts(config: SandboxConfig, cwd: str, terminal: str | None) -> list[str]:
    """Return the options, or raise `Refused`. Call this as the account that is to run there."""
    layout = _Layout(config, cwd)
    options = ["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/dev/shm"]
    # Root needs no capability to set `core_pattern`, which names a program for the kernel to run.
    options += ["--ro-bind", "/proc/sys", "/proc/sys"] if os.geteuid() == 0 else []
    options += ["--bind", config.tmp, _TMP] if config.tmp else ["--tmpfs", _TMP]
    options += ["--dev-bind", terminal, TERMINAL] if terminal else []
    return [*options, *layout.options(), "--remount-ro", "/dev"]


def writable_folders(config: SandboxConfig, cwd: str) -> list[str]:
    """Return the real paths under which the sandboxed program can make files and links."""
    return [route.real for route in _writable(config, cwd)]


def check_sockets(config: SandboxConfig, cwd: str, addresses: Iterable[str]) -> None:
    """Raise `Refused` if the agent can choose where the keeper makes a socket's file."""
    for path in filter(is_path, addresses):
        follow(os.path.dirname(path)).check(writable_folders(config, cwd))


def _writable(config: SandboxConfig, cwd: str) -> list[Route]:
    directory = follow(config.directory or cwd)
    # Services are often run from /, which asks for no right to write there.
    is_own = directory.real != "/" and os.path.isdir(directory.real)
    return [*[directory] * is_own, *map(follow, config.writable)]


class _Layout:
    def __init__(self, config: SandboxConfig, cwd: str) -> None:
        self._config = config
        self._rules: dict[str, Access] = {}
        self._links: dict[str, str] = {}
        writable = _writable(config, cwd)
        self._writable = [route.real for route in writable]
        self._fleet_home = follow(config.fleet_home).real
        self._sealed = [follow(path).real for path in config.sealed]
        self._lanes = follow(str(Home.locate(self._fleet_home).lanes)).real
        for path in (self._fleet_home, self._lanes, *self._sealed, *config.hidden):
            self._hide(follow(path).real)
        for route in writable:
            self._grant(route, Access.WRITE)
        granted = [follow(path).real for path in config.writable]
        for route in map(follow, config.readable):
            self._grant(route, Access.READ)
            if route.real not in granted:
                self._rules[route.real] = Access.READ  # It may be the agent's directory.
        for route in map(follow, config.own):
            if os.path.exists(route.real):
                self._add(route, Access.READ)
        if config.tool_home and os.path.isdir(config.tool_home):
            self._add(follow(config.tool_home), Access.WRITE)
        hidden = [path for path, access in self._rules.items() if access is Access.HIDDEN]
        for route in installations.parts_of(config.programs, self._is_not_the_agents, hidden):
            self._add(route, Access.PROGRAM)
        for route in installations.parts_of(config.fixed, self._may_show, hidden):
            self._add(route, Access.FIXED)
        for route in map(follow, config.searched or ()):
            self._protect(route)
        # Bubblewrap makes mount points by name, so none may lie deeper in the agent's own /tmp.
        for path in [*self._rules, *self._links]:
            if top := next((p for p in parents(path) if os.path.dirname(p) == _TMP), None):
                self._rules.setdefault(top, Access.HIDDEN)

    def _hide(self, path: str) -> None:
        if path not in _MADE_ANEW and os.path.exists(path):
            self._rules[path] = Access.HIDDEN

    def _grant(self, route: Route, access: Access) -> None:
        route.check(self._writable)
        if not os.path.exists(route.real):
            raise cannot_open(route.given, "it does not exist, or its account cannot reach it")
        if is_within(route.real, ["/proc", "/sys"]):
            raise cannot_open(route.given, "the kernel's files cannot be granted")
        if route.real in _MADE_ANEW:
            raise cannot_open(route.given, "the sandbox has its own; name a folder inside it")
        if self._is_the_fleets(route.real):
            raise cannot_open(route.given, "it is a part of the fleet's home")
        self._add(route, access)

    def _protect(self, route: Route) -> None:
        if self._can_write(route.real) and os.path.exists(route.real):
            self._add(route, Access.FIXED)
        if any(map(self._can_write, (route.real, *route.links))):
            raise Refused(
                Refusal.CANNOT_START,
                f"the host runs what is in {printable(route.given)}, and the sandbox could change "
                "that; take it off the manager's PATH or PYTHONPATH, or give the agent another "
                "directory",
            )

    def _can_write(self, path: str) -> bool:
        return _access_at([path, *parents(path)], self._rules) is Access.WRITE

    def _is_the_fleets(self, path: str) -> bool:
        return path in (self._fleet_home, self._lanes) or is_within(path, self._sealed)

    def _add(self, route: Route, access: Access) -> None:
        self._rules[route.real] = max(access, self._rules.get(route.real, access))
        self._links |= route.links

    def _may_show(self, route: Route) -> bool:
        is_ordinary = route.real not in _MADE_ANEW and not self._is_the_fleets(route.real)
        return is_ordinary and route.link_within(self._writable) is None

    def _is_not_the_agents(self, route: Route) -> bool:
        return self._may_show(route) and not is_within(route.real, self._writable)

    def _needed(self) -> dict[str, Access]:
        """Return the rules that change anything, each of which is a mount."""
        needed: dict[str, Access] = {}
        for path, access in sorted(self._rules.items()):
            around = _access_at(parents(path), needed)
            if access is Access.PROGRAM and around is not Access.HIDDEN:
                continue
            access = Access.READ if access < Access.HIDDEN else access
            if access is around and os.path.dirname(path) != _TMP:
                continue
            if around is Access.WRITE:
                # A mount point cannot be renamed. Otherwise the next sandbox would miss the path.
                for folder in parents(path):
                    if folder in needed:
                        break
                    needed[folder] = Access.WRITE
            needed[path] = access
        return dict(sorted(needed.items()))

    def options(self) -> Iterator[str]:
        needed, emptied = self._needed(), []
        for path, access in needed.items():
            self._clear_place(path, stat.S_IFDIR if os.path.isdir(path) else stat.S_IFREG)
            if access is not Access.HIDDEN:
                kind = "--bind" if access is Access.WRITE else "--ro-bind"
                is_device = access is Access.WRITE and is_within(path, ["/dev"])
                yield from ("--dev-bind" if is_device else kind, path, path)
            elif os.path.isdir(path):
                emptied.append(path)
                yield from ("--tmpfs", path)
            else:
                yield from ("--ro-bind", os.devnull, path)  # No device can be opened there.
        for link, text in self._links.items():
            if _access_at(parents(link), needed) is Access.HIDDEN:
                self._clear_place(link, None)
                yield from ("--symlink", text, link)
        for path in emptied:
            yield from ("--remount-ro", path)

    def _clear_place(self, path: str, kind: int | None) -> None:
        """Remove a file or link in the agent's own /tmp that is where something else must go."""
        folder, name = os.path.split(path)
        if folder == _TMP and self._config.tmp:
            place = os.path.join(self._config.tmp, name)
            with contextlib.suppress(OSError):
                if stat.S_IFMT(os.lstat(place).st_mode) != kind:
                    os.unlink(place)


def _access_at(nearest_first: list[str], rules: dict[str, Access]) -> Access:
    for path in nearest_first:
        if path in rules:
            return rules[path]
        if path in (_TMP, "/dev"):
            return Access.HIDDEN
    return Access.READ
