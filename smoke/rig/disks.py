"""A real, small file system that a test can fill.

It is a tmpfs in a mount namespace of the test's own, so it goes away however the test ends. Only
the calling thread, and the threads and processes that it starts afterwards, can see it. So make
the disk first and the home after:

    with small_disk(tmp_path / "b") as disk:
        a, b = fleet_of(sites, "a", "b")
        with disk.full():
            ...
"""

import contextlib
import ctypes
import errno
import os
import threading

from smoke.rig.outcomes import NotMeasured

_libc = ctypes.CDLL(None, use_errno=True)
_CLONE_FS, _CLONE_NEWNS = 0x200, 0x20000
_MS_REC, _MS_PRIVATE = 0x4000, 0x40000


class Disk:
    def __init__(self, folder):
        self.folder = folder

    @contextlib.contextmanager
    def full(self):
        """Fill the disk. Like a runaway writer, also take any room that comes free meanwhile."""
        ballast = os.open(self.folder, os.O_TMPFILE | os.O_WRONLY, 0o600)
        freed = threading.Event()

        def keep_full():
            while not freed.wait(0.005):
                _fill(ballast)

        writer = threading.Thread(target=keep_full)
        try:
            _fill(ballast)
            writer.start()
            yield
        finally:
            freed.set()
            if writer.is_alive():
                writer.join()
            os.close(ballast)


def _fill(fd):
    try:
        while True:
            os.write(fd, bytes(64 * 1024))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise


@contextlib.contextmanager
def small_disk(folder, megabytes=64):
    """Mount an empty disk on `folder`, which may be where a home will be."""
    folder.mkdir(parents=True, exist_ok=True)
    with _own_mount_namespace():
        options = f"size={megabytes}m,mode=0700".encode()
        _check(_libc.mount(b"tmpfs", bytes(folder), b"tmpfs", ctypes.c_ulong(0), options))
        yield Disk(folder)


@contextlib.contextmanager
def _own_mount_namespace():
    outer = os.open("/proc/thread-self/ns/mnt", os.O_RDONLY)
    try:
        _check(_libc.unshare(_CLONE_NEWNS))
        try:
            # Otherwise a mount made here could show in the namespace that this one copies.
            _check(_libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_PRIVATE), None))
            yield
        finally:
            # `setns` refuses a thread that shares its working directory, and then resets it.
            with contextlib.chdir("."):
                _check(_libc.unshare(_CLONE_FS))
                _check(_libc.setns(outer, _CLONE_NEWNS))
    finally:
        os.close(outer)


def _check(result):
    if result != 0:
        raise NotMeasured(
            f"cannot mount a disk of the test's own: {os.strerror(ctypes.get_errno())}; "
            "run the tests as root, or under `unshare --user --map-root-user --mount`"
        )
