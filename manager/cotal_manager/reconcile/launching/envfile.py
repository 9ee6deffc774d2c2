"""Reads an `envFile`. Its values are secrets: no message quotes one, or the line that it is on."""

import io
from pathlib import Path

from dotenv.parser import parse_stream

from cotal.errors import Code, CotalError
from cotal.expansion import is_literal
from cotal.text import read_text

MAX_BYTES = 64 * 1024


def read(path: Path) -> dict[str, str]:
    """Return the file's variables. `$NAME` in a value is not expanded."""
    return {name: value for name, value, _ in lines(path)}


def lines(path: Path) -> list[tuple[str, str, bool]]:
    """Return each line's name and value, and whether single quotes keep `expandEnv` from it."""
    try:
        if not path.is_file():
            raise _cannot_start(f"no such envFile: {path}")
        text = read_text(path, MAX_BYTES)
    except (CotalError, OSError) as error:
        raise _cannot_start(str(error)) from None
    variables = []
    for binding in parse_stream(io.StringIO(text)):
        if binding.key is not None and binding.value is not None and "=" not in binding.key:
            variables.append((binding.key, binding.value, is_literal(binding)))
        elif binding.error or binding.key is not None:
            source = binding.original.string
            line = binding.original.line + source.count("\n", 0, len(source) - len(source.lstrip()))
            raise _cannot_start(f"{path}:{line}: not NAME=value, or a quote is not closed")
    return variables


def _cannot_start(why: str) -> CotalError:
    return CotalError(Code.CANNOT_START, why, "correct that and try again")
