"""One row of a screen."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from cotal_terminal.pen import PLAIN, Pen

SECOND_HALF = ""
"""A wide character is in the first of its two cells, and this is in the other."""
_MAX_CELL_CHARACTERS = 8


class Row:
    """Each cell's text and pen. The lists may end early: the rest of the row is plain and blank."""

    __slots__ = ("cells", "pens", "wraps")

    def __init__(self, cells: list[str], pens: list[Pen], wraps: bool = False) -> None:
        self.cells = cells
        self.pens = pens
        self.wraps = wraps
        """True if the text ran past the right edge, and goes on in the next row."""

    @classmethod
    def blank(cls, columns: int = 0, pen: Pen = PLAIN) -> "Row":
        return cls([" "] * columns, [pen] * columns) if pen.style else cls([], [])

    def put(self, x: int, cells: Sequence[str], pen: Pen) -> None:
        end = x + len(cells)
        if x < len(self.cells):
            self._split(x, pen)
            self._split(end, pen)
        elif x > len(self.cells):
            self._pad(x)
        self.cells[x:end] = cells
        self.pens[x:end] = [pen] * (end - x)

    def combine(self, x: int, mark: str) -> None:
        """Add a mark that has no width to the character at `x`."""
        self._pad(x + 1)
        x -= self.cells[x] == SECOND_HALF
        if len(self.cells[x]) < _MAX_CELL_CHARACTERS:
            self.cells[x] += mark

    def erase(self, start: int, end: int, pen: Pen) -> None:
        if end >= len(self.cells) and not pen.style:
            self.cut(start)
        elif start < end:
            self.put(start, " " * (end - start), pen)

    def erase_unprotected(self, start: int, end: int, pen: Pen) -> None:
        self._pad(end)
        for protected, run in groupby(self.pens[start:end], lambda each: each.protected):
            count = len(list(run))
            if not protected:
                self.put(start, " " * count, pen)
            start += count

    def insert(self, x: int, count: int, pen: Pen, columns: int) -> None:
        self._pad(x + 1)
        moved = self.pens[x]
        self._split(x, pen)
        self.pens[x] = moved
        count = min(count, columns - x)
        self.cells[x:x] = " " * count
        self.pens[x:x] = [pen] * count
        self.cut(columns, pen)

    def delete(self, x: int, count: int, pen: Pen, columns: int) -> None:
        end = min(x + count, columns)
        self._split(x, pen)
        self._split(end, pen)
        del self.cells[x:end], self.pens[x:end]
        self.erase(columns - (end - x), columns, pen)

    def cut(self, x: int, pen: Pen = PLAIN) -> None:
        self._split(x, pen)
        del self.cells[x:], self.pens[x:]

    def cropped(self, columns: int) -> "Row":
        row = Row(self.cells[:], self.pens[:])
        row.cut(columns)
        return row

    def filling_before(self, unused_cells: int) -> str:
        """Return the blanks that make the row above wrap into this one.

        A wide character wraps by itself if only one cell is left.
        """
        return " " * (unused_cells - (self.cells[1:2] == [SECOND_HALF]))

    def text(self) -> str:
        return "".join(self.cells).rstrip(" ")

    def styled(self, *, trimmed: bool = True, protection: bool = False) -> str:
        """Return the row with SGR sequences, to be written with a plain pen, which it leaves."""
        if self.pens.count(PLAIN) == len(self.pens):
            drawn = "".join(self.cells)
        else:
            drawn = "".join(self._runs(protection))
        return drawn.rstrip(" ") if trimmed else drawn

    def _runs(self, protection: bool) -> Iterator[str]:
        end = 0
        for pen, run in groupby(self.pens):
            start, end = end, end + len(list(run))
            text = "".join(self.cells[start:end])
            if protection and pen.protected:
                text = f'\x1b[1"q{text}\x1b[0"q'
            yield f"\x1b[{pen.style}m{text}\x1b[m" if pen.style else text

    def _pad(self, length: int) -> None:
        missing = length - len(self.cells)
        self.cells += " " * missing
        self.pens += [PLAIN] * missing

    def _split(self, x: int, pen: Pen) -> None:
        """Blank any wide character that has a half on each side of `x`."""
        if x < len(self.cells) and self.cells[x] == SECOND_HALF:
            self.cells[x - 1 : x + 1] = "  "
            self.pens[x - 1 : x + 1] = pen, pen


def rewrap(rows: list[Row], x: int, y: int, columns: int) -> tuple[list[Row], int, int]:
    """Wrap the rows' lines at a new width. Return the new rows, and where `x` and `y` are now."""
    wrapped: list[Row] = []
    line, cursor, place = Row.blank(), None, (0, 0)
    for number, row in enumerate(rows):
        if number == y:
            cursor = len(line.cells) + x
        line.cells += row.cells
        line.pens += row.pens
        if row.wraps and number < len(rows) - 1:
            continue
        for start, part in _parts(line, columns, cursor or 0):
            if cursor is not None and cursor >= start:
                place = cursor - start, len(wrapped)
            wrapped.append(part)
        line, cursor = Row.blank(), None
    return wrapped, *place


def _parts(line: Row, columns: int, least: int) -> Iterator[tuple[int, Row]]:
    """Yield the rows that hold the line's text, and at least `least` cells, with their offsets."""
    length = len(line.cells)
    while length and line.cells[length - 1] == " ":
        length -= 1
    start, wraps = 0, True
    while wraps:
        end = start + columns
        end -= end < length and line.cells[end] == SECOND_HALF
        wraps = end < max(length, least)
        yield start, Row(line.cells[start:end], line.pens[start:end], wraps)
        start = end
