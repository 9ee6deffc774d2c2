"""The standby: the keeper's parent, which starts a new keeper when that one dies.

    standby --> keeper --> agents

It knows nothing of seats. It holds a copy of each descriptor that the keeper sends it, under a
name, so no pipe or terminal closes when the keeper dies. One of those descriptors is the keeper's
state (`state`), and another is the keeper's code (`code_image`). A new keeper inherits them all.

It is a subreaper, so a dead keeper's agents become its children. It writes down such an agent's
exit status before it reaps the agent. While no keeper serves, it reaps nothing, so that the next
keeper can still find a process that the last one had only just started.

If the standby dies, the keeper forks, and the parent becomes the new standby (`standby_link`).

A running standby meets the keeper of the next release, so the names, the messages and `become` are
a released format. It imports so little, and C modules where it can, to stay under 10 MiB.
"""

import _socket
import fcntl
import marshal
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from typing import NoReturn
else:
    import _signal as signal

Descriptors = dict[str, list[int]]

SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGCHLD, signal.SIGIO}
"""These stay blocked across every fork and exec, so that none is lost on the way."""
SERVING = "serving"
"""The keeper sends this once it has found its processes. Any other message is a name."""
HANDOVER = "COTAL_HANDOVER"
"""This variable holds the descriptor of the table of names, and then the role's own numbers."""
OPTIONS = ("-X", "utf8", "-X", "no_debug_ranges")
"""In UTF-8 mode, an agent gets the bytes of its spec whatever the manager's locale is. And Python's
columns for tracebacks would only take memory.
"""

_ARGUMENTS = {
    "keeper": ["-m", "cotal_keeper"],
    "standby": ["-c", "import cotal_keeper.standby as standby; standby.main()"],
}
_GATHER_S = 0.01
_STEADY_S = 10.0
_FREE_KILLS = 10
_FIRST_PAUSE_S = 0.25
_MAX_PAUSE_S = 30.0
_MAX_MESSAGE_BYTES = 8192


class Standby:
    def __init__(self, held: Descriptors, numbers: list[int]) -> None:
        link, keeper, serving, halting, self._deaths, self._crashes, *_ = numbers
        self._held = held
        self._link = _socket.socket(fileno=link)
        self._pid = os.getpid()
        self._keeper = keeper
        self._serving = bool(serving)
        self._halting = bool(halting)
        self._own_code = about(held)
        self._keeper_is_new = True
        self._started_at = time.monotonic()
        os.set_inheritable(link, False)
        fcntl.fcntl(link, fcntl.F_SETOWN, self._pid)
        fcntl.fcntl(link, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)

    def run(self) -> None:
        while True:
            self._receive()
            self._reap()
            if self._keeper_is_new and self._serving and "old code" not in self._held:
                self._keeper_is_new = False
                # Only now, so that code which cannot run never takes both processes with it.
                if about(self._held) != self._own_code:
                    self._move_to_new_code()
                self._greet()
            # Messages gather for a moment, so that a busy keeper does not wake us for each.
            urgent = signal.sigtimedwait(SIGNALS - {signal.SIGIO}, _GATHER_S)
            number = urgent.si_signo if urgent else signal.sigwait(SIGNALS)
            if number in (signal.SIGTERM, signal.SIGINT):
                self._halting = True
                os.kill(self._keeper, signal.SIGTERM)

    def _greet(self) -> None:
        try:
            self._link.send(self._own_code["build"].encode())
        except BlockingIOError:
            return  # Earlier greetings are still unread.

    def _receive(self) -> None:
        """Hold the descriptors of each message in place of those that had its name."""
        while True:
            try:
                message, attached, _, _ = self._link.recvmsg(_MAX_MESSAGE_BYTES, _MAX_MESSAGE_BYTES)
            except BlockingIOError:
                return
            name = message.decode()
            self._serving |= name == SERVING
            self._keeper_is_new |= name == SERVING
            for fd in self._held.pop(name, ()):
                os.close(fd)
            if attached:
                self._held[name] = list(memoryview(attached[0][2]).cast("i"))

    def _reap(self) -> None:
        while child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            # Look at the keeper second: if its death made this child ours, it is dead by now.
            dead, status = os.waitpid(self._keeper, os.WNOHANG)
            if dead:
                self._receive()
                self._replace_keeper(os.waitstatus_to_exitcode(status))
            elif self._serving:
                self._note_exit(child)
                os.waitpid(child.si_pid, 0)
            else:
                return

    def _note_exit(self, child: os.waitid_result) -> None:
        prefix = f"leader {child.si_pid} "
        for name in self._held:
            if name.startswith(prefix):
                try:
                    os.write(self._held["exits"][0], f"{name}={status_of(child)}\n".encode())
                except OSError as error:
                    report(f"cannot note an exit: {error.strerror}")

    def _replace_keeper(self, status: int) -> None:
        killed = status == -signal.SIGKILL
        told_to_stop = -status in (signal.SIGTERM, signal.SIGINT)
        crashed = not (killed or told_to_stop)
        if status == 0 or (crashed and self._halting):
            sys.exit(bool(status))
        self._halting |= told_to_stop
        self._serving = False
        if crashed and "old code" in self._held:  # An upgrade's keeper has crashed as it started.
            os.close(self._held["code"][0])
            self._held["code"] = self._held.pop("old code")
        pause_s = self._count_death(crashed)
        if status < 0:
            report(f"the keeper (pid {self._keeper}) died of signal {-status}; starting another")
        # The child pauses, not the standby, so that two processes hold everything meanwhile.
        if (keeper := _fork_when_possible()) == 0:
            try:
                self._become_keeper(pause_s)
            except OSError as error:
                report(f"cannot start a keeper: {error}")
            finally:
                os._exit(1)
        self._keeper, self._started_at = keeper, time.monotonic() + pause_s
        if self._halting:
            os.kill(keeper, signal.SIGTERM)

    def _count_death(self, crashed: bool) -> float:
        """Return the pause before the next keeper. Kills never make it long, but crashes do."""
        if time.monotonic() > self._started_at + _STEADY_S:
            self._deaths = self._crashes = 0
        self._deaths += 1
        self._crashes += crashed
        if self._halting:
            return 0
        if crashed and self._crashes > 1:
            return min(_MAX_PAUSE_S, _FIRST_PAUSE_S * 2.0 ** min(self._crashes - 2, 32))
        return _FIRST_PAUSE_S if self._deaths > _FREE_KILLS else 0

    def _become_keeper(self, pause_s: float) -> None:
        join_lock(self._held["lock"][0])
        if pause_s:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            time.sleep(pause_s)
            signal.pthread_sigmask(signal.SIG_SETMASK, SIGNALS)
        # Code that keeps crashing takes turns with the installed code, which may hold a fix.
        installed = self._crashes > 0 and self._crashes % 2 == 0
        become("keeper", self._held, [self._pid], installed=installed)

    def _move_to_new_code(self) -> None:
        os.set_inheritable(self._link.fileno(), True)
        numbers = [self._link.fileno(), self._keeper, self._serving, self._halting]
        become("standby", self._held, [*numbers, self._deaths, self._crashes])


def _fork_when_possible() -> int:
    """Wait out a lack of memory or of processes, because every agent would die with us."""
    reported = False
    while True:
        try:
            return os.fork()
        except OSError as error:
            if not reported:
                report(f"cannot start a keeper yet: {error.strerror}")
            reported = True
            time.sleep(_FIRST_PAUSE_S)


def status_of(child: os.waitid_result) -> int:
    """Return the child's exit code, or the negated number of the signal that ended it."""
    return child.si_status if child.si_code == os.CLD_EXITED else -child.si_status


def join_lock(lock: int) -> None:
    """Lock the byte at our pid, so that no other keeper starts afresh while this process lives.

    The keeper also locks the first byte, which is how it is told from the standby.
    """
    fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, os.getpid())


def about(held: Descriptors) -> dict[str, str]:
    """Return the header of the held code."""
    header: dict[str, str] = marshal.loads(os.pread(held["code"][0], 65536, 0))
    return header


def hand_over(table: int, held: Descriptors, numbers: list[int]) -> str:
    """Write the names into `table`, and return the value of `HANDOVER` for the next program."""
    data = marshal.dumps(held, 4)
    if os.pwrite(table, data, 0) < len(data):
        raise OSError("there is no room for the table of descriptors")
    return " ".join(str(int(number)) for number in (table, *numbers))


def take_over() -> tuple[Descriptors, list[int]]:
    """Return what the previous program of this process passed to `become`."""
    table, *numbers = map(int, os.environ.pop(HANDOVER).split())
    return marshal.loads(os.pread(table, os.fstat(table).st_size, 0)), numbers


def become(
    role: str, held: Descriptors, numbers: list[int], *, installed: bool = False
) -> "NoReturn":
    """Replace this program with the held code's keeper or standby, and keep every descriptor."""
    header = about(held)
    # Each role has its own table, because in an upgrade both are replaced at the same moment.
    variables = os.environ | {
        HANDOVER: hand_over(held[f"{role} table"][0], held, numbers),
        "PYTHONPATH": header["path"] if installed else f"/proc/self/fd/{held['code'][0]}",
    }
    for descriptors in held.values():
        for fd in descriptors:
            os.set_inheritable(fd, True)
    options = ["-P" if installed else "-SP", *OPTIONS, *_ARGUMENTS[role], header["home"]]
    python = header["python"] if installed else interpreter(header)
    os.execve(python, [python, *options], variables)


def interpreter(header: dict[str, str]) -> str:
    """Return the Python that compiled the code, through its venv if that is unchanged."""
    python, real = header["python"], header["real python"]
    return python if os.path.realpath(python) == real else real


def report(message: str) -> None:
    try:
        print(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), message, file=sys.stderr)
    except OSError:
        return


def main() -> None:
    held, numbers = take_over()
    Standby(held, numbers).run()
