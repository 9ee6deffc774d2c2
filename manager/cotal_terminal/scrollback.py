"""The rows that have left the top of the main screen."""

import re
from collections import deque
from collections.abc import Iterable
from itertools import islice

from cotal_terminal.row import Row

MAX_ROWS = 2000
MAX_BYTES = 256 * 1024
LINE_END = "\r\n"

_STYLE = re.compile(r"\x1b\[[0-;]*m")
_BOOKMARK = re.compile(r"_cotal;([0-9]{1,15});([0-9]{1,15});([01])")


class Scrollback:
    """Rows are held as the output that draws them, with `LINE_END` unless they wrap.

    They are numbered in order, so a reader that remembers `count` can ask for only what is new.
    """

    def __init__(self, max_rows: int = MAX_ROWS, max_bytes: int = MAX_BYTES) -> None:
        self._max_rows = max_rows
        self._max_bytes = max_bytes
        self._rows: deque[str] = deque()
        self._bytes = 0
        self._unused_cells: int | None = None
        """How many cells the last row has left, if it wraps."""
        self.count = 0
        self.cleared_at = 0
        """A reader whose count is below this has missed the program's request to erase them."""

    def add(self, row: Row, columns: int) -> None:
        drawn = row.styled(trimmed=not row.wraps)
        if self._unused_cells is not None and self._rows:
            # The row before must be full, and this one must print something, or nothing wraps.
            filling = row.filling_before(self._unused_cells)
            self._rows[-1] += filling
            self._bytes += len(filling)
            drawn = drawn or " " * (not row.wraps)
        self._unused_cells = columns - len(row.cells) if row.wraps else None
        drawn += "" if row.wraps else LINE_END
        self._rows.append(drawn)
        self._bytes += len(drawn.encode())
        self.count += 1
        while len(self._rows) > self._max_rows or self._bytes > self._max_bytes:
            self._bytes -= len(self._rows.popleft().encode())

    @property
    def wraps(self) -> bool:
        """True if the last row's line goes on at the top of the screen."""
        return self._unused_cells is not None

    def bookmark(self) -> str:
        """Return a sequence with what the rows' output leaves out. Other terminals ignore it."""
        return f"\x1b_cotal;{self.count};{self.cleared_at};{self.wraps:d}\x1b\\"

    def follow_bookmark(self, string: str) -> None:
        if found := _BOOKMARK.fullmatch(string):
            self.count, self.cleared_at, wraps = map(int, found.groups())
            self._unused_cells = 0 if wraps else None
            if wraps and self._rows and self._rows[-1].endswith(LINE_END):
                self._rows[-1] = self._rows[-1].removesuffix(LINE_END)
                self._bytes -= len(LINE_END)

    def clear(self) -> None:
        self._rows.clear()
        self._unused_cells = None
        self._bytes = 0
        self.count += 1  # This tells those who read before the erasure from those who read after.
        self.cleared_at = self.count

    def since(self, count: int = 0) -> list[str]:
        """Return the rows that were added after `count`, as far as they are still held."""
        held = len(self._rows)
        return list(islice(self._rows, held - min(held, max(0, self.count - count)), None))


def plain(rows: Iterable[str]) -> str:
    """Return rows of a scrollback as text, in which wrapped lines are whole again."""
    return _STYLE.sub("", "".join(rows)).replace(LINE_END, "\n")
