"""Agents' logs are size-rotated files, which the keeper writes and other processes read.

A cursor is `identity:offset`. The identity is the inode, so it follows a file through rotations.
Inodes are reused at once, so the bits above the 40th hold the file's generation number, if any.
The times of a log's output are kept beside it by `log_times`, and its sizes by `log_sizes`.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

from cotal.files import open_private
from cotal_keeper import log_sizes, log_times

MAX_FILE_BYTES = 10 * 1024 * 1024
OLD_FILES = 2
CHUNK_BYTES = 256 * 1024

_BEGINNING = "0:0"
_LONGEST_LINE = 64 * 1024
_MTIME_LAG_MS = 2000
"""A file's modification time is coarse, and can be this much before its last write."""
_INODES = 1 << 40
_TAGGED = 1 << 62
_FS_IOC_GETVERSION = 0x80087601


def generations(path: Path) -> list[Path]:
    """Return the paths of a log and its rotated files, newest first."""
    return [path, *(path.with_name(f"{path.name}.{n}") for n in range(1, OLD_FILES + 1))]


class Writer:
    """Appends to a log without raising or waiting. What it cannot write is dropped and counted.

    The file is opened for each write, so deleting, moving or truncating it needs no notice.
    """

    def __init__(self, path: Path) -> None:
        self._path = str(path)
        self._size = 0
        self._times: log_times.TimeRecorder | None = None
        self.dropped_bytes = 0

    def write(self, data: bytes) -> None:
        written = 0
        self._times = self._times or log_times.TimeRecorder(Path(self._path))
        with contextlib.suppress(OSError):
            fd = self._open()
            try:
                before = os.fstat(fd)
                if not self._times.extend(before.st_size, len(data)):
                    self._times.record(_identify(fd, before.st_ino), before.st_size, data)
                written = os.write(fd, data)
                self._size = before.st_size + written
            finally:
                os.close(fd)
            if self._size >= MAX_FILE_BYTES:
                self._rotate()
        self.dropped_bytes += len(data) - written

    def note_size(self, size: tuple[int, int] | None, *, is_start: bool) -> None:
        log_sizes.note(self._path, size, is_start=is_start)

    def end(self) -> tuple[int, int]:
        """Return the log's inode and size, or zeros if there is no log."""
        return _end_of(self._path)

    def bytes_after(self, end: tuple[int, int]) -> int:
        """Return how much one `write` has added since `end`. It may have rotated the file too."""
        sizes = dict(map(_end_of, self._files()[:2])) if end[0] else {0: self.end()[1]}
        return max(0, sizes.get(end[0], 0) - end[1])

    def _open(self) -> int:
        flags = os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK
        try:
            return os.open(self._path, flags)
        except FileNotFoundError:
            self.dropped_bytes += self._size
            self._size = 0
            Path(self._path).parent.mkdir(mode=0o700, exist_ok=True)
            return open_private(self._path, flags)

    def _files(self) -> list[Path]:
        return generations(Path(self._path))

    def _rotate(self) -> None:
        for newer, older in reversed(list(pairwise(self._files()))):
            with contextlib.suppress(FileNotFoundError):
                newer.replace(older)
        self._size = 0


def _end_of(path: Path | str) -> tuple[int, int]:
    try:
        found = os.stat(path)
    except OSError:
        return 0, 0
    return found.st_ino, found.st_size


class Chunk(NamedTuple):
    data: bytes
    cursor: str
    remaining_bytes: int
    skipped: bool = False
    times: list[log_times.Mark] | None = None
    sizes: list[log_sizes.Entry] | None = None
    on_alternate_screen: bool = False


class _File(NamedTuple):
    stream: BinaryIO
    inode: int
    identity: int
    size: int
    modified_ms: int


def read(
    path: Path,
    cursor: str | None,
    lines: int = 0,
    limit: int = CHUNK_BYTES,
    *,
    timed: bool = False,
    since_ms: int | None = None,
    last_bytes: int | None = None,
    sized: bool = False,
) -> Chunk:
    """Read the bytes after `cursor`. Without one, start `last_bytes` or `lines` before the end.

    `since_ms` skips what is proved to be more than that old. `timed` adds the times, and `sized`
    adds the terminal's sizes from the first of those times on.
    """
    with _opened(path) as files, contextlib.ExitStack() as stack:
        if not files:
            return Chunk(b"", _BEGINNING, 0)
        needs_times = timed or since_ms is not None
        indexes = stack.enter_context(log_times.opened(path)) if needs_times else []
        times = [log_times.FileTimes(f.stream.fileno(), f.identity, indexes) for f in files]
        if cursor is not None:
            found = _seek(files, cursor)
        else:
            found = _tail(files, lines) if last_bytes is None else _before_end(files, last_bytes)
        # If the cursor's file was rotated away, every remaining file is newer.
        index, offset = found or (0, 0)
        skipped = found is None and (cursor != _BEGINNING or len(files) > OLD_FILES)
        if since_ms is not None:
            moment_ms = time.time_ns() // 1_000_000 - since_ms
            index, offset = max((index, offset), _since(files, times, moment_ms))
        while offset >= files[index].size and index + 1 < len(files):
            index, offset = index + 1, 0
        file = files[index]
        is_midway = cursor is None and last_bytes is not None
        alternate = is_midway and _shows_alternate_screen(files[: index + 1], offset)
        data = os.pread(file.stream.fileno(), min(limit, file.size - offset), offset)
        marks = times[index].marks(offset, len(data)) if timed else None
        offset += len(data)
        left = sum(f.size for f in files[index:]) - offset
        sizes = log_sizes.read(path, marks[0][1] if marks else None) if sized else None
        return Chunk(data, f"{file.identity}:{offset}", left, skipped, marks, sizes, alternate)


def plain(cursor: str) -> str:
    """Strip the generation number from a cursor, so that a keeper of any release can read it."""
    identity, offset = map(int, cursor.split(":"))
    return f"{identity % _INODES if identity // _TAGGED == 1 else identity}:{offset}"


def _identify(fd: int, inode: int) -> int:
    with contextlib.suppress(OSError):
        if inode < _INODES:
            generation = fcntl.ioctl(fd, _FS_IOC_GETVERSION, bytes(8))[:2]
            return _TAGGED | int.from_bytes(generation, "little") * _INODES | inode
    return inode


def remove(path: Path) -> None:
    for file in (log_sizes.path_of(path), *log_times.paths(path), *generations(path)):
        file.unlink(missing_ok=True)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[list[_File]]:
    """Yield the files oldest first. Opening the newest first means that a rotation hides none."""
    with contextlib.ExitStack() as stack:
        files: dict[int, _File] = {}
        for candidate in generations(path):
            with contextlib.suppress(FileNotFoundError):
                fd = os.open(candidate, os.O_RDONLY | os.O_NONBLOCK)
                stream = stack.enter_context(open(fd, "rb", buffering=0))
                stat = os.fstat(fd)
                identity, modified_ms = _identify(fd, stat.st_ino), stat.st_mtime_ns // 1_000_000
                file = _File(stream, stat.st_ino, identity, stat.st_size, modified_ms)
                files.setdefault(stat.st_ino, file)
        yield list(reversed(files.values()))


def _seek(files: list[_File], cursor: str) -> tuple[int, int] | None:
    identity, offset = map(int, cursor.split(":"))
    for index, file in enumerate(files):
        if identity in (file.identity, file.inode):
            return index, offset if offset <= file.size else 0
    return None


def _since(files: list[_File], times: list[log_times.FileTimes], moment_ms: int) -> tuple[int, int]:
    """Return the start of the first line that may have been written to since the moment."""
    index, offset = 0, 0
    for number, file in enumerate(files):
        older, has_newer = times[number].older_than(moment_ms)
        is_rotated = number + 1 < len(files)
        if is_rotated and not has_newer and file.modified_ms + _MTIME_LAG_MS < moment_ms:
            older = file.size
        if older:
            index, offset = number, min(older, file.size)
        if has_newer:
            break
    if (index, offset) == (len(files) - 1, files[-1].size):
        return index, offset
    start = max(0, offset - _LONGEST_LINE)
    before = os.pread(files[index].stream.fileno(), offset - start, start)
    line_end = max(before.rfind(b"\n"), before.rfind(b"\r"))
    return index, offset if line_end < 0 and start else start + line_end + 1


def _before_end(files: list[_File], count: int) -> tuple[int, int]:
    for index, file in reversed(list(enumerate(files))):
        if count <= file.size:
            return index, file.size - count
        count -= file.size
    return 0, 0


def _shows_alternate_screen(files: list[_File], offset: int) -> bool:
    """True if the output up to the offset in the last file left its terminal on that screen."""
    for file in reversed(files):
        before = os.pread(file.stream.fileno(), offset if file is files[-1] else file.size, 0)
        entered, left = before.rfind(b"\x1b[?1049h"), before.rfind(b"\x1b[?1049l")
        if entered != left:
            return entered > left
    return False


def _tail(files: list[_File], lines: int) -> tuple[int, int]:
    if lines == 0:
        return len(files) - 1, files[-1].size
    last_byte = True
    for index, file in reversed(list(enumerate(files))):
        for end in range(file.size, 0, -CHUNK_BYTES):
            start = max(0, end - CHUNK_BYTES)
            block = os.pread(file.stream.fileno(), end - start, start)
            # A newline at the very end closes the last line; it does not open another.
            position = len(block) - last_byte
            last_byte = False
            while (position := block.rfind(b"\n", 0, position)) >= 0:
                lines -= 1
                if lines == 0:
                    return index, start + position + 1
    return 0, 0
