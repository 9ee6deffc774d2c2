"""Looking at an agent's terminal, and typing into it."""

import base64
from typing import Annotated

from pydantic import AfterValidator, Field

from cotal.models.agents import State
from cotal.models.base import Count, Wire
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


class Screen(Wire):
    name: str
    running: bool
    """If not, this is how its last process left the screen."""
    size: Size
    lines: list[str]
    cursor_row: Count
    cursor_column: Count
    skipped_bytes: Count
    """Of this process's output, never rendered because it came too fast."""


class WatchInput(Name):
    size: Size
    """Of the viewer's terminal."""
    position: Token | None = None
    """From the last frame. With none, the frame draws the whole screen."""


class Frame(Wire):
    """What to write to a viewer's terminal. It is held back a moment while nothing is new."""

    state: State
    clock_ms: Count
    """That of the agent's host, from no particular moment."""
    base64: str = ""
    position: str | None = None
    size: Size | None = None
    """Of the agent's terminal. Absent while no process runs; such a frame is not held back."""


class ResizeInput(Name):
    size: Size


class KeysInput(Name):
    id: Token
    """A repeat with the same id writes nothing more, and gets the same answer."""
    process: Token | None = None
    """From an earlier answer. The input is refused if another process runs by now."""
    base64: Annotated[str, AfterValidator(_check_input)] = ""
    enter: bool = False
    paste: bool = False
    """Text, not keys: several lines are marked as pasted, and a starting tool is waited for."""
    not_after_ms: Count | None = None
    """By a frame's clock. Keys that were held up on the way must not take effect long after."""


class Typed(Wire):
    name: str
    process: str
    bytes: Count
