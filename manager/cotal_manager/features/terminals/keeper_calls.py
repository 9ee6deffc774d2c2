"""The keeper's operations on a process's terminal and input. See `cotal_keeper.terminal_buffer`."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from cotal.models.terminals import KeysInput
from cotal_keeper.protocol import Frame
from cotal_manager.seats.link import KeeperLink
from cotal_terminal import escapes

Size = tuple[int, int]
"""Rows and columns."""


class Piece(NamedTuple):
    data: bytes
    size: Size


class Position(NamedTuple):
    process: str
    offset: int


@dataclass(frozen=True)
class Excerpt:
    start: Position
    pieces: list[Piece]
    """Each ends with a whole sequence. Only the last may be empty, and it has the present size."""
    end: int
    """Where the keeper's output ends, with any incomplete sequence."""
    prelude: Piece | None
    """The output that brings a new terminal to `start`, if the reader's position is gone."""
    keyframe_at: int
    skipped_bytes: int
    closed: bool
    """True if the process has ended, so that no more output will follow."""
    patterns: Mapping[str, list[str]]

    @property
    def output(self) -> bytes:
        return b"".join(piece.data for piece in self.pieces)

    @property
    def output_end(self) -> Position:
        return self.start._replace(offset=self.start.offset + len(self.output))


class Delivered(NamedTuple):
    process: str
    written: int
    problem: str | None


@dataclass(frozen=True)
class KeeperTerminals:
    link: KeeperLink

    async def read(self, alias: str, since: Position | None, *, renders: bool = False) -> Excerpt:
        return await self._read(alias, since, 0, renders=renders)

    async def read_next(self, alias: str, seen: Excerpt, since: Position, wait_s: float) -> Excerpt:
        """Read again, once the terminal has changed since `seen` or `wait_s` has passed."""
        held = {"seen": seen.end, "size": seen.pieces[-1].size, "wait_s": wait_s}
        return await self._read(alias, since, wait_s, **held)

    async def report(
        self,
        alias: str,
        at: Position,
        matches: Mapping[str, str],
        answers: list[tuple[int, str]],
        keyframe: tuple[bytes, Size] | None,
    ) -> None:
        """Tell the keeper how far the output has been rendered, and what that showed."""
        fields: Frame = {"matches": matches, "answers": answers, **at._asdict()}
        if keyframe is not None:
            fields |= {"keyframe": base64.b64encode(keyframe[0]).decode(), "size": keyframe[1]}
        await self._ask("rendered", 0, alias, **fields)

    async def resize(self, alias: str, size: Size) -> None:
        await self._ask("resize", 0, alias, size=size)

    async def type(self, request: KeysInput, data: bytes, wait_s: float) -> Delivered:
        result = await self._ask(
            "input",
            wait_s,
            request.name,
            input_id=request.id,
            process=request.process,
            base64=base64.b64encode(data).decode(),
            enter=request.enter,
            patient=request.paste,
            wait_s=wait_s,
        )
        return Delivered(result["process"], result["written"], result["problem"])

    async def _read(
        self, alias: str, since: Position | None, takes_s: float, **fields: object
    ) -> Excerpt:
        if since is not None:
            fields |= {"process": since.process, "since": since.offset}
        result = await self._ask("tape", takes_s, alias, **fields)
        pieces = [_piece(piece) for piece in result["pieces"]]
        return Excerpt(
            Position(result["process"], result["offset"]),
            _whole(pieces),
            result["offset"] + sum(len(piece.data) for piece in pieces),
            _piece(result["prelude"]) if "prelude" in result else None,
            result["keyframe_at"],
            result["skipped_bytes"],
            result["closed"],
            result["patterns"] or {},
        )

    async def _ask(self, op: str, takes_s: float, alias: str, /, **fields: object) -> Frame:
        return await self.link.ask(op, takes_s, "terminals", alias=alias, **fields)


def _whole(pieces: list[Piece]) -> list[Piece]:
    """Move each incomplete ending to the next piece, and drop sizes at which nothing was drawn."""
    whole, rest = [], b""
    for data, size in pieces:
        rest += data
        finished = escapes.finished(rest)
        whole.append(Piece(finished, size))
        rest = rest[len(finished) :]
    return [piece for piece in whole[:-1] if piece.data] + whole[-1:]


def _piece(frame: Frame) -> Piece:
    rows, columns = frame["size"]
    return Piece(base64.b64decode(frame["base64"]), (rows, columns))
