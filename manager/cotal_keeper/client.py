"""Start a keeper, or send one a request without an event loop."""

import socket
import subprocess
import sys
from dataclasses import dataclass
from typing import Self

from cotal import files
from cotal.detach import start_detached
from cotal.home import Home
from cotal_keeper import protocol
from cotal_keeper.protocol import Frame, Seat


class Incompatible(Exception):
    pass


@dataclass(frozen=True)
class Hello:
    pid: int
    seats: list[Seat]
    damaged: list[str]
    halting: bool = False
    """True if the keeper is ending its seats, will start no more, and will then exit."""

    @classmethod
    def parse(cls, result: Frame) -> Self:
        if result["version"] != protocol.VERSION:
            theirs, ours = result["version"], protocol.VERSION
            raise Incompatible(f"the keeper speaks protocol {theirs}; this release speaks {ours}")
        seats = [Seat.parse(seat) for seat in result["seats"]]
        return cls(result["pid"], seats, result["damaged"], result.get("halting", False))


def command(home: Home) -> list[str]:
    # In UTF-8 mode, an agent gets the bytes of its spec whatever the manager's locale is.
    return [sys.executable, "-P", "-X", "utf8", "-m", "cotal_keeper", str(home.root)]


def start(home: Home) -> subprocess.Popen[bytes]:
    """Start a keeper. If one already runs, the new one finds the lock taken and exits."""
    return start_detached(command(home), home.root, home.own_log("keeper"))


def may_have_left_strays(home: Home) -> bool:
    """True if no keeper runs, and the last one died without ending its seats."""
    dead = files.lock_holder(home.lock("keeper")) is None and not home.keeper_halted.exists()
    return dead and any(home.seats.glob("*.json"))


def hello(home: Home, timeout_s: float) -> Hello:
    return Hello.parse(ask(home, timeout_s, op="hello"))


def ask(home: Home, timeout_s: float, **request: object) -> Frame:
    """Return the result, or raise `Refused`, `BadFrame` or `OSError` (also on a time-out)."""
    decoder = protocol.Decoder(protocol.MAX_REPLY_BYTES)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout_s)
        with protocol.short_address(home.keeper_socket) as address:
            connection.connect(address)
        connection.sendall(protocol.encode(request))
        while data := connection.recv(65536):
            for reply in decoder.feed(data):
                return protocol.result_of(reply)
    raise ConnectionResetError("the keeper closed the connection")
