"""pyte's screen, with what full-screen programs need of an xterm and pyte lacks.

A cell's `fg` holds its whole pen; pyte's other attributes are not used.
"""

from collections import defaultdict
from functools import lru_cache
from typing import Any, NamedTuple

import pyte
from pyte import modes
from pyte.screens import Char, Margins, StaticDefaultDict
from wcwidth import wcwidth

from cotal_manager.features.terminals import pen

Line = StaticDefaultDict[int, Char]

BLANK = Char(" ", pen.PLAIN)
_MAX_CELL_CHARACTERS = 8

cell = lru_cache(maxsize=16384)(Char)


class Saved(NamedTuple):
    x: int = 0
    y: int = 0
    pen: str = pen.PLAIN


class Grid(pyte.Screen):
    @property
    def default_char(self) -> Char:
        return BLANK

    def reset(self) -> None:
        super().reset()
        self.pen = pen.PLAIN
        self.saved = Saved()
        self.hidden_main: tuple[dict[int, Line], Saved] | None = None
        """The main screen and its cursor, while the alternate one is shown."""

    @property
    def region(self) -> Margins:
        return self.margins or Margins(0, self.lines - 1)

    def draw(self, data: str) -> None:
        data = data.translate(self.g1_charset if self.charset else self.g0_charset)
        cursor = self.cursor
        if data.isascii() and cursor.x + len(data) <= self.columns and modes.IRM not in self.mode:
            self.buffer[cursor.y].update(enumerate([cell(c, self.pen) for c in data], cursor.x))
            cursor.x += len(data)
            return
        for character in data:
            if (width := wcwidth(character)) > 0:
                self._put(character, width)
            elif width == 0 and cursor.x:
                self._combine(character)

    def _put(self, character: str, width: int) -> None:
        if self.cursor.x + width > self.columns:
            if modes.DECAWM in self.mode:
                self.next_line()
            else:
                self.cursor.x = self.columns - width
        if modes.IRM in self.mode:
            self.insert_characters(width)
        line, x = self.buffer[self.cursor.y], self.cursor.x
        line[x] = cell(character, self.pen)
        if width == 2:
            line[x + 1] = cell("", self.pen)
        self.cursor.x += width

    def _combine(self, mark: str) -> None:
        line, x = self.buffer[self.cursor.y], self.cursor.x - 1
        x -= x > 0 and not line[x].data
        if 0 < len(line[x].data) < _MAX_CELL_CHARACTERS:
            line[x] = cell(line[x].data + mark, line[x].fg)

    def next_line(self) -> None:
        self.carriage_return()
        self.index()

    def index(self) -> None:
        if self.cursor.y == self.region.bottom:
            self.scroll_up()
        else:
            self.cursor_down()

    def reverse_index(self) -> None:
        if self.cursor.y == self.region.top:
            self.scroll_down()
        else:
            self.cursor_up()

    def cursor_up(self, count: int | None = None) -> None:
        top = self.region.top if self.cursor.y >= self.region.top else 0
        self.cursor.y = max(self.cursor.y - (count or 1), top)

    def cursor_down(self, count: int | None = None) -> None:
        bottom = self.region.bottom if self.cursor.y <= self.region.bottom else self.lines - 1
        self.cursor.y = min(self.cursor.y + (count or 1), bottom)

    def cursor_to_line(self, line: int | None = None) -> None:
        self.cursor_position(line, self.cursor.x + 1)

    def back_tab(self, count: int = 0) -> None:
        stops = [0, *sorted(stop for stop in self.tabstops if stop < self.cursor.x)]
        self.cursor.x = stops[max(0, len(stops) - (count or 1))]

    def set_margins(self, top: int | None = None, bottom: int | None = None) -> None:
        super().set_margins(top or 1, bottom or self.lines)

    def scroll_up(self, count: int = 0) -> None:
        self._shift(self.region.top, count or 1)

    def scroll_down(self, count: int = 0) -> None:
        self._shift(self.region.top, -(count or 1))

    def delete_lines(self, count: int | None = None) -> None:
        self._shift(self.cursor.y, count or 1)

    def insert_lines(self, count: int | None = None) -> None:
        self._shift(self.cursor.y, -(count or 1))

    def _shift(self, first: int, up: int) -> None:
        """Move the lines from `first` to the region's end up by `up`, or down if it is negative."""
        top, last = self.region
        rows = range(first, last + 1) if first >= top else range(0)
        old = {y: self.buffer.pop(y) for y in rows if y in self.buffer}
        self.buffer.update((y - up, line) for y, line in old.items() if y - up in rows)
        if pen.background_of(self.pen):
            for y in (y for y in rows if y + up not in rows):
                self._erase(y, range(self.columns))

    def erase_characters(self, count: int | None = None) -> None:
        x = self.cursor.x
        self._erase(self.cursor.y, range(x, min(x + (count or 1), self.columns)))

    def erase_in_line(self, how: int = 0, private: bool = False) -> None:
        x, end = self.cursor.x, self.columns
        spans = {0: range(x, end), 1: range(min(x + 1, end)), 2: range(end)}
        self._erase(self.cursor.y, spans.get(how, range(0)))

    def erase_in_display(self, how: int = 0, *args: Any, **kwargs: Any) -> None:
        y = self.cursor.y
        for row in {0: range(y + 1, self.lines), 1: range(y), 2: range(self.lines)}.get(how, ()):
            self._erase(row, range(self.columns))
        self.erase_in_line(how)

    def _erase(self, y: int, span: range) -> None:
        line = self.buffer[y]
        if background := pen.background_of(self.pen):
            line.update(dict.fromkeys(span, cell(" ", background)))
        else:
            for x in [x for x in line if x in span]:
                del line[x]

    def save_cursor(self) -> None:
        self.saved = Saved(self.cursor.x, self.cursor.y, self.pen)

    def restore_cursor(self) -> None:
        self._go_to(self.saved)

    def _go_to(self, saved: Saved) -> None:
        self.cursor.x, self.cursor.y = min(saved.x, self.columns - 1), min(saved.y, self.lines - 1)
        self.pen = saved.pen

    def show_alternate(self, wanted: bool) -> None:
        if wanted and self.hidden_main is None:
            self.hidden_main = (self.buffer, Saved(self.cursor.x, self.cursor.y, self.pen))
            self.buffer = defaultdict(lambda: Line(BLANK))
        elif not wanted and self.hidden_main is not None:
            (self.buffer, cursor), self.hidden_main = self.hidden_main, None
            self._go_to(cursor)

    def resize(self, lines: int | None = None, columns: int | None = None) -> None:
        """Change the size. Lines are dropped at the top only to keep the cursor's line."""
        size = (lines or self.lines, columns or self.columns)
        if size == (self.lines, self.columns):
            return
        self.lines, self.columns = size
        self.margins, self.tabstops = None, set(range(8, self.columns, 8))
        self.cursor.y = self._crop(self.buffer, self.cursor.y)
        self.cursor.x = min(self.cursor.x, self.columns - 1)
        if self.hidden_main is not None:
            main, cursor = self.hidden_main
            self.hidden_main = (main, cursor._replace(y=self._crop(main, cursor.y)))

    def _crop(self, buffer: dict[int, Line], cursor_y: int) -> int:
        up, old = max(0, cursor_y + 1 - self.lines), dict(buffer)
        buffer.clear()
        buffer.update((y - up, line) for y, line in old.items() if 0 <= y - up < self.lines)
        for line in buffer.values():
            for x in [x for x in line if x >= self.columns]:
                del line[x]
        return cursor_y - up
