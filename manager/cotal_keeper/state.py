"""The keeper's state, in a file in memory that the standby hands to the next keeper.

It is in memory because it holds the agents' environments. The file is a list of commits, each of
which counts only if it is whole, so a kill at any moment leaves the state of some commit.

The loop commits after each callback, before any answer is sent. Code that does something which must
not be repeated, such as starting a process, also commits just before it, and says there how the
next keeper finds out whether it happened.

The next keeper may be of a later release, so keys and fields are a released format. A new field
needs a default. Any other change needs a new `FORMAT`, and a migration from the old one.
"""

import marshal
import os
import struct
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

from cotal_keeper import libc
from cotal_keeper.loop import Callback, Loop, guarded
from cotal_keeper.standby import report
from cotal_keeper.standby_link import StandbyLink

FORMAT = 1
CONTAINED_FORMAT = "1 with agents that have `sandbox`, `maxCpu` or `maxProcesses`"
"""This is format 1 too. Releases that would ignore those keys refuse it, and quote these words."""

Key = tuple[Any, ...]
"""A key is the kind of entry, followed by what the entry is about."""

_LENGTH = struct.Struct("<Q")
_MARSHAL_VERSION = 4
_SLACK_BYTES = 2 * 1024 * 1024
_RETRY_S = 1.0

_set = object.__setattr__


class Kept:
    """A dataclass that inherits from this is saved whenever a field is assigned a new value.

    Its fields hold plain, immutable values. `State.keep` ties it to a key.
    """

    __slots__ = ("__dict__", "_place")
    _place: "tuple[State, Key] | None"

    def __new__(cls, *_: object) -> Self:
        kept = super().__new__(cls)
        _set(kept, "_place", None)
        return kept

    def __setattr__(self, name: str, value: object) -> None:
        if self._place is not None and self.__dict__[name] != value:
            self.save()
        self.__dict__[name] = value

    def save(self) -> None:
        if self._place is not None:
            state, key = self._place
            state.put(key, self.__dict__)

    def discard(self) -> None:
        """Drop it from the state, and save no later change."""
        if self._place is not None:
            state, key = self._place
            state.drop(key)
            _set(self, "_place", None)


_K = TypeVar("_K", bound=Kept)


class State:
    def __init__(self, loop: Loop, link: StandbyLink) -> None:
        self._loop = loop
        self._link = link
        self._entries: dict[Key, Any] = {}
        self._additions: dict[Key, list[Any]] = {}
        """These are the items that the last keeper added to entries after it last saved them."""
        self._changed: set[Key] = set()
        self._added: list[tuple[Key, Any]] = []
        self._after_commit: list[Callback] = []
        self._size = self._rewrite_at = 0
        self.problem: str | None = None
        """This says why the state cannot be saved. The next keeper would then start afresh."""
        if "state" in link.held:
            self._load(link.claim("state")[0])
        self._inherited = {key[1] for key in self._entries if len(key) > 1}
        self.resumed = bool(self._entries)
        """True if this keeper carries on from another."""
        if self.get(("format",), FORMAT) not in (FORMAT, CONTAINED_FORMAT):
            found = self.get(("format",))
            raise ValueError(f"the state has format {found}, and this release reads {FORMAT}")
        self.put(("format",), FORMAT)
        loop.after_each = self.commit

    def get(self, key: Key, default: Any = None) -> Any:
        return self._entries.get(key, default)

    def has_inherited(self, subject: str) -> bool:
        """True if the last keeper left an entry of any kind about this."""
        return subject in self._inherited

    def of_kind(self, kind: str) -> list[tuple[Key, Any]]:
        """Return the entries of one kind, oldest first."""
        return [(key, value) for key, value in self._entries.items() if key[0] == kind]

    def keep(self, key: Key, kept: _K) -> _K:
        """Give `kept` the fields that were saved under this key, if any, and save its changes.

        It is not saved until it changes, so the next keeper must be able to make its first values.
        """
        if saved := self._entries.get(key):
            vars(kept).update(saved)
            self._entries[key] = vars(kept)
        _set(kept, "_place", (self, key))
        return kept

    def put(self, key: Key, value: object) -> None:
        """Save a plain value, or the result of calling `value` whenever it is to be written."""
        self._entries[key] = value
        self._changed.add(key)

    def touch(self, key: Key) -> None:
        """Save an entry again, unless it has been dropped."""
        self._changed.add(key)

    def follow(self, key: Key, snapshot: Callable[[], object]) -> list[Any]:
        """Take over an entry that grows by `add`. Return the items that its saved value lacks."""
        if key not in self._entries:
            self._changed.add(key)
        self._entries[key] = snapshot
        return self._additions.pop(key, [])

    def add(self, key: Key, item: object) -> None:
        """Save one more item of a followed entry, which is too large to write at each change."""
        self._added.append((key, item))

    def drop(self, key: Key) -> None:
        if self._entries.pop(key, None) is not None:
            self._changed.add(key)

    def after_commit(self, callback: Callback) -> None:
        self._after_commit.append(callback)

    def commit(self) -> None:
        while self._changed or self._added or self._after_commit:
            changed, added, callbacks = self._changed, self._added, self._after_commit
            self._changed, self._added, self._after_commit = set(), [], []
            if self.problem is None and (changed or added):
                self._write(changed, [each for each in added if each[0] not in changed])
            for callback in callbacks:
                guarded(callback)

    def _write(self, changed: set[Key], added: list[tuple[Key, Any]]) -> None:
        try:
            if self._size >= self._rewrite_at:
                self._rewrite()
            else:
                commit = _encode({key: self._value(key) for key in changed}, added)
                self._size += _write_all(self._link.held["state"][0], commit, self._size)
        except Exception as error:
            self._give_up(error)

    def _rewrite(self) -> None:
        """Write every entry to a new file, which counts from the moment that it is held."""
        fd, size = libc.memory_file("state"), 0
        try:
            for key in self._entries:
                size += _write_all(fd, _encode({key: self._value(key)}, []), size)
        except BaseException:
            os.close(fd)
            raise
        self._link.hold("state", fd)
        self._size, self._rewrite_at = size, size + max(size // 2, _SLACK_BYTES)

    def _give_up(self, error: Exception) -> None:
        """Withdraw the file, because a keeper that resumed from stale state could run twice."""
        if self.problem is None:
            report(f"cannot save the state: {error!r}")
        self.problem = f"it cannot save its state: {error}"
        self._link.release("state")
        self._loop.after(_RETRY_S, self._try_again)

    def _try_again(self) -> None:
        try:
            self._rewrite()
        except Exception as error:
            self._give_up(error)
        else:
            self.problem = None

    def _value(self, key: Key) -> Any:
        value = self._entries.get(key)
        return value() if callable(value) else value

    def _load(self, fd: int) -> None:
        for values, added in _commits(fd):
            for key, value in values.items():
                self._additions.pop(key, None)
                if value is None:
                    self._entries.pop(key, None)
                else:
                    self._entries[key] = value
            for key, item in added:
                self._additions.setdefault(key, []).append(item)


def _encode(values: dict[Key, Any], added: list[tuple[Key, Any]]) -> bytes:
    data = marshal.dumps((values, added), _MARSHAL_VERSION)
    return _LENGTH.pack(len(data)) + data


def _write_all(fd: int, data: bytes, offset: int) -> int:
    if os.pwrite(fd, data, offset) < len(data):
        raise OSError("a write was cut short")
    return len(data)


def _commits(fd: int) -> Iterator[tuple[dict[Key, Any], list[tuple[Key, Any]]]]:
    """Yield each whole commit. The first commit of the next keeper rewrites the file."""
    with open(f"/proc/self/fd/{fd}", "rb") as file:
        while len(header := file.read(_LENGTH.size)) == _LENGTH.size:
            (length,) = _LENGTH.unpack(header)
            if len(data := file.read(length)) == length:
                yield marshal.loads(data)
