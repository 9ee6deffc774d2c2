"""What a program's output does to its terminal. Nothing that it prints makes this raise."""

import re
from collections.abc import Callable

from pyte import modes

from cotal_manager.features.terminals import escapes, pen
from cotal_manager.features.terminals.escapes import Token
from cotal_manager.features.terminals.grid import Grid

_CONTROLS: dict[str, Callable[[Grid], None]] = {
    "\b": Grid.backspace,
    "\t": Grid.tab,
    **dict.fromkeys("\n\v\f", Grid.index),
    "\r": Grid.carriage_return,
    "\x0e": Grid.shift_out,
    "\x0f": Grid.shift_in,
}
_ESCAPES: dict[str, Callable[[Grid], None]] = {
    "7": Grid.save_cursor,
    "8": Grid.restore_cursor,
    "D": Grid.index,
    "E": Grid.next_line,
    "H": Grid.set_tab_stop,
    "M": Grid.reverse_index,
}
_COUNTED: dict[str, Callable[[Grid, int], None]] = {
    "@": Grid.insert_characters,
    "A": Grid.cursor_up,
    **dict.fromkeys("Be", Grid.cursor_down),
    **dict.fromkeys("Ca", Grid.cursor_forward),
    "D": Grid.cursor_back,
    "E": Grid.cursor_down1,
    "F": Grid.cursor_up1,
    **dict.fromkeys("G`", Grid.cursor_to_column),
    "J": Grid.erase_in_display,
    "K": Grid.erase_in_line,
    "L": Grid.insert_lines,
    "M": Grid.delete_lines,
    "P": Grid.delete_characters,
    "S": Grid.scroll_up,
    "T": Grid.scroll_down,
    "X": Grid.erase_characters,
    "Z": Grid.back_tab,
    "d": Grid.cursor_to_line,
    "g": Grid.clear_tab_stop,
}
_RUNS = re.compile(r"[^\x00-\x1f]+|.", re.DOTALL)
_SHIFTS = re.compile("[\x0e\x0f]")
_LIKE_A_VT220 = "\x1b[?62;22c"


class Emulator:
    def __init__(self, rows: int, columns: int) -> None:
        self.grid = Grid(columns, rows)
        self._reset()

    def _reset(self) -> None:
        self.grid.reset()
        self.input_modes: set[int] = set()
        self.keypad = False
        self.cursor_shape = 0
        self._last_drawn = " "

    def obey(self, token: Token) -> str | None:
        """Apply the token to the screen. If it is a query, return the terminal's answer."""
        if token["text"]:
            self._write(escapes.text_of(token))
        elif token["escape"]:
            self._escape(token["escape"])
        elif token["action"] == "m" and not token["marker"]:
            self.grid.pen = pen.restyle(self.grid.pen, token["numbers"])
        elif token["action"] in ("h", "l") and token["marker"] in ("", "?"):
            for number in escapes.numbers_of(token):
                self._switch(number, private=bool(token["marker"]), on=token["action"] == "h")
        elif token["action"] and not token["marker"]:
            return self._act(token["action"], *[*escapes.numbers_of(token), 0][:2])
        return None

    def _write(self, text: str) -> None:
        grid = self.grid
        # Of many lines, one screenful brings the cursor down and the next replaces everything.
        whole_screen = grid.region == (0, grid.lines - 1)
        if whole_screen and text.count("\r\n") > 2 * grid.lines and not _SHIFTS.search(text):
            text = "\r\n".join(["", *text.split("\r\n")[-2 * grid.lines :]])
        for run in _RUNS.findall(text):
            if run in _CONTROLS:
                _CONTROLS[run](grid)
            elif run >= " ":
                grid.draw(run)
                self._last_drawn = run[-1]

    def _escape(self, name: str) -> None:
        if name in _ESCAPES:
            _ESCAPES[name](self.grid)
        elif name in ("=", ">"):
            self.keypad = name == "="
        elif name in ("(0", "(B", ")0", ")B"):
            self.grid.define_charset(name[1], name[0])
        elif name == "c":
            self._reset()

    def _act(self, action: str, first: int, second: int) -> str | None:
        grid = self.grid
        match action, first:
            case "H" | "f", _:
                grid.cursor_position(first, second)
            case "r", _:
                grid.set_margins(first, second)
            case "s", _:
                grid.save_cursor()
            case "u", _:
                grid.restore_cursor()
            case "b", _:
                grid.draw(self._last_drawn * min(first or 1, grid.columns))
            case " q", _:
                self.cursor_shape = first
            case "c", 0:
                return _LIKE_A_VT220
            case "n", 5:
                return "\x1b[0n"
            case "n", 6:
                return f"\x1b[{grid.cursor.y + 1};{min(grid.cursor.x + 1, grid.columns)}R"
            case _ if action in _COUNTED:
                _COUNTED[action](grid, first)
        return None

    def _switch(self, number: int, *, private: bool, on: bool) -> None:
        grid = self.grid
        switch = grid.set_mode if on else grid.reset_mode
        if not private:
            if number == modes.IRM:
                switch(number)
        elif number in (escapes.ORIGIN, escapes.AUTOWRAP, escapes.CURSOR_SHOWN):
            switch(number, private=True)
        elif number in escapes.ALTERNATE_SCREEN_MODES:
            grid.show_alternate(on)
        elif number == 1048:
            (grid.save_cursor if on else grid.restore_cursor)()
        elif number in escapes.INPUT_MODES:
            (self.input_modes.add if on else self.input_modes.discard)(number)
