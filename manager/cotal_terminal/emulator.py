"""What a program's output does to its terminal. Nothing that it prints makes this raise."""

import re
from collections.abc import Callable

from cotal_terminal import answers, escapes, pen
from cotal_terminal.escapes import Token
from cotal_terminal.grid import Grid
from cotal_terminal.keyboard import Keyboard
from cotal_terminal.scrollback import LINE_END, Scrollback

_CONTROLS: dict[str, Callable[[Grid], None]] = {
    LINE_END: Grid.next_line,
    "\b": lambda grid: grid.right(-1),
    "\t": Grid.tab,
    **dict.fromkeys("\n\v\f", Grid.index),
    "\r": Grid.carriage_return,
}
_ESCAPES: dict[str, Callable[[Grid], None]] = {
    "7": Grid.save_cursor,
    "8": Grid.restore_cursor,
    "D": Grid.index,
    "E": Grid.next_line,
    "H": lambda grid: grid.tab_stops.add(grid.x),
    "M": Grid.reverse_index,
}
_COUNTED: dict[str, Callable[[Grid, int], None]] = {
    "@": Grid.insert_characters,
    "A": Grid.up,
    "B": Grid.down,
    **dict.fromkeys("Ca", Grid.right),
    "D": lambda grid, count: grid.right(-count),
    **dict.fromkeys("G`", lambda grid, column: grid.move_to(column - 1, grid.y)),
    "I": Grid.tab,
    "L": lambda grid, count: grid.delete_lines(-count),
    "M": Grid.delete_lines,
    "P": Grid.delete_characters,
    "S": Grid.scroll_up,
    "T": Grid.scroll_down,
    "X": Grid.erase_characters,
    "Z": Grid.back_tab,
    "d": lambda grid, row: grid.go_to(row, grid.x + 1),
    "e": lambda grid, count: grid.move_to(grid.x, grid.y + count),
}
_RUNS = re.compile(r"[^\x00-\x1f]+|\r\n|.", re.DOTALL)


class Emulator:
    def __init__(self, rows: int, columns: int, scrollback: Scrollback | None = None) -> None:
        self.grid = Grid(rows, columns, scrollback or Scrollback())
        self._unfinished = b""
        self._reset()

    def _reset(self) -> None:
        self.grid.reset()
        self.keyboard = Keyboard()
        self.input_modes: set[int] = set()
        self.cursor_shown, self.keypad, self.synchronized = True, False, False
        self.cursor_shape = 0
        self._last_drawn = ""

    @property
    def keyboard_flags(self) -> int:
        return self.keyboard.stacks[self.grid.shows_alternate][-1]

    def mode(self, number: int) -> bool | None:
        """Return whether a private mode is on, or None if this terminal lacks it."""
        if number in escapes.INPUT_MODES:
            return number in self.input_modes
        if number in escapes.ALTERNATE_SCREEN_MODES:
            return self.grid.shows_alternate
        return {
            escapes.ORIGIN: self.grid.origin,
            escapes.AUTOWRAP: self.grid.autowrap,
            escapes.CURSOR_SHOWN: self.cursor_shown,
            escapes.SYNCHRONIZED: self.synchronized,
        }.get(number)

    def feed(self, data: bytes) -> str:
        """Apply output, which may be cut anywhere. Return the answers to its queries."""
        data = self._unfinished + data
        whole = escapes.finished(data)
        self._unfinished = data[len(whole) :]
        return "".join(filter(None, map(self.obey, escapes.tokens(whole))))

    def obey(self, token: Token) -> str | None:
        """Apply the token to the screen. If it is a query, return the terminal's answer."""
        last_drawn, self._last_drawn = self._last_drawn, ""
        match token.lastgroup:
            case "text":
                self._write(escapes.text_of(token))
            case "action":
                name = token["marker"] + token["action"]
                if name == "m":
                    self.grid.pen = pen.restyle(self.grid.pen, token["numbers"])
                elif name != "b":
                    return self._act(name, escapes.numbers_of(token))
                elif last_drawn:
                    self.grid.draw(last_drawn * (escapes.numbers_of(token)[0] or 1))
            case "escape":
                self._escape(token["escape"])
            case "string":
                self.grid.scrollback.follow_bookmark(token["string"])
                return answers.to_string(self, token)
        return None

    def _write(self, text: str) -> None:
        grid, run = self.grid, ""
        for run in _RUNS.findall(text):
            if run >= " ":
                grid.draw(run)
            elif run in _CONTROLS:
                _CONTROLS[run](grid)
            elif run in "\x0e\x0f":
                grid.charsets = grid.charsets._replace(shifted=run == "\x0e")
        self._last_drawn = run[-1] if run >= " " else ""

    def _escape(self, name: str) -> None:
        grid = self.grid
        if name in _ESCAPES:
            _ESCAPES[name](grid)
        elif name in ("=", ">"):
            self.keypad = name == "="
        elif name[0] == "(":
            grid.charsets = grid.charsets._replace(first=name == "(0")
        elif name[0] == ")":
            grid.charsets = grid.charsets._replace(second=name == ")0")
        elif name == "c":
            self._reset()

    def _act(self, name: str, numbers: list[int]) -> str | None:
        grid = self.grid
        first, second = [*numbers, 0][:2]
        match name:
            case "H" | "f":
                grid.go_to(first or 1, second or 1)
            case _ if name in _COUNTED:
                _COUNTED[name](grid, first or 1)
            case "K" | "?K":
                grid.erase_in_line(first, selective=name == "?K")
            case "J" | "?J":
                grid.erase_in_display(first, selective=name == "?J")
            case "E" | "F":
                (grid.down if name == "E" else grid.up)(first or 1)
                grid.carriage_return()
            case "?h" | "?l":
                for number in numbers:
                    self._switch(number, on=name == "?h")
            case "h" | "l" if escapes.INSERT in numbers:
                grid.inserting = name == "h"
            case "r":
                grid.set_region(first, second)
            case "s":
                grid.save_cursor()
            case "u":
                grid.restore_cursor()
            case "g":
                grid.tab_stops -= {0: {grid.x}, 3: grid.tab_stops}.get(first, set())
            case " q":
                self.cursor_shape = first
            case '"q':
                grid.pen = grid.pen._replace(protected=first == 1)
            case "!p":
                grid.soft_reset()
                self.cursor_shown, self.keypad, self.cursor_shape = True, False, 0
                self.input_modes -= {1, 1004, escapes.PASTE_MARKS}
            case _:
                self.keyboard.obey(name, numbers, alternate=grid.shows_alternate)
                return answers.to_sequence(self, name, first)
        return None

    def _switch(self, number: int, *, on: bool) -> None:
        grid = self.grid
        match number:
            case escapes.CURSOR_SHOWN:
                self.cursor_shown = on
            case escapes.SYNCHRONIZED:
                self.synchronized = on
            case escapes.AUTOWRAP:
                grid.autowrap = on
            case escapes.ORIGIN:
                grid.origin = on
                grid.go_to(1, 1)
            case escapes.SAVED_CURSOR:
                (grid.save_cursor if on else grid.restore_cursor)()
            case 1049 if on:
                grid.save_cursor()
                grid.show_alternate(True)
            case 1049:
                grid.show_alternate(False)
                grid.restore_cursor()
            case _ if number in escapes.ALTERNATE_SCREEN_MODES:
                grid.show_alternate(on)
            case _ if number in escapes.INPUT_MODES:
                # The mouse has one mode at a time, and resetting any of them turns it off.
                if number in escapes.MOUSE_MODES:
                    self.input_modes -= escapes.MOUSE_MODES
                (self.input_modes.add if on else self.input_modes.discard)(number)
