"""The cells of a terminal and its cursor, with the operations that change them.

After a character is printed in the last column, `x` equals `columns`: the next one will wrap. Most
other operations first bring the cursor back into the last column, as an xterm does.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from cotal_terminal.pen import PLAIN, Pen, background_of
from cotal_terminal.row import SECOND_HALF, Row, rewrap
from cotal_terminal.scrollback import Scrollback

_LINE_DRAWING = str.maketrans("`abcdefghijklmnopqrstuvwxyz{|}~", "◆▒␉␌␍␊°±␤␋┘┐┌└┼⎺⎻─⎼⎽├┤┴┬│≤≥π≠£·")


@lru_cache(maxsize=16384)
def _width(character: str) -> int:
    from wcwidth import wcwidth  # Its tables take 2 MiB, and most fleets have no terminal.

    return wcwidth(character)


class Charsets(NamedTuple):
    """Whether each of the two character sets is that for drawing lines, and which is in use."""

    first: bool = False
    second: bool = False
    shifted: bool = False


class Cursor(NamedTuple):
    x: int = 0
    y: int = 0
    pen: Pen = PLAIN
    charsets: Charsets = Charsets()


@dataclass
class Page:
    """The main screen or the alternate one. Each has a saved cursor of its own."""

    rows: list[Row]
    saved: Cursor = field(default_factory=Cursor)


class Grid:
    def __init__(self, rows: int, columns: int, scrollback: Scrollback) -> None:
        self.height, self.columns = rows, columns
        self.scrollback = scrollback
        self.reset()

    def reset(self) -> None:
        self.main = self.page = Page(self._blank_rows(self.height, PLAIN))
        self.alternate = Page([])
        self.x = self.y = 0
        self.tab_stops = self.usual_tab_stops()
        self.soft_reset()

    def soft_reset(self) -> None:
        self.top, self.bottom = 0, self.height - 1
        self.pen, self.charsets = PLAIN, Charsets()
        self.autowrap, self.origin, self.inserting = True, False, False
        self.page.saved = Cursor()

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.columns

    @property
    def cursor(self) -> Cursor:
        return Cursor(min(self.x, self.columns - 1), self.y, self.pen, self.charsets)

    @property
    def shows_alternate(self) -> bool:
        return self.page is self.alternate

    # Text

    def draw(self, text: str) -> None:
        first, second, shifted = self.charsets
        if second if shifted else first:
            text = text.translate(_LINE_DRAWING)
        if text.isascii() or set(map(_width, text)) == {1}:
            self._draw_narrow(text)
            return
        for character in text:
            width = _width(character)
            if width == 1:
                self._draw_narrow(character)
            elif width == 2:
                self._draw_wide(character)
            elif width == 0 and self.x:
                self.page.rows[self.y].combine(self.x - 1, character)

    def _draw_narrow(self, text: str) -> None:
        while len(text) > (room := self.columns - self.x):
            if room:
                self._put(text[:room])
                text = text[room:]
            if self.autowrap:
                self._wrap()
            else:
                self.x, text = self.columns - 1, text[-1]
        self._put(text)

    def _draw_wide(self, character: str) -> None:
        if self.x + 2 > self.columns:
            if not self.autowrap:
                self.x = self.columns - 1
                return
            self.page.rows[self.y].erase(self.x, self.columns, self.pen)
            self._wrap()
        self._put((character, SECOND_HALF))

    def _put(self, cells: str | tuple[str, str]) -> None:
        row = self.page.rows[self.y]
        if self.inserting:
            row.insert(self.x, len(cells), self.pen, self.columns)
        row.put(self.x, cells, self.pen)
        self.x += len(cells)

    def _wrap(self) -> None:
        self.page.rows[self.y].wraps = True
        self.next_line()

    # Moving the cursor

    def move_to(self, x: int, y: int) -> None:
        top, bottom = (self.top, self.bottom) if self.origin else (0, self.height - 1)
        self.x = max(0, min(x, self.columns - 1))
        self.y = max(top, min(y, bottom))

    def go_to(self, row: int, column: int) -> None:
        """Move to a place as a program names it: from 1, and in origin mode from the region."""
        self.move_to(column - 1, row - 1 + self.top * self.origin)

    def up(self, count: int) -> None:
        self.move_to(self.x, max(self.y - count, self.top if self.y >= self.top else 0))

    def down(self, count: int) -> None:
        y = self.y + count
        self.move_to(self.x, min(y, self.bottom) if self.y <= self.bottom else y)

    def right(self, count: int) -> None:
        self.move_to(min(self.x, self.columns - 1) + count, self.y)

    def carriage_return(self) -> None:
        self.x = 0

    def index(self) -> None:
        if self.x == self.columns:
            self.x -= 1
        if self.y == self.bottom:
            self.scroll_up(1)
        elif self.y < self.height - 1:
            self.y += 1

    def next_line(self) -> None:
        self.x = 0
        self.index()

    def reverse_index(self) -> None:
        if self.y == self.top:
            self.scroll_down(1)
        self.up(1)

    def tab(self, count: int = 1) -> None:
        if self.x < self.columns:
            stops = sorted(stop for stop in self.tab_stops if self.x < stop < self.columns)
            self.x = stops[count - 1] if count <= len(stops) else self.columns - 1

    def back_tab(self, count: int) -> None:
        if self.x < self.columns:
            stops = sorted(stop for stop in self.tab_stops if stop < self.x)
            self.x = stops[-count] if count <= len(stops) else 0

    def usual_tab_stops(self) -> set[int]:
        return set(range(8, self.columns, 8))

    def save_cursor(self) -> None:
        self.page.saved = self.cursor

    def restore_cursor(self) -> None:
        x, y, self.pen, self.charsets = self.page.saved
        self.move_to(x, y)

    # Scrolling

    def set_region(self, top: int, bottom: int) -> None:
        top, bottom = top or 1, min(bottom or self.height, self.height)
        if top < bottom:
            self.top, self.bottom = top - 1, bottom - 1
            self.go_to(1, 1)

    def scroll_up(self, count: int) -> None:
        keeps = self.top == 0 and self.page is self.main
        rows, eraser = self.page.rows, background_of(self.pen)
        for _ in range(min(count, self.bottom + 1 - self.top)):
            gone = rows.pop(self.top)
            rows.insert(self.bottom, Row.blank(self.columns, eraser))
            if keeps:
                self.scrollback.add(gone, self.columns)

    def scroll_down(self, count: int) -> None:
        self._shift(self.top, -count)

    def delete_lines(self, count: int) -> None:
        """Delete rows at the cursor, or insert them if `count` is negative."""
        self.right(0)
        if self.top <= self.y <= self.bottom:
            self._shift(self.y, count)
            self.x = 0

    def _shift(self, first: int, up: int) -> None:
        """Move the rows from `first` to the region's end up by `up`, or down if it is negative."""
        rows = self.page.rows
        moved = rows[first : self.bottom + 1]
        new = self._blank_rows(min(abs(up), len(moved)), background_of(self.pen))
        rows[first : self.bottom + 1] = moved[up:] + new if up > 0 else new + moved[:up]
        rows[first - 1].wraps = False

    def _blank_rows(self, count: int, pen: Pen) -> list[Row]:
        return [Row.blank(self.columns, pen) for _ in range(count)]

    # Erasing

    def insert_characters(self, count: int) -> None:
        self.right(0)
        self.page.rows[self.y].insert(self.x, count, background_of(self.pen), self.columns)

    def delete_characters(self, count: int) -> None:
        self.right(0)
        self.page.rows[self.y].delete(self.x, count, background_of(self.pen), self.columns)

    def erase_characters(self, count: int) -> None:
        self.right(0)
        end = min(self.x + count, self.columns)
        self.page.rows[self.y].erase(self.x, end, background_of(self.pen))

    def erase_in_line(self, how: int, *, selective: bool = False) -> None:
        if how <= 2:
            start, end = ((self.x, self.columns), (0, self.x + 1), (0, self.columns))[how]
            self._erase(self.y, start, end, selective=selective)

    def erase_in_display(self, how: int, *, selective: bool = False) -> None:
        if how <= 2:
            for y in (range(self.y + 1, self.height), range(self.y), range(self.height))[how]:
                self._erase(y, 0, self.columns, selective=selective)
            self.erase_in_line(how, selective=selective)
        elif how == 3 and self.page is self.main:
            self.scrollback.clear()

    def _erase(self, y: int, start: int, end: int, *, selective: bool) -> None:
        row, end = self.page.rows[y], min(end, self.columns)
        (row.erase_unprotected if selective else row.erase)(start, end, background_of(self.pen))
        if start < end == self.columns:
            row.wraps = False

    # The screen as a whole

    def show_alternate(self, wanted: bool) -> None:
        if wanted and not self.shows_alternate:
            self.alternate.rows = self._blank_rows(self.height, background_of(self.pen))
        self.page = self.alternate if wanted else self.main

    def resize(self, rows: int, columns: int) -> None:
        """Change the size as tmux does. The main screen's lines are wrapped again."""
        if (rows, columns) == self.size:
            return
        if self.shows_alternate:
            saved = self.main.saved
            x, y = self._resize_main(rows, columns, saved.x, saved.y)
            self.main.saved = saved._replace(x=min(x, columns - 1), y=y)
            hidden = max(0, self.y + 1 - rows)
            kept = [row.cropped(columns) for row in self.page.rows[hidden : hidden + rows]]
            self.page.rows = kept + self._blank_rows(rows - len(kept), PLAIN)
            self.x, self.y = min(self.x, columns - 1), self.y - hidden
        else:
            self.x, self.y = self._resize_main(rows, columns, self.x, self.y)
        self.height, self.columns = rows, columns
        self.top, self.bottom = 0, rows - 1
        self.tab_stops = self.usual_tab_stops()

    def _resize_main(self, rows: int, columns: int, x: int, y: int) -> tuple[int, int]:
        """Fit the main screen to the size, keeping the cursor on it, and return where that is."""
        y = min(y, self.height - 1)
        kept = self.main.rows[: max(rows, y + 1)]
        kept += self._blank_rows(rows - len(kept), PLAIN)
        rest_of_line = 0
        if columns != self.columns:
            kept, x, y = rewrap(kept, x, y, columns)
            if self.scrollback.wraps:
                # A line that began above the screen cannot be wrapped again, so it leaves whole.
                rest_of_line = 1 + [row.wraps for row in kept].index(False)
        gone = min(y, max(rest_of_line, len(kept) - rows))
        for row in kept[:gone]:
            self.scrollback.add(row, columns)
        kept = kept[gone : gone + rows]
        self.main.rows = kept + self._blank_rows(rows - len(kept), PLAIN)
        return x, y - gone
