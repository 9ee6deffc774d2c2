"""The variables of a launch that has `expandEnv`. No message here quotes a value."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from cotal import expansion
from cotal.models.launch import Launch
from cotal_manager.lifecycle.start_errors import start_error
from cotal_manager.reconcile.launching import envfile

_MAX_CHARACTERS = 1024 * 1024


def read(
    launch: Launch, inherited: Mapping[str, str], writable: Collection[str] = ()
) -> dict[str, str]:
    """Return the variables of `envFile` and `env`.

    A line of a file sees what is inherited, and the lines before it. A value in `env` sees what is
    inherited and all the files, but not the rest of `env`, which has no order once it is stored.
    """
    known = {**inherited, "PWD": launch.cwd}
    variables: dict[str, str] = {}
    size = 0

    def expand(name: str, value: str, syntax: re.Pattern[str]) -> str:
        nonlocal size
        try:
            value = expansion.expand(name, value, known, syntax)
        except ValueError as error:
            raise start_error(str(error)) from None
        size += len(value)
        if size > _MAX_CHARACTERS:
            raise start_error(f"expanded, its variables pass {_MAX_CHARACTERS >> 20} MiB in all")
        return value

    for path in launch.env_files:
        for name, value, is_literal in envfile.lines(Path(path), writable):
            variables[name] = value if is_literal else expand(name, value, expansion.IN_FILE)
            known[name] = variables[name]
    return variables | {name: expand(name, v, expansion.IN_ENV) for name, v in launch.env.items()}
