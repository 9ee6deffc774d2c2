"""Reading a plain `manager run` without Typer, which the daemon would hold in memory for good.

Anything else, such as `--help` or a mistake, is left to `commands.py`.
"""

from collections.abc import Callable
from functools import partial

from cotal_manager.app import start
from cotal_manager.settings import Settings

_SWITCHES = ("--json", "--detached")
_NAMES = {f"--{name.replace('_', '-')}": name for name in ("home", *Settings.model_fields)}


def command(arguments: list[str]) -> Callable[[], None] | None:
    """Return what to run, if the arguments are `run` and options that need no explanation."""
    if arguments[:1] != ["run"]:
        return None
    values: dict[str, str | None] = {}
    words = iter(arguments[1:])
    for word in words:
        if word in _SWITCHES:
            continue
        option, has_value, value = word.partition("=")
        value = value if has_value else next(words, "-")
        if option not in _NAMES or value.startswith("-"):
            return None
        values[_NAMES[option]] = value
    as_json, detached = (switch in arguments for switch in _SWITCHES)
    return partial(start.run, values.pop("home", None), values, as_json=as_json, detached=detached)
