"""Start one process in its own session, on pipes or a terminal, exactly once."""

import errno
import os
import resource
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager, suppress
from dataclasses import replace

from cotal_keeper import forking, libc, procfs, streams
from cotal_keeper.leaders import OnExit
from cotal_keeper.listeners import Listeners
from cotal_keeper.loop import Loop
from cotal_keeper.procfs import RLIMIT_LOCKS
from cotal_keeper.program_files import explain, find_program
from cotal_keeper.protocol import ProcessConfig, Refusal, Refused
from cotal_keeper.sandbox import entry, holder, layout
from cotal_keeper.sandbox.holder import Sandbox
from cotal_keeper.standby_link import StandbyLink
from cotal_keeper.state import State
from cotal_keeper.streams import OutputReader, ProcessStreams, Sink
from cotal_keeper.trees import ProcessTrees

FIRST_SIZE = (24, 80)

_Ends = tuple[int, int, tuple[int, int] | str]
"""The fd that we read, the other fd that we hold, and the child's fds or terminal path."""
_STARTING = ("starting",)
_AGENT_NOFILE = "COTAL_AGENT_NOFILE"
"""This variable tells later keepers the limit on descriptors that the first one found."""
_PER_PROCESS = 3
_SPARE_DESCRIPTORS = 32
"""Seats may not use these, so that a full keeper can still be reached and can stop them."""


class Spawner:
    """`posix_spawn` cannot set a directory or limit, so the keeper briefly takes on the child's.

    That is safe only because the keeper has one thread.

    A process's streams go to the standby, and a note goes into the state, before it starts. If the
    next keeper finds that note, the caller asks for the same name again, and gets the process if it
    did start. The standby has reaped nothing meanwhile, so even one that has exited is found.

    If the standby has died too, init may have reaped the process. So the name is also written to a
    file in memory, which the child empties before it runs its program. A name that is still there
    was never started.
    """

    def __init__(
        self, loop: Loop, state: State, link: StandbyLink, trees: ProcessTrees, listeners: Listeners
    ) -> None:
        self._loop = loop
        self._state = state
        self._link = link
        self._trees = trees
        self._listeners = listeners
        self._reader = OutputReader(state, link)
        self._resumed: dict[str, Sink] = {}
        soft, self._own_nofile = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._most_descriptors = self._own_nofile - _SPARE_DESCRIPTORS
        self._agent_nofile = int(os.environ.setdefault(_AGENT_NOFILE, str(soft)))
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._own_nofile, self._own_nofile))
        # glibc will not dup2 from an fd above the child's limit, so streams pass through low fds.
        nulls = link.keep("low", lambda: (os.open(os.devnull, os.O_RDWR) for _ in range(3)))
        self._null, self._low_in, self._low_out = nulls
        (self._unstarted,) = link.keep("unstarted", lambda: [libc.memory_file("unstarted")])

    def spawn(
        self,
        name: str,
        program: ProcessConfig,
        mark: int,
        sink: Sink,
        on_exit: OnExit,
        size: tuple[int, int] = FIRST_SIZE,
    ) -> tuple[int | None, ProcessStreams]:
        """Return the pid and the streams. There is no pid if the process came and went unseen."""
        if self.was_starting(name):
            _, born_from = self._state.get(_STARTING)
            self._state.drop(_STARTING)
            with suppress(ProcessLookupError):
                if pid := procfs.eldest(mark, born_from):
                    return pid, self.resume(name, pid, mark, sink, on_exit)
            if os.getppid() != self._link.pid and not self._never_started(name):
                # The standby has died as well, and init has reaped the process.
                return None, self.resume(name, None, mark, sink, on_exit)
            # The note must be gone from the state before these streams are replaced.
            self._state.commit()
        try:
            pid = self._start(name, program, mark, size)
            self._watch(pid, mark, name, on_exit)
        except Refused:
            self._trees.end_unused_sandbox(mark)
            self._state.drop(_STARTING)
            self._state.commit()
            self._link.release(f"streams {name}")
            raise
        self._state.drop(_STARTING)
        return pid, self._streams(name, sink)

    def _watch(self, pid: int, mark: int, name: str, on_exit: OnExit) -> None:
        try:
            self._trees.leaders.watch(pid, mark, name, on_exit, is_ours=True)
        except OSError as error:
            os.kill(pid, signal.SIGKILL)
            with suppress(ProcessLookupError):  # In a sandbox, it may have no group yet.
                os.killpg(pid, signal.SIGKILL)
            raise Refused(Refusal.CANNOT_START, f"cannot watch it: {error.strerror}") from None

    def was_starting(self, name: str) -> bool:
        return bool(self._state.get(_STARTING, (None,))[0] == name)

    def _never_started(self, name: str) -> bool:
        line = f"{name}\n".encode()
        return os.pread(self._unstarted, len(line), 0) == line

    def resume(
        self, name: str, pid: int | None, mark: int, sink: Sink, on_exit: OnExit
    ) -> ProcessStreams:
        """Carry on with an earlier keeper's process. There is no pid if it has exited."""
        if pid is not None:
            self._trees.leaders.watch(pid, mark, name, on_exit, is_ours=False)
        self._trees.inherit(mark)
        self._resumed[name] = sink
        return self._streams(name, sink)

    def finish_interrupted_read(self) -> None:
        self._reader.finish_interrupted(self._resumed)
        self._resumed.clear()

    def _streams(self, name: str, sink: Sink) -> ProcessStreams:
        return ProcessStreams(self._loop, self._state, self._link, self._reader, name, sink)

    def _start(self, name: str, program: ProcessConfig, mark: int, size: tuple[int, int]) -> int:
        path = program.argv[0] if program.sandbox else find_program(program)
        if program.sandbox is not None:
            layout.check_sockets(program.sandbox, program.cwd, program.sockets or ())
        sockets = self._listeners.descriptors(program.sockets or ())
        try:
            with ExitStack() as on_failure, ExitStack() as always:
                create = self._terminal if program.tty else self._pipes
                source, held, theirs = create(on_failure, always)
                if program.no_input and not isinstance(theirs, str):
                    theirs = self._null, theirs[1]
                if program.tty:
                    streams.resize(source, size)
                    # A tool's hooks have no controlling terminal, and report to this path.
                    known_as = layout.TERMINAL if program.sandbox else str(theirs)
                    program = replace(program, env=program.env | {"COTAL_TTY": known_as})
                if self._descriptors_in_use(max(source, held)) >= self._most_descriptors:
                    raise OSError(errno.EMFILE, "the keeper is out of descriptors (ulimit -Hn)")
                cgroup = always.enter_context(self._trees.cgroups.entrance(mark, program.limits))
                on_failure.pop_all()
                self._link.hold(f"streams {name}", source, held)
                sandbox = self._sandbox_for(program, mark, theirs)
                os.pwrite(self._unstarted, f"{name}\n".encode(), 0)
                self._state.put(_STARTING, (name, procfs.ticks_since_boot()))
                self._state.commit()
                if sandbox is not None:
                    start = entry.Start(
                        theirs, mark, sockets, self._agent_nofile, self._unstarted, cgroup
                    )
                    return entry.spawn(sandbox, program, start)
                always.enter_context(_soft_limit(RLIMIT_LOCKS, mark))
                if program.ids is not None or sockets or cgroup is not None:
                    return forking.spawn(
                        path, program, theirs, self._unstarted, sockets, self._agent_nofile, cgroup
                    )
                always.enter_context(_soft_limit(resource.RLIMIT_NOFILE, self._agent_nofile))
                always.enter_context(chdir(program.cwd))
                return libc.spawn_session(path, program.argv, program.env, theirs, self._unstarted)
        except (OSError, ValueError) as error:
            raise Refused(Refusal.CANNOT_START, explain(path, error)) from None

    def _descriptors_in_use(self, newest: int) -> int:
        """Count also the pidfds that only the standby holds, which we need to replace it."""
        leaders = self._trees.leaders
        # A new descriptor may have filled a hole, and then says little about the others.
        return max(newest + leaders.own_count, _PER_PROCESS * len(leaders.by_pid))

    def _sandbox_for(
        self, program: ProcessConfig, mark: int, streams: Sequence[int] | str
    ) -> Sandbox | None:
        if program.sandbox is None:
            return None
        # Its orphans become the holder's children, so their ends send us no SIGCHLD.
        self._trees.inherit(mark)
        if program.sandbox.running is not None:
            return Sandbox(*program.sandbox.running)
        terminal = streams if isinstance(streams, str) else None
        more = self._trees.cgroups.mounts_for_sandbox(mark)
        sandbox = holder.start(program, mark, terminal, lasts=True, more_mounts=more)
        self._trees.note_sandbox(mark, list(sandbox))
        return sandbox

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
        source, held = streams.open_terminal()
        on_failure.callback(os.close, source)
        on_failure.callback(os.close, held)
        return source, held, os.ttyname(held)


@contextmanager
def _soft_limit(limit: int, value: int) -> Iterator[None]:
    before = resource.getrlimit(limit)
    resource.setrlimit(limit, (value, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(limit, before)
