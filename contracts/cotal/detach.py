"""Starting a process that outlives its starter, and saying why it did not."""

import os
import subprocess
from pathlib import Path

from cotal.files import open_private
from cotal.text import printable

_MAX_LOG_BYTES = 1024 * 1024


def start_detached(argv: list[str], cwd: Path, log: Path) -> subprocess.Popen[bytes]:
    """In its own session, holding none of the starter's streams. An overgrown log starts anew."""
    overgrown = log.exists() and log.stat().st_size > _MAX_LOG_BYTES
    output = open_private(log, os.O_WRONLY | os.O_APPEND | (os.O_TRUNC if overgrown else 0))
    try:
        return subprocess.Popen(
            argv,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    finally:
        os.close(output)


def last_words(log: Path) -> str:
    try:
        lines = log.read_text(errors="replace").strip().splitlines()
    except OSError:
        lines = []
    return printable(lines[-1][:300]) if lines else "it wrote nothing"
