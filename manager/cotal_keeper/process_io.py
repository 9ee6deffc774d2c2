"""A process's input and, if it has a terminal, the buffer of its recent output."""

import re
import time
from collections.abc import Callable

from cotal_keeper.input_writer import InputWriter, QueuedInput
from cotal_keeper.loop import Callback, Loop
from cotal_keeper.protocol import Refusal, Refused
from cotal_keeper.spawn import ProcessStreams
from cotal_keeper.terminal_buffer import KEYFRAME_EVERY_BYTES, Size, TerminalBuffer

_QUESTION = re.compile(rb"\x1b\[(?:[56]n|0?c)")
_UNFINISHED = re.compile(rb"\x1b(?:\[[056]?)?\Z")
_ANSWER_WITHIN_S = 3.0
"""After this long a program has stopped waiting, and would read the answer as keys."""


class ProcessIO:
    def __init__(
        self,
        loop: Loop,
        process_key: str,
        streams: ProcessStreams,
        size: Size | None,
        patterns: dict[str, list[str]] | None,
        notify_manager: Callable[[bool], None],
    ) -> None:
        """`notify_manager` asks for a render, with True if the program awaits an answer."""
        self.process_key = process_key
        self.patterns = patterns
        self.closed = False
        self.writer = InputWriter(loop, *streams.input())
        self._streams = streams
        self._buffer = None if size is None else TerminalBuffer(size)
        self._notify_manager = notify_manager
        self._notified = self._notified_at_once = False
        self._unfinished = b""
        self._asked_at = float("-inf")
        self._answered_to = 0
        self.viewers: set[Callback] = set()
        """Each viewer is called once, at the next output, resize or close."""

    @property
    def has_terminal(self) -> bool:
        return self._buffer is not None

    @property
    def buffer(self) -> TerminalBuffer:
        if self._buffer is None:
            raise Refused(Refusal.NO_TERMINAL, "it has no terminal")
        return self._buffer

    def feed(self, data: bytes) -> None:
        if self._buffer is None:
            return
        self._buffer.write(data)
        data = self._unfinished + data
        asks = _QUESTION.search(data) is not None
        unfinished = _UNFINISHED.search(data[-3:])
        self._unfinished = unfinished[0] if unfinished else b""
        if asks:
            self._asked_at = time.monotonic()
        self._changed(at_once=asks)

    def resize(self, size: Size) -> None:
        if size != self.buffer.size:
            self._streams.resize(size)
            self.buffer.resize(size)
            self._changed(at_once=False)

    def answer(self, answers: list[tuple[int, str]]) -> None:
        """Answer the program's terminal queries. Each query's end offset prevents a repeat."""
        text = "".join(answer for offset, answer in answers if offset > self._answered_to)
        self._answered_to = max([self._answered_to, *(offset for offset, _ in answers)])
        deadline = self._asked_at + _ANSWER_WITHIN_S
        if text and not self.closed and time.monotonic() < deadline:
            self.writer.add(QueuedInput(text.encode(), False, deadline))

    def note_read(self) -> None:
        """Note that the manager has read the buffer, and must be notified of what follows."""
        self._notified = self._notified_at_once = False

    def notify_new_manager(self) -> None:
        self.note_read()
        if self._buffer is not None:
            self._notify_if_due(at_once=time.monotonic() < self._asked_at + _ANSWER_WITHIN_S)

    def close(self) -> None:
        self.closed = True
        self.writer.cancel()
        self._wake_viewers()

    def _wake_viewers(self) -> None:
        while self.viewers:
            self.viewers.pop()()

    def _changed(self, *, at_once: bool) -> None:
        self._wake_viewers()
        self._notify_if_due(at_once=at_once)

    def _notify_if_due(self, *, at_once: bool) -> None:
        due = self.patterns or self.buffer.end - self.buffer.keyframe_at > KEYFRAME_EVERY_BYTES
        if (at_once and not self._notified_at_once) or (due and not self._notified):
            self._notified, self._notified_at_once = True, at_once or self._notified_at_once
            self._notify_manager(at_once)
