"""Printing what agents wrote."""

from typing import TextIO

from cotal_cli.display import plain

_MAX_UNFINISHED_LINE = 64 * 1024


class OutputPrinter:
    """Text only, so that no agent steers a terminal or forges a prefix. One agent's bytes go into
    a pipe as they are.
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
        if self._unfinished:
            self.write(b"\n")
