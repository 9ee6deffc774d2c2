"""Follow a path's links, and tell whether an agent could have made one of them."""

import os
from collections.abc import Collection, Iterable
from typing import NamedTuple

from cotal.text import printable
from cotal_keeper.protocol import Refusal, Refused

_MAX_LINKS = 40


class Route(NamedTuple):
    """The way from a path to the file that it names, which need not exist."""

    given: str
    real: str
    links: dict[str, str]
    """Each link that is on the way maps to its text."""

    def link_within(self, writable: Collection[str]) -> str | None:
        return next((link for link in self.links if is_within(link, writable)), None)

    def check(self, writable: Collection[str]) -> None:
        if link := self.link_within(writable):
            raise cannot_open(
                self.given,
                f"the agent can change the link {printable(link)}; name the real path in its place",
            )


def follow(path: str) -> Route:
    real, links, ahead = "/", dict[str, str](), path.split("/")[::-1]
    followed = 0
    while ahead:
        name = ahead.pop()
        if name in ("", ".", ".."):
            real = os.path.dirname(real) if name == ".." else real
            continue
        step = f"{real.rstrip('/')}/{name}"
        try:
            text = os.readlink(step)
        except OSError:
            real = step
            continue
        links[step], followed = text, followed + 1
        if followed > _MAX_LINKS:
            return Route(path, step, links)
        real = "/" if text.startswith("/") else real
        ahead += text.split("/")[::-1]
    return Route(path, real, links)


def is_within(path: str, folders: Iterable[str]) -> bool:
    """True if the path is one of the folders, or lies under one."""
    return f"{path}/".startswith(tuple([f"{folder.rstrip('/')}/" for folder in folders]))


def parents(path: str) -> list[str]:
    """Return the folders above a real path, nearest first."""
    above = []
    while path != "/":
        path = os.path.dirname(path)
        above.append(path)
    return above


def cannot_open(path: str, why: str) -> Refused:
    return Refused(Refusal.CANNOT_START, f"cannot open {printable(path)} to the sandbox: {why}")
