"""Fill a tool's own home from its user's folders, and say what the sandbox must show for that."""

import contextlib
import glob
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from cotal import files
from cotal_keeper.sandbox.paths import follow, is_within
from cotal_manager.connectors.tool_homes.files import AccountFiles
from cotal_manager.connectors.tool_homes.logins import Login
from cotal_manager.connectors.tool_homes.plan import Mirror, ToolFiles

_LINKS_BELOW = ("*", "*/*")
"""Managers of dotfiles put their links this deep in a folder of settings."""


class ToolHome:
    def __init__(
        self, path: Path, tool: ToolFiles, ids: Sequence[int] | None, writable: Sequence[str]
    ) -> None:
        """The agent can make links in `writable`. The folder above `path` is the manager's."""
        self.path = path
        self.tool = tool
        self._ids = list(ids) if ids else None
        self._account = AccountFiles(ids)
        self._writable = writable

    def shown(self, secrets: Sequence[str]) -> list[str]:
        """Return the user's files that the tool reads in their own place, and the links in them.

        Skills and plugins come from strangers, so their links may not lead to any of the `secrets`.
        """
        paths = [*self.tool.readable]
        for mirror in self.tool.mirrors:
            paths += [mirror.users / name for name in _matches(mirror, mirror.settings)]
        below = (path / name for path in paths for name in _glob(path, _LINKS_BELOW))
        links = filter(os.path.islink, below)
        paths += [link for link in links if not is_within(os.path.realpath(link), secrets)]
        return list(map(str, paths))

    def fill(self, session: str | None) -> None:
        """Raise `OSError`, or `Refused` if the agent could have redirected one of the paths."""
        self.path.mkdir(mode=0o700, exist_ok=True)
        if self._ids:
            os.chown(self.path, self._ids[0], self._ids[1])
        listing = self.path.with_name("settings.json")
        before = json.loads(listing.read_bytes()) if listing.exists() else []
        placed = []
        for mirror in self.tool.mirrors:
            self._real(mirror.users)
            self._account.clear_way(self.path, mirror.own)
            for name in _matches(mirror, mirror.settings):
                self._place_setting(mirror, name)
                placed.append(str(mirror.own / name))
            if session:
                self._bring_session(mirror, session)
        for path, data in self.tool.first_run.items():
            if not os.path.lexists(path):
                with contextlib.suppress(OSError):
                    self._account.write(self._real(path), data)
        for path in set(before) - set(placed):  # The user has deleted these.
            self._account.remove(Path(path))
        files.replace(listing, json.dumps(placed).encode(), durable=True)

    def login(self) -> Login | None:
        for mirror in self.tool.mirrors:
            if mirror.login is not None:
                users, copy = self._real(mirror.users / mirror.login), mirror.own / mirror.login
                record = self.path.with_name("agreed.json")
                return Login(str(users), str(copy), str(record), self._ids)
        return None

    def _real(self, path: Path) -> Path:
        route = follow(str(path))
        route.check(self._writable)
        return Path(route.real)

    def _place_setting(self, mirror: Mirror, name: str) -> None:
        users, own = mirror.users / name, mirror.own / name
        real = self._real(users)
        self._account.clear_way(self.path, own.parent)
        try:
            data, mode = self._account.read(real)
        except OSError:
            # It is a folder, or not the account's. The kernel will say if the tool may read it.
            self._account.link(own, users)
        else:
            self._account.write(own, mirror.edit(name, data), 0o600 | mode & 0o100)

    def _bring_session(self, mirror: Mirror, session: str) -> None:
        wanted = [each.format(id=session, short=session[:8]) for each in mirror.sessions]
        for name in _matches(mirror, wanted):
            own = mirror.own / name
            if not os.path.lexists(own):
                with contextlib.suppress(OSError):
                    data, _ = self._account.read(self._real(mirror.users / name), limit=1 << 30)
                    self._account.clear_way(self.path, own.parent)
                    self._account.write(own, data)


def _matches(mirror: Mirror, patterns: Sequence[str]) -> list[str]:
    names = sorted(set(_glob(mirror.users, patterns)))
    return [name for name in names if os.path.exists(mirror.users / name)]


def _glob(folder: Path, patterns: Sequence[str]) -> Iterator[str]:
    for pattern in patterns:
        yield from glob.iglob(pattern, root_dir=folder)
