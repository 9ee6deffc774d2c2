"""A process's input and, if it has a terminal, the buffer of its recent output."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from cotal_keeper.input_writer import InputWriter
from cotal_keeper.loop import Callback
from cotal_keeper.protocol import Refusal, Refused
from cotal_keeper.state import Kept, State
from cotal_keeper.streams import ProcessStreams
from cotal_keeper.terminal_buffer import KEYFRAME_EVERY_BYTES, Size, TerminalBuffer

_QUESTION = re.compile(
    rb"\x1b(?:\[(?:\??[0-9]+(?:n|\$p)|>?0?c|>0?q|1[4689]t|\?u|\?4m)"
    rb"|\](?:4|1[012]);[^\x07\x1b]{0,2048}\?[\x07\x1b]"
    rb"|P[$+]q[^\x1b]{0,256}\x1b)"
)
"""Everything that `cotal_terminal.answers` answers."""
_UNFINISHED = re.compile(rb"\x1b(?:\[[ -?]{0,8}|(?:\][14]|P)[^\x07]{0,2052}|\])?")
_ANSWER_WITHIN_S = 3.0
"""After this long a program has stopped waiting, and would read the answer as keys."""


@dataclass
class _Questions(Kept):
    unfinished: bytes = b""
    asked_at: float = float("-inf")
    answered_to: int = 0


class ProcessIO:
    def __init__(
        self,
        state: State,
        process_key: str,
        ends: tuple[ProcessStreams, InputWriter] | None,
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
        self._questions = state.keep(("questions", process_key), _Questions())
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
        return self._open_ends()[1]

    def _open_ends(self) -> tuple[ProcessStreams, InputWriter]:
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
        data = self._questions.unfinished + data
        asks = _QUESTION.search(data) is not None
        unfinished = _UNFINISHED.fullmatch(data, max(0, data.rfind(b"\x1b")))
        self._questions.unfinished = unfinished[0] if unfinished else b""
        if asks:
            if not self._awaits_answer():
                # The manager may yet find earlier queries, whose answers would now be mistaken.
                self._questions.answered_to = self._buffer.end - len(data)
            self._questions.asked_at = time.monotonic()
        self._changed(at_once=asks)

    def resize(self, size: Size) -> None:
        if size != self.buffer.size:
            self._open_ends()[0].resize(size)
            self.buffer.resize(size)
            self._state.touch(self._key)
            self._changed(at_once=False)

    def keep(self, keyframe: bytes, size: Size, offset: int) -> None:
        self.buffer.keep(keyframe, size, offset)
        self._state.touch(self._key)

    def answer(self, answers: list[tuple[int, str]]) -> None:
        """Answer the program's terminal queries. Each query's end offset prevents a repeat."""
        questions = self._questions
        text = "".join(answer for offset, answer in answers if offset > questions.answered_to)
        questions.answered_to = max([questions.answered_to, *(offset for offset, _ in answers)])
        if text and not self.closed and self._awaits_answer():
            self.writer.add(text.encode(), questions.asked_at + _ANSWER_WITHIN_S)

    def _awaits_answer(self) -> bool:
        return time.monotonic() < self._questions.asked_at + _ANSWER_WITHIN_S

    def note_read(self) -> None:
        """Note that the manager has read the buffer, and must be notified of what follows."""
        self._notified = self._notified_at_once = False

    def notify_new_manager(self) -> None:
        self.note_read()
        if self._buffer is not None:
            self._notify_if_due(at_once=self._awaits_answer())

    def close(self) -> None:
        self.writer.cancel()
        self._ends = None
        self._questions.discard()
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
