"""How `cotal up` starts a manager: early, so that the two programs load side by side.

As its very first step, `cotal up` guesses the manager's command line and starts it. That manager
only loads its code, and then waits for a byte on its standard input. It gets one if `cotal up`
comes to want a manager with exactly that command line. Otherwise it is killed, or finds the pipe
closed, and has changed nothing.

This is loaded before anything else, so it uses only light modules of the standard library.
"""

import atexit
import contextlib
import os
import subprocess
import sys
from collections.abc import Sequence

from cotal import files
from cotal.errors import CotalError
from cotal.home import Home

MANAGER_MODULE = ("-P", "-X", "no_debug_ranges", "-m", "cotal_manager")
"""Python's arguments for a manager. The columns for tracebacks would take 1.5 MiB of its memory."""

_WAIT_VARIABLE = "COTAL_MANAGER_WAITS"
_OPTIONS_OF_UP = {"-f", "--file", "--prune", "--home", "--json", "--timeout"}

_waiting: list[subprocess.Popen[bytes]] = []


def prepare(options: list[str]) -> None:
    """Start the manager that `cotal up` with these options is likely to want, and let it wait."""
    if any(word.startswith("--") and word not in _OPTIONS_OF_UP for word in options):
        return
    # A wrong guess costs only time, and `cotal up` itself reports whatever is wrong here.
    with contextlib.suppress(CotalError, OSError, IndexError):
        home = Home.locate(options[options.index("--home") + 1] if "--home" in options else None)
        if files.lock_holder(home.lock("manager")) is None:
            _waiting.append(_spawn(_argv(home, ())))
            atexit.register(dismiss)


def start_manager(home: Home, options: Sequence[str]) -> subprocess.Popen[bytes]:
    """Return a manager that is starting. It writes one line to its output pipe, or exits."""
    argv = _argv(home, options)
    manager = _waiting.pop() if _waiting and _waiting[0].args == argv else _spawn(argv)
    dismiss()
    if manager.stdin is not None:
        with contextlib.suppress(BrokenPipeError), manager.stdin:
            manager.stdin.write(b"\n")
        manager.stdin = None
    return manager


def dismiss() -> None:
    """End the manager that waits, if there is one."""
    while _waiting:
        with _waiting.pop() as manager:
            manager.kill()


def await_go_ahead() -> None:
    """In a manager that `cotal up` has started, wait until it is wanted, or else exit."""
    if os.environ.pop(_WAIT_VARIABLE, None) is None:
        return
    if not os.read(0, 1):
        sys.exit()
    with open(os.devnull, "rb") as null:
        os.dup2(null.fileno(), 0)


def _argv(home: Home, options: Sequence[str]) -> list[str]:
    program = [sys.executable, *MANAGER_MODULE]
    return [*program, "run", "--json", "--detached", "--home", str(home.root), *options]


def _spawn(argv: list[str]) -> subprocess.Popen[bytes]:
    pipe, variables = subprocess.PIPE, os.environ | {_WAIT_VARIABLE: "1"}
    return subprocess.Popen(
        argv, stdin=pipe, stdout=pipe, stderr=pipe, env=variables, start_new_session=True
    )
