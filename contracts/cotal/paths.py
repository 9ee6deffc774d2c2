"""Make paths absolute without following symbolic links, so that each launch follows them anew."""

import contextlib
import os
from pathlib import Path


def working_directory() -> Path:
    """Return the directory as the shell names it, unless that name has come to mean another."""
    named = os.environ.get("PWD", "")
    with contextlib.suppress(OSError):
        if os.path.isabs(named) and os.path.normpath(named) == named and Path(named).samefile("."):
            return Path(named)
    return Path.cwd()


def moved_link() -> str | None:
    """Return the shell's name for the working directory, if its link has moved to a sibling."""
    named = os.environ.get("PWD", "")
    if not os.path.isabs(named):
        return None
    there, here = Path(os.path.realpath(named)).parts, Path.cwd().parts
    if Path(named).parts == there or len(there) != len(here):
        return None
    return named if sum(a != b for a, b in zip(there, here, strict=True)) == 1 else None


def absolute(path: str | os.PathLike[str], folder: Path | None = None) -> Path:
    """Return `path` as seen from `folder`, which is by default the working directory.

    `..` after a link stays in the path, since it means the parent of wherever the link leads.
    """
    joined = Path(path) if os.path.isabs(path) else (folder or working_directory()) / path
    found = Path("/")
    for part in joined.parts[1:]:
        goes_up = part == ".." and found.name != ".." and not os.path.islink(found)
        found = found.parent if goes_up else found / part
    return found


def in_real_folder(path: str | os.PathLike[str]) -> str:
    """Return the path with every link followed, except one that is the file itself."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)
