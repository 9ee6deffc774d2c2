"""Start a program in a running sandbox, with no more rights than bubblewrap would have given it.

Only the children of a process move to a pid namespace that it has joined. So an intermediate joins,
forks the program's process and exits. The caller, which must be a subreaper, is then its parent.

From its fork to its exec, the process is a copy of the caller that others in the sandbox can see
and stop. So it cannot be inspected, it holds none of the caller's files, and nobody waits for it.
"""

import errno
import fcntl
import os
import signal
import termios
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from cotal.text import quoted
from cotal_keeper import forking, libc, procfs
from cotal_keeper.program_files import explain, find_program, has_interpreter
from cotal_keeper.protocol import ProcessConfig, Refusal, Refused
from cotal_keeper.sandbox.holder import Sandbox

_NS_GET_USERNS = 0xB701
_MAX_CGROUP_NAMESPACES = "/proc/sys/user/max_cgroup_namespaces"
"""This is the setting of the writer's user namespace, and of those that are made inside it."""


class NotRunnable(Refused):
    """The sandbox and the directory are there, but the program is not."""


@dataclass(frozen=True)
class Start:
    """What a program's process starts with, besides its `ProcessConfig`."""

    streams: Sequence[int] | str
    """These are its standard input, output and error, or the path of its terminal."""
    mark: int
    sockets: Sequence[int] = ()
    max_files: int | None = None
    to_empty: int | None = None
    """This file is emptied once the program is sure to run."""
    cgroup: int | None = None
    """The process's pid is written here before it may run. The intermediate stays outside."""
    is_trial: bool = False
    """If true, all is checked, and then the process exits 0."""


def spawn(sandbox: Sandbox, program: ProcessConfig, start: Start) -> int:
    """Start a session leader and return its pid, or raise `Refused`."""
    answers, report = os.pipe()
    with open(answers, "rb") as answered:
        try:
            if (intermediate := os.fork()) == 0:
                _enter_and_fork(sandbox, program, start, report)
        finally:
            os.close(report)
        os.waitpid(intermediate, 0)
        os.set_blocking(answers, False)
        kind, _, text = os.fsdecode(answered.read() or b"").partition(" ")
    if kind == "pid":
        return int(text)
    refusal = NotRunnable if kind == NotRunnable.__name__ else Refused
    raise refusal(Refusal.CANNOT_START, text or "it was killed as it entered its sandbox")


def _enter_and_fork(
    sandbox: Sandbox, program: ProcessConfig, start: Start, report: int
) -> NoReturn:
    try:
        forking.reset_signals()
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
        streams = forking.open_streams(start.streams, program.ids, os.O_NOCTTY)
        passed = [*streams, *start.sockets]
        own = [fd for fd in (report, start.to_empty, start.cgroup) if fd is not None]
        forking.keep_only([*passed, *own])
        report, to_empty, cgroup = len(passed), len(passed) + 1, len(passed) + len(own) - 1
        forking.become(program.ids)
        _enter(sandbox, has_cgroup=start.cgroup is not None)
        launcher = _check(program)
        may_run, permit = os.pipe()
        if (pid := os.fork()) == 0:
            os.closerange(report, may_run)
            os.close(permit)
            _run(launcher, program, start, may_run)
        if start.cgroup is not None:
            os.write(cgroup, b"%d" % pid)
        # If the keeper has died, the report fails and the program never runs. If it dies later, the
        # next keeper finds the process by its mark.
        procfs.set_mark(pid, start.mark)
        try:
            os.write(report, b"pid %d" % pid)
        except OSError:
            procfs.set_mark(pid, 0)
            raise
        if start.to_empty is not None:
            os.ftruncate(to_empty, 0)
        os.write(permit, b"\n")
    except Refused as refusal:
        os.write(report, os.fsencode(f"{type(refusal).__name__} {refusal}"))
    except BaseException as error:
        os.write(report, os.fsencode(f"error cannot enter its sandbox: {error}"))
    finally:
        os._exit(0)


def _enter(sandbox: Sandbox, *, has_cgroup: bool) -> None:
    try:
        folder = os.open(f"/proc/{sandbox.pid}/ns", os.O_PATH)
        user, mounts, *others = opened = [
            os.open(name, os.O_RDONLY, dir_fd=folder) for name in ("user", "mnt", "pid", "ipc")
        ]
        holder = procfs.look_up(sandbox.pid)
    except (FileNotFoundError, ProcessLookupError):
        holder = None
    if not holder or (holder.birth, os.fstat(mounts).st_ino) != (sandbox.birth, sandbox.mounts):
        raise Refused(Refusal.CANNOT_START, "its sandbox has ended")
    # Without root, bubblewrap ends in a second user namespace, inside the one that owns the rest.
    owner = fcntl.ioctl(mounts, _NS_GET_USERNS)
    libc.join_namespace(owner)
    if has_cgroup:
        # In a cgroup namespace it could mount its cgroup anew, and change the files that we read.
        with open(_MAX_CGROUP_NAMESPACES, "wb", buffering=0) as limit:
            limit.write(b"0")
    for namespace in (mounts, *others):
        libc.join_namespace(namespace)
    if not os.path.sameopenfile(owner, user):
        libc.join_namespace(user)
    for fd in (folder, owner, *opened):
        os.close(fd)
    libc.give_up_privileges()
    libc.shut_out_abstract_sockets()


def _check(program: ProcessConfig) -> str:
    """Go to the program's directory, and return the file that will run it."""
    try:
        os.chdir(program.cwd)
    except OSError as error:
        what = f"cannot enter the directory {quoted(program.cwd)} in the sandbox: {error.strerror}"
        raise Refused(Refusal.CANNOT_START, what) from None
    try:
        path = find_program(program)
        if not has_interpreter(path):
            raise Refused(Refusal.CANNOT_START, explain(path, OSError(errno.ENOENT, "")))
    except Refused as refusal:
        what = f"{refusal} in the sandbox; if it is hidden from there, name it under `readable`"
        raise NotRunnable(Refusal.CANNOT_START, what) from None
    # Run from here, a script that begins `#!/proc/self/exe` would get a handle on our Python, by
    # which it could be overwritten. `nice -n 0` changes nothing, and takes any name for a program.
    return "/bin/nice" if os.access("/bin/nice", os.X_OK) else "/usr/bin/nice"


def _run(launcher: str, program: ProcessConfig, start: Start, may_run: int) -> NoReturn:
    try:
        if os.read(may_run, 1):
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            os.setsid()
            if program.tty:
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            if start.is_trial:
                os._exit(0)
            argv, env = forking.with_sockets(program, len(start.sockets))
            if start.max_files is not None:
                forking.limit_files(start.max_files)
            os.execve(launcher, ["nice", "-n", "0", "--", *argv], env)
    except (OSError, ValueError) as error:
        os.write(2, os.fsencode(f"{explain(program.argv[0], error)}\n"))
    finally:
        os._exit(127)
