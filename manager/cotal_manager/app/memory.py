"""Giving back the memory that a burst of work has used, once the burst is over.

The manager makes very little cyclic garbage, so collecting during a burst only walks live objects.
It is done afterwards instead. The C library also keeps what has been freed, until it is asked.
"""

import ctypes
import gc
import time

import anyio

_LOOK_EVERY_S = 6
_QUIET_CPU_S = 0.05 * _LOOK_EVERY_S
_BURST_CPU_S = 0.5
_LONGEST_BURST_CPU_S = 5
"""A manager that is never quiet tidies up after this much work."""
_YOUNG_OBJECTS = 300_000
"""Python's own collections are only a safeguard, for a burst that makes this many objects."""
_M_ARENA_MAX = -8
_LIBC = ctypes.CDLL(None)


async def keep_tidy() -> None:
    gc.set_threshold(_YOUNG_OBJECTS)
    # Each worker thread would get a heap of its own, which grows in holes and is never trimmed.
    _ask_glibc("mallopt", _M_ARENA_MAX, 1)
    tidied_at = 0.0
    while True:
        before = time.process_time()
        await anyio.sleep(_LOOK_EVERY_S)
        now = time.process_time()
        if is_due(since_tidying_s=now - tidied_at, lately_s=now - before):
            _tidy()
            tidied_at = time.process_time()


def is_due(*, since_tidying_s: float, lately_s: float) -> bool:
    """Decide by the CPU time used since the last tidying, and since the last look."""
    is_quiet = lately_s < _QUIET_CPU_S
    return since_tidying_s > (_BURST_CPU_S if is_quiet else _LONGEST_BURST_CPU_S)


def _tidy() -> None:
    gc.collect()
    _ask_glibc("malloc_trim", 0)


def _ask_glibc(function: str, *arguments: int) -> None:
    if call := getattr(_LIBC, function, None):  # musl has neither of these, and needs neither.
        call(*arguments)
