"""Find the file that a command names, and say why it cannot be run."""

import contextlib
import errno
import os
import re

from cotal.text import quoted
from cotal_keeper.protocol import ProcessConfig, Refusal, Refused


def find_program(program: ProcessConfig) -> str:
    """Return the file to run, by the program's own `cwd` and `PATH`, or raise `Refused`."""
    name, cwd, search_path = program.argv[0], program.cwd, program.env.get("PATH", os.defpath)
    if not os.path.isdir(cwd):
        raise Refused(Refusal.CANNOT_START, f"no such directory: {quoted(cwd)}")
    folders = [""] if "/" in name else search_path.split(":")
    present = [p for folder in folders if os.path.exists(p := os.path.join(cwd, folder, name))]
    for path in present:
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    if present:
        raise Refused(Refusal.CANNOT_START, f"not an executable file: {quoted(present[0])}")
    hint = " (to run a shell line, write: sh -c '...')" if " " in name else ""
    raise Refused(Refusal.CANNOT_START, f"no such program: {quoted(name)}{hint}")


def has_interpreter(path: str) -> bool:
    """False if the file is a script whose `#!` line names no file that exists."""
    # The keeper waits for this, and the agent may have a lease on the file, or swap a pipe in.
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
    with contextlib.suppress(OSError), open(os.open(path, flags), "rb") as file:
        if named := re.match(rb"#![ \t]*([^ \t\n\0]+)", file.read(256) or b""):
            return os.path.exists(named[1])
    return True


def explain(path: str, error: OSError | ValueError) -> str:
    match error:
        case OSError(errno=errno.ENOEXEC):
            why = "it is neither a binary for this machine nor a script that starts with #!"
        case OSError(errno=errno.ENOENT):
            why = "its interpreter is missing (check its #! line, and for Windows line ends)"
        case OSError():
            why = str(error.strerror)
        case _:
            why = f"{error} (the hard limit on file locks, `ulimit -Hx`, must be unlimited)"
    return f"cannot run {quoted(path)}: {why}"
