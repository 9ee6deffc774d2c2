"""Have bubblewrap build a sandbox, around a process that does nothing but keep it in being."""

import json
import os
import select
import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple, NoReturn

from cotal.text import format_duration, printable
from cotal_keeper import forking, libc, procfs
from cotal_keeper.protocol import ProcessConfig, Refusal, Refused, SandboxConfig
from cotal_keeper.sandbox import layout

_BUILT_WITHIN_S = 10
_ISOLATION = (
    "--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL", "--as-pid-1",
    "--chdir", "/",
)  # fmt: skip
_WAITER = ("env", "--ignore-signal=CHLD", "cat")
"""As the first process, it cannot be killed from inside. It leaves orphans to the kernel to reap,
echoes one line to show that the sandbox is built, and then waits for another that never comes.
"""
_OPTIONS_FD, _INFO_FD = 3, 4
_NEEDS_NAMESPACES = (
    "; a sandbox needs unprivileged user namespaces, which this host or container may forbid "
    "(see docs/sandbox.md)"
)


class Sandbox(NamedTuple):
    """A running sandbox. No other has the same three numbers, even if a pid is reused."""

    pid: int
    birth: int
    mounts: int
    """This is the inode of its mount namespace."""


def start(
    program: ProcessConfig,
    mark: int,
    terminal: str | None,
    *,
    lasts: bool,
    more_mounts: Sequence[str] = (),
) -> Sandbox:
    """Build a sandbox for the tree with this mark. Unless it `lasts`, it ends with this process."""
    if (config := program.sandbox) is None:
        raise ValueError("the program has no sandbox")
    with ExitStack() as ours:
        (output, their_output), (info, their_info) = os.pipe(), os.pipe()
        for fd in (output, info):
            ours.callback(os.close, fd)
        try:
            if (pid := os.fork()) == 0:
                flags = [*_ISOLATION, *["--die-with-parent"] * (not lasts)]
                ends = their_output, their_info
                _become_bubblewrap(config, program, mark, terminal, flags, more_mounts, *ends)
        finally:
            os.close(their_output)
            os.close(their_info)
        said = _first_words(output)
        if said == "\n":
            facts = json.loads(os.read(info, 4096))
            if holder := procfs.look_up(facts["child-pid"]):
                return Sandbox(holder.pid, holder.birth, facts["mnt-namespace"])
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
        os.killpg(pid, signal.SIGKILL)
    raise Refused(Refusal.CANNOT_START, _explain(said))


def is_running(sandbox: Sandbox) -> bool:
    try:
        return os.stat(f"/proc/{sandbox.pid}/ns/mnt").st_ino == sandbox.mounts
    except OSError:
        return False


def end(sandbox: Sandbox) -> None:
    """Kill the holder, and with it every process in the sandbox."""
    procfs.send(procfs.ProcessInfo(sandbox.pid, 0, sandbox.birth, zombie=False), signal.SIGKILL)


def _become_bubblewrap(
    config: SandboxConfig,
    program: ProcessConfig,
    mark: int,
    terminal: str | None,
    flags: list[str],
    more_mounts: Sequence[str],
    output: int,
    info: int,
) -> NoReturn:
    try:
        os.setsid()
        forking.reset_signals()
        procfs.set_mark(0, procfs.holder_mark(mark))
        never_closed, write_end = os.pipe()
        os.write(write_end, b"\n")
        both_ends = os.open(f"/proc/self/fd/{never_closed}", os.O_RDWR)
        options = libc.memory_file("sandbox")
        forking.keep_only([both_ends, output, output, options, info])
        output = 1
        forking.become(program.ids)
        words = [*flags, *layout.mounts(config, program.cwd, terminal), *more_mounts]
        os.pwrite(_OPTIONS_FD, b"".join(os.fsencode(word) + b"\0" for word in words), 0)
        argv = ["bwrap", "--args", str(_OPTIONS_FD), "--info-fd", str(_INFO_FD), *_WAITER]
        # Bubblewrap is not yet confined, so it must get none of the agent's variables.
        os.execve(config.bwrap, argv, {"PATH": os.defpath})
    except Refused as refusal:
        os.write(output, os.fsencode(str(refusal)))
    except BaseException as error:
        os.write(output, os.fsencode(f"cannot run bubblewrap: {error}"))
    finally:
        os._exit(127)


def _first_words(output: int) -> str | None:
    """Return the waiter's line, or else all that was said before the end. Return None if late."""
    said, deadline = b"", time.monotonic() + _BUILT_WITHIN_S
    poll = select.poll()
    poll.register(output, select.POLLIN)
    while said != b"\n":
        if not poll.poll(max(0, deadline - time.monotonic()) * 1000):
            return None
        if not (more := os.read(output, 4096)):
            break
        said += more
    return said.decode(errors="replace")


def _explain(said: str | None) -> str:
    if said is None:
        return f"its sandbox was not built within {format_duration(_BUILT_WITHIN_S)}"
    said = printable(" ".join(said.split())) or "bubblewrap has ended without a word"
    if not said.startswith("bwrap:"):
        return said
    is_forbidden = any(word in said for word in ("namespace", "uid map", "mount proc", "slave"))
    return f"cannot make a sandbox: {said.rstrip('.')}{_NEEDS_NAMESPACES * is_forbidden}"
