"""Name the code that is installed, so that a running process can be compared with it.

The keeper imports this, so it uses only light modules of the standard library.
"""

import contextlib
import functools
import os
import zlib
from collections.abc import Iterator
from importlib.util import find_spec

from cotal import __version__

_PACKAGES = ("cotal", "cotal_keeper", "cotal_terminal", "cotal_manager", "cotal_cli")


def installed() -> str:
    """Return the version and a digest of the sources on disk, such as `0.3.0+1a2b3c4d`."""
    digest = 0
    for name, path in sorted(_sources()):
        # A file may vanish while a release is being installed.
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as source:
            digest = zlib.crc32(os.fsencode(name) + b"\0" + source.read(), digest)
    return f"{__version__}+{digest:08x}"


@functools.cache
def running() -> str:
    """Return this process's own build. The disk may change, so first call this at the start."""
    return installed()


def _sources() -> Iterator[tuple[str, str]]:
    """Yield each source file's name within the installation, and its path."""
    for package in _PACKAGES:
        spec = find_spec(package)
        for root in (spec and spec.submodule_search_locations) or ():
            for folder, subfolders, files in os.walk(root):
                if "__pycache__" in subfolders:
                    subfolders.remove("__pycache__")
                for file in files:
                    if file.endswith(".py"):
                        path = f"{folder}/{file}"
                        yield package + path.removeprefix(root), path
