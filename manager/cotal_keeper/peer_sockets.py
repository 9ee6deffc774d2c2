"""Ask the kernel about other processes' sockets: who listens, and who has accepted a connection.

A socket is known by its inode.
"""

import contextlib
import os
import socket
import struct
from collections.abc import Iterable
from pathlib import Path

from cotal.addresses import endpoint_of, is_path
from cotal_keeper import libc

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_ESTABLISHED, _SYN_RECEIVED, _LISTEN = 1, 3, 10
_HEADER = struct.Struct("=IHHII")
_STATE_AND_INODE = struct.Struct("=xB66xI")
_ALL_STATES = 0xFFFFFFFF
_ANY_COOKIE = -1


def family_of(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def server_end(client: socket.socket) -> int | None:
    """Return the other end of a local TCP connection: 0 until it is accepted, None once closed."""
    (server_host, server_port), (host, port) = client.getpeername()[:2], client.getsockname()[:2]
    hosts = (socket.inet_pton(client.family, each) for each in (server_host, host))
    query = (
        struct.pack("=BBxxI", client.family, socket.IPPROTO_TCP, _ALL_STATES)
        + struct.pack("!HH16s16s", server_port, port, *hosts)
        + struct.pack("=Iq", 0, _ANY_COOKIE)
    )
    header = _HEADER.pack(_HEADER.size + len(query), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + query)
        answer = kernel.recv(8192, socket.MSG_DONTWAIT)
    if _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    state, inode = _STATE_AND_INODE.unpack_from(answer, _HEADER.size)
    if state in (_SYN_RECEIVED, _LISTEN):
        return 0
    return int(inode) if state == _ESTABLISHED else None


def listening_on(address: str) -> set[int]:
    """Return the sockets that listen on this path, or on this port of any of the host's IPs."""
    if is_path(address):
        rows = (row for row in _table("unix", columns=8) if int(row[3], 16))
        return {int(row[6]) for row in rows if row[7:] == [os.fsencode(address)]}
    port = b":%04X" % endpoint_of(address).port
    rows = (row for name in ("tcp", "tcp6") for row in _table(name, columns=11))
    return {int(row[9]) for row in rows if row[1].endswith(port) and int(row[3], 16) == _LISTEN}


def held_by(pids: Iterable[int]) -> set[int]:
    """Return the sockets that these processes have open."""
    inodes = set()
    for pid in pids:
        with contextlib.suppress(OSError), _as_owner_of(pid):
            for fd in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    kind, _, inode = os.readlink(f"/proc/{pid}/fd/{fd}").partition(":[")
                    if kind == "socket":
                        inodes.add(int(inode[:-1]))
    return inodes


def is_hidden(pid: int) -> bool:
    """True if `held_by` cannot see the process's sockets, as when it has changed its own ids."""
    try:
        with _as_owner_of(pid):
            os.readlink(f"/proc/{pid}/cwd")
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _as_owner_of(pid: int) -> contextlib.AbstractContextManager[None]:
    """In a container, root mostly lacks the right to look into another account's processes."""
    owner = os.stat(f"/proc/{pid}/fd")
    if os.geteuid() == 0 and owner.st_uid != 0:
        return libc.file_access_as(owner.st_uid, owner.st_gid)
    return contextlib.nullcontext()


def _table(name: str, columns: int) -> list[list[bytes]]:
    try:
        lines = Path("/proc/net", name).read_bytes().splitlines()
    except FileNotFoundError:  # A host without IPv6 has no tcp6.
        return []
    return [line.split(None, columns - 1) for line in lines[1:]]
