"""Read and write by real paths, and fail at any link, since an agent could have made it."""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

MAX_FILE_BYTES = 64 << 20


class AccountFiles:
    """The files of one account. Root takes no others for it, and makes none but in its folders."""

    def __init__(self, ids: Sequence[int] | None) -> None:
        self._owner = (ids[0], ids[1]) if ids else None

    def read(self, path: Path, limit: int = MAX_FILE_BYTES) -> tuple[bytes, int]:
        """Return the file's contents and its mode."""
        with self._folder(path.parent) as folder:
            fd = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            found = self._owned(fd)
            if not stat.S_ISREG(found.st_mode):
                raise OSError(errno.EINVAL, "it is not a regular file")
            if found.st_size > limit:
                raise OSError(errno.EFBIG, f"it is larger than the limit of {limit >> 20} MiB")
            with open(fd, "rb", closefd=False) as file:
                return file.read(limit), found.st_mode
        finally:
            os.close(fd)

    def write(self, path: Path, data: bytes, mode: int = 0o600, *, durable: bool = False) -> None:
        """Put a new file in the place of whatever has that name."""
        with self._replacing(path) as (folder, draft):
            fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
            with open(fd, "wb") as file:
                file.write(data)
                file.flush()
                if self._owner:
                    os.fchown(fd, *self._owner)
                if durable:
                    os.fsync(fd)

    def link(self, path: Path, target: Path) -> None:
        with self._replacing(path) as (folder, draft):
            os.symlink(target, draft, dir_fd=folder)

    def remove(self, path: Path) -> None:
        """Remove a file or a link, if it is there."""
        with contextlib.suppress(OSError), self._folder(path.parent) as folder:
            self._owned(folder)
            os.unlink(path.name, dir_fd=folder)

    def make_folder(self, path: Path) -> None:
        with self._folder(path, make=True):
            pass

    def clear_way(self, top: Path, folder: Path) -> None:
        """Make a folder under `top`, though files or links are where it or its parents belong."""
        for path in reversed([folder, *folder.parents]):
            if top in path.parents:
                self.remove(path)
        self.make_folder(folder)

    @contextlib.contextmanager
    def _replacing(self, path: Path) -> Iterator[tuple[int, str]]:
        draft = f".cotal-{os.urandom(6).hex()}"
        with self._folder(path.parent) as folder:
            self._owned(folder)
            try:
                yield folder, draft
                try:
                    os.replace(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
                except IsADirectoryError:
                    shutil.rmtree(path.name, dir_fd=folder)
                    os.replace(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)

    @contextlib.contextmanager
    def _folder(self, path: Path, *, make: bool = False) -> Iterator[int]:
        folder = os.open("/", os.O_PATH)
        try:
            for name in path.parts[1:]:
                is_new = make and self._make_in(folder, name)
                above = folder
                folder = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=above)
                os.close(above)
                # The account could have swapped a folder of root's in, but it would not be empty.
                if is_new and self._owner and not os.listdir(f"/proc/self/fd/{folder}"):
                    os.chown(".", *self._owner, dir_fd=folder)
            yield folder
        finally:
            os.close(folder)

    def _make_in(self, folder: int, name: str) -> bool:
        with contextlib.suppress(FileNotFoundError):
            os.lstat(name, dir_fd=folder)
            return False
        self._owned(folder)
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=folder)
            return True
        return False

    def _owned(self, fd: int) -> os.stat_result:
        found = os.fstat(fd)
        if self._owner and found.st_uid != self._owner[0]:
            raise PermissionError(errno.EPERM, "it does not belong to the agent's account")
        return found
