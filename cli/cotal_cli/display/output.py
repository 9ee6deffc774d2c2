"""Printing what agents wrote."""

from typing import TextIO

from cotal_cli.display import plain

_MAX_UNFINISHED_LINE = 64 * 1024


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
