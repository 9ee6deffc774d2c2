"""Set one value in a user's JSON settings file. `user_settings.py` runs this as a program.

It is a process of its own so that it can become the agent's account: root must not follow that
account's symlinks, nor leave it files that it cannot change. It reads its request from standard
input, and exits with the cause as its message if it fails.

The file is replaced by a rename, so a reader never sees half of it. Meanwhile we hold the folder
`FILE.lock`, which is the lock that the tools take (that of npm's proper-lockfile).
"""

import codecs
import contextlib
import fcntl
import json
import os
import stat
import sys
import time
from collections.abc import Iterator
from typing import Any

MAX_FILE_BYTES = 64 << 20
STALE_LOCK_S = 10
"""A tool keeps its lock's time fresh, so an older lock is that of a process that died."""


class Unusable(Exception):
    """The file is not one that can be changed without losing something."""


def set_value(path: str, keys: list[str], value: object) -> None:
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    with _locked(path):
        target = os.path.realpath(path)
        data, before = _read(target)
        document = parse(data)
        section = section_of(document, keys)
        if section.get(keys[-1]) != value:
            section[keys[-1]] = value
            _replace(target, _in_style_of(data, document), before)


def section_of(document: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    """Return the object in which the last of these nested keys belongs."""
    section = document
    for key in keys[:-1]:
        section = section.setdefault(key, {})
        if not isinstance(section, dict):
            raise Unusable(f"its {json.dumps(key)} is not a JSON object")
    return section


@contextlib.contextmanager
def _locked(path: str) -> Iterator[None]:
    # Our own launches queue here, so that two of them never both break a stale lock.
    fcntl.flock(folder := os.open(os.path.dirname(path), os.O_RDONLY), fcntl.LOCK_EX)
    lock = f"{path}.lock"
    try:
        while not _take(lock):
            time.sleep(0.02)
        try:
            yield
        finally:
            os.rmdir(lock)
    finally:
        os.close(folder)


def _take(lock: str) -> bool:
    try:
        os.mkdir(lock)
    except FileExistsError:
        with contextlib.suppress(FileNotFoundError):
            if abs(time.time() - os.stat(lock).st_mtime) > STALE_LOCK_S:
                os.rmdir(lock)
        return False
    return True


def _read(path: str) -> tuple[bytes, os.stat_result | None]:
    try:
        before = os.stat(path)
    except FileNotFoundError:
        return b"{}\n", None
    if not stat.S_ISREG(before.st_mode):
        raise Unusable("it is not a regular file")
    if before.st_size > MAX_FILE_BYTES:
        raise Unusable(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    with open(path, "rb") as file:
        return file.read(), before


def parse(data: bytes) -> dict[str, Any]:
    try:
        document = json.loads(data.removeprefix(codecs.BOM_UTF8).decode())
    except json.JSONDecodeError as error:
        raise Unusable(f"line {error.lineno} is not JSON") from None
    except (ValueError, RecursionError):
        raise Unusable("it is not JSON in UTF-8, or is nested too deeply") from None
    if not isinstance(document, dict):
        raise Unusable("it is not a JSON object")
    return document


def _in_style_of(old: bytes, document: dict[str, Any]) -> bytes:
    second_line = old.partition(b"\n")[2]
    indent = second_line[: len(second_line) - len(second_line.lstrip(b" \t"))].decode() or "  "
    text = json.dumps(document, indent=indent, ensure_ascii=False) + "\n" * old.endswith(b"\n")
    if b"\r\n" in old:
        text = text.replace("\n", "\r\n")
    mark = codecs.BOM_UTF8 if old.startswith(codecs.BOM_UTF8) else b""
    # JavaScript may store half of a surrogate pair, which can only be written as an escape.
    return mark + text.encode(errors="backslashreplace")


def _replace(path: str, data: bytes, before: os.stat_result | None) -> None:
    if before is not None and not os.access(path, os.W_OK):
        raise Unusable("it is read-only")
    draft = f"{path}.cotal-{os.getpid()}"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            if before is not None:
                _copy_rights(before, file.fileno())
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)


def _copy_rights(before: os.stat_result, fd: int) -> None:
    mode = stat.S_IMODE(before.st_mode)
    try:
        os.fchown(fd, before.st_uid, before.st_gid)
    except PermissionError:
        if before.st_uid != os.geteuid():
            raise Unusable("it belongs to another account") from None
        mode &= ~stat.S_IRWXG  # We are not in its group, and ours must not gain that one's rights.
    os.fchmod(fd, mode)


def main() -> None:
    path, keys, value, ids = json.load(sys.stdin)
    try:
        if ids is not None:
            os.setgroups(ids[2:])
            os.setgid(ids[1])
            os.setuid(ids[0])
        set_value(path, keys, value)
    except OSError as error:
        sys.exit(error.strerror)
    except Unusable as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
