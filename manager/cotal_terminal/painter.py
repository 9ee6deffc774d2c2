"""A screen as text, or as the output that draws it on another terminal."""

from collections.abc import Sequence

from cotal_terminal import escapes
from cotal_terminal.emulator import Emulator
from cotal_terminal.grid import Cursor, Grid
from cotal_terminal.row import Row
from cotal_terminal.scrollback import LINE_END

MAIN_SCREEN, ALTERNATE_SCREEN = "\x1b[?1049l", "\x1b[?1049h"
_PLAIN = "\x1b(B\x0f\x1b[m"
_NEUTRAL = "\x1b[?6l\x1b[r\x1b[4l\x1b[?7h\x1b[?25l" + _PLAIN
_PROTECT, _UNPROTECT = '\x1b[1"q', '\x1b[0"q'


def lines(grid: Grid, *, styled: bool = False) -> list[str]:
    return [row.styled() if styled else row.text() for row in grid.page.rows]


def snapshot(emulator: Emulator, *, scrollback: bool = True) -> str:
    """Return output that gives a new `Emulator` of the same size all of this one's state."""
    grid, keyboard = emulator.grid, emulator.keyboard
    main, alternate = (
        f"\x1b[={stack[0]}u" + "".join(f"\x1b[>{flags}u" for flags in stack[1:])
        for stack in keyboard.stacks
    )
    keys = f"{main}\x1b[?47h{alternate}\x1b[?47l\x1b[>4;{keyboard.modify_other_keys}m"
    drawn = _state(emulator, grid.scrollback.since() if scrollback else [], protection=True)
    return keys + drawn + grid.scrollback.bookmark()


def keyframe(emulator: Emulator, scrolled: Sequence[str] = ()) -> str:
    """Return output after which any terminal of the same size can take the program's own output.

    The `scrolled` rows go into that terminal's scrollback. Extended keys are left to the viewer.
    """
    return _state(emulator, scrolled, protection=False)


def picture(emulator: Emulator, rows: int, columns: int, scrolled: Sequence[str] = ()) -> str:
    """Draw as much as fits on a terminal of another size, always with the cursor's line."""
    grid = emulator.grid
    hidden = max(0, grid.y + 1 - rows)
    shown = [row.cropped(columns) for row in grid.page.rows[hidden : hidden + rows]]
    parts = [MAIN_SCREEN] if scrolled or not grid.shows_alternate else []
    parts += [
        _NEUTRAL,
        _scroll(scrolled, rows),
        ALTERNATE_SCREEN * grid.shows_alternate,
        _page(shown, rows, columns, protection=False),
        f"\x1b[{grid.y - hidden + 1};{min(grid.cursor.x + 1, columns)}H",
        _input_and_cursor(emulator),
    ]
    return "".join(parts)


def _state(emulator: Emulator, scrolled: Sequence[str], *, protection: bool) -> str:
    grid = emulator.grid
    parts = [MAIN_SCREEN, _NEUTRAL, _scroll(scrolled, grid.height), _tab_stops(grid)]
    for page in (grid.main, grid.alternate)[: 1 + grid.shows_alternate]:
        covered = page is not grid.page
        parts += [
            _page(page.rows, *grid.size, protection=protection),
            _place(page.saved.x, page.saved.y),
            _writing_with(page.saved, protection),
            ALTERNATE_SCREEN if covered else "\x1b7",
            _PLAIN + _UNPROTECT * protection,
        ]
    if (grid.top, grid.bottom) != (0, grid.height - 1):
        parts.append(f"\x1b[{grid.top + 1};{grid.bottom + 1}r")
    parts.append(_mode(escapes.ORIGIN, grid.origin))
    y = grid.y - grid.top * grid.origin
    if grid.x == grid.columns:
        # Only printing in the last column leaves a terminal about to wrap.
        row = grid.page.rows[grid.y]
        whole = row.styled(trimmed=False, protection=protection)
        parts += [_place(0, y), whole, " " * (grid.columns - len(row.cells))]
    else:
        parts.append(_place(grid.x, y))
    parts += [
        _writing_with(grid.cursor, protection),
        _mode(escapes.AUTOWRAP, grid.autowrap),
        "\x1b[4h" * grid.inserting,
        _input_and_cursor(emulator),
    ]
    return "".join(parts)


def _scroll(scrolled: Sequence[str], rows: int) -> str:
    """Write the rows over the screen, and scroll exactly those out of it."""
    if not scrolled:
        return ""
    last = scrolled[-1].removesuffix(LINE_END) or " "
    return _blank(rows) + "".join(scrolled[:-1]) + last + LINE_END * rows


def _blank(rows: int) -> str:
    # Asked to erase the whole screen at once, tmux and others would save it in their scrollback.
    return "".join(f"\x1b[{y}H\x1b[2K" for y in range(rows, 0, -1))


def _page(page: list[Row], rows: int, columns: int, *, protection: bool) -> str:
    """Draw the rows. Wrapped ones run on, so that the terminal knows them for one line."""
    parts, runs_on = [_blank(rows)], False
    for y, row in enumerate(page):
        place = "" if runs_on else _place(0, y)
        continues = runs_on
        runs_on = row.wraps and y + 1 < len(page)
        drawn = row.styled(trimmed=not runs_on, protection=protection)
        if runs_on:
            drawn += page[y + 1].filling_before(columns - len(row.cells))
        if drawn or continues:
            parts += [place, drawn or " "]
    # A wide character that wraps leaves its own style in the cell that it skips.
    skipped = (y for y, row in enumerate(page) if row.wraps and len(row.cells) < columns)
    return "".join([*parts, *(_place(columns - 1, y) + "\x1b[X" for y in skipped)])


def _tab_stops(grid: Grid) -> str:
    if grid.tab_stops == grid.usual_tab_stops():
        return ""
    stops = sorted(stop for stop in grid.tab_stops if stop < grid.columns)
    return "\x1b[3g" + "".join(f"\x1b[{stop + 1}G\x1bH" for stop in stops)


def _writing_with(cursor: Cursor, protection: bool) -> str:
    first, second, shifted = cursor.charsets
    return (
        cursor.pen.selected()
        + _PROTECT * (protection and cursor.pen.protected)
        + "\x1b(0" * first
        + ("\x1b)0" if second else "\x1b)B")
        + "\x0e" * shifted
    )


def _input_and_cursor(emulator: Emulator) -> str:
    # The modes that are off come first, because resetting one mouse mode resets the others.
    switches = sorted((mode in emulator.input_modes, mode) for mode in escapes.INPUT_MODES)
    return (
        "".join(_mode(mode, on) for on, mode in switches)
        + ("\x1b=" if emulator.keypad else "\x1b>")
        + f"\x1b[{emulator.cursor_shape} q"
        + _mode(escapes.CURSOR_SHOWN, emulator.cursor_shown)
    )


def _place(x: int, y: int) -> str:
    return f"\x1b[{y + 1};{x + 1}H"


def _mode(number: int, on: bool) -> str:
    return f"\x1b[?{number}{'h' if on else 'l'}"
