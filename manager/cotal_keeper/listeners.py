"""The sockets that the keeper listens on for agents, so that a restart refuses no connection.

A socket is open while some alias has its address. That outlasts the alias's seat: only the manager
knows whether another lifecycle follows, and it says so when none does. Replicas share one socket.

The state names an address before its socket is opened, and forgets it before it is closed. So the
next keeper holds no socket that is not wanted, and opens a missing one when a process needs it.
"""

import contextlib
import errno
import os
import re
import socket
import stat
from collections.abc import Callable, Collection, Iterator, Sequence

from cotal.addresses import endpoint_of, is_path
from cotal.text import quoted
from cotal_keeper import peer_sockets, procfs
from cotal_keeper.protocol import Refusal, Refused
from cotal_keeper.standby_link import StandbyLink
from cotal_keeper.state import State

RESERVED = ""
"""Under this name, the manager keeps sockets open while they pass from one alias to another."""

_BACKLOG = 65535
"""The kernel lowers this to `net.core.somaxconn`."""


class Listeners:
    def __init__(
        self, state: State, link: StandbyLink, on_change: Callable[[str, Sequence[str]], None]
    ) -> None:
        self._state = state
        self._link = link
        self._on_change = on_change
        self.by_alias: dict[str, tuple[str, ...]] = {}
        self._aliases: dict[str, set[str]] = {}
        """These are the aliases that have each address."""
        for (_, alias), addresses in state.of_kind("sockets"):
            self._note(alias, addresses)
        for name in map(_name, self._aliases):
            if name in link.held:
                link.claim(name)

    def assign(self, alias: str, addresses: Sequence[str]) -> None:
        """Give the alias just these addresses, and close each socket that then has no alias."""
        before = self.by_alias.get(alias, ())
        if before == tuple(addresses):
            return
        for address in self.by_alias.pop(alias, ()):
            self._aliases[address].discard(alias)
        self._state.drop(("sockets", alias))
        if addresses:
            self._note(alias, tuple(addresses))
            self._state.put(("sockets", alias), tuple(addresses))
        self._state.commit()
        for address in before:
            if not self._aliases[address]:
                del self._aliases[address]
                self._close(address)
        self._on_change(alias, addresses)

    def take(self, alias: str, addresses: Sequence[str]) -> None:
        """Assign the addresses, unless another agent has taken one since they were checked."""
        for address in set(addresses).difference(self.by_alias.get(alias, ())):
            if RESERVED not in self._aliases.get(address, ()):
                self._check_no_stranger(address, {_set_of(alias)})
        self.assign(alias, addresses)

    def _note(self, alias: str, addresses: tuple[str, ...]) -> None:
        self.by_alias[alias] = addresses
        for address in addresses:
            self._aliases.setdefault(address, set()).add(alias)

    def count_aliases(self, address: str) -> int:
        aliases = self._aliases.get(address, set())
        return len(aliases) - (RESERVED in aliases)

    def descriptors(self, addresses: Sequence[str]) -> list[int]:
        """Return the listening sockets. Open any that is missing, or that a program has spoilt."""
        for address in addresses:
            if not self._is_listening(address):
                try:
                    self._link.hold(_name(address), _listen(address, addresses))
                except OSError as error:
                    raise _cannot_listen(address, _explain(error)) from None
        return [self._link.held[_name(address)][0] for address in addresses]

    def check(self, addresses: Sequence[str], ending: dict[str, int | None]) -> None:
        """Raise unless the sockets could be had once the aliases in `ending` have ended.

        `ending` includes those that want the sockets, and has the mark of each that has a seat.
        """
        sets = set(map(_set_of, ending))
        for address in addresses:
            self._check_no_stranger(address, sets)
            if not self.count_aliases(address) and not self._is_listening(address):
                self._check_free(address, addresses, ending)

    def _check_no_stranger(self, address: str, sets: Collection[str]) -> None:
        aliases = self._aliases.get(address, set()) - {RESERVED}
        if strangers := sorted(alias for alias in aliases if _set_of(alias) not in sets):
            raise _cannot_listen(address, f"the agent {strangers[0]} has it")

    def _check_free(
        self, address: str, beside: Collection[str], ending: dict[str, int | None]
    ) -> None:
        """Raise if the address is taken, unless the end of one alias in `ending` frees it."""
        try:
            with _bound(address, beside):
                if is_path(address):
                    os.unlink(address)
            return
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise _cannot_listen(address, _explain(error)) from None
        inodes = peer_sockets.listening_on(address)
        held = self._sockets_of(ending)
        if not inodes or inodes.difference(*held.values()):
            raise _cannot_listen(address, "it is taken")
        holders = sorted(alias for alias in held if held[alias] & inodes)
        # Replicas are replaced in turn, and a socket that is still wanted is never closed.
        if len(holders) > 1 or inodes & self._inodes_of(beside):
            why = f"it is not freed by replacing {holders[0]}, so stop that agent or its set first"
            raise _cannot_listen(address, why)

    def _sockets_of(self, marks: dict[str, int | None]) -> dict[str, set[int]]:
        """Return the sockets that we hold for each alias, and those that its processes hold."""
        held = {alias: self._inodes_of(self.by_alias.get(alias, ())) for alias in marks}
        alias_of = {mark: alias for alias, mark in marks.items() if mark is not None}
        for pid, mark in procfs.marks().items():
            if mark is not None and mark in alias_of:
                held[alias_of[mark]] |= peer_sockets.held_by([pid])
        return held

    def _inodes_of(self, addresses: Collection[str]) -> set[int]:
        held = filter(None, (self._link.held.get(_name(address)) for address in addresses))
        return {os.fstat(descriptors[0]).st_ino for descriptors in held}

    @contextlib.contextmanager
    def _held(self, address: str) -> Iterator[socket.socket]:
        listener = socket.socket(fileno=self._link.held[_name(address)][0])
        try:
            yield listener
        finally:
            listener.detach()

    def _is_listening(self, address: str) -> bool:
        if _name(address) not in self._link.held or (is_path(address) and not _is_socket(address)):
            return False
        with self._held(address) as listener:
            return bool(listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))

    def _close(self, address: str) -> None:
        if self._is_listening(address):
            with contextlib.suppress(OSError), self._held(address) as listener:
                # This frees the address at once, although the standby has yet to close its copy.
                listener.shutdown(socket.SHUT_RDWR)
                if is_path(address):
                    _remove_if_stale(address)
        self._link.release(_name(address))


def _name(address: str) -> str:
    return f"listener {address}"


def _set_of(alias: str) -> str:
    return re.sub("-[0-9]+$", "", alias)


def _listen(address: str, beside: Collection[str]) -> int:
    with _bound(address, beside) as listener:
        listener.listen(_BACKLOG)
        return listener.detach()


@contextlib.contextmanager
def _bound(address: str, beside: Collection[str]) -> Iterator[socket.socket]:
    if is_path(address):
        _remove_if_stale(address)
        with socket.socket(socket.AF_UNIX) as listener:
            # As with systemd, anyone who can reach the folder may connect.
            umask = os.umask(0o111)
            try:
                listener.bind(address)
            finally:
                os.umask(umask)
            yield listener
        return
    endpoint = endpoint_of(address)
    with socket.socket(peer_sockets.family_of(endpoint.host)) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        if listener.family == socket.AF_INET6:
            has_own_ipv4 = any(each[0] != "[" for each in beside if _port(each) == endpoint.port)
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, has_own_ipv4)
        listener.bind(endpoint)
        yield listener


def _port(address: str) -> int | None:
    return None if is_path(address) else endpoint_of(address).port


def _is_socket(path: str) -> bool:
    try:
        return stat.S_ISSOCK(os.lstat(path).st_mode)
    except OSError:
        return False


def _remove_if_stale(path: str) -> None:
    """Remove a socket's file if nothing listens there. Any other file is left alone."""
    if _is_socket(path):
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as caller:
            if caller.connect_ex(path) == errno.ECONNREFUSED:
                os.unlink(path)


def _explain(error: OSError) -> str:
    return {
        errno.EADDRINUSE: "it is taken",
        errno.EADDRNOTAVAIL: "this host has no such address",
        errno.ENOENT: "its folder does not exist",
    }.get(error.errno or 0, str(error.strerror).lower())


def _cannot_listen(address: str, why: str) -> Refused:
    return Refused(Refusal.CANNOT_START, f"cannot listen on {quoted(address)}: {why}")
