"""Call the C library directly, for what Python may lack.

A Python that was built for old systems, as conda's are, has no pidfds, no files in memory and no
`setsid` in its `posix_spawn`, whatever the system that it runs on has.
"""

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import struct
from collections.abc import Iterator, Mapping, Sequence

_LIBC = ctypes.CDLL(None, use_errno=True)
_PR_GET_DUMPABLE, _PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 3, 4, 36
_SYS_PIDFD_SEND_SIGNAL, _SYS_PIDFD_OPEN = 424, 434
_PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 24, 38
_CAPABILITIES_VERSION = 0x20080522
_SYS_LANDLOCK_CREATE_RULESET, _SYS_LANDLOCK_RESTRICT_SELF = 444, 446
_LANDLOCK_VERSION, _LANDLOCK_WITH_SCOPES, _LANDLOCK_SCOPE_ABSTRACT_SOCKETS = 1, 6, 1
_SETSIGDEF, _SETSIGMASK, _SETSID = 0x04, 0x08, 0x80
_MFD_CLOEXEC = 1
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 0x08
_PIDFD_INFO = struct.Struct("Q52xi")
_Opaque = ctypes.c_uint64 * 128
"""This is large enough for any of the opaque structures that `spawn_session` passes."""


def become_subreaper() -> None:
    if _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise OSError("the kernel does not let the keeper become a subreaper")


@contextlib.contextmanager
def file_access_as(uid: int, gid: int) -> Iterator[None]:
    """Reach files as this account. Unlike `seteuid`, that gives it no power over the keeper."""
    dumpable = _LIBC.prctl(_PR_GET_DUMPABLE, 0, 0, 0, 0)
    own_gid, own_uid = _LIBC.setfsgid(gid), _LIBC.setfsuid(uid)
    try:
        yield
    finally:
        _LIBC.setfsuid(own_uid)
        _LIBC.setfsgid(own_gid)
        _LIBC.prctl(_PR_SET_DUMPABLE, dumpable, 0, 0, 0)  # The change of ids has cleared it.


def join_namespace(handle: int) -> None:
    _result(_LIBC.setns(handle, 0))


def give_up_privileges() -> None:
    """Drop every capability for good, and let nobody inspect this process before its exec."""
    _result(_LIBC.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0))
    _result(_LIBC.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    capability = 0
    while _LIBC.prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0) == 0:
        capability += 1
    _check(0 if ctypes.get_errno() == errno.EINVAL else ctypes.get_errno())  # That was the last.
    _result(_LIBC.capset((ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), _Opaque()))


def can_shut_out_abstract_sockets() -> bool:
    """True since Linux 6.12, unless Landlock is turned off."""
    with contextlib.suppress(OSError):
        version = _syscall(_SYS_LANDLOCK_CREATE_RULESET, 0, 0, _LANDLOCK_VERSION)
        return version >= _LANDLOCK_WITH_SCOPES
    return False


def shut_out_abstract_sockets() -> None:
    """Where the kernel can, refuse connections to other processes' sockets that have no file."""
    if can_shut_out_abstract_sockets():
        rules = (ctypes.c_uint64 * 3)(0, 0, _LANDLOCK_SCOPE_ABSTRACT_SOCKETS)
        size = ctypes.sizeof(rules)
        ruleset = _syscall(_SYS_LANDLOCK_CREATE_RULESET, ctypes.addressof(rules), size, 0)
        _syscall(_SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0)
        os.close(ruleset)


def pidfd_open(pid: int) -> int:
    return _syscall(_SYS_PIDFD_OPEN, pid, 0)


def pidfd_send_signal(handle: int, number: int) -> None:
    _syscall(_SYS_PIDFD_SEND_SIGNAL, handle, number, 0, 0)


def pidfd_exit_status(handle: int) -> int | None:
    """Return a reaped process's exit code or negated signal. Before Linux 6.15, return None."""
    try:
        info = fcntl.ioctl(handle, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
    except OSError:
        return None
    given, status = _PIDFD_INFO.unpack(info)
    return os.waitstatus_to_exitcode(status) if given & _PIDFD_INFO_EXIT else None


def memory_file(name: str, *, append: bool = False) -> int:
    fd = _result(_LIBC.memfd_create(f"cotal-{name}".encode(), _MFD_CLOEXEC))
    if append:
        fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND)
    return fd


def tee(source: int, target: int, most: int) -> int:
    """Copy bytes from one pipe to another, and leave them in the first."""
    return _result(_LIBC.tee(source, target, ctypes.c_size_t(most), os.SPLICE_F_NONBLOCK))


def spawn_session(
    path: str,
    argv: Sequence[str],
    env: Mapping[str, str],
    streams: tuple[int, int] | str,
    to_empty: int,
) -> int:
    """Start a session leader with default signals, on (input, output) or a terminal's path.

    The child first empties the file that is open as `to_empty`.
    """
    arguments, variables = _strings(argv), _strings([f"{k}={v}" for k, v in env.items()])
    file, pid = os.fsencode(path), ctypes.c_int()
    on_terminal = isinstance(streams, str)
    actions = (_file_actions if on_terminal else _kept_file_actions)(streams, to_empty)
    failure = _LIBC.posix_spawn(
        ctypes.byref(pid), file, actions, _attributes(), arguments, variables
    )
    if on_terminal:
        _LIBC.posix_spawn_file_actions_destroy(actions)
    _check(failure)
    return pid.value


@functools.cache
def _attributes() -> "ctypes.Array[ctypes.c_uint64]":
    attributes, signals = _Opaque(), _Opaque()
    _LIBC.posix_spawnattr_init(attributes)
    _LIBC.posix_spawnattr_setflags(attributes, _SETSIGDEF | _SETSIGMASK | _SETSID)
    _LIBC.posix_spawnattr_setsigmask(attributes, signals)
    _LIBC.sigfillset(signals)
    _LIBC.posix_spawnattr_setsigdefault(attributes, signals)
    return attributes


def _file_actions(streams: tuple[int, int] | str, to_empty: int) -> "ctypes.Array[ctypes.c_uint64]":
    actions = _Opaque()
    _LIBC.posix_spawn_file_actions_init(actions)
    # Opening a file is the only way that `posix_spawn` has to truncate one.
    _open_as_input(actions, f"/proc/self/fd/{to_empty}", os.O_WRONLY | os.O_TRUNC)
    if isinstance(streams, str):
        # Opening it by path after setsid is what makes it the controlling terminal.
        _open_as_input(actions, streams, os.O_RDWR)
        copies = {1: 0, 2: 0}
    else:
        copies = {0: streams[0], 1: streams[1], 2: streams[1]}
    for target, source in copies.items():
        _check(_LIBC.posix_spawn_file_actions_adddup2(actions, source, target))
    return actions


_kept_file_actions = functools.cache(_file_actions)
"""Every process on pipes gets its streams by the same few numbers."""


def _open_as_input(actions: "ctypes.Array[ctypes.c_uint64]", path: str, flags: int) -> None:
    """Close descriptor 0 first, because the child's limit may leave no other free."""
    _check(_LIBC.posix_spawn_file_actions_addclose(actions, 0))
    _check(_LIBC.posix_spawn_file_actions_addopen(actions, 0, os.fsencode(path), flags, 0))


def _strings(texts: Sequence[str]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * (len(texts) + 1))(*map(os.fsencode, texts), None)


def _syscall(*arguments: int) -> int:
    return _result(_LIBC.syscall(*map(ctypes.c_long, arguments)))


def _result(result: int) -> int:
    _check(ctypes.get_errno() if result < 0 else 0)
    return result


def _check(number: int) -> None:
    if number:
        raise OSError(number, os.strerror(number))
