"""Keep a tool's login the same in its user's folder and in a sandbox's copy.

A login is a JSON object, with a key for each provider or token. A record holds a digest of each
value as it was when both sides last agreed, which tells who has changed it since.

The agent can only refresh what the user has. It cannot sign them out, nor add an entry or change
one's type: opencode fetches settings, and so runs code, for an entry of the type `wellknown`.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cotal import files
from cotal_manager.connectors.tool_homes.files import AccountFiles

MAX_LOGIN_BYTES = 1 << 20

Entries = dict[str, Any]


def merge(users: Entries, copy: Entries, agreed: Mapping[str, str]) -> tuple[Entries, Entries]:
    """Return what the user's file and the copy are to hold."""
    merged = dict(users)
    for key in users.keys() & copy.keys() & agreed.keys():
        is_refreshed = _digest(copy[key]) != agreed[key] and not _is_spent(copy[key])
        may_yield = _digest(users[key]) == agreed[key] or _is_spent(users[key])
        if is_refreshed and may_yield and _type_of(copy[key]) == _type_of(users[key]):
            merged[key] = copy[key]
    made_inside = {key: value for key, value in copy.items() if key not in agreed}
    return merged, made_inside | merged


def _is_spent(value: object) -> bool:
    """True for an entry whose refresh token is blank, as after a refresh that came second."""
    entry = value if isinstance(value, dict) else {}
    return any(key.startswith("refresh") and token == "" for key, token in entry.items())


def _type_of(value: object) -> object:
    return value.get("type") if isinstance(value, dict) else None


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class Login(NamedTuple):
    """The paths are real ones, so any link on the way to them has been made since the launch."""

    users: str
    copy: str
    record: str
    ids: list[int] | None

    def stamp(self) -> list[object]:
        """Return something that differs once either file has changed."""
        return [_stamp(self.users), _stamp(self.copy)]

    def carry(self, *, is_last: bool = False) -> None:
        """Bring both files up to date. After the last time, the copy has nothing of the user's."""
        account, record = AccountFiles(self.ids), Path(self.record)
        before = self.stamp()
        users = _entries(account, self.users)
        try:
            copy = _entries(account, self.copy)
        except (OSError, ValueError):
            if not is_last:
                raise  # The tool may be half way through writing it.
            copy = None
        agreed = json.loads(record.read_bytes()) if record.exists() else {}
        for_user, for_copy = merge(users, copy or {}, agreed)
        if self.stamp() != before:
            raise ValueError("it was changed as it was read")
        if for_user != users:
            account.write(Path(self.users), _encoded(for_user), durable=True)
        shared = {key: _digest(value) for key, value in for_user.items()}
        if is_last:
            for_copy, shared = {k: v for k, v in for_copy.items() if k not in shared}, {}
        if for_copy != copy and _stamp(self.copy) == before[1]:
            if for_copy:
                account.write(Path(self.copy), _encoded(for_copy), durable=True)
            else:
                account.remove(Path(self.copy))
        if shared != agreed:
            files.replace(record, json.dumps(shared).encode(), durable=True)


def _entries(account: AccountFiles, path: str) -> Entries:
    try:
        entries = json.loads(account.read(Path(path), MAX_LOGIN_BYTES)[0])
    except FileNotFoundError:
        return {}
    except (ValueError, RecursionError):
        entries = None  # The parser's own message could quote a token.
    if not isinstance(entries, dict):
        raise ValueError("it is not a JSON object")
    return entries


def _encoded(entries: Entries) -> bytes:
    return json.dumps(entries, indent=2).encode()


def _stamp(path: str) -> object:
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_ctime_ns
