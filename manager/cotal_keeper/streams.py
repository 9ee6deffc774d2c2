"""The keeper's ends of one process's streams, from which it reads each byte exactly once."""

import errno
import fcntl
import os
import select
import struct
import termios
import tty
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from cotal_keeper import logs, staging
from cotal_keeper.loop import Loop
from cotal_keeper.staging import StagingPipe
from cotal_keeper.standby import report
from cotal_keeper.standby_link import StandbyLink
from cotal_keeper.state import State

_STAGED = ("staged output",)
_TERMINAL_READ_BYTES = 4096
"""A terminal gives no more at a time, and `splice` would allocate all that was asked for."""
_MAX_FINAL_READS = 64
_CELL_HEIGHT, _CELL_WIDTH = 16, 8
"""These are pixels. The emulator gives the same size to a program that asks it."""
_IUTF8 = 0o40000


class Sink(NamedTuple):
    """Output goes to the log, if there is one, and then to `feed`, which may change the state."""

    log: logs.Writer | None
    feed: Callable[[bytes], None]


class OutputReader:
    """Reads for all processes, one piece at a time.

    A note in the state says whose output is staged, and where its log ended. The commit that has
    the effects of `feed` removes the note. So if the next keeper finds a note and staged output, it
    feeds all of that, and logs what the log has not got yet.
    """

    def __init__(self, state: State, link: StandbyLink) -> None:
        self._state = state
        self._stage = StagingPipe(link, "output stage")

    def read(self, name: str, source: int, most: int, sink: Sink) -> bool:
        """Pass on one piece. Return False at the end of the output, or raise `OSError`."""
        self._state.put(_STAGED, (name, sink.log and sink.log.end()))
        self._state.commit()
        if not self._stage.take_from(source, most):
            return False
        self._deliver(sink, logged=0)
        return True

    def finish_interrupted(self, sinks: dict[str, Sink]) -> None:
        name, log_end = self._state.get(_STAGED, (None, None))
        self._stage.clear_copy()
        if name in sinks and len(self._stage):
            log = sinks[name].log
            self._deliver(sinks[name], logged=log.bytes_after(log_end) if log else 0)
        self._stage.clear()

    def _deliver(self, sink: Sink, logged: int) -> None:
        try:
            data = self._stage.peek()
            if sink.log is not None:
                sink.log.write(data[logged:])
            sink.feed(data)
        finally:
            self._state.drop(_STAGED)
            self._state.commit()
            self._stage.clear()


class ProcessStreams:
    """The streams stay open until the process's whole tree is gone."""

    def __init__(
        self,
        loop: Loop,
        state: State,
        link: StandbyLink,
        reader: OutputReader,
        name: str,
        sink: Sink,
    ) -> None:
        self._loop = loop
        self._state = state
        self._name = name
        self._at_end = False
        self._link = link
        self._reader = reader
        self._sink = sink
        self._source, self._held = link.claim(f"streams {name}")
        self._is_terminal = os.isatty(self._source)
        os.set_blocking(self._source, False)
        loop.watch(self._source, self._pump)

    def input(self) -> tuple[int, int | None]:
        """Return the fd for the process's input, and its own side of the terminal, if any."""
        if self._is_terminal:
            return self._source, self._held
        os.set_blocking(self._held, False)
        return self._held, None

    def resize(self, size: tuple[int, int]) -> None:
        resize(self._source, size)

    def is_raw(self) -> bool:
        """Return True if the terminal passes on single keys, and not whole lines."""
        return not termios.tcgetattr(self._source)[tty.LFLAG] & termios.ICANON

    def foreground(self) -> int:
        """Return the process group that has the terminal, or 0 if none has."""
        return os.tcgetpgrp(self._source) if self._is_terminal else 0

    def _pump(self) -> None:
        """Read once in each turn of the loop, so that a flooding agent delays no other."""
        self._read()

    def _read(self) -> bool:
        try:
            if not self._is_spent() and self._read_once():
                return True
        except BlockingIOError:
            return False
        except OSError as error:
            if error.errno != errno.EIO:  # That is how a terminal hangs up.
                report(f"cannot read the output of {self._name}: {error}")
        self._at_end = True
        self._loop.unwatch(self._source)
        return False

    def _read_once(self) -> bool:
        most = _TERMINAL_READ_BYTES if self._is_terminal else staging.MAX_BYTES
        return self._reader.read(self._name, self._source, most, self._sink)

    def _is_spent(self) -> bool:
        """True if the pipe is empty and has no writer. Asking is cheaper than preparing a read."""
        if self._is_terminal:
            return False
        poll = select.poll()
        poll.register(self._source, select.POLLIN)
        return poll.poll(0) == [(self._source, select.POLLHUP)]

    def drain(self) -> None:
        """Read what has been written so far."""
        for _ in range(_MAX_FINAL_READS):
            if self._at_end or not self._read():
                break

    def close(self) -> None:
        self.drain()
        self._loop.unwatch(self._source)
        self._state.after_commit(partial(self._link.release, f"streams {self._name}"))


def open_terminal() -> tuple[int, int]:
    """Return our side and the program's. In line mode, Backspace erases a whole character."""
    ours, theirs = os.openpty()
    modes = termios.tcgetattr(theirs)
    modes[tty.IFLAG] |= _IUTF8
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    return ours, theirs


def resize(terminal: int, size: tuple[int, int]) -> None:
    rows, columns = size
    window = struct.pack("HHHH", rows, columns, columns * _CELL_WIDTH, rows * _CELL_HEIGHT)
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, window)
