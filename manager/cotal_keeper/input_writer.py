"""Write to one process's input in order, without blocking, and count what was written.

Each piece goes through a staging pipe, after a commit that says so. What is left in that pipe tells
the next keeper how much of the piece was written.

An input may name the status that it is meant for. Each of its pieces is then written only if all of
the process's output has been read, and the status is still that one.
"""

import contextlib
import fcntl
import math
import select
import termios
import time
from collections.abc import Callable
from dataclasses import dataclass

from cotal_keeper.loop import Callback, Loop, Timer, guarded
from cotal_keeper.protocol import ProgramStatus, Refusal, Refused
from cotal_keeper.staging import StagingPipe, unread_bytes
from cotal_keeper.state import Kept, State

MAX_QUEUED = 64
PASTE_START, PASTE_END = b"\x1b[200~", b"\x1b[201~"

_RETRY_S = 0.01
_NEARLY_FULL_BYTES = 48 * 1024
"""An ordinary pipe holds 64 KiB."""
_CHUNK_BYTES = 1024
_PAGE_BYTES = 4096
_LINE_BYTES = 4000
_STARTING_UP_S = 10.0
_CONTROLS = bytes([*range(0x20), 0x7F])
_ENTER_PAUSE_S = 0.2
"""Full-screen programs treat an Enter that arrives with the text as part of a paste."""
_MAX_ENTER_PAUSE_S = 2.0


class _StatusChanged(Exception):
    pass


@dataclass
class InputProgress(Kept):
    """One input, without its bytes, which are saved once and dropped when it finishes."""

    process: str = ""
    deadline: float = 0
    enter: bool = False
    wait_for_startup: bool = False
    """Wait while a full-screen program starts, because it discards what was typed ahead."""
    expects: str | None = None
    """This is the id of the status that the input is meant for."""
    pause_s: float = 0
    """The Enter of such an input waits at least this long after its text has been drawn."""
    remembered: bool = False
    """If true, the result stays in the state, for a request that is repeated."""
    written: int = 0
    staged: bytes = b""
    splits_line: bool = False
    """True if the staged piece is one byte of the input and an end-of-file."""
    finished: bool = False
    problem: str | None = None
    """This says why the rest was not written. It will never be written later."""


class QueuedInput:
    def __init__(self, state: State, name: str) -> None:
        self._state = state
        self.name = name
        self.progress = state.keep(("input", name), InputProgress())
        self.waiters: list[Callback] = []

    @property
    def data(self) -> bytes:
        return bytes(self._state.get(("input data", self.name), b""))

    def finish(self, problem: str | None) -> None:
        self.progress.finished, self.progress.problem = True, problem
        self._state.drop(("input data", self.name))
        if not self.progress.remembered:
            self.progress.discard()
        while self.waiters:
            guarded(self.waiters.pop())

    def forget(self) -> None:
        self.progress.remembered = False
        if self.progress.finished:
            self.progress.discard()


@dataclass
class _Typing(Kept):
    starting_until: float
    queue: tuple[str, ...] = ()
    wrote_at: float = 0
    unread_at: float = 0
    line_bytes: int = 0


class InputWriter:
    def __init__(
        self,
        loop: Loop,
        state: State,
        stage: StagingPipe,
        process_key: str,
        spawned_at: float,
        fd: int,
        terminal: int | None,
        status: Callable[[], ProgramStatus | None],
    ) -> None:
        """`terminal` is the agent's side of the terminal, or None if `fd` is a pipe."""
        self._loop = loop
        self._state = state
        self._stage = stage
        self._process_key = process_key
        self._fd = fd
        self._terminal = terminal
        self._status = status
        self._output_at = 0.0
        self._typing = state.keep(("typing", process_key), _Typing(spawned_at + _STARTING_UP_S))
        self.queue = [QueuedInput(state, name) for name in self._typing.queue]
        self._next: Timer | None = None
        if self.queue:
            first = self.queue[0].progress
            if first.staged:
                self._count(first, len(first.staged) - len(stage))
            self._next = loop.after(0, self._drain)

    def add(
        self,
        data: bytes,
        deadline: float,
        name: str | None = None,
        *,
        enter: bool = False,
        wait_for_startup: bool = False,
        ahead: bool = False,
        expects: str | None = None,
        pause_s: float = 0,
    ) -> QueuedInput:
        """Queue an input, and write what can be written. With a name, its result is remembered.

        With `ahead`, it passes the inputs that still wait for the program to start.
        """
        if len(self.queue) >= MAX_QUEUED:
            raise Refused(Refusal.BUSY, f"{MAX_QUEUED} earlier inputs are still unread")
        queued = self._create(data, deadline, name)
        queued.progress.enter, queued.progress.wait_for_startup = enter, wait_for_startup
        queued.progress.expects, queued.progress.pause_s = expects, pause_s
        first = self.queue[0].progress if self.queue else None
        passes = ahead and first is not None and first.wait_for_startup and not first.written
        self._set_queue([queued, *self.queue] if passes else [*self.queue, queued])
        if self._next is None and expects is None:
            self._drain()
        elif self._next is None:  # Its caller must be among its waiters before the first commit.
            self._next = self._loop.after(0, self._drain)
        return queued

    def catch_up(self) -> None:
        """Try the queue now, so that an input whose status has passed is seen to be abandoned."""
        if self._next is not None:
            self._next.cancel()
            self._drain()

    @property
    def is_pending(self) -> bool:
        """True if some input has yet to be written, or to be read from the terminal."""
        return bool(self.queue or (self._terminal is not None and has_unread(self._terminal)))

    def note_output(self) -> None:
        self._output_at = time.monotonic()

    def cancel(self) -> None:
        if self._next is not None:
            self._next.cancel()
        for queued in self.queue:
            self._finish(queued, "its process ended")
        self._typing.discard()

    def _create(self, data: bytes, deadline: float, name: str | None = None) -> QueuedInput:
        queued = QueuedInput(self._state, name or f"{self._process_key}.{time.monotonic_ns()}")
        progress = queued.progress
        progress.process, progress.deadline = self._process_key, deadline
        progress.remembered = name is not None
        self._state.put(("input data", queued.name), data)
        return queued

    def _set_queue(self, queue: list[QueuedInput]) -> None:
        self.queue = queue
        self._typing.queue = tuple(queued.name for queued in queue)

    def _finish(self, queued: QueuedInput, problem: str | None) -> None:
        self._set_queue([other for other in self.queue if other is not queued])
        queued.finish(problem)

    def _drain(self) -> None:
        self._next = None
        while self.queue:
            try:
                self._write(self.queue[0].data, self.queue[0].progress)
            except BlockingIOError:
                break
            except _StatusChanged:
                self._abandon(self.queue[0], "its activity has changed")
            except OSError:
                self._finish(self.queue[0], "it has closed its input")
            else:
                self._finish(self.queue[0], None)
        for late in [each for each in self.queue if time.monotonic() > each.progress.deadline]:
            self._abandon(late, "it is not reading its input")
        if self.queue:
            self._next = self._loop.after(_RETRY_S, self._drain)

    def _abandon(self, queued: QueuedInput, problem: str) -> None:
        if rest := rest_of_paste_marks(queued.data, queued.progress.written):
            # Otherwise the program would take all later keys for part of this paste.
            self._set_queue([self._create(rest, math.inf), *self.queue])
        self._finish(queued, problem)

    def _write(self, data: bytes, progress: InputProgress) -> None:
        """Write as much as possible, and raise `BlockingIOError` if some must wait."""
        if self._terminal is None:
            whole = data + b"\n" * progress.enter
            while page := whole[progress.written : progress.written + _PAGE_BYTES]:
                self._send(progress, page)
            return
        now, typing = time.monotonic(), self._typing
        if progress.wait_for_startup and not progress.written and now < typing.starting_until:
            if self._line_mode_end_of_file() is None:
                typing.starting_until = min(typing.starting_until, now + _ENTER_PAUSE_S)
            raise BlockingIOError
        while chunk := data[progress.written : progress.written + _CHUNK_BYTES]:
            self._put(progress, chunk)
        if progress.enter and progress.written == len(data):
            self._check_status(progress)
            if data and self._must_pause(progress):
                raise BlockingIOError
            self._put(progress, b"\r")

    def _check_status(self, progress: InputProgress) -> None:
        status = self._status()
        if progress.expects is not None and (status is None or status.id != progress.expects):
            raise _StatusChanged

    def _put(self, progress: InputProgress, chunk: bytes) -> None:
        self._check_status(progress)
        if progress.expects is not None and has_unread(self._fd):
            raise BlockingIOError
        # In line mode the kernel drops what passes 4,095 bytes. End-of-file in the middle of a line
        # hands that part to the reader instead. At a line's start it would end the reader's input.
        room = _LINE_BYTES - self._typing.line_bytes
        if room > 0:
            self._send(progress, chunk[:room])
        elif not (end_of_file := self._line_mode_end_of_file()):
            self._send(progress, chunk)
        elif chunk[0] in _CONTROLS:
            self._send(progress, chunk[:1])
        else:
            self._send(progress, chunk[:1] + end_of_file, splits_line=True)

    def _send(self, progress: InputProgress, piece: bytes, *, splits_line: bool = False) -> None:
        self._state.commit()  # The last piece is accounted for before the stage is touched.
        self._stage.clear()
        self._stage.fill(piece)
        progress.staged, progress.splits_line = piece, splits_line
        self._state.commit()
        written = 0
        try:
            written = self._stage.send_to(self._fd)
        except BlockingIOError:
            self._make_room()
            raise
        finally:
            self._count(progress, written)

    def _make_room(self) -> None:
        """Enlarge a pipe that is full of small pieces: `splice` gives each a page of its own."""
        if self._terminal is None and unread_bytes(self._fd) < _NEARLY_FULL_BYTES:
            with contextlib.suppress(OSError):
                size = fcntl.fcntl(self._fd, fcntl.F_GETPIPE_SZ)
                fcntl.fcntl(self._fd, fcntl.F_SETPIPE_SZ, 2 * size)

    def _count(self, progress: InputProgress, written: int) -> None:
        piece, progress.staged, typing = progress.staged[:written], b"", self._typing
        if piece and progress.splits_line:
            progress.written += 1
            typing.line_bytes = 0 if written == 2 else typing.line_bytes + 1
        elif piece:
            progress.written += written
            line_end = max(piece.rfind(b"\r"), piece.rfind(b"\n"))
            typing.line_bytes = written - 1 - line_end + (typing.line_bytes if line_end < 0 else 0)
            typing.wrote_at = typing.unread_at = time.monotonic()

    def _line_mode_end_of_file(self) -> bytes | None:
        *_, local_modes, _, _, characters = termios.tcgetattr(self._fd)
        return characters[termios.VEOF].strip(b"\0") if local_modes & termios.ICANON else None

    def _must_pause(self, progress: InputProgress) -> bool:
        if self._terminal is None or self._line_mode_end_of_file() is not None:
            return False
        now, typing = time.monotonic(), self._typing
        if has_unread(self._terminal):
            typing.unread_at = now
        if progress.expects is None:
            latest = min(typing.wrote_at + _MAX_ENTER_PAUSE_S, progress.deadline - 2 * _RETRY_S)
            return now < min(typing.unread_at + _ENTER_PAUSE_S, latest)
        # This Enter must be read at once, so the program must have read the text, and drawn it.
        drawn_at = self._output_at if self._output_at > typing.wrote_at else math.inf
        settled_at = max(typing.unread_at, min(drawn_at, typing.unread_at + _MAX_ENTER_PAUSE_S))
        return now < settled_at + max(_ENTER_PAUSE_S, progress.pause_s)


def has_unread(end: int) -> bool:
    """True if this end of a terminal has something to read.

    Unlike a count of unread bytes, a poll includes those that the kernel is still passing on.
    """
    readable = select.poll()
    readable.register(end, select.POLLIN)
    return bool(readable.poll(0))


def rest_of_paste_marks(data: bytes, written: int) -> bytes:
    """Return what ends the paste that is open after this many bytes, without the paste's text."""
    start = data.rfind(PASTE_START, 0, written + len(PASTE_START) - 1)
    if start < 0 or (end := data.find(PASTE_END, start)) < 0:
        return b""
    return data[written : start + len(PASTE_START)] + data[max(written, end) : end + len(PASTE_END)]
