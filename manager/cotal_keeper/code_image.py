"""Pack the keeper's own code into memory, for the standby to start the next keeper from.

So a keeper that is killed comes back as the same code, even if the installation on disk has since
been changed, broken or deleted. An upgrade replaces it, after it has tried the new code. So does
installed code that starts where the held code keeps crashing.

An image is a header, which `standby.about` reads, followed by a zip file of compiled modules.
"""

import marshal
import os
import sys
import traceback
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER, find_spec

from cotal import build
from cotal.home import Home
from cotal_keeper import libc

IN_USE = __file__.startswith("/proc/self/fd/")
"""True if this process runs from an image, and not from the installation."""

_NO_SOURCE = bytes(12)
"""This is the part of a compiled module's header that would describe its source file."""


def make(home: Home) -> int:
    """Return an image in memory. A child writes it, and takes `zipfile` and its garbage along."""
    image = libc.memory_file("code")
    if (child := os.fork()) == 0:
        try:
            write(image, home)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    if os.waitpid(child, 0)[1]:
        raise OSError("cannot pack the keeper's code")
    return image


def write(fd: int, home: Home) -> None:
    """Write an image of the product's modules that this process has imported from disk."""
    import zipfile

    header = {
        "build": build.installed(),
        "home": str(home.root),
        "python": sys.executable,
        "real python": os.path.realpath(sys.executable),
        "path": os.environ.get("PYTHONPATH", ""),
    }
    names = [name for name in sys.modules if name.split(".")[0] in ("cotal", "cotal_keeper")]
    with open(fd, "wb", closefd=False) as file:
        marshal.dump(header, file, 4)
        with zipfile.ZipFile(file, "w") as archive:
            for name in {*names, "cotal_keeper.__main__"}:
                spec = find_spec(name)
                loader = SourceFileLoader(name, str(spec and spec.origin))
                path = name.replace(".", "/") + "/__init__" * loader.is_package(name)
                code = marshal.dumps(loader.get_code(name))
                archive.writestr(f"{path}.pyc", MAGIC_NUMBER + _NO_SOURCE + code)
