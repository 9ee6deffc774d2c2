"""Start a process in the ways that `posix_spawn` cannot: as another account, or with sockets.

If the keeper changed its own ids for a moment, that account could kill it. And `LISTEN_PID` must
hold the process's own pid, which is known only after a fork.
"""

import contextlib
import errno
import fcntl
import os
import resource
import signal
import stat

from cotal_keeper import shell_line
from cotal_keeper.protocol import ProcessConfig

_FIRST_SOCKET = 3


def spawn(
    path: str,
    program: ProcessConfig,
    streams: tuple[int, int] | str,
    to_empty: int,
    sockets: list[int],
    max_files: int,
) -> int:
    """Start a session leader as `libc.spawn_session` does, and return its pid."""
    failure, report = os.pipe()
    try:
        if (pid := os.fork()) == 0:
            try:
                os.ftruncate(to_empty, 0)
                _set_up_child(streams, program.ids)
                argv, env = program.argv, program.env
                if sockets:
                    report = _pass_sockets(sockets, report)
                    argv = shell_line.with_exec(argv)
                    env = env | {"LISTEN_FDS": str(len(sockets)), "LISTEN_PID": str(os.getpid())}
                _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
                resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, hard))
                if (ids := program.ids) is not None:
                    os.setgroups(ids[2:])
                    os.setgid(ids[1])
                    os.setuid(ids[0])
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


def _pass_sockets(sockets: list[int], report: int) -> int:
    """Put the sockets at their numbers. Return where `report` has moved to, out of their way."""
    above = _FIRST_SOCKET + len(sockets)
    report, *moved = (fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, above) for fd in (report, *sockets))
    for target, source in enumerate(moved, _FIRST_SOCKET):
        os.dup2(source, target)
    return report


def _is_pipe(fd: int) -> bool:
    return stat.S_ISFIFO(os.fstat(fd).st_mode)


def _set_up_child(streams: tuple[int, int] | str, ids: list[int] | None) -> None:
    os.setsid()
    for number in signal.valid_signals():
        with contextlib.suppress(OSError, ValueError):
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # Programs such as nginx open /dev/stdout by name, which takes the right to open its file.
    for stream in [streams] if isinstance(streams, str) else filter(_is_pipe, streams):
        if ids is not None:
            os.chown(stream, ids[0], -1)
    if isinstance(streams, str):
        terminal = os.open(streams, os.O_RDWR)
        streams = (terminal, terminal)
    for target, source in enumerate((*streams, streams[1])):
        os.dup2(source, target)
