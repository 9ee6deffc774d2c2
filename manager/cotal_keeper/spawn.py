"""Start one process in its own session, on pipes or a terminal, and read its output."""

import errno
import fcntl
import os
import resource
import signal
import struct
import termios
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager

from cotal.text import quoted
from cotal_keeper import libc, setuid
from cotal_keeper.loop import Loop
from cotal_keeper.procfs import RLIMIT_LOCKS
from cotal_keeper.protocol import ProcessConfig, ProcessExit, Refusal, Refused
from cotal_keeper.trees import ProcessTrees

FIRST_SIZE = (24, 80)

_Ends = tuple[int, int, tuple[int, int] | str]
"""The fd that we read, the other fd that we hold, and the child's fds or terminal path."""
_READ_BYTES = 65536
"""Output is read once in each turn of the loop, so that a flooding agent delays no other."""
_MAX_FINAL_READS = 64
_SPARE_DESCRIPTORS = 32
"""Seats may not use these, so that a full keeper can still be reached and can stop them."""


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


class ProcessStreams:
    """The keeper's ends of one process's streams. They stay open until the whole tree is gone."""

    def __init__(self, loop: Loop, source: int, held: int, sink: Callable[[bytes], None]) -> None:
        self._loop = loop
        self._source = source
        self._held = held
        self._sink = sink
        os.set_blocking(source, False)
        loop.watch(source, self._pump)

    def input(self) -> tuple[int, int | None]:
        """Return the fd for the process's input, and its own side of the terminal, if any."""
        if os.isatty(self._source):
            return self._source, self._held
        os.set_blocking(self._held, False)
        return self._held, None

    def resize(self, size: tuple[int, int]) -> None:
        _resize(self._source, size)

    def _read(self) -> bytes:
        try:
            data = os.read(self._source, _READ_BYTES)
        except BlockingIOError:
            return b""
        except OSError:
            data = b""
        if not data:
            self._loop.unwatch(self._source)
        return data

    def _pump(self) -> None:
        if data := self._read():
            self._sink(data)

    def close(self) -> None:
        for _ in range(_MAX_FINAL_READS):
            if not (data := self._read()):
                break
            self._sink(data)
        self._loop.unwatch(self._source)
        os.close(self._source)
        os.close(self._held)


class Spawner:
    """`posix_spawn` cannot set a directory or limit, so the keeper briefly takes on the child's.

    That is safe only because the keeper has one thread.
    """

    def __init__(self, loop: Loop, trees: ProcessTrees) -> None:
        self._loop = loop
        self._trees = trees
        self._agent_nofile, self._own_nofile = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._own_nofile, self._own_nofile))
        # glibc will not dup2 from an fd above the child's limit, so streams pass through low fds.
        self._null, self._low_in, self._low_out = (os.open(os.devnull, os.O_RDWR) for _ in range(3))

    def spawn(
        self,
        program: ProcessConfig,
        mark: int,
        sink: Callable[[bytes], None],
        on_exit: Callable[[ProcessExit], None],
        size: tuple[int, int] = FIRST_SIZE,
    ) -> tuple[int, ProcessStreams]:
        path = find_program(program)
        try:
            with ExitStack() as on_failure, ExitStack() as always:
                streams = self._terminal if program.tty else self._pipes
                source, held, theirs = streams(on_failure, always)
                if program.no_input and not isinstance(theirs, str):
                    theirs = self._null, theirs[1]
                if program.tty:
                    _resize(source, size)
                if max(source, held) >= self._own_nofile - _SPARE_DESCRIPTORS:
                    raise OSError(errno.EMFILE, "the keeper is out of descriptors (ulimit -Hn)")
                always.enter_context(_soft_limit(RLIMIT_LOCKS, mark))
                if program.ids is not None:
                    pid = setuid.spawn_as(program.ids, path, program, theirs, self._agent_nofile)
                else:
                    always.enter_context(_soft_limit(resource.RLIMIT_NOFILE, self._agent_nofile))
                    always.enter_context(chdir(program.cwd))
                    pid = libc.spawn_session(path, program.argv, program.env, theirs)
                on_failure.pop_all()
        except (OSError, ValueError) as error:
            raise Refused(Refusal.CANNOT_START, _explain(path, error)) from None
        self._trees.watch(pid, mark, lambda status: on_exit(_exit_of(status)))
        return pid, ProcessStreams(self._loop, source, held, sink)

    def _pipes(self, on_failure: ExitStack, always: ExitStack) -> _Ends:
        def lend(ours: int, theirs: int, low: int) -> int:
            on_failure.callback(os.close, ours)
            always.callback(os.dup2, self._null, low, inheritable=False)
            os.dup2(theirs, low, inheritable=False)
            os.close(theirs)
            return ours

        source = lend(*os.pipe(), self._low_out)
        child_input, keeper_input = os.pipe()
        held = lend(keeper_input, child_input, self._low_in)
        return source, held, (self._low_in, self._low_out)

    def _terminal(self, on_failure: ExitStack, _: ExitStack) -> _Ends:
        # Holding the agent's side open too means that reads never fail while it reopens /dev/tty.
        source, held = os.openpty()
        on_failure.callback(os.close, source)
        on_failure.callback(os.close, held)
        return source, held, os.ttyname(held)


def _resize(terminal: int, size: tuple[int, int]) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", *size, 0, 0))


@contextmanager
def _soft_limit(limit: int, value: int) -> Iterator[None]:
    before = resource.getrlimit(limit)
    resource.setrlimit(limit, (value, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(limit, before)


def _explain(path: str, error: OSError | ValueError) -> str:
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


def _exit_of(status: int) -> ProcessExit:
    if not os.WIFSIGNALED(status):
        return ProcessExit(time.time(), code=os.WEXITSTATUS(status))
    try:
        return ProcessExit(time.time(), signal=signal.Signals(os.WTERMSIG(status)).name)
    except ValueError:
        return ProcessExit(time.time(), signal=f"SIGRTMIN+{os.WTERMSIG(status) - signal.SIGRTMIN}")
