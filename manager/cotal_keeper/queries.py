"""A program's queries to its terminal: noticing them, and writing each answer once, in order.

The manager works the answers out as it renders the output. But it may be down or busy as a tool
starts. Without answers, a tool goes without extended keys for good, and Gemini CLI takes any that
come after a second for typed text. So if the manager is slow, the keeper answers the few queries
that need no screen, and the ones before those are never answered. That is how a simpler terminal
behaves, and programs expect it: they end with a query for the device's attributes, and take its
answer as a sign that no other will come.

An answer comes with the offset at which its query ends, and that prevents a repeat.
"""

import re
import time
from contextlib import suppress
from dataclasses import dataclass

from cotal_keeper.input_writer import InputWriter
from cotal_keeper.loop import Loop
from cotal_keeper.protocol import Refused
from cotal_keeper.state import Kept, State

ANSWER_WITHIN_S = 3.0
"""After this long a program has stopped waiting, and would read the answer as keys."""

_WAIT_FOR_MANAGER_S = 0.4
_KEY_FLAGS = b"\x1b[?u"
_KNOWN = {
    **dict.fromkeys((b"\x1b[c", b"\x1b[0c"), "\x1b[?62;22c"),
    **dict.fromkeys((b"\x1b[>q", b"\x1b[>0q"), "\x1bP>|cotal\x1b\\"),
    _KEY_FLAGS: "\x1b[?0u",
}
_SEQUENCE = re.compile(
    rb"\x1b(?:\[(?:\??[0-9]+(?:n|\$p)|>?0?c|>0?q|1[4689]t|\?u|\?4m|(?P<sets_keys>[=>][0-9;]*u))"
    rb"|\](?:4|1[012]);[^\x07\x1b]{0,2048}\?(?:\x07|(?=\x1b))"
    rb"|P[$+]q[^\x1b]{0,256}(?=\x1b))"
)
"""Everything that `cotal_terminal.answers` answers, and what changes the answer about keys."""
_UNFINISHED = re.compile(rb"\x1b(?:\[[ -?]{0,8}|(?:\][14]|P)[^\x07]{0,2052}|\])?")


@dataclass
class _Questions(Kept):
    unfinished: bytes = b""
    asked_at: float = float("-inf")
    answered_to: int = 0
    has_set_keys: bool = False


class Queries:
    def __init__(self, loop: Loop, state: State, process_key: str, writer: InputWriter) -> None:
        self._loop = loop
        self._writer = writer
        self._kept = state.keep(("questions", process_key), _Questions())
        self._closed = False

    @property
    def awaits_answer(self) -> bool:
        return time.monotonic() < self._kept.asked_at + ANSWER_WITHIN_S

    def feed(self, data: bytes, end: int) -> bool:
        """Look through output that ends at the offset `end`. Return True if it has a query."""
        kept = self._kept
        data = kept.unfinished + data
        start = end - len(data)
        unfinished = _UNFINISHED.fullmatch(data, max(0, data.rfind(b"\x1b")))
        kept.unfinished = unfinished[0] if unfinished else b""
        known: list[tuple[int, str]] = []
        asks = False
        for found in _SEQUENCE.finditer(data):
            if found["sets_keys"]:
                kept.has_set_keys = True
                continue
            asks = True
            if found[0] in _KNOWN and not (found[0] == _KEY_FLAGS and kept.has_set_keys):
                known.append((start + found.end(), _KNOWN[found[0]]))
        if not asks:
            return False
        if not self.awaits_answer:
            # The manager may yet find earlier queries, whose answers would now be mistaken.
            kept.answered_to = start
        kept.asked_at = time.monotonic()
        if known:
            self._loop.after(_WAIT_FOR_MANAGER_S, lambda: self.answer(known))
        return True

    def answer(self, answers: list[tuple[int, str]]) -> None:
        questions = self._kept
        text = "".join(answer for offset, answer in answers if offset > questions.answered_to)
        questions.answered_to = max([questions.answered_to, *(offset for offset, _ in answers)])
        if text and self.awaits_answer and not self._closed:
            with suppress(Refused):  # A program that asks and never reads has filled its queue.
                self._writer.add(text.encode(), questions.asked_at + ANSWER_WITHIN_S, ahead=True)

    def close(self) -> None:
        self._closed = True
        self._kept.discard()
