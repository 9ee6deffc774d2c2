"""A process's input and, if it has a terminal, the buffer of its recent output."""

from collections.abc import Callable
from typing import NamedTuple

from cotal_keeper.input_writer import InputWriter
from cotal_keeper.loop import Callback
from cotal_keeper.protocol import Refusal, Refused
from cotal_keeper.queries import Queries
from cotal_keeper.state import State
from cotal_keeper.streams import ProcessStreams
from cotal_keeper.terminal_buffer import KEYFRAME_EVERY_BYTES, Size, TerminalBuffer


class Ends(NamedTuple):
    """What a process has only while it runs."""

    streams: ProcessStreams
    writer: InputWriter
    queries: Queries


class ProcessIO:
    def __init__(
        self,
        state: State,
        process_key: str,
        ends: Ends | None,
        size: Size | None,
        patterns: dict[str, list[str]] | None,
        notify_manager: Callable[[bool], None],
    ) -> None:
        """`notify_manager` asks for a render, with True if the program awaits an answer.

        `ends` is None for the last screen of a process that has ended.
        """
        self._state = state
        self._key = ("screen", process_key)
        self.process_key = process_key
        self.patterns = patterns
        self._ends = ends
        self._buffer = None if size is None else self._open_buffer(size)
        self._notify_manager = notify_manager
        self._notified = self._notified_at_once = False
        self.viewers: set[Callback] = set()
        """Each viewer is called once, at the next output, resize or close."""

    def _open_buffer(self, size: Size) -> TerminalBuffer:
        buffer = TerminalBuffer(size)
        buffer.restore(self._state.get(self._key, {}))
        for data in self._state.follow(self._key, buffer.snapshot):
            buffer.write(data)
        return buffer

    @property
    def closed(self) -> bool:
        return self._ends is None

    @property
    def writer(self) -> InputWriter:
        return self._open_ends().writer

    def _open_ends(self) -> Ends:
        if self._ends is None:
            raise Refused(Refusal.NOT_RUNNING, "no process of it runs")
        return self._ends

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
        self._state.add(self._key, data)
        asks = self._ends is not None and self._ends.queries.feed(data, self._buffer.end)
        self._changed(at_once=asks)

    def resize(self, size: Size) -> None:
        if size != self.buffer.size:
            self._open_ends().streams.resize(size)
            self.buffer.resize(size)
            self._state.touch(self._key)
            self._changed(at_once=False)

    def keep(self, keyframe: bytes, size: Size, offset: int) -> None:
        self.buffer.keep(keyframe, size, offset)
        self._state.touch(self._key)

    def answer(self, answers: list[tuple[int, str]]) -> None:
        """Write the manager's answers to the program's queries."""
        if self._ends is not None:
            self._ends.queries.answer(answers)

    def note_read(self) -> None:
        """Note that the manager has read the buffer, and must be notified of what follows."""
        self._notified = self._notified_at_once = False

    def notify_new_manager(self) -> None:
        self.note_read()
        if self._buffer is not None:
            awaits_answer = self._ends is not None and self._ends.queries.awaits_answer
            self._notify_if_due(at_once=awaits_answer)

    def close(self) -> None:
        self.writer.cancel()
        self._open_ends().queries.close()
        self._ends = None
        self._wake_viewers()

    def discard(self) -> None:
        self._state.drop(self._key)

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
