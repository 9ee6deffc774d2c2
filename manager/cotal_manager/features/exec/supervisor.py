"""The parent of one `cotal exec` command. The manager runs this file as a program of its own.

It exists so that no command is left behind, even by a manager that is killed. Its standard input
is a socket to the manager, and when that closes, it ends the command. It is a subreaper, so every
process of the command stays its descendant, and all are gone once it has no child. It also writes
the history's two events, so that an outcome is recorded with or without a manager.

Both directions of the socket carry lines of JSON:

- The manager sends an `Order`, and later any number of `{"signal", "cause"}` to end the command.
- This sends `{"refused"}`, or else `{"pid"}` and finally the fields of an `Ending`.

It imports no library, so it starts quickly and stays small.
"""

import contextlib
import fcntl
import json
import math
import os
import resource
import select
import shutil
import signal
import socket
import subprocess
import termios
import time
from collections import defaultdict
from pathlib import Path
from typing import Any, TypedDict

from cotal.text import quoted
from cotal_keeper import libc, procfs
from cotal_keeper.outbox import Outbox, event
from cotal_keeper.protocol import Frame, ProcessConfig, Refused
from cotal_keeper.sandbox import entry, holder

_LINGER_S = 1.0
"""What a finished command leaves behind has this long to finish too, as a `tee` in it would.
The time begins anew whenever the output is full, or a slow caller would lose the end of it.
"""
_RESCAN_S = 0.05
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Order(TypedDict):
    argv: list[str]
    cwd: str
    env: dict[str, str]
    ids: list[int] | None
    tty: bool
    sandbox: Frame | None
    streams: list[int]
    """These are the descriptors of the command's standard input, output and error."""
    mark: int
    """The manager finds the command's processes by this, should the supervisor be killed."""
    grace_s: float
    outbox: str
    facts: dict[str, Any]
    """Both events have these fields."""


class _ManagerSocket:
    def __init__(self) -> None:
        self.socket = socket.socket(fileno=0)
        self.is_open = True
        self._unread = b""

    def receive(self) -> list[Any]:
        """Read once, and return the messages that are now whole."""
        try:
            data = self.socket.recv(65536)
        except OSError:
            data = b""
        self.is_open = bool(data)
        *lines, self._unread = (self._unread + data).split(b"\n")
        return [json.loads(line) for line in lines]

    def send(self, **message: object) -> None:
        with contextlib.suppress(OSError):
            self.socket.sendall(json.dumps(message).encode() + b"\n")


class _Supervisor:
    def __init__(self, manager: _ManagerSocket, order: Order) -> None:
        self._manager = manager
        self._order = order
        self._outbox = Outbox(Path(order["outbox"]), "exec")
        self._pid: int | None = None
        self._sandbox: holder.Sandbox | None = None
        self._status: int | None = None
        """This is the main process's exit code or negated signal, once it has ended."""
        self._cause: str | None = None
        self._end_at = math.inf
        self._kill_at = math.inf
        # An interactive shell ignores SIGTERM, but exits when its terminal hangs up.
        self._usual_signal = signal.SIGHUP if order["tty"] else signal.SIGTERM

    def run(self) -> None:
        signals = _catch_signals()
        try:
            if ids := self._order["ids"]:
                for fd in self._order["streams"]:
                    os.fchown(fd, ids[0], -1)  # Or it could not open /dev/stdout.
            self._pid = self._start_in_sandbox() if self._order["sandbox"] else self._start()
        except entry.NotRunnable as refusal:
            self._report_not_run(str(refusal), 127)
            return
        except Refused as refusal:
            self._manager.send(refused=str(refusal))
            return
        except subprocess.SubprocessError:
            self._manager.send(refused=f"cannot enter the directory {quoted(self._order['cwd'])}")
            return
        except OSError as error:
            self._report_not_run(*self._explain(error))
            return
        # Only the name of a program that exists is recorded. Any other word may be a secret.
        self._record("exec-started", detail=os.path.basename(self._order["argv"][0]))
        self._manager.send(pid=self._pid)
        # A terminal stays open here, so that the command can close it and open it again.
        if not self._order["tty"]:
            os.close(self._order["streams"][0])
        while self._reap():
            self._send_due_signals()
            self._wait(signals)
        was_killed = self._status == -signal.SIGKILL
        if was_killed and self._sandbox and not holder.is_running(self._sandbox):
            self._complain("the command was killed: the agent has ended, and its sandbox with it")
        self._report_ending()

    def _start_in_sandbox(self) -> int:
        """Join the agent's sandbox. If no process of the agent runs, build one like it."""
        order, program = self._order, ProcessConfig.parse(dict(self._order))
        if program.sandbox and program.sandbox.running:
            sandbox = holder.Sandbox(*program.sandbox.running)
        else:
            terminal = os.ttyname(order["streams"][0]) if program.tty else None
            sandbox = holder.start(program, order["mark"], terminal, lasts=False)
        self._sandbox = sandbox
        return entry.spawn(sandbox, program, entry.Start(order["streams"], order["mark"]))

    def _start(self) -> int:
        order, ids = self._order, self._order["ids"]

        def prepare_child() -> None:
            # This runs as the agent's account, which `cwd=` would not.
            os.chdir(order["cwd"])
            with contextlib.suppress(ValueError):
                resource.setrlimit(procfs.RLIMIT_LOCKS, (order["mark"], resource.RLIM_INFINITY))
            if order["tty"]:
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        # The object is kept, because it would reap the process when it is collected.
        self._process = subprocess.Popen(
            order["argv"],
            env=order["env"],
            stdin=order["streams"][0],
            stdout=order["streams"][1],
            stderr=order["streams"][2],
            user=ids[0] if ids else None,
            group=ids[1] if ids else None,
            extra_groups=ids[2:] if ids else None,
            start_new_session=True,
            preexec_fn=prepare_child,
        )
        return self._process.pid

    def _explain(self, error: OSError) -> tuple[str, int]:
        name, why, status = self._order["argv"][0], error.strerror, 126
        if isinstance(error, FileNotFoundError):
            with contextlib.chdir(self._order["cwd"]):
                exists = shutil.which(name, path=self._order["env"].get("PATH"))
            if exists:
                why = "its interpreter is missing (check its #! line)"
            else:
                hint = " (to run a shell line, write: sh -c '...')" if " " in name else ""
                why, status = f"no such program{hint}", 127
        return f"cannot run {quoted(name)}: {why}", status

    def _report_not_run(self, complaint: str, status: int) -> None:
        """Do what a shell does: complain on standard error, and give 126 or 127."""
        self._status = status
        self._complain(complaint)
        self._manager.send(pid=None)
        self._report_ending()

    def _complain(self, complaint: str) -> None:
        with contextlib.suppress(OSError):
            os.write(self._order["streams"][2], f"{complaint}\n".encode())

    def _reap(self) -> bool:
        """Collect the processes that have ended. Return True if any is left."""
        has_child = True
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                pid, has_child = 0, False
            if pid == 0:
                break
            if pid == self._pid and self._status is None:
                self._status = os.waitstatus_to_exitcode(status)
                self._end_at = time.monotonic() + _LINGER_S
        if self._order["sandbox"]:
            return self._status is None or bool(self._processes())
        return has_child

    def _processes(self) -> list[procfs.ProcessInfo]:
        """Return the command's processes. In a sandbox, its orphans are the holder's children."""
        if not self._order["sandbox"]:
            return _descendants([os.getpid()])
        marked = procfs.pids_with([self._order["mark"]])
        main = [self._pid] if self._pid and self._status is None else []
        roots = [process for pid in {*marked, *main} if (process := procfs.look_up(pid))]
        found = {*roots, *_descendants([root.pid for root in roots])}
        return list({process.pid: process for process in found if not process.zombie}.values())

    def _wait(self, signals: int) -> None:
        left_s = None if self._end_at == self._kill_at == math.inf else _RESCAN_S
        watched: list[Any] = [signals, self._manager.socket] if self._manager.is_open else [signals]
        ready = select.select(watched, [], [], left_s)[0]
        if signals in ready and set(os.read(signals, 4096)) & set(_STOP_SIGNALS):
            self._end(self._usual_signal, "manager-stopped")  # As systemd does to a whole unit.
        if self._manager.socket in ready:
            for message in self._manager.receive():
                named = message["signal"]
                self._end(signal.Signals[named] if named else self._usual_signal, message["cause"])
            if not self._manager.is_open:
                self._end(self._usual_signal, "manager-lost")

    def _end(self, number: int, cause: str | None) -> None:
        """Begin to end the command. Only SIGKILL changes an ending that has begun."""
        if self._kill_at == math.inf:
            self._reap()
            self._cause = cause if self._status is None else None
            self._kill_at = time.monotonic() + self._order["grace_s"]
            for process in self._processes():
                procfs.send(process, number, signal.SIGCONT)
        if number == signal.SIGKILL:
            self._kill_at = 0

    def _send_due_signals(self) -> None:
        if self._status is not None and self._output_is_full():
            self._end_at = time.monotonic() + _LINGER_S
        if time.monotonic() >= self._end_at:
            self._end(self._usual_signal, None)
        if time.monotonic() >= self._kill_at:
            for process in self._processes():
                procfs.send(process, signal.SIGKILL)

    def _output_is_full(self) -> bool:
        outputs, poll = set(self._order["streams"][1:]), select.poll()
        for fd in outputs:
            poll.register(fd, select.POLLOUT)
        return len(poll.poll(0)) < len(outputs)

    def _report_ending(self) -> None:
        status = self._status or 0
        name = _signal_name(-status) if status < 0 else None
        self._record("exec-ended", code=None if name else status, signal=name, cause=self._cause)
        self._manager.send(code=128 - status if name else status, signal=name, cause=self._cause)

    def _record(self, kind: str, **facts: object) -> None:
        self._outbox.append(event(kind, pid=self._pid, **self._order["facts"], **facts))


def _descendants(pids: list[int]) -> list[procfs.ProcessInfo]:
    children = defaultdict[int, list[procfs.ProcessInfo]](list)
    for pid in filter(str.isdigit, os.listdir("/proc")):
        if process := procfs.look_up(int(pid)):
            children[process.parent].append(process)
    found = [child for pid in pids for child in children.pop(pid, ())]
    for process in found:  # The list grows as it is walked.
        found.extend(children.pop(process.pid, ()))
    return found


def _catch_signals() -> int:
    """Return a pipe that gets each signal's number. The command inherits no ignored signal."""
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        with contextlib.suppress(OSError, ValueError):
            signal.signal(number, signal.SIG_DFL)
    read_end, write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, *_STOP_SIGNALS):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    return read_end


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIGRTMIN+{number - signal.SIGRTMIN}"


def main() -> None:
    libc.become_subreaper()
    manager = _ManagerSocket()
    while manager.is_open:
        # The manager sends nothing more until the order is answered.
        for order in manager.receive():
            _Supervisor(manager, order).run()
            return


if __name__ == "__main__":
    main()
