"""What to send a viewer next. Viewers pull, so one that stalls holds up nobody.

A viewer whose terminal has the agent's size gets a keyframe, and then the output itself. Any other
gets whole pictures. The manager remembers no viewer: each brings back two tokens.

- Its `position` says how much output it has had, and at which sizes. Without one, it is redrawn.
- Its `scrollback` says how many rows have scrolled off its screen. A redraw first scrolls in the
  later ones, so each row reaches the terminal's own scrollback once.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

import anyio

from cotal.models.terminals import MAX_COLUMNS, MAX_ROWS, ExtendedKeys, WatchInput
from cotal_manager.features.terminals import relay
from cotal_manager.features.terminals.keeper_calls import Excerpt, KeeperTerminals, Position, Size
from cotal_manager.features.terminals.rendering import Rendering
from cotal_manager.features.terminals.screens import Screens
from cotal_terminal import painter
from cotal_terminal.emulator import Emulator

NO_ROWS_YET = "none"
"""The `scrollback` token of a viewer that has had no rows."""

_MAX_WAIT_S = 1.0
_PICTURE_PAUSE_S = 0.05
_MAX_RELAYED_BYTES = 128 * 1024
"""For more than this, a keyframe is quicker."""
_SYNCHRONIZED_UPDATE = "\x1b[?2026h{}\x1b[?2026l"
_ERASE_SCROLLBACK = "\x1b[3J"


class ViewerUpdate(NamedTuple):
    data: bytes
    position: str
    scrollback: str
    size: Size
    keys: ExtendedKeys | None


class _Seen(NamedTuple):
    """A viewer's `position`."""

    position: Position
    agent: Size
    viewer: Size

    def token(self) -> str:
        sizes = "-".join(map(str, (*self.agent, *self.viewer)))
        return f"{self.position.process}:{self.position.offset}:{sizes}"

    @classmethod
    def parse(cls, token: str | None) -> "_Seen | None":
        try:
            process, offset, sizes = (token or "").split(":")
            agent_rows, agent_columns, rows, columns = map(int, sizes.split("-"))
            position = Position(process, int(offset))
        except ValueError:
            return None
        if not (2 <= rows <= MAX_ROWS and 2 <= columns <= MAX_COLUMNS):
            return None
        return cls(position, (agent_rows, agent_columns), (rows, columns))

    def is_in_step(self, excerpt: Excerpt, viewer: Size) -> bool:
        """True if the excerpt follows on from here, and no size has changed."""
        same_size = all(piece.size == self.agent for piece in excerpt.pieces)
        return excerpt.prelude is None and same_size and viewer == self.viewer


@dataclass(frozen=True)
class ViewerFeed:
    keeper: KeeperTerminals
    screens: Screens
    allows_clipboard: Callable[[str], Awaitable[bool]]

    async def next(self, request: WatchInput) -> ViewerUpdate | None:
        """Return the next update, or None if the process has ended and the viewer has it all."""
        alias, viewer = request.name, (request.size.rows, request.size.columns)
        seen = _Seen.parse(request.position)
        since = seen.position if seen else None
        excerpt = await self.keeper.read(alias, since)
        if excerpt.closed and (seen is None or (excerpt.prelude is None and not excerpt.output)):
            return None
        if seen is not None and seen.is_in_step(excerpt, viewer):
            if not excerpt.output:
                excerpt = await self.keeper.read_next(alias, excerpt, seen.position, _MAX_WAIT_S)
            if excerpt.output and seen.agent != viewer:
                await anyio.sleep(_PICTURE_PAUSE_S)
        async with self.screens.current(alias) as rendering:
            output = None
            if seen is not None and seen.position.process == rendering.position.process:
                if excerpt.output_end != rendering.position:
                    excerpt = await self.keeper.read(alias, since)
                if excerpt.prelude is None:
                    output = excerpt.output[: rendering.position.offset - seen.position.offset]
            in_step = seen is not None and seen.is_in_step(excerpt, viewer)
            update = _update(rendering, request, seen, output if in_step else None)
        # The output ends with a whole sequence, but the ESC that ends a string may be held back.
        write = relay.clipboard_write(output + b"\x1b") if output else b""
        if write and await self.allows_clipboard(alias):
            return update._replace(data=update.data + write)
        return update


def _update(
    rendering: Rendering, request: WatchInput, seen: _Seen | None, output: bytes | None
) -> ViewerUpdate:
    """`output` is what the viewer has not had, if nothing else has changed."""
    emulator, process = rendering.emulator, rendering.position.process
    viewer = request.size.rows, request.size.columns
    had = _rows_had(request.scrollback, process)
    count = emulator.grid.scrollback.count
    if request.scrollback is not None and had is None:
        output = None  # Only a redraw can bring the earlier rows.
    if output == b"":
        data, count = b"", count if had is None else had
    elif output is not None and rendering.size == viewer and _can_relay(output):
        data = relay.drawing(output)
    else:
        drawn, scrolled = "", []
        if request.scrollback is not None:
            if seen is not None and had is not None and seen.viewer != viewer:
                drawn, pushed = _realign(emulator, seen.viewer, viewer)
                had += pushed
            if had is not None and had < emulator.grid.scrollback.cleared_at:
                drawn += _ERASE_SCROLLBACK
            scrolled, count = emulator.grid.scrollback.since(had or 0), max(count, had or 0)
        data = _SYNCHRONIZED_UPDATE.format(drawn + _draw(emulator, viewer, scrolled)).encode()
    position = _Seen(rendering.position, rendering.size, viewer).token()
    scrollback = NO_ROWS_YET if request.scrollback is None else f"{process}:{count}"
    return ViewerUpdate(data, position, scrollback, rendering.size, _keys(emulator))


def _can_relay(output: bytes) -> bool:
    return len(output) <= _MAX_RELAYED_BYTES and not relay.needs_redraw(output)


def _draw(emulator: Emulator, viewer: Size, scrolled: list[str]) -> str:
    if emulator.grid.size == viewer:
        return painter.keyframe(emulator, scrolled)
    return painter.picture(emulator, *viewer, scrolled)


def _realign(emulator: Emulator, old: Size, new: Size) -> tuple[str, int]:
    """Undo the differences in how terminals change their size.

    Some take rows back from their scrollback, and some push rows into it, but all keep the cursor
    on its text. Return output that goes by the cursor to scroll the terminal to where our emulator
    would be, and the number of rows that have left the screen.
    """
    if emulator.grid.shows_alternate and emulator.grid.size != old:
        return "", 0  # A picture does not draw the main screen below the alternate one.
    model, held = Emulator(*old), emulator.grid.scrollback
    model.feed((_draw(emulator, old, []) + held.bookmark()).encode())
    grid = model.grid
    grid.resize(*new)
    y = grid.main.saved.y if grid.shows_alternate else grid.y
    to_top = painter.MAIN_SCREEN * grid.shows_alternate + f"\x1b[{y}A" * (y > 0)
    return to_top + "\x1b[m" + "\n" * (new[0] - 1), grid.scrollback.count - held.count


def _rows_had(token: str | None, process: str) -> int | None:
    """Return how many of this process's rows the viewer has, or None if it is new to it."""
    of_process, _, count = (token or "").partition(":")
    return int(count) if of_process == process and count.isdecimal() else None


def _keys(emulator: Emulator) -> ExtendedKeys | None:
    flags, level = emulator.keyboard_flags, emulator.keyboard.modify_other_keys
    return ExtendedKeys(kitty_flags=flags, modify_other_keys=level) if flags or level else None
