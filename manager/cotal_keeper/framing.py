"""How the frames of the keeper's `protocol` travel: one JSON object a line, on a Unix socket."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cotal_keeper.protocol import Frame

MAX_REQUEST_BYTES = 1024 * 1024
MAX_REPLY_BYTES = 64 * 1024 * 1024

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_from_json = json.JSONDecoder().decode


class BadFrame(ValueError):
    pass


def encode(frame: Frame) -> bytes:
    return _to_json(frame).encode() + b"\n"


def encode_listing(request_id: object, result: Frame, name: str, items: Iterable[Frame]) -> bytes:
    """Encode an answer whose result also has this list, one item at a time.

    For a thousand seats, encoding all at once takes 2 MiB that Python would never give back.
    """
    ending = b"]}}\n"
    empty = encode({"id": request_id, "result": result | {name: []}})
    listed = b",".join(_to_json(item).encode() for item in items)
    return empty.removesuffix(ending) + listed + ending


class Decoder:
    """Turns bytes, however they were split, into frames. Discard it after a `BadFrame`."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._partial = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        *lines, rest = data.split(b"\n")
        for line in lines:
            if self._partial or len(line) > self._max_bytes:
                self._append(line)
                line, self._partial = bytes(self._partial), bytearray()
            try:
                frame = _from_json(line.decode())
            except (ValueError, RecursionError):
                raise BadFrame("a frame is not JSON") from None
            if not isinstance(frame, dict):
                raise BadFrame("a frame is not a JSON object")
            yield frame
        self._append(rest)

    def _append(self, data: bytes) -> None:
        if len(self._partial) + len(data) > self._max_bytes:
            raise BadFrame(f"a frame is longer than {self._max_bytes} bytes")
        self._partial += data


@contextmanager
def short_address(socket_path: Path) -> Iterator[str]:
    """Yield an address for the socket that fits in 108 bytes, however long its path is."""
    folder = os.open(socket_path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{socket_path.name}"
    finally:
        os.close(folder)
