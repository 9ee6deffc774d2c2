"""Runs in the guest, as an agent: `greedy.py KIND [AMOUNT]` takes a bounded amount of something."""

import ctypes
import mmap
import os
import resource
import signal
import sys
import time
from pathlib import Path

MIB = 1024 * 1024
RLIMIT_LOCKS = 10


def note(what):
    """Leave a file in the agent's directory, which even a sandboxed one can write."""
    Path(f"{os.environ['COTAL_NAME']}.{what}").touch()


def note_and_exit_on_sigterm(what):
    signal.signal(signal.SIGTERM, lambda *_: (note(what), os._exit(0)))


def await_go():
    note("waiting")
    while not Path(f"{os.environ['COTAL_NAME']}.go").exists():
        time.sleep(0.2)


def memory(mebibytes):
    """Allocate in a child, so that only a kill of the whole tree ends the first process."""
    note_and_exit_on_sigterm("stopped")
    if os.fork() == 0:
        await_go()
        held = b"x" * (mebibytes * MIB)
        note("done")
        return held
    return None


def cache(mebibytes):
    """Fill the page cache by writing a file, and map a part of it too."""
    with open("large", "w+b") as file:
        for _ in range(mebibytes):
            file.write(bytes(MIB))
        file.flush()
        mapped = mmap.mmap(file.fileno(), 60 * MIB, prot=mmap.PROT_READ)
    sum(mapped[offset] for offset in range(0, len(mapped), mmap.PAGESIZE))
    note("done")
    return mapped


def processes(count):
    forked = 0
    for _ in range(count):
        try:
            if os.fork() == 0:
                return
            forked += 1
        except BlockingIOError:
            continue
    note(f"forked-{forked}")
    await_go()
    sys.exit(3)


def cpu(seconds):
    note("waiting")
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        pass


def escape():
    """Leave two orphans without a mark or a session. One of them ignores SIGTERM."""
    for kind in ("gentle", "stubborn"):
        if os.fork() == 0:
            os.setsid()
            resource.setrlimit(RLIMIT_LOCKS, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
            if os.fork():
                os._exit(0)
            ctypes.CDLL(None).prctl(15, b"escaped", 0, 0, 0)  # This names the process.
            note_and_exit_on_sigterm("stopped")
            if kind == "stubborn":
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
            note(kind)
            return
        os.wait()


kept = globals()[sys.argv[1]](*map(int, sys.argv[2:]))
time.sleep(3600)
