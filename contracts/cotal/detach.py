"""Start a process that outlives its parent, and read its log if it fails."""

import contextlib
import os
import subprocess
from pathlib import Path

from cotal.files import open_private, replace
from cotal.text import printable

_MAX_LOG_BYTES = 1024 * 1024
_NEW_START = b"--- starting ---\n"


def start_detached(
    argv: list[str], cwd: Path, log: Path, env: dict[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """Start a process in its own session, with its output appended to `log`."""
    output = open_private(log, os.O_WRONLY | os.O_APPEND)
    try:
        with contextlib.suppress(OSError):
            os.write(output, _NEW_START)
        return subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    finally:
        os.close(output)


def trim(log: Path) -> None:
    """Copy an overgrown log's end to `.1` and empty the log. An appending writer can carry on."""
    with contextlib.suppress(OSError):
        if log.stat().st_size > _MAX_LOG_BYTES:
            replace(
                log.with_name(f"{log.name}.1"), log.read_bytes()[-_MAX_LOG_BYTES:], durable=False
            )
            os.truncate(log, 0)


def last_words(log: Path) -> str:
    try:
        lines = (
            log.read_bytes().rpartition(_NEW_START)[2].decode(errors="replace").strip().splitlines()
        )
    except OSError:
        lines = []
    # The traceback of an exception group is drawn in a frame.
    lines = [text for line in lines if (text := line.lstrip(" |+-"))]
    return printable(lines[-1][:300]) if lines else "it wrote nothing"
