"""One process as people reach it: its input and, if it has a terminal, its tape."""

import re
import time
from collections.abc import Callable

from cotal_keeper.input_writer import Delivery, Typist
from cotal_keeper.loop import Callback, Loop
from cotal_keeper.protocol import Refusal, Refused
from cotal_keeper.spawn import Output
from cotal_keeper.terminal_buffer import KEYFRAME_EVERY_BYTES, Size, TerminalBuffer

_QUESTION = re.compile(rb"\x1b\[(?:[56]n|0?c)")
_UNFINISHED = re.compile(rb"\x1b(?:\[[056]?)?\Z")
_ANSWER_WITHIN_S = 3.0
"""Later than this, the program has given up, and would take the answer for keys."""


class Console:
    def __init__(
        self,
        loop: Loop,
        process: str,
        streams: Output,
        size: Size | None,
        patterns: dict[str, list[str]] | None,
        call_manager: Callable[[bool], None],
    ) -> None:
        """`call_manager` asks it to read the tape: at once if the program waits for an answer."""
        self.process = process
        self.patterns = patterns
        self.closed = False
        self.typist = Typist(loop, *streams.input())
        self._streams = streams
        self._tape = None if size is None else TerminalBuffer(size)
        self._call_manager = call_manager
        self._called = self._called_at_once = False
        self._unfinished = b""
        self._asked_at = float("-inf")
        self._answered_to = 0
        self.viewers: set[Callback] = set()
        """Each is called once, at the next change."""

    @property
    def has_terminal(self) -> bool:
        return self._tape is not None

    @property
    def tape(self) -> TerminalBuffer:
        if self._tape is None:
            raise Refused(Refusal.NO_TERMINAL, "it has no terminal")
        return self._tape

    def hear(self, data: bytes) -> None:
        if self._tape is None:
            return
        self._tape.write(data)
        asks = _QUESTION.search(data := self._unfinished + data) is not None
        self._unfinished = found[0] if (found := _UNFINISHED.search(data[-3:])) else b""
        if asks:
            self._asked_at = time.monotonic()
        self._changed(at_once=asks)

    def resize(self, size: Size) -> None:
        if size != self.tape.size:
            self._streams.resize(size)
            self.tape.resize(size)
            self._changed(at_once=False)

    def answer(self, answers: list[tuple[int, str]]) -> None:
        """Each with the offset at which its question ends, so that none is given twice."""
        text = "".join(answer for offset, answer in answers if offset > self._answered_to)
        self._answered_to = max([self._answered_to, *(offset for offset, _ in answers)])
        deadline = self._asked_at + _ANSWER_WITHIN_S
        if text and not self.closed and time.monotonic() < deadline:
            self.typist.add(Delivery(text.encode(), False, deadline))

    def note_read(self) -> None:
        """The manager has the tape up to now, and must be called again for what follows."""
        self._called = self._called_at_once = False

    def call_new_manager(self) -> None:
        self.note_read()
        if self._tape is not None:
            self._call(at_once=time.monotonic() < self._asked_at + _ANSWER_WITHIN_S)

    def close(self) -> None:
        self.closed = True
        self.typist.cancel()
        self._wake_viewers()

    def _wake_viewers(self) -> None:
        while self.viewers:
            self.viewers.pop()()

    def _changed(self, *, at_once: bool) -> None:
        self._wake_viewers()
        self._call(at_once=at_once)

    def _call(self, *, at_once: bool) -> None:
        due = self.patterns or self.tape.end - self.tape.keyframe_at > KEYFRAME_EVERY_BYTES
        if (at_once and not self._called_at_once) or (due and not self._called):
            self._called, self._called_at_once = True, at_once or self._called_at_once
            self._call_manager(at_once)
