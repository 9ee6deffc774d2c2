"""A command's input and output, as bounded buffers that are addressed by offset.

A full buffer is not filled further, so the command waits for its caller, or the caller for it.
"""

import contextlib
import os
import termios

import anyio

from cotal.errors import Code, CotalError
from cotal.models.execs import MAX_CHUNK_BYTES
from cotal_manager.concurrency import Broadcast

_MAX_OUTPUT_BYTES = 2 * MAX_CHUNK_BYTES
"""One chunk is kept until the caller has it, while the next one is collected."""
_REPEAT_END_S = 0.5


class OutputBuffer:
    def __init__(self, changed: Broadcast) -> None:
        self._changed = changed
        self._data = bytearray()
        self._offset = 0
        """This is the offset of the first byte in `_data`."""
        self._is_wanted = True
        self._writers_are_gone = False
        self._waiting = anyio.CancelScope()

    @property
    def size(self) -> int:
        return len(self._data)

    def chunk_at(self, offset: int) -> bytes:
        """Return the bytes from `offset` on, and forget the earlier ones."""
        if not self._offset <= offset <= self._offset + len(self._data):
            raise _out_of_step(offset)
        if offset > self._offset:
            del self._data[: offset - self._offset]
            self._offset = offset
            self._changed.notify()
        return bytes(self._data[:MAX_CHUNK_BYTES])

    def discard(self) -> None:
        """Drop further output, so that a command whose caller is gone can write as it ends."""
        self._is_wanted = False
        self._changed.notify()

    def finish(self) -> None:
        """Stop at what has been written. A process outside the command may hold the pipe too."""
        self._writers_are_gone = True
        self._waiting.cancel()

    async def collect(self, fd: int) -> None:
        while True:
            await self._changed.wait_until(self._has_room)
            try:
                data = os.read(fd, MAX_CHUNK_BYTES)
            except BlockingIOError:
                if self._writers_are_gone:
                    return
                with anyio.CancelScope() as self._waiting:
                    await anyio.wait_readable(fd)
                continue
            except OSError:
                return  # This is how a terminal ends.
            if not data:
                return
            if self._is_wanted:
                self._data += data
                self._changed.notify()
            await anyio.lowlevel.checkpoint()

    def _has_room(self) -> bool:
        return len(self._data) < _MAX_OUTPUT_BYTES or not self._is_wanted


class InputBuffer:
    def __init__(self, changed: Broadcast) -> None:
        self._changed = changed
        self._data = bytearray()
        self._received = 0
        self.wants_more = True
        """False after the input's end, or once the command has closed its input."""

    def add(self, offset: int, data: bytes, *, last: bool) -> bool:
        """Take what is new in `data`. Return False if there is no room for it yet."""
        new = data[self._received - offset :]
        if not self.wants_more:
            return not new
        if offset > self._received:
            raise _out_of_step(offset)
        if new and len(self._data) >= MAX_CHUNK_BYTES:
            return False
        self._data += new
        self._received += len(new)
        self.wants_more = not last
        self._changed.notify()
        return True

    async def deliver(self, fd: int) -> None:
        """Write the input to `fd`, until its end or until the command no longer takes any."""
        with contextlib.suppress(OSError):
            while self._data or self.wants_more:
                await self._changed.wait_until(lambda: self._data or not self.wants_more)
                await anyio.wait_writable(fd)
                with contextlib.suppress(BlockingIOError):
                    del self._data[: os.write(fd, self._data)]
                    self._changed.notify()
        self._data.clear()
        self.wants_more = False
        self._changed.notify()


async def type_end_of_input(terminal: int) -> None:
    """Keep typing Ctrl-D. A pipe's end lasts, but on a terminal each Ctrl-D ends only one read."""
    with contextlib.suppress(OSError, termios.error):
        while True:
            await anyio.wait_writable(terminal)
            with contextlib.suppress(BlockingIOError):
                os.write(terminal, termios.tcgetattr(terminal)[6][termios.VEOF])
            await anyio.sleep(_REPEAT_END_S)


def _out_of_step(offset: int) -> CotalError:
    what = f"the offset {offset} is not where the stream is"
    return CotalError(Code.CONFLICT, what, "count the bytes that were sent and received")
