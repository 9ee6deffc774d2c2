"""Models for looking at an agent's terminal, and for typing into it."""

import base64
from typing import Annotated, Literal

from cotal.models.agents import Activity, State
from cotal.models.base import Count, Wire
from cotal.models.library import AfterValidator, Field
from cotal.models.messages import Name

MAX_INPUT_BYTES = 64 * 1024
MAX_ROWS, MAX_COLUMNS = 300, 1000


def _check_input(encoded: str) -> str:
    if len(base64.b64decode(encoded, validate=True)) > MAX_INPUT_BYTES:
        raise ValueError(f"the text is longer than the limit of {MAX_INPUT_BYTES // 1024} KiB")
    return encoded


Token = Annotated[str, Field(pattern=r"^[0-9A-Za-z_.:-]{1,100}$")]


class Size(Wire):
    rows: Annotated[int, Field(ge=2, le=MAX_ROWS)]
    columns: Annotated[int, Field(ge=2, le=MAX_COLUMNS)]


class ScreenInput(Name):
    styled: bool = False
    """Keep colours and attributes, as SGR sequences. No other sequence is ever in a line."""
    scrollback: Literal[True] | None = None
    """Also return the rows that have scrolled off the screen."""


class Screen(Wire):
    name: str
    running: bool
    """If false, the screen is shown as the agent's last process left it."""
    size: Size
    lines: list[str]
    cursor_row: Count
    cursor_column: Count
    skipped_bytes: Count
    """This counts the process's output that was never rendered, because it came too fast."""
    scrollback: list[str] | None = None
    """If they were asked for, these are the rows above `lines`, the oldest first."""


class WatchInput(Name):
    size: Size
    """This is the size of the viewer's terminal."""
    position: Token | None = None
    """Pass the last frame's `position`. Without one, the frame draws the whole screen."""
    scrollback: Token | None = None
    """Pass the last frame's `scrollback` to get the rows that have scrolled off, each once.

    Keep it when you drop `position`. Without it, a redraw brings only the screen.
    """


class ExtendedKeys(Wire):
    """How the program has asked a terminal to send keys. A zero stands for the usual way."""

    kitty_flags: Annotated[int, Field(ge=0, le=31)]
    modify_other_keys: Annotated[int, Field(ge=0, le=2)]


class Frame(Wire):
    """What to write to a viewer's terminal. The manager waits a moment if nothing is new."""

    state: State
    clock_ms: Count
    """This is the clock of the agent's host, counted from an arbitrary moment."""
    base64: str = ""
    position: str | None = None
    size: Size | None = None
    """This is the agent's terminal size. With no process it is absent, and frames do not wait."""
    scrollback: str | None = None
    extended_keys: ExtendedKeys | None = None
    """A viewer that types asks its terminal for these, and undoes that when it leaves."""


class ResizeInput(Name):
    size: Size


class KeysInput(Name):
    id: Token
    """A repeat with the same id writes nothing more, and gets the same answer."""
    process: Token | None = None
    """Pass an earlier answer's `process` to have the input refused if another one runs by now."""
    base64: Annotated[str, AfterValidator(_check_input)] = ""
    enter: bool = False
    paste: bool = False
    """If true, several lines are marked as pasted, and the input waits for a starting tool."""
    not_after_ms: Count | None = None
    """Keys that arrive after this time, by a frame's `clock_ms`, are too late to be typed."""


class Typed(Wire):
    name: str
    process: str
    bytes: Count
    question: Activity | None = None
    """This question was open. The manager says so only if the request has no keys."""
