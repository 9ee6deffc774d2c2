"""Turn what a full-screen program drew into lines of text, each once and in order.

A line is final when it leaves the top of the screen. On the main screen the terminal scrolls it
away. On the alternate screen a program scrolls by drawing everything again, so each frame is
compared with the one before, and what has gone from above a line that moved up counts as scrolled
away. Lines that change in place, such as a spinner's, leave only their last form. What follows a
wipe of the main screen is new, even if it reads the same, as after `clear` in a shell.
"""

from collections import Counter, deque
from difflib import SequenceMatcher
from typing import NamedTuple

from cotal_terminal import escapes
from cotal_terminal.emulator import Emulator
from cotal_terminal.row import Row
from cotal_terminal.scrollback import Scrollback

_REMEMBERED_LINES = 5000
_HEADER_LINES = 2
"""This many lines may stay at the top while the rest scrolls under them."""
_REDRAW_MS = 1000
"""For this long after a resize, a line that was seen before is taken to be drawn again. On the
main screen that needs a wipe first, as a program that only prints lines draws nothing again."""
_WIPES = frozenset({"\x1b[2J", "\x1bc"})
_ERASES_BELOW = frozenset({"\x1b[J", "\x1b[0J"})
_SWITCHES = frozenset(
    f"\x1b[?{mode}{switch}" for mode in escapes.ALTERNATE_SCREEN_MODES for switch in "hl"
)


class Line(NamedTuple):
    text: str
    at_ms: int | None
    """This is when the text was first on the screen."""


class _ScrolledText(Scrollback):
    """Collects the text of the rows that scroll away, whatever the program erases later."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []

    def add(self, row: Row, columns: int) -> None:
        self.parts.append(_text_of(row))


class Transcript:
    """Call `feed` with each piece of output, and `take` for the lines that are ready."""

    def __init__(self, rows: int, columns: int, *, alternate: bool = False) -> None:
        self._scrolled = _ScrolledText()
        self._emulator = Emulator(rows, columns, self._scrolled)
        self._emulator.grid.show_alternate(alternate)
        self._unfinished = b""
        self._at_ms: int | None = None
        self._redrawn_until_ms = 0
        self._is_wiped_since_resize = False
        self._frame: list[str] = []
        self._since: dict[str, int | None] = {}
        self._steady: set[str] = set()
        self._ready: list[Line] = []
        self._recent: deque[str] = deque(maxlen=_REMEMBERED_LINES)
        self._given: Counter[str] = Counter()
        """These lines have been given already, though they are still, or again, on the screen."""
        self._given_on_main: Counter[str] = Counter()
        """This is what `_given` was when the alternate screen covered the main one."""

    def feed(self, data: bytes, at_ms: int | None) -> None:
        """Take output that was written at one time. Its end counts as the end of a frame."""
        data, self._at_ms = self._unfinished + data, at_ms
        whole = escapes.finished(data)
        self._unfinished = data[len(whole) :]
        emulator = self._emulator
        for token in escapes.tokens(whole):
            self._keep_what_is_hidden_by(token[0])
            was_drawing = emulator.synchronized
            emulator.obey(token)
            if was_drawing and not emulator.synchronized:
                self._compare()
        if not emulator.synchronized:
            self._compare()

    def resize(self, rows: int, columns: int, at_ms: int) -> None:
        self._redrawn_until_ms = at_ms + _REDRAW_MS
        self._is_wiped_since_resize = False
        self._emulator.grid.resize(rows, columns)

    def keep_steady(self) -> None:
        """Give the lines that have been on the screen since the last call, for a live reader."""
        self._give([text for text in self._frame if text in self._steady])
        self._steady = set(self._frame)

    def finish(self) -> None:
        """Give what is on the screen now."""
        self._compare()
        self._give(self._frame)

    def take(self) -> list[Line]:
        taken, self._ready = self._ready, []
        return taken

    @property
    def _is_redrawing(self) -> bool:
        may_redraw = self._emulator.grid.shows_alternate or self._is_wiped_since_resize
        return may_redraw and self._at_ms is not None and self._at_ms <= self._redrawn_until_ms

    def _keep_what_is_hidden_by(self, sequence: str) -> None:
        grid = self._emulator.grid
        if sequence in _SWITCHES:
            self.finish()
            if not grid.shows_alternate:
                self._given_on_main = self._given.copy()
            elif sequence.endswith("l"):
                self._given = self._given_on_main.copy()
        elif grid.shows_alternate:
            if sequence in _WIPES and not self._is_redrawing:
                self.finish()
        elif sequence in _WIPES or (sequence in _ERASES_BELOW and grid.x == grid.y == 0):
            self._is_wiped_since_resize = True
            self.finish()
            self._given, self._frame, self._since = Counter(), [], {}

    def _compare(self) -> None:
        grid = self._emulator.grid
        *gone, wrapping = "".join(self._scrolled.parts).split("\n")
        self._scrolled.parts = [wrapping]
        frame = (wrapping + "".join(map(_text_of, grid.page.rows))).rstrip("\n").split("\n")
        if not gone and not any(map(self._is_content, frame)):
            return  # An empty screen is only the moment before the next one.
        if grid.shows_alternate and frame != self._frame:
            final, returned = _scrolled_between(self._frame, frame)
            self._give(self._frame[:final])
            self._given |= Counter(filter(self._recent.__contains__, returned))
        self._give(gone)
        self._given -= Counter(gone)
        self._frame = frame
        self._given &= Counter(frame)
        if self._is_redrawing and not grid.shows_alternate:
            self._given |= Counter(filter(self._recent.__contains__, frame))
        self._since = {text: self._since.get(text, self._at_ms) for text in frame}

    def _give(self, texts: list[str]) -> None:
        """Add the lines that are new. Spacing is new unless it precedes an old line."""
        seen: Counter[str] = Counter()
        spacing: list[str] = []
        for text in texts:
            if not self._is_content(text):
                spacing.append(text)
                continue
            seen[text] += 1
            is_redrawn = self._is_redrawing and text in self._recent
            if seen[text] > self._given[text] and not is_redrawn:
                self._add([*spacing, text], self._since.get(text, self._at_ms))
            spacing.clear()
        self._given |= seen
        if not self._is_redrawing and not (self._frame and texts[-1:] == self._frame[-1:]):
            self._add(spacing, self._ready[-1].at_ms if self._ready else self._at_ms)

    def _add(self, texts: list[str], at_ms: int | None) -> None:
        for text in texts:
            last = self._recent[-1] if self._recent else ""
            if self._is_content(text) or text != last:
                self._recent.append(text)
                self._ready.append(Line(text, at_ms))

    def _is_content(self, text: str) -> bool:
        """On the alternate screen, a line without words is a border, and counts as spacing."""
        return _has_words(text) if self._emulator.grid.shows_alternate else bool(text)


def _text_of(row: Row) -> str:
    return "".join(row.cells) if row.wraps else "".join(row.cells).rstrip() + "\n"


def _has_words(text: str) -> bool:
    return any(map(str.isalnum, text))


def _scrolled_between(before: list[str], after: list[str]) -> tuple[int, list[str]]:
    """Return how many of the first lines are final, and the lines that may have come back."""
    old, new = ([y for y, text in enumerate(each) if _has_words(text)] for each in (before, after))
    matcher = SequenceMatcher(None, [before[y] for y in old], [after[y] for y in new], False)
    final, returned = 0, []
    for change, first, end, new_first, new_end in matcher.get_opcodes():
        if change == "equal":
            continue
        moved_up = old[end] - new[new_end] if end < len(old) else 0
        is_new_page = first <= _HEADER_LINES and end - first > 1
        if end > first and (moved_up > 0 or is_new_page):
            final = old[end - 1] + 1
        if moved_up < 0 and first <= _HEADER_LINES:
            returned += [after[y] for y in new[new_first:new_end]]
    return final, returned
