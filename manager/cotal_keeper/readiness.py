"""Finding out when one run of an agent is ready. Once overdue, it is still asked."""

import contextlib
import re
import signal
import socket
from collections.abc import Callable

from cotal_keeper.errand import Errand
from cotal_keeper.host import Host
from cotal_keeper.loop import Timer
from cotal_keeper.protocol import Probe, Program

_EVERY_S = {"tcp": 0.1, "command": 0.25}
_EVERY_OVERDUE_S = 2.0
_CARRIED_BYTES = 4096
"""Of the last unfinished line, for a pattern that is split over two reads."""
_SEARCH_S = 0.05
_COLOURS = re.compile(rb"\x1b\[[0-9;]*m|\r(?=\n)")


class Watch:
    """`report` gets changes to the seat. Nothing is reported after `cancel`."""

    def __init__(
        self, host: Host, uid: str, probe: Probe, program: Program, report: Callable[..., None]
    ) -> None:
        self._host = host
        self._uid = uid
        self._probe = probe
        self._program = program
        self._report = report
        self._over = self._overdue = False
        self._carried = b""
        self._errand: Errand | None = None
        self._timers: list[Timer] = [host.loop.after(probe.timeout_s, self._time_out)]
        self._pattern: re.Pattern[str] | None = None
        if probe.kind == "log":
            with contextlib.suppress(re.error, RecursionError, OverflowError):
                self._pattern = re.compile(probe.text, re.MULTILINE)
        self._later()

    def succeed(self) -> None:
        if not self._over:
            self.cancel()
            self._report(ready=True, awaits=None, overdue=False, problem=None)

    def cancel(self) -> None:
        self._over = True
        for timer in self._timers:
            timer.cancel()
        if self._errand is not None:
            self._errand.conclude("was cancelled")

    def hear(self, data: bytes) -> None:
        if self._over or self._probe.kind != "log":
            return
        data = self._carried + data
        self._carried = data.rpartition(b"\n")[2][-_CARRIED_BYTES:]
        text = _COLOURS.sub(b"", data).decode(errors="replace")
        if self._probe.text in text or self._matches(text):
            self.succeed()

    def _matches(self, text: str) -> bool:
        if self._pattern is None:
            return False
        # A pattern can backtrack for years, and every agent would wait for it.
        signal.signal(signal.SIGVTALRM, _interrupt)
        try:
            try:
                signal.setitimer(signal.ITIMER_VIRTUAL, _SEARCH_S)
                return self._pattern.search(text) is not None
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        except TimeoutError:
            self._pattern = None
            self._report(problem="its log pattern is too slow, so it is taken as plain text")
            return False

    def _time_out(self) -> None:
        self._overdue = True
        self._report(overdue=True)

    def _later(self) -> None:
        if not self._over and self._probe.kind in _EVERY_S:
            delay_s = _EVERY_OVERDUE_S if self._overdue else _EVERY_S[self._probe.kind]
            self._timers[1:] = [self._host.loop.after(delay_s, self._try)]

    def _try(self) -> None:
        if self._probe.kind == "command":
            self._errand = Errand(self._host, self._uid, sink=lambda data: None)
            self._errand.waiters.append(self._tried)
            program = Program(self._probe.argv, self._program.cwd, self._program.env)
            self._errand.begin(program, self._probe.timeout_s)
        elif _is_listening(self._probe.port):
            self.succeed()
        else:
            self._later()

    def _tried(self, failure: str | None) -> None:
        self._errand = None
        if failure is None:
            self.succeed()
        elif not self._over:
            self._report(problem=f"the readiness command {failure}")
            self._later()


def _interrupt(*_: object) -> None:
    raise TimeoutError


def _is_listening(port: int) -> bool:
    """On loopback the handshake is over when `connect` returns, so there is nothing to wait for."""
    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        with contextlib.suppress(OSError), socket.socket(family) as probe:
            probe.setblocking(False)
            probe.connect_ex((address, port))
            # With no listener, a socket that is given this very port connects to itself.
            if probe.getpeername() != probe.getsockname():
                return True
    return False
