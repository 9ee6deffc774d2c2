"""Start a process as another account, which `posix_spawn` cannot do.

The keeper forks, because if it changed its own ids for a moment, that account could kill it.
"""

import contextlib
import errno
import os
import resource
import signal

from cotal_keeper.protocol import ProcessConfig


def spawn_as(
    ids: list[int],
    path: str,
    program: ProcessConfig,
    streams: tuple[int, int] | str,
    max_files: int,
) -> int:
    """Start a session leader as `libc.spawn_session` does, but with `ids`. Return its pid."""
    failure, report = os.pipe()
    try:
        if (pid := os.fork()) == 0:
            try:
                _set_up_child(streams, ids[0])
                _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
                resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, hard))
                os.setgroups(ids[2:])
                os.setgid(ids[1])
                os.setuid(ids[0])
                os.chdir(program.cwd)
                os.execve(path, program.argv, program.env)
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


def _set_up_child(streams: tuple[int, int] | str, uid: int) -> None:
    os.setsid()
    for number in signal.valid_signals():
        with contextlib.suppress(OSError, ValueError):
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    if isinstance(streams, str):
        os.chown(streams, uid, -1)
        terminal = os.open(streams, os.O_RDWR)
        streams = (terminal, terminal)
    for target, source in enumerate((*streams, streams[1])):
        os.dup2(source, target)
