"""Find what belongs to a program, which may be installed in a hidden place such as a home."""

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from cotal_keeper.sandbox.paths import Route, follow

_PROGRAM_FOLDERS = ("bin", "sbin")
_BESIDE_THEM = ("lib", "lib64", "libexec", "include", "pyvenv.cfg")
_DATA = ("share", "ssl")
"""In a home directory or in ~/.local, these hold the user's own files and keys."""
_SYSTEMS = ("/", "/usr")
"""The programs there are many, and lead to no hidden place."""
_MAX_PATHS = 5000


def parts_of(
    programs: Iterable[str], is_wanted: Callable[[Route], bool], hidden: Collection[str]
) -> list[Route]:
    """Return these programs and folders of programs, with their libraries and their links' ends."""
    paths, found = list(programs), dict[str, Route]()
    for path in paths:  # The list grows as it is walked.
        if path in found or len(found) >= _MAX_PATHS:
            continue
        route = follow(path)
        if os.path.exists(route.real) and is_wanted(route):
            found[path] = route
            paths += _relatives(route.real, hidden)
    return list(found.values())


def _relatives(path: str, hidden: Collection[str]) -> list[str]:
    folder, name = os.path.split(path)
    outermost, is_in_packages, _ = path.partition("/node_modules/")
    if is_in_packages:
        return [f"{outermost}/node_modules"]
    if not os.path.isdir(path):
        return [folder] if os.path.basename(folder) in _PROGRAM_FOLDERS else []
    if name not in _PROGRAM_FOLDERS or folder in _SYSTEMS:
        return []
    is_users = folder in hidden or folder.endswith("/.local")
    beside = _BESIDE_THEM if is_users else _BESIDE_THEM + _DATA
    relatives = [os.path.join(folder, each) for each in beside]
    with suppress(OSError), os.scandir(path) as entries:
        relatives += [each.path for each in entries if each.is_symlink() and _is_program(each.path)]
    return relatives


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)
