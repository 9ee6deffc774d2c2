"""Reads an `envFile`. Its values are secrets: no message quotes one, or the line that it is on."""

import io
import os
from collections.abc import Collection
from pathlib import Path

from dotenv.parser import parse_stream

from cotal.errors import CotalError
from cotal.expansion import is_literal
from cotal.text import decode_text, read_text
from cotal_keeper.sandbox.paths import follow
from cotal_manager.lifecycle.start_errors import start_error

MAX_BYTES = 64 * 1024


def read(path: Path, writable: Collection[str] = ()) -> dict[str, str]:
    """Return the file's variables. `$NAME` in a value is not expanded."""
    return {name: value for name, value, _ in lines(path, writable)}


def lines(path: Path, writable: Collection[str] = ()) -> list[tuple[str, str, bool]]:
    """Return each line's name and value, and whether single quotes keep `expandEnv` from it.

    `writable` has the folders that a sandboxed agent can write.
    """
    try:
        if not path.is_file():
            raise start_error(f"no such envFile: {path}")
        text = _read_for_sandbox(path, writable) if writable else read_text(path, MAX_BYTES)
    except (CotalError, OSError) as error:
        raise start_error(str(error)) from None
    variables = []
    for binding in parse_stream(io.StringIO(text)):
        if binding.key is not None and binding.value is not None and "=" not in binding.key:
            variables.append((binding.key, binding.value, is_literal(binding)))
        elif binding.error or binding.key is not None:
            source = binding.original.string
            line = binding.original.line + source.count("\n", 0, len(source) - len(source.lstrip()))
            raise start_error(f"{path}:{line}: not NAME=value, or a quote is not closed")
    return variables


def _read_for_sandbox(path: Path, writable: Collection[str]) -> str:
    """Refuse a link that the agent could have made, to be given a file that is hidden from it."""
    route = follow(str(path))
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        opened = os.readlink(f"/proc/self/fd/{file.fileno()}").removesuffix(" (deleted)")
        if route.link_within(writable) or opened != route.real:
            what = f"the envFile {path} is reached by a link that the sandboxed agent can change"
            raise start_error(f"{what}; name the real file")
        return decode_text(file.read(MAX_BYTES + 1) or b"", path, MAX_BYTES)
