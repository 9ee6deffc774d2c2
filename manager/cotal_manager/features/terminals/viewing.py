"""What to send a viewer next. Viewers pull, so one that stalls holds up nobody.

A viewer whose terminal has the agent's size gets a keyframe, and then the output itself. Any other
gets whole pictures. A viewer's token says how far it has come, and at which sizes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import anyio

from cotal_manager.features.terminals import escapes, painter
from cotal_manager.features.terminals.keeper_calls import Excerpt, KeeperTerminals, Position, Size
from cotal_manager.features.terminals.screens import Screens

_MAX_WAIT_S = 1.0
_PICTURE_PAUSE_S = 0.05
_MAX_RELAYED_BYTES = 128 * 1024
"""For more than this, a keyframe is quicker."""
_SYNCHRONIZED_UPDATE = "\x1b[?2026h{}\x1b[?2026l"


class ViewerUpdate(NamedTuple):
    data: bytes
    position: str
    size: Size


@dataclass(frozen=True)
class ViewerFeed:
    keeper: KeeperTerminals
    screens: Screens

    async def next(self, alias: str, token: str | None, viewer: Size) -> ViewerUpdate | None:
        """Return the next update, or None if the process has ended and the viewer has it all."""
        position, sizes = _parse(token)
        excerpt = await self.keeper.read(alias, position)
        if position is None:
            return None if excerpt.closed else await self._redraw(alias, viewer)
        if excerpt.closed and excerpt.prelude is None and not _output(excerpt):
            return None
        if _is_in_step(excerpt, viewer, sizes) and not _output(excerpt):
            excerpt = await self.keeper.read_next(alias, excerpt, position, _MAX_WAIT_S)
        output, size = _output(excerpt), excerpt.pieces[-1].size
        if not _is_in_step(excerpt, viewer, sizes) or len(output) > _MAX_RELAYED_BYTES:
            return await self._redraw(alias, viewer)
        if output and size != viewer:
            await anyio.sleep(_PICTURE_PAUSE_S)
            return await self._redraw(alias, viewer)
        position = position._replace(offset=position.offset + len(output))
        return ViewerUpdate(escapes.for_viewer(output), _token(position, size, viewer), size)

    async def _redraw(self, alias: str, viewer: Size) -> ViewerUpdate:
        async with self.screens.current(alias) as rendering:
            emulator, size = rendering.emulator, rendering.size
            if size == viewer:
                drawn = painter.keyframe(emulator)
            else:
                drawn = painter.picture(emulator, *viewer)
            data = _SYNCHRONIZED_UPDATE.format(drawn).encode()
            return ViewerUpdate(data, _token(rendering.position, size, viewer), size)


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
