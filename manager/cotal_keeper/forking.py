"""Start a process as `posix_spawn` cannot: as another account, with sockets, or in a cgroup.

If the keeper changed its own ids for a moment, that account could kill it. And `LISTEN_PID` must
hold the process's own pid, which is known only after a fork. A start in a sandbox shares the steps.
"""

import contextlib
import errno
import fcntl
import os
import resource
import signal
import stat
from collections.abc import Sequence

from cotal_keeper import shell_line
from cotal_keeper.protocol import ProcessConfig


def spawn(
    path: str,
    program: ProcessConfig,
    streams: tuple[int, int] | str,
    to_empty: int,
    sockets: list[int],
    max_files: int,
    cgroup: int | None,
) -> int:
    """Start a session leader as `libc.spawn_session` does, and return its pid."""
    failure, report = os.pipe()
    try:
        if (pid := os.fork()) == 0:
            try:
                os.ftruncate(to_empty, 0)
                os.setsid()
                reset_signals()
                passed = [*open_streams(streams, program.ids), *sockets]
                if cgroup is not None:
                    os.write(cgroup, b"0")
                keep_only([*passed, report])
                report = len(passed)
                os.set_inheritable(report, False)
                argv, env = with_sockets(program, len(sockets))
                limit_files(max_files)
                become(program.ids)
                os.chdir(program.cwd)
                os.execve(path, argv, env)
            except BaseException as error:
                os.write(report, b"%d" % (getattr(error, "errno", None) or errno.EINVAL))
            finally:
                os._exit(127)
    except OSError:
        os.close(failure)
        raise
    finally:
        os.close(report)
    with open(failure, "rb") as reported:
        if number := int(reported.read() or 0):
            os.waitpid(pid, 0)
            raise OSError(number, os.strerror(number))
    return pid


def keep_only(descriptors: Sequence[int]) -> None:
    """Give these descriptors the numbers from 0 up, for a program to inherit. Close all others."""
    moved = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, len(descriptors)) for fd in descriptors]
    for target, source in enumerate(moved):
        os.dup2(source, target)
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd >= len(descriptors):
            with contextlib.suppress(OSError):  # One was the listing's own.
                os.close(fd)


def with_sockets(program: ProcessConfig, count: int) -> tuple[list[str], dict[str, str]]:
    """Return the arguments and variables with which this process takes that many sockets."""
    if not count:
        return program.argv, program.env
    told = {"LISTEN_FDS": str(count), "LISTEN_PID": str(os.getpid())}
    return shell_line.with_exec(program.argv), program.env | told


def limit_files(most: int) -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))


def become(ids: list[int] | None) -> None:
    if ids is not None:
        os.setgroups(ids[2:])
        os.setgid(ids[1])
        os.setuid(ids[0])


def reset_signals() -> None:
    for number in signal.valid_signals():
        with contextlib.suppress(OSError, ValueError):
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def open_streams(streams: Sequence[int] | str, ids: list[int] | None, flags: int = 0) -> list[int]:
    """Return standard input, output and error. Of two streams, the second is both outputs."""
    # Programs such as nginx open /dev/stdout by name, which takes the right to open its file.
    for stream in [streams] if isinstance(streams, str) else filter(_is_pipe, streams):
        if ids is not None:
            os.chown(stream, ids[0], -1)
    if isinstance(streams, str):
        return [os.open(streams, os.O_RDWR | flags)] * 3
    return [streams[0], streams[1], streams[-1]]


def _is_pipe(fd: int) -> bool:
    return stat.S_ISFIFO(os.fstat(fd).st_mode)
