"""Run the `command`, `tcp` and `http` probes, for both readiness and liveness."""

import contextlib
import socket
import time
from dataclasses import replace
from functools import partial

from cotal.addresses import Endpoint, endpoint_of, is_path
from cotal_keeper.connection_probe import ConnectionProbe, OwnSocket
from cotal_keeper.hook_process import HookProcess, OnResult
from cotal_keeper.loop import Timer
from cotal_keeper.protocol import ProbeConfig, SeatConfig
from cotal_keeper.services import SeatServices

_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class ProbeRunner:
    """Calls `on_result` with each try's failure, or None if it passed, until `cancel`."""

    def __init__(
        self, services: SeatServices, config: SeatConfig, probe: ProbeConfig, on_result: OnResult
    ) -> None:
        self._services = services
        self._uid = config.uid
        self._probe = probe
        program = replace(config.program, limits=config.limits)
        self._program = replace(program, argv=probe.argv, tty=False, sockets=None)
        ports = (each for each in config.program.sockets or () if not is_path(each))
        self._own_socket = next((each for each in ports if _is_probed(each, probe)), None)
        self._connection: ConnectionProbe | None = None
        self._on_result = on_result
        self._next: Timer | None = None
        self._hook: HookProcess | None = None
        self._cancelled = False

    @property
    def outrun(self) -> bool:
        """True if the last try failed only because other replicas took all its connections."""
        return self._connection is not None and self._connection.outrun

    def try_after(self, delay_s: float) -> None:
        self.try_at(time.monotonic() + delay_s)

    def try_at(self, moment: float) -> None:
        self._next = self._services.loop.at(moment, self._try)

    def cancel(self) -> None:
        self._cancelled = True
        if self._next is not None:
            self._next.cancel()
        if self._hook is not None:
            self._hook.finish("was cancelled")
        if self._connection is not None:
            self._connection.cancel()

    def _try(self) -> None:
        if self._probe.kind == "command":
            self._hook = HookProcess(self._services, self._uid)
            self._hook.waiters.append(self._tried)
            trees = self._services.trees
            program = self._program.joining(trees.sandbox_of(trees.mark(self._uid)))
            self._hook.start(program, self._probe.timeout_s)
        elif self._probe.kind == "http" or self._own_socket is not None:
            self._connect()
        else:
            port = self._probe.port
            self._tried(None if _is_listening(port) else f"found port {port} closed")

    def _connect(self) -> None:
        probe, address = self._probe, self._own_socket
        host = probe.host or endpoint_of(address or "").host
        endpoint = Endpoint(_LOOPBACK_OF.get(host, host), probe.port)
        own = None
        if address is not None:
            count_replicas = partial(self._services.listeners.count_aliases, address)
            own = OwnSocket(self._services.trees.mark(self._uid), count_replicas)
        self._connection = ConnectionProbe(
            self._services.loop, endpoint, probe.text.encode(), own, self._tried
        )
        self._connection.start(probe.timeout_s)

    def _tried(self, failure: str | None) -> None:
        self._hook = None
        if not self._cancelled:
            self._on_result(failure)


def _is_probed(address: str, probe: ProbeConfig) -> bool:
    host, port = endpoint_of(address)
    return port == probe.port and (probe.host in ("", host) or host in _LOOPBACK_OF)


def _is_listening(port: int) -> bool:
    """True if the port takes a connection. On loopback, `connect` settles that at once."""
    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        with contextlib.suppress(OSError), socket.socket(family) as probe:
            probe.setblocking(False)
            probe.connect_ex((address, port))
            # With no listener, a socket that is given this very port connects to itself.
            if probe.getpeername() != probe.getsockname():
                return True
    return False
