"""How to type into one coding tool, and what its screen must show first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

ESCAPE, DOWN = b"\x1b", b"\x1b[B"


class Press(NamedTuple):
    keys: bytes = b""
    enter: bool = False
    by_position: bool = False
    """True if the effect depends on a selection that the screen's text does not show."""


class Dialog(NamedTuple):
    """A question that the screen shows, and the keys that allow it once or deny it.

    A choice with no safe keys is None. Only known dialogs are answered, because the same key means
    "always" in others.
    """

    pattern: str
    allow: Press | None
    deny: Press | None


class InputBox(NamedTuple):
    """Regular expressions for the box in which a prompt is written. The cursor is in that box."""

    first: str
    """This matches the box's first line up to where the text begins."""
    further: str
    """This matches the same of its other lines."""
    placeholder: str | None = None
    """This matches what an empty box shows, unless the tool draws that dim."""


@dataclass(frozen=True)
class Keys:
    box: InputBox
    dialogs: Sequence[Dialog]
    """The first that matches the screen decides."""
    pieces: Callable[[str], Sequence[str]] = lambda text: [text]
    """Cuts a prompt into pastes that the tool takes as they are."""
    expands_tabs: bool = False
    max_lines: int | None = None
    pause_s: float = 0
    """The tool needs this long between drawing a prompt and its Enter."""
