"""Parses the inside of supervisord's values. No error quotes a value, which may hold a secret."""

import platform
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cotal.errors import CotalError
from cotal.expansion import NAME
from cotal.models.launch import MAX_LAUNCH_BYTES
from cotal.text import quoted
from cotal_cli.commands.apply.importers import late_values
from cotal_cli.commands.apply.importers.result import ImportResult, Location

MAX_EXPANDED = 2 * 1024 * 1024
ENV_FILE = "supervisord.env"
"""Variables that are not set at the import are read from this file at each launch."""

Expansions = Mapping[str, str | int]

SWITCHES = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)

_EXPANSION = re.compile(r"%(?:%|\(([^()]*)\)([-+ #0]{0,5}[0-9]{0,3}(?:\.[0-9]{1,3})?[sdiuxXof]))?")
_PAIR = re.compile(
    r"""\s*+([^\s=,"']++)\s*+=\s*+("[^"]*"|'[^']*'|(?!["'])[^\s,;]*+)\s*+(?:[,;]|\Z)"""
)


@dataclass(frozen=True)
class IniValue:
    key: str
    text: str
    location: Location
    here: str
    """The folder of the file that holds the value, which may be an included file."""

    @property
    def varies_by_process(self) -> bool:
        return any(match[1] == "process_num" for match in _EXPANSION.finditer(self.text))


class Expander:
    """Replaces `%(name)s` expansions, and limits how much text they may produce."""

    def __init__(self, environ: Mapping[str, str], env_file: Path, result: ImportResult) -> None:
        self.env_file = env_file
        self._environ = environ
        self._result = result
        self._total = 0

    def expand(self, value: IniValue, names: Expansions) -> str:
        size = len(value.text)

        def replace(match: re.Match[str]) -> str:
            nonlocal size
            text = self._expand_one(value, match, names)
            size += len(text) - len(match[0])
            self._check_size(value, size)
            return text

        self._check_size(value, size)
        expanded = _EXPANSION.sub(replace, value.text)
        self._total += max(size, len(value.text))
        return expanded

    def command(self, value: IniValue, names: Expansions) -> list[str]:
        try:
            words = shlex.split(self.expand(value, names))
        except ValueError:
            raise value.location.error(
                "command: a quote is not closed, or it ends in a backslash",
                "close it; note that ' ;' and ' #' start a comment even inside quotes",
            ) from None
        if "\xa0" in value.text:
            self._result.note(value.location, "command", "a no-break space does not separate words")
        if not words:
            raise value.location.error("command: is empty")
        return words

    def _check_size(self, value: IniValue, size: int) -> None:
        if size > MAX_LAUNCH_BYTES or self._total + size > MAX_EXPANDED:
            raise value.location.too_large(
                f"{value.key}: expanded, it passes the limit of {MAX_LAUNCH_BYTES >> 10} KiB "
                f"for a value or {MAX_EXPANDED >> 20} MiB for all"
            )

    def _expand_one(self, value: IniValue, match: re.Match[str], names: Expansions) -> str:
        if match[0] == "%%":
            return "%"
        name = match[1]
        if name is None:
            raise value.location.error(
                f"{value.key}: a '%' does not start an expansion such as %(here)s",
                "write a percent sign as %%",
            )
        found = names[name] if name in names else self._built_in(value, name)
        is_late = isinstance(found, str) and late_values.names_in([found])
        if is_late and (value.key not in ("command", "environment") or match[2] != "s"):
            raise _not_set(value, late_values.names_in([str(found)])[0])
        try:
            return f"%{match[2]}" % found
        except TypeError:
            raise value.location.error(
                f"{value.key}: {quoted(name)} is text, not a number"
            ) from None

    def _built_in(self, value: IniValue, name: str) -> str:
        if name == "here":
            return value.here
        if name == "host_node_name":
            self._result.note(value.location, f"%({name})s", "fixed to the name of this host")
            return platform.node()
        if not name.startswith("ENV_"):
            raise value.location.error(f"{value.key}: there is no expansion {quoted(name)} here")
        variable = name.removeprefix("ENV_")
        if variable not in self._environ:
            if not re.fullmatch(NAME, variable):
                raise _not_set(value, variable)
            late = f"not set, so it is read at each launch: put {variable}=... in {self.env_file}"
            self._result.note(value.location, f"%({name})s", late)
            return late_values.mark(variable)
        fixed = "its value in this shell is now in the fleet file; if that is a secret, unset it"
        self._result.note(value.location, f"%({name})s", fixed)
        return self._environ[variable]


def _not_set(value: IniValue, variable: str) -> CotalError:
    return value.location.error(
        f"{value.key}: needs the variable {quoted(variable)}, which is not set",
        "set it as it is for supervisord, and try again",
    )


def variables(location: Location, expanded: str) -> dict[str, str]:
    found: dict[str, str] = {}
    at, text = 0, expanded.rstrip()
    while at < len(text):
        pair = _PAIR.match(text, at)
        if pair is None:
            raise location.error(
                f"environment: entry {len(found) + 1} is not NAME=value followed by a comma",
                "write A=\"x, y\",B=\"z\"; ' ;' and ' #' start a comment even inside quotes",
            )
        # supervisord strips every quote at either end, not only the enclosing pair.
        found[pair[1]], at = pair[2].strip("'\""), pair.end()
    return found
