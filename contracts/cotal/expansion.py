"""What `expandEnv` does: it replaces `$NAME`, `${NAME}` and `${NAME:-default}` in values.

This is less than a shell does, and runs nothing. A bare `$NAME` that names no variable stays as it
is, because that is far more often a part of a password than a reference.
"""

import re
from collections.abc import Mapping

from dotenv.parser import Binding

MAX_VALUE_CHARACTERS = 128 * 1024
NAME = "[A-Za-z_][A-Za-z0-9_]*"

_REFERENCE = rf"\$(?P<bare>{NAME})|\$\{{(?P<braced>{NAME})(?::-(?P<default>[^${{}}]*))?\}}"
IN_ENV = re.compile(rf"\$\$|{_REFERENCE}")
"""In `env`, `$$` stands for a dollar sign."""
IN_FILE = re.compile(rf"\\\$|(?<!\$)(?:{_REFERENCE})")
r"""In a file, `\$` stands for a dollar sign, as in other programs that read such files."""


def expand(name: str, value: str, known: Mapping[str, str], syntax: re.Pattern[str]) -> str:
    """Return the value of the variable `name`, expanded. Raise `ValueError` if it is too large."""
    size = len(value)

    def replace(found: re.Match[str]) -> str:
        nonlocal size
        if found["braced"]:
            text = known.get(found["braced"]) or found["default"] or ""
        elif found["bare"]:
            # `LIBS=./lib:$LIBS` extends a variable, whether or not that is set.
            text = known.get(found["bare"], "" if found["bare"] == name else found[0])
        else:
            text = "$"
        size += len(text) - len(found[0])
        if size > MAX_VALUE_CHARACTERS:
            raise ValueError(
                f"expanded, {name} passes the limit of {MAX_VALUE_CHARACTERS >> 10} KiB"
            )
        return text

    return syntax.sub(replace, value)


def is_literal(line: Binding) -> bool:
    """True if this line of a file has its value in single quotes, which prevent expansion."""
    return line.original.string.partition("=")[2].lstrip().startswith("'")
