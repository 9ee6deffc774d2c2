"""Printing what agents wrote."""

from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import TextIO

from cotal.log_lines import LogLine
from cotal_cli.display import plain

_MAX_UNFINISHED_LINE = 64 * 1024
_NO_TIME = "time-unknown".ljust(len("2000-01-01T00:00:00.000+00:00"))


class OutputPrinter:
    """Prints one agent's output, with an optional prefix on each line.

    With a prefix or on a terminal, control sequences are removed, so that no agent can steer the
    terminal or forge a prefix. Otherwise the bytes pass through unchanged.
    """

    def __init__(self, prefix: str, to: TextIO) -> None:
        self._to = to
        self._prefix = prefix.encode()
        self._unfinished = b""
        self._decoder = plain.PlainTextDecoder() if prefix or to.isatty() else None

    def write(self, data: bytes) -> None:
        if self._decoder is not None:
            data = self._decoder.feed(data).encode()
        if self._prefix:
            *lines, self._unfinished = (self._unfinished + data).split(b"\n")
            data = b"".join(self._prefix + line + b"\n" for line in lines)
        self._to.buffer.write(data)
        self._to.buffer.flush()
        if len(self._unfinished) > _MAX_UNFINISHED_LINE:
            self.finish()

    def finish(self) -> None:
        """Print a line that was held back because it has no line end yet."""
        if self._unfinished:
            self.write(b"\n")


def print_lines(
    lines: list[LogLine], labels: Mapping[str, str], to: TextIO, *, timestamps: bool
) -> None:
    """Print lines behind their agents' labels. Control sequences are removed, as for any prefix."""
    shown = (
        f"{_timestamp(line.at) if timestamps else ''}{labels[line.name]}{plain.plain(line.text)}\n"
        for line in lines
    )
    to.buffer.write("".join(shown).encode())
    to.buffer.flush()


@lru_cache(maxsize=1)
def _timestamp(at: datetime | None) -> str:
    return f"{at.astimezone().isoformat(timespec='milliseconds') if at else _NO_TIME} "
