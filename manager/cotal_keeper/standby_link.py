"""The keeper's side of the standby: send it descriptors, and replace it when it dies."""

import contextlib
import fcntl
import os
import signal
import socket
from collections.abc import Callable, Iterable
from typing import NoReturn

from cotal_keeper import libc, standby
from cotal_keeper.loop import Callback, Loop
from cotal_keeper.standby import Descriptors, report

_SEND_WITHIN_S = 2.0
_FREE_TRIES = 5
_FIRST_PAUSE_S = 0.25
_MAX_PAUSE_S = 30.0


class StandbyLink:
    """Owns the descriptors that outlive a keeper. Nothing is sent until `connect`."""

    def __init__(self, loop: Loop, held: Descriptors, standby_pid: int) -> None:
        self._loop = loop
        self.held = held
        self._unclaimed = set(held) - {"lock", "code", "link"}
        self._socket: socket.socket | None = None
        self._failed_tries = 0
        self.pid = standby_pid
        self.build: str | None = None
        """The standby sends its build once it runs. Until then, the keeper has no standby."""
        self.before_fork: Callback = lambda: None
        """This must hold again what was left to the standby, or else raise `OSError`."""
        self.on_forked: Callback = lambda: None
        for descriptors in held.values():
            for fd in descriptors:
                os.set_inheritable(fd, False)
        for role in ("keeper", "standby"):
            self.keep(f"{role} table", lambda: [libc.memory_file("table")])

    def keep(self, name: str, create: Callable[[], Iterable[int]]) -> list[int]:
        """Return the descriptors that the last keeper held under this name, or create them."""
        if name not in self.held:
            self.hold(name, *create())
        return self.claim(name)

    def claim(self, name: str) -> list[int]:
        self._unclaimed.discard(name)
        return self.held[name]

    def hold(self, name: str, *descriptors: int) -> None:
        """Close what had this name, and hold these instead.

        From the moment that this returns, the next keeper gets them: the standby reads all its
        messages before it starts one.
        """
        self._unclaimed.discard(name)
        for fd in self.held.pop(name, ()):
            os.close(fd)
        if descriptors:
            self.held[name] = list(descriptors)
        self._send(name, descriptors)

    def leave_to_standby(self, name: str) -> None:
        """Close only our own copy. Each descriptor here makes every start of a process slower."""
        for fd in self.held.pop(name):
            os.close(fd)

    def release(self, name: str) -> None:
        self.hold(name)

    def connect(self) -> None:
        if "link" in self.held:
            self._open(self.held["link"][0])

    def serve(self) -> None:
        """Release what nothing has claimed, and let the standby reap. Start one if none runs."""
        for name in list(self._unclaimed):
            self.release(name)
        if self._socket is None:
            self._replace()
        else:
            self._send(standby.SERVING, ())

    def move_to(self, code: int) -> NoReturn:
        """Replace this program, and then the standby. Each keeps its pid, and so its children."""
        self._loop.block_signals(standby.SIGNALS)
        # The standby falls back on this, until the new keeper serves and releases it as unclaimed.
        self.hold("old code", os.dup(self.held["code"][0]))
        self.hold("code", code)
        try:
            standby.become("keeper", self.held, [self.pid])
        except OSError as error:
            report(f"cannot start the new keeper: {error}")
        os._exit(1)

    def _open(self, fd: int) -> None:
        self._socket = socket.socket(fileno=os.dup(fd))
        self._socket.settimeout(_SEND_WITHIN_S)
        self._loop.watch(self._socket.fileno(), self._receive)

    def _send(self, name: str, descriptors: tuple[int, ...]) -> None:
        if self._socket is None:
            return
        try:
            socket.send_fds(self._socket, [name.encode()], descriptors)
        except OSError as error:
            # A standby that has missed a message would hand over too little. The next gets all.
            if os.getppid() == self.pid and not isinstance(error, ConnectionError):
                report(f"killing the standby, which takes no messages: {error}")
                os.kill(self.pid, signal.SIGKILL)
            self._lose()

    def _receive(self) -> None:
        greeting = b""
        with contextlib.suppress(ConnectionError):
            greeting = self._socket.recv(256) if self._socket else b""
        if greeting:
            self.build, self._failed_tries = greeting.decode(), 0
        else:
            self._lose()

    def _lose(self) -> None:
        if self._socket is not None:
            self._loop.unwatch(self._socket.fileno())
            self._socket.close()
            self._socket = self.build = None
            self.release("link")
            report(f"the standby (pid {self.pid}) is gone; starting another")
            self._try_again()

    def _try_again(self) -> None:
        doublings = min(self._failed_tries - _FREE_TRIES, 32)
        pause_s = 0 if doublings < 0 else min(_MAX_PAUSE_S, _FIRST_PAUSE_S * 2.0**doublings)
        self._loop.after(pause_s, self._replace)

    def _replace(self) -> None:
        """Fork. The parent, whose children the agents are, becomes the standby."""
        if self._socket is not None:
            return
        self._failed_tries += 1
        parent, lock = os.getpid(), self.held["lock"][0]
        self._loop.block_signals(standby.SIGNALS)
        try:
            # A fork cannot be undone, so first try what the parent will need.
            os.stat(standby.interpreter(standby.about(self.held)))
            self.before_fork()
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                self.hold("link", ours.detach())
                standby.hand_over(self.held["standby table"][0], self.held, [])
                if child := os.fork():
                    self._become_standby(theirs.fileno(), child)
        except OSError as error:
            report(f"cannot start a standby: {error}")
            self.release("link")
            self._try_again()
        else:
            take_keepers_lock(lock)
            libc.become_subreaper()
            self.pid = parent
            self.connect()
            self.on_forked()
        finally:
            self._loop.block_signals(())

    def _become_standby(self, link: int, keeper: int) -> NoReturn:
        try:
            fcntl.lockf(self.held["lock"][0], fcntl.LOCK_UN, 1, 0)
            os.set_inheritable(link, True)
            standby.become("standby", self.held, [link, keeper, True, False, 0, 0])
        finally:
            os._exit(1)


def take_keepers_lock(lock: int) -> None:
    """Become the holder of the keeper's lock, or exit if a keeper has started afresh."""
    try:
        standby.join_lock(lock)
    except OSError:
        report("another keeper has taken this home")
        os._exit(1)
    fcntl.lockf(lock, fcntl.LOCK_EX, 1, 0)
