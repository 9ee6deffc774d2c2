"""Waiting for conditions, and keeping hold of every process that a test starts."""

import contextlib
import os
import signal
import time

import psutil

from cotal_keeper.libc import become_subreaper

PATIENCE_S = 30

_spared = []


def until(condition, what=None, patience_s=PATIENCE_S):
    """Poll the condition, and return its first true value. If none comes, the test fails."""
    deadline = time.monotonic() + patience_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            code = condition.__code__
            raise AssertionError(
                f"never came true: {what or f'{code.co_filename}:{code.co_firstlineno}'}"
            )
        time.sleep(0.02)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill(*pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    until(lambda: not any(map(alive, pids)))


@contextlib.contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def spare(helper):
    """Let a `Popen` of the rig's own outlive each test. Its descendants are still ended."""
    _spared.append(helper)


def descendants():
    """Return the living processes that this test has started, directly or not."""
    return [process for process in _started() if alive(process.pid)]


def _started():
    spared = {helper.pid for helper in _spared}
    return [found for found in psutil.Process().children(recursive=True) if found.pid not in spared]


@contextlib.contextmanager
def contained():
    """As a subreaper, this process stays the ancestor of all it starts, and ends only those."""
    become_subreaper()
    try:
        yield
    finally:
        until(_end_descendants, "every process that was started has ended")
        reap_zombies()


def reap_zombies():
    """Collect every child that has exited, as init does with the orphans that it inherits."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _end_descendants():
    # A process that is still exiting hands its children over to us only later, so look again.
    found = _started()
    for process in found:
        with contextlib.suppress(psutil.NoSuchProcess, ChildProcessError):
            process.kill()
            os.waitpid(process.pid, os.WNOHANG)
    return not found
