"""One process's screen, kept in step with the output that the keeper holds."""

import re
import string
import time
from collections.abc import Mapping
from itertools import accumulate

from anyio.lowlevel import checkpoint

from cotal_keeper.pattern import OutputPattern
from cotal_keeper.terminal_buffer import MAX_BYTES
from cotal_manager.features.terminals.keeper_calls import Excerpt, Piece, Position, Size
from cotal_terminal import escapes, painter
from cotal_terminal.emulator import Emulator

_SLICE_S = 0.002
_MAX_ANSWER_BYTES = 32 * 1024
"""For each rendering. That is enough for the whole palette, and for all modes besides."""
_DETAIL_CHARACTERS = 120


class Rendering:
    def __init__(self, process: str, size: Size) -> None:
        self.emulator = Emulator(*size)
        self.position = Position(process, 0)
        self.skipped_bytes = 0
        self.closed = False
        self.resized = False
        """True if the last `play` changed the size."""
        self.reported: dict[str, str] | None = None
        """The matches that were last reported to the keeper."""
        self._texts: Mapping[str, list[str]] = {}
        self._patterns: dict[str, list[OutputPattern]] = {}

    @property
    def size(self) -> Size:
        return self.emulator.grid.size

    async def play(self, excerpt: Excerpt) -> list[tuple[int, str]]:
        """Render the output. Return the answer to each query in it, with the query's end offset."""
        if excerpt.patterns != self._texts:
            self._texts, self.reported = excerpt.patterns, None
            self._patterns = {kind: [*map(_pattern, texts)] for kind, texts in self._texts.items()}
        if excerpt.prelude is not None:
            self.emulator = Emulator(*excerpt.prelude.size)
            await self._play(excerpt.prelude, 0)
        offset, answers = excerpt.start.offset, []
        self.resized = any(piece.size != self.size for piece in excerpt.pieces)
        for piece in excerpt.pieces:
            answers += await self._play(piece, offset)
            offset += len(piece.data)
        self.position = Position(excerpt.start.process, offset)
        self.skipped_bytes, self.closed = excerpt.skipped_bytes, excerpt.closed
        totals = accumulate(len(answer) for _, answer in reversed(answers))
        return answers[sum(total > _MAX_ANSWER_BYTES for total in totals) :]

    def keyframe(self) -> tuple[bytes, Size] | None:
        """Return the state for the keeper to hold, without the scrollback if it is too large."""
        for scrollback in (True, False):
            data = painter.snapshot(self.emulator, scrollback=scrollback).encode()
            if len(data) <= MAX_BYTES:
                return data, self.size
        return None

    async def _play(self, piece: Piece, offset: int) -> list[tuple[int, str]]:
        self.emulator.grid.resize(*piece.size)
        answers, yield_at = [], time.monotonic() + _SLICE_S
        for token in escapes.tokens(piece.data):
            offset += escapes.byte_length(token)
            if (answer := self.emulator.obey(token)) is not None:
                answers.append((offset, answer))
            if time.monotonic() > yield_at:
                await checkpoint()
                yield_at = time.monotonic() + _SLICE_S
        return answers

    def matches(self) -> dict[str, str]:
        """Return each condition that the screen shows, with the line that shows it."""
        if not self._patterns:
            return {}
        found = {}
        text = "\n".join(painter.lines(self.emulator.grid)).rstrip("\n")
        # A prompt such as "> " ends in a blank, and lines have lost theirs.
        texts = (text, text.replace("\n", " \n") + " ")
        for kind, patterns in self._patterns.items():
            hits = ((t, at) for p in patterns for t in texts if (at := p.find(t)) is not None)
            if hit := next(hits, None):
                searched, offset = hit
                line = searched.split("\n")[searched.count("\n", 0, offset)]
                found[kind] = " ".join(line.split())[:_DETAIL_CHARACTERS]
        return found


def _pattern(text: str) -> OutputPattern:
    """Compile the text, as a literal if it would match a lone letter, as `[y/n]` would."""
    as_given = OutputPattern(text)
    loose = any(as_given.find(letter) is not None for letter in string.ascii_letters)
    return OutputPattern(re.escape(text)) if loose else as_given
