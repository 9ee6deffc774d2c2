"""What each real coding tool wrote to its terminal in one session. `make recordings` renews them.

A recording is a gzipped asciicast (version 2), so `zcat FILE | asciinema play -` shows it. It has
a marker before each step of the session.
"""

import gzip
import json
from pathlib import Path

ROWS, COLUMNS = 24, 80
"""This is the terminal's size at the start."""


def path(name):
    return Path(__file__).parent / "casts" / f"{name}.cast.gz"


def events(name):
    """Yield `("output", bytes)`, `("resize", (rows, columns))` and `("marker", text)`, in order."""
    _header, *lines = gzip.decompress(path(name).read_bytes()).splitlines()
    for _time, code, data in map(json.loads, lines):
        if code == "o":
            yield "output", data.encode()
        elif code == "r":
            columns, rows = map(int, data.split("x"))
            yield "resize", (rows, columns)
        else:
            yield "marker", data


def output(name):
    return b"".join(data for kind, data in events(name) if kind == "output")
