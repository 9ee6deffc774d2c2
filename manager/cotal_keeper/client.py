"""Start a keeper, or send one a request without an event loop."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from typing import Self

from cotal import files
from cotal.detach import start_detached
from cotal.home import Home
from cotal_keeper import framing, protocol
from cotal_keeper.protocol import Frame, Seat
from cotal_keeper.standby import OPTIONS

_MAX_REPEATS = 5


class Incompatible(Exception):
    pass


@dataclass(frozen=True)
class Hello:
    pid: int
    seats: list[Seat]
    damaged: list[str]
    halting: bool = False
    """True if the keeper is ending its seats, will start no more, and will then exit."""
    build: str | None = None
    """A keeper of the first release has no build, no standby and no line, and cannot hand over."""
    standby_pid: int | None = None
    standby_build: str | None = None
    line: str | None = None

    @classmethod
    def parse(cls, result: Frame) -> Self:
        if result["version"] != protocol.VERSION:
            theirs, ours = result["version"], protocol.VERSION
            raise Incompatible(f"the keeper speaks protocol {theirs}; this release speaks {ours}")
        seats = [Seat.parse(seat) for seat in result["seats"]]
        standby = result.get("standby") or {}
        return cls(
            result["pid"],
            seats,
            result["damaged"],
            result.get("halting", False),
            result.get("build"),
            standby.get("pid"),
            standby.get("build"),
            result.get("line"),
        )


def command(home: Home, module: str = "cotal_keeper") -> list[str]:
    return [sys.executable, "-P", *OPTIONS, "-m", module, str(home.root)]


def start(home: Home) -> subprocess.Popen[bytes]:
    """Start a keeper. If one already runs, the new one finds the lock taken and exits."""
    return start_detached(command(home), home.root, home.own_log("keeper"))


def may_have_left_strays(home: Home) -> bool:
    """True if no keeper runs, and the last one died without ending its seats."""
    dead = files.lock_holder(home.lock("keeper")) is None and not home.keeper_halted.exists()
    return dead and any(home.seats.glob("*.json"))


def hello(home: Home, timeout_s: float, *, seats: bool = True) -> Hello:
    """Without `seats`, the keeper lists none, unless it is of an earlier release."""
    return Hello.parse(ask(home, timeout_s, op="hello", seats=seats))


def upgrade(home: Home, timeout_s: float) -> None:
    """Have the keeper and its standby move to this installation, or raise `Refused`."""
    folders = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    path = os.pathsep.join(map(os.path.abspath, folders))
    ask(home, timeout_s, op="upgrade", python=sys.executable, path=path)


def ask(home: Home, timeout_s: float, **request: object) -> Frame:
    """Return the result, or raise `Refused`, `BadFrame` or `OSError` (also on a time-out).

    If the keeper dies before it answers, the next one is asked.
    """
    deadline = time.monotonic() + timeout_s
    for _ in range(_MAX_REPEATS):
        with contextlib.suppress(ConnectionResetError, BrokenPipeError):
            return _ask_once(home, max(0.001, deadline - time.monotonic()), request)
    raise ConnectionResetError("the keeper closed the connection")


def _ask_once(home: Home, timeout_s: float, request: Frame) -> Frame:
    decoder = framing.Decoder(framing.MAX_REPLY_BYTES)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout_s)
        with framing.short_address(home.keeper_socket) as address:
            connection.connect(address)
        connection.sendall(framing.encode(request))
        while data := connection.recv(65536):
            for reply in decoder.feed(data):
                return protocol.result_of(reply)
    raise ConnectionResetError
