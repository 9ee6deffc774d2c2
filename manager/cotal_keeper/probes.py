"""One try of a `command` or `tcp` probe, for readiness and liveness alike."""

import contextlib
import socket
from collections.abc import Callable
from dataclasses import replace

from cotal_keeper.hook_process import Errand
from cotal_keeper.loop import Timer
from cotal_keeper.protocol import ProbeConfig, ProcessConfig
from cotal_keeper.services import Host


class Prober:
    """`on_result` is told how a try failed, or None. Nothing is told after `cancel`."""

    def __init__(
        self,
        host: Host,
        uid: str,
        probe: ProbeConfig,
        program: ProcessConfig,
        on_result: Callable[[str | None], None],
    ) -> None:
        self._host = host
        self._uid = uid
        self._probe = probe
        self._program = replace(program, argv=probe.argv, tty=False)
        self._on_result = on_result
        self._next: Timer | None = None
        self._errand: Errand | None = None
        self._cancelled = False

    def try_after(self, delay_s: float) -> None:
        self._next = self._host.loop.after(delay_s, self._try)

    def cancel(self) -> None:
        self._cancelled = True
        if self._next is not None:
            self._next.cancel()
        if self._errand is not None:
            self._errand.conclude("was cancelled")

    def _try(self) -> None:
        if self._probe.kind == "command":
            self._errand = Errand(self._host, self._uid, sink=lambda data: None)
            self._errand.waiters.append(self._tried)
            self._errand.begin(self._program, self._probe.timeout_s)
        else:
            port = self._probe.port
            self._tried(None if _is_listening(port) else f"found port {port} closed")

    def _tried(self, failure: str | None) -> None:
        self._errand = None
        if not self._cancelled:
            self._on_result(failure)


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
