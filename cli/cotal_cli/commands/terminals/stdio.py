"""Reads and writes this process's standard streams as bytes, whatever they are connected to.

A file cannot be polled, and a pipe that other processes share must not be made non-blocking. So
each call blocks in a thread, which the process does not wait for when it exits.
"""

import asyncio
import concurrent.futures
import errno
import os
import select
import sys
import threading
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import TypeVar

from cotal.errors import Code, CotalError
from cotal.execs import Sink
from cotal.models.execs import MAX_CHUNK_BYTES

T = TypeVar("T")


def is_in_background() -> bool:
    """True if a shell runs this process as a background job, so that reading would stop it."""
    try:
        return os.tcgetpgrp(0) != os.getpgrp()
    except OSError:
        return False


async def read_input() -> AsyncIterator[bytes]:
    # If it was closed at the start, the descriptor is something else by now.
    while sys.__stdin__ is not None and (data := await _in_thread(_read, "read the input")):
        yield data


def writer(fd: int) -> Sink:
    is_open = (sys.__stdout__ if fd == 1 else sys.__stderr__) is not None

    async def write(data: bytes) -> None:
        if is_open:
            await _in_thread(partial(_write, fd, data), "write the output")

    return write


def _read() -> bytes:
    """Wait for input, and return what has come. A pipe gives little at a time, so read on."""
    data = b""
    while len(data) < MAX_CHUNK_BYTES and select.select([0], [], [], 0 if data else None)[0]:
        try:
            more = os.read(0, MAX_CHUNK_BYTES - len(data))
        except BlockingIOError:
            continue
        except OSError as error:
            if error.errno == errno.EBADF:  # `nohup` leaves it open for writing only.
                return data
            raise
        data += more
        if not more or os.isatty(0):  # A terminal's end of input is read only once.
            break
    return data


def _write(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            select.select([], [fd], [])


async def _in_thread(call: Callable[[], T], purpose: str) -> T:
    """Return what `call` returns. Raise `BrokenPipeError`, or else a `CotalError`."""
    result = concurrent.futures.Future[T]()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(call())
        except BrokenPipeError as error:
            result.set_exception(error)
        except OSError as error:
            what = f"the command was ended, because cotal cannot {purpose}: {error.strerror}"
            result.set_exception(CotalError(Code.FAILED, what, "correct that and try again"))

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)
