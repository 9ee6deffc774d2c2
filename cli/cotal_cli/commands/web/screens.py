"""Turns an agent's screen into runs of styled text, which a template then escapes."""

from functools import lru_cache
from typing import NamedTuple

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.style import Style
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from cotal.models.terminals import Screen
from cotal_cli.display.plain import without_reordering

_THEME = TerminalTheme(
    (13, 17, 23),
    (220, 226, 232),
    [(40, 46, 54), (255, 123, 114), (86, 211, 100), (227, 179, 65),
     (108, 170, 255), (210, 168, 255), (86, 212, 221), (200, 207, 214)],
    [(139, 148, 158), (255, 161, 152), (126, 231, 135), (242, 204, 96),
     (150, 200, 255), (226, 197, 255), (150, 235, 240), (255, 255, 255)],
)  # fmt: skip
"""A screen is dark in both of the page's themes, since its program has chosen colours for that."""

_USUAL = Style(color=_THEME.foreground_color.hex, bgcolor=_THEME.background_color.hex)
_CONSOLE = Console()


class Run(NamedTuple):
    text: str
    css: str
    """Only numbers from the agent get into this."""


def rows(screen: Screen) -> list[tuple[Run, ...]]:
    """Return any scrollback and the screen, without the empty rows at its end."""
    used = max((y + 1 for y, line in enumerate(screen.lines) if line), default=0)
    cursor_row = screen.cursor_row if screen.running else -1
    return [
        *(_runs(line, None) for line in screen.scrollback or ()),
        *(
            _runs(line, screen.cursor_column if y == cursor_row else None)
            for y, line in enumerate(screen.lines[: max(used, cursor_row + 1)])
        ),
    ]


@lru_cache(maxsize=4096)
def _runs(line: str, cursor_column: int | None) -> tuple[Run, ...]:
    text = Text.from_ansi(without_reordering(line))
    if cursor_column is not None:
        text.pad_right(max(0, cursor_column + 1 - cell_len(text.plain)))
        at = len(chop_cells(text.plain, cursor_column)[0]) if cursor_column else 0
        text.stylize(Style(underline=True), at, at + 1)
    return tuple(
        Run(segment.text, _css(segment.style) if segment.style else "")
        for segment in text.render(_CONSOLE)
    )


def _css(style: Style) -> str:
    # Reverse video swaps the two colours, so both must be named.
    return (_USUAL + style if style.reverse else style).get_html_style(_THEME)
