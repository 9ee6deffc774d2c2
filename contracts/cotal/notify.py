"""Tell systemd a service's state. The keeper imports this, so it uses only the standard library."""

import contextlib
import os
import socket

_PINGS_PER_PERIOD = 3


class Notifier:
    """Does nothing without systemd. It unsets systemd's variables, so no child inherits them."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        period_us = os.environ.pop("WATCHDOG_USEC", "")
        watched = os.environ.pop("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self.ping_every_s: float | None = None
        if address and watched and period_us.isdecimal() and int(period_us):
            self.ping_every_s = int(period_us) / 1e6 / _PINGS_PER_PERIOD

    def ready(self) -> None:
        self._send("READY=1")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def ping(self) -> None:
        self._send("WATCHDOG=1")

    def _send(self, state: str) -> None:
        if self._address:
            with (
                contextlib.suppress(OSError),
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as s,
            ):
                s.sendto(state.encode(), socket.MSG_DONTWAIT, self._address)
