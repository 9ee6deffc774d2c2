"""A screen as text, or as the output that draws it on another terminal."""

from collections.abc import Iterator, Mapping
from itertools import groupby

from pyte import charsets, modes
from pyte.screens import Char
from wcwidth import wcwidth

from cotal_manager.features.terminals import escapes
from cotal_manager.features.terminals.emulator import Emulator
from cotal_manager.features.terminals.grid import BLANK, Grid, Line, Saved, cell

_NEUTRAL = "\x1b[?6l\x1b[r\x1b[4l\x1b(B\x0f\x1b[?25l\x1b[m"


def lines(grid: Grid, *, styled: bool = False) -> list[str]:
    rows = (grid.buffer.get(y) for y in range(grid.lines))
    if styled:
        return [_styled(row, grid.columns) for row in rows]
    return ["".join(c.data for c in _cells(row, grid.columns)).rstrip(" ") for row in rows]


def keyframe(emulator: Emulator) -> str:
    """Return output that puts a terminal of the same size into this state, from any other."""
    grid, size = emulator.grid, (emulator.grid.lines, emulator.grid.columns)
    parts = ["\x1b[?1049l", _NEUTRAL]
    if grid.hidden_main is not None:
        main, cursor = grid.hidden_main
        parts += [_rows(main, *size), _cursor_at(cursor), "\x1b[?1049h\x1b[m"]
    parts += [_rows(grid.buffer, *size), _cursor_at(grid.saved), "\x1b7"]
    top, bottom = grid.region
    x, y = grid.cursor.x, grid.cursor.y
    if grid.region != (0, grid.lines - 1):
        parts.append(f"\x1b[{top + 1};{bottom + 1}r")
    parts.append(_mode(escapes.AUTOWRAP, modes.DECAWM in grid.mode))
    origin = top if modes.DECOM in grid.mode else 0
    parts.append(_mode(escapes.ORIGIN, modes.DECOM in grid.mode))
    if x == grid.columns:
        # Only printing in the last column leaves a terminal about to wrap.
        parts += [_cursor_at(Saved(0, y - origin)), _styled(grid.buffer.get(y), x, whole=True)]
        parts.append(f"\x1b[0;{grid.pen}m" if grid.pen else "")
    else:
        parts.append(_cursor_at(Saved(x, y - origin, grid.pen)))
    parts += [
        "\x1b[4h" * (modes.IRM in grid.mode),
        "\x1b(0" * (grid.g0_charset is charsets.VT100_MAP),
        "\x1b)0" if grid.g1_charset is charsets.VT100_MAP else "\x1b)B",
        "\x0e" * grid.charset,
    ]
    return "".join([*parts, _keyboard_and_cursor(emulator)])


def picture(emulator: Emulator, rows: int, columns: int) -> str:
    """Draw as much as fits on a terminal of another size, always with the cursor's line."""
    grid = emulator.grid
    up = max(0, grid.cursor.y + 1 - rows)
    shown = {y - up: line for y, line in grid.buffer.items()}
    cursor = _cursor_at(Saved(min(grid.cursor.x, columns - 1), grid.cursor.y - up))
    drawn = _rows(shown, rows, min(columns, grid.columns))
    return _NEUTRAL + drawn + cursor + _keyboard_and_cursor(emulator)


def _keyboard_and_cursor(emulator: Emulator) -> str:
    # The modes that are off come first, because resetting one mouse mode resets the others.
    switches = sorted((mode in emulator.input_modes, mode) for mode in escapes.INPUT_MODES)
    return (
        "".join(_mode(mode, on) for on, mode in switches)
        + ("\x1b=" if emulator.keypad else "\x1b>")
        + f"\x1b[{emulator.cursor_shape} q"
        + _mode(escapes.CURSOR_SHOWN, not emulator.grid.cursor.hidden)
    )


def _rows(buffer: Mapping[int, Line], rows: int, columns: int) -> str:
    return "".join(f"\x1b[{y + 1}H\x1b[2K{_styled(buffer.get(y), columns)}" for y in range(rows))


def _styled(line: Line | None, columns: int, *, whole: bool = False) -> str:
    cells = list(_cells(line, columns))
    while cells and cells[-1] == BLANK:
        cells.pop()
    cells += [BLANK] * (columns - len(cells) if whole else 0)
    runs = ((pen, "".join(c.data for c in run)) for pen, run in groupby(cells, lambda c: c.fg))
    return "".join(f"\x1b[{pen}m{text}\x1b[m" if pen else text for pen, text in runs)


def _cells(line: Line | None, columns: int) -> Iterator[Char]:
    """Yield a line's cells. A wide character that has lost either half becomes a blank."""
    if not line:
        return
    paired = False
    for x in range(min(max(line) + 1, columns)):
        found = line[x]
        wide = not found.data.isascii() and wcwidth(found.data[0]) == 2
        was_paired, paired = paired, wide and x + 1 < columns and not line[x + 1].data
        broken = (wide and not paired) or not (found.data or was_paired)
        yield cell(" ", found.fg) if broken else found


def _cursor_at(saved: Saved) -> str:
    return f"\x1b[{saved.y + 1};{saved.x + 1}H\x1b[0{';' * bool(saved.pen)}{saved.pen}m"


def _mode(number: int, on: bool) -> str:
    return f"\x1b[?{number}{'h' if on else 'l'}"
