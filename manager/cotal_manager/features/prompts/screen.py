"""Read from a tool's screen whether its input box is ready, and which dialog it shows.

A tool is `idle` also while a menu is open, or while its box holds text. Typing would then choose
from the menu, or add to that text.
"""

import re
from enum import Enum
from typing import NamedTuple

from cotal_manager.connectors.keys import Dialog, InputBox, Keys

_NEAR_COLUMNS = 16
"""Text that begins further into a line of the box belongs to a border or a side panel."""


class Screen(NamedTuple):
    lines: list[str]
    row: int
    column: int
    is_dim_at_cursor: bool
    takes_pastes: bool


class Box(Enum):
    EMPTY = "empty"
    FILLED = "filled"
    ABSENT = "absent"


def box_on(screen: Screen, box: InputBox) -> Box:
    """Look at the cursor's line, and at the lines of the box above it."""
    margins, texts, has_first_line = [], [], False
    for line in reversed(screen.lines[: screen.row + 1]):
        padded = line.ljust(screen.column)
        first, further = re.match(box.first, padded), re.match(box.further, padded)
        if (margin := first or further) is None or screen.column < margin.end():
            break
        margins.append(margin.end())
        texts.append(padded[margin.end() :][:_NEAR_COLUMNS].strip())
        has_first_line |= first is not None
        if further is None:
            break
    if not has_first_line:
        return Box.ABSENT
    at_cursor, *above = texts
    is_hint = screen.is_dim_at_cursor or (box.placeholder and re.match(box.placeholder, at_cursor))
    is_filled = any(above) or screen.column > margins[0] or (at_cursor and not is_hint)
    return Box.FILLED if is_filled else Box.EMPTY


def dialog_on(screen: Screen, keys: Keys) -> Dialog | None:
    text = "\n".join(screen.lines)
    return next((d for d in keys.dialogs if re.search(d.pattern, text, re.MULTILINE)), None)
