"""What the terminal answers to a program's queries.

A program asks as it starts, when nobody is attached, so colours and pixels are those of a typical
dark terminal. The clipboard is never read. `cotal_keeper.queries` must recognise every query.
"""

import re
from typing import TYPE_CHECKING

from cotal_terminal import escapes
from cotal_terminal.escapes import Token

if TYPE_CHECKING:
    from cotal_terminal.emulator import Emulator

_CELL_HEIGHT, _CELL_WIDTH = 16, 8
_FIXED = {
    ("c", 0): "\x1b[?62;22c",  # A VT220 with colours.
    (">c", 0): "\x1b[>1;10;0c",
    (">q", 0): "\x1bP>|cotal\x1b\\",
    ("n", 5): "\x1b[0n",
    ("?n", 996): "\x1b[?997;1n",  # The colour scheme is dark.
    ("t", 16): f"\x1b[6;{_CELL_HEIGHT};{_CELL_WIDTH}t",
}
_FOREGROUND_BACKGROUND_CURSOR = {10: "e5e5e5", 11: "000000", 12: "e5e5e5"}
_LEVELS = (0, 95, 135, 175, 215, 255)
_PALETTE = [
    *("000000", "cd0000", "00cd00", "cdcd00", "0000ee", "cd00cd", "00cdcd", "e5e5e5"),
    *("7f7f7f", "ff0000", "00ff00", "ffff00", "5c5cff", "ff00ff", "00ffff", "ffffff"),
    *(bytes([r, g, b]).hex() for r in _LEVELS for g in _LEVELS for b in _LEVELS),
    *(bytes([grey] * 3).hex() for grey in range(8, 239, 10)),
]
_PALETTE_QUERY = re.compile(r";([0-9]{1,3});\?(?=;|\Z)")
_CAPABILITY_QUERY = re.compile(r"P\+q[0-9A-Fa-f;]{1,256}")


def to_sequence(terminal: "Emulator", name: str, number: int) -> str | None:
    """Answer a control sequence, named by its marker and its final characters."""
    grid = terminal.grid
    match name, number:
        case "n" | "?n", 6:
            row = grid.y + 1 - grid.top * grid.origin
            return f"\x1b[{name[:-1]}{row};{grid.cursor.x + 1}R"
        case "t", 14:
            return f"\x1b[4;{grid.height * _CELL_HEIGHT};{grid.columns * _CELL_WIDTH}t"
        case "t", 18 | 19:
            return f"\x1b[{number - 10};{grid.height};{grid.columns}t"
        case "$p", _:
            return f"\x1b[{number};{_state({escapes.INSERT: grid.inserting}.get(number))}$y"
        case "?$p", _:
            return f"\x1b[?{number};{_state(terminal.mode(number))}$y"
        case "?u", _:
            return f"\x1b[?{terminal.keyboard_flags}u"
        case "?m", 4:
            return f"\x1b[>4;{terminal.keyboard.modify_other_keys}m"
    return _FIXED.get((name, number))


def to_string(terminal: "Emulator", token: Token) -> str | None:
    """Answer an operating system command or a device control string."""
    string = token["string"]
    if string.startswith("P$q"):
        return _setting(terminal, string[3:])
    if _CAPABILITY_QUERY.fullmatch(string):
        return "\x1bP0+r\x1b\\"  # Programs then go by terminfo.
    end = "\x07" if token[0].endswith("\x07") else "\x1b\\"
    return "".join(f"\x1b]{name};{_rgb(colour)}{end}" for name, colour in _colours(string)) or None


def _colours(string: str) -> list[tuple[str, str]]:
    """Return the name and value of each colour that an operating system command asks for."""
    command, *fields = string.split(";", 3)
    if command == "]4":
        numbers = [int(number) for number in _PALETTE_QUERY.findall(string)[: len(_PALETTE)]]
        return [(f"4;{number}", _PALETTE[number]) for number in numbers if number < len(_PALETTE)]
    if command in ("]10", "]11", "]12"):
        asked = [n for n, field in enumerate(fields, int(command[1:])) if field == "?"]
        return [(str(n), each) for n, each in _FOREGROUND_BACKGROUND_CURSOR.items() if n in asked]
    return []


def _setting(terminal: "Emulator", name: str) -> str:
    grid = terminal.grid
    value = {
        "m": f"0;{grid.pen.style}".rstrip(";"),
        "r": f"{grid.top + 1};{grid.bottom + 1}",
        " q": str(terminal.cursor_shape or 2),
    }.get(name)
    return "\x1bP0$r\x1b\\" if value is None else f"\x1bP1$r{value}{name}\x1b\\"


def _state(mode: bool | None) -> int:
    return {None: 0, True: 1, False: 2}[mode]


def _rgb(colour: str) -> str:
    return "rgb:" + "/".join(colour[start : start + 2] * 2 for start in (0, 2, 4))
