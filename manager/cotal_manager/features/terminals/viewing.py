"""What to send a viewer next. Viewers pull, so one that stalls holds up nobody.

One whose terminal has the agent's size gets the output itself, after a keyframe. Any other gets
whole pictures. A position says how far a viewer has come, and in which of the two ways.
"""

from typing import NamedTuple

import anyio

from cotal_manager.features.terminals import escapes, painter
from cotal_manager.features.terminals.keeper_calls import Excerpt, KeeperTerminals, Position, Size
from cotal_manager.features.terminals.screens import Screens

HOLD_S = 1.0

_PICTURE_PAUSE_S = 0.05
_MAX_RELAYED_BYTES = 128 * 1024
"""For more than this, a keyframe is quicker."""
_AT_ONCE = "\x1b[?2026h{}\x1b[?2026l"


class ViewerUpdate(NamedTuple):
    data: bytes
    position: str
    size: Size


class ViewerFeed:
    def __init__(self, keeper: KeeperTerminals, screens: Screens) -> None:
        self._keeper = keeper
        self._screens = screens

    async def next(self, alias: str, token: str | None, viewer: Size) -> ViewerUpdate | None:
        """None once the process has ended, and the viewer has all that it wrote."""
        position, sizes = _parse(token)
        excerpt = await self._keeper.read(alias, position)
        if excerpt.closed and (
            position is None or (excerpt.prelude is None and not _output(excerpt))
        ):
            return None
        if position is None:
            return await self._redraw(alias, viewer)
        if _is_in_step(excerpt, viewer, sizes) and not _output(excerpt):
            excerpt = await self._keeper.await_news(alias, excerpt, position, HOLD_S)
        output, size = _output(excerpt), excerpt.pieces[-1].size
        if not _is_in_step(excerpt, viewer, sizes) or len(output) > _MAX_RELAYED_BYTES:
            return await self._redraw(alias, viewer)
        if output and size != viewer:
            await anyio.sleep(_PICTURE_PAUSE_S)
            return await self._redraw(alias, viewer)
        position = position._replace(offset=position.offset + len(output))
        return ViewerUpdate(escapes.for_viewer(output), _token(position, size, viewer), size)

    async def _redraw(self, alias: str, viewer: Size) -> ViewerUpdate:
        async with self._screens.current(alias) as rendering:
            emulator, size = rendering.emulator, rendering.size
            drawn = (
                painter.keyframe(emulator) if size == viewer else painter.picture(emulator, *viewer)
            )
            return ViewerUpdate(
                _AT_ONCE.format(drawn).encode(), _token(rendering.position, size, viewer), size
            )


def _output(excerpt: Excerpt) -> bytes:
    return escapes.finished(b"".join(piece.data for piece in excerpt.pieces))


def _is_in_step(excerpt: Excerpt, viewer: Size, sizes: str) -> bool:
    return excerpt.prelude is None and all(_sizes(p.size, viewer) == sizes for p in excerpt.pieces)


def _sizes(agent: Size, viewer: Size) -> str:
    return "-".join(map(str, (*agent, *viewer)))


def _token(position: Position, agent: Size, viewer: Size) -> str:
    return f"{position.process}:{position.offset}:{_sizes(agent, viewer)}"


def _parse(token: str | None) -> tuple[Position | None, str]:
    match (token or "").split(":"):
        case [process, offset, sizes] if offset.isdecimal():
            return Position(process, int(offset)), sizes
        case _:
            return None, ""
