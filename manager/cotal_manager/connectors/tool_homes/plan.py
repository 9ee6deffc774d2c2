"""What an adapter says about its tool's files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

SCRIPTS_AND_NOTES = ("*.md", "*.sh", "*.py", "*.js", "*.mjs", "hooks", "scripts")
"""Users keep these beside a tool's settings, which name them."""


class Places(NamedTuple):
    """From these, a tool works out where its files are."""

    variables: Mapping[str, str]
    cwd: Path
    user_home: Path
    own: Path
    """This is the home that the tool has in the sandbox."""

    def chosen(self, variable: str, default: str = "") -> Path:
        """Return the path in the variable, or else the default, which is under the user's home."""
        value = self.variables.get(variable)
        return self.cwd / value if value else self.user_home / default

    def named(self, *variables: str) -> list[Path]:
        return [self.chosen(name) for name in variables if self.variables.get(name)]


@dataclass(frozen=True)
class Mirror:
    """A folder of the user's, and the one that takes its place. The names are glob patterns."""

    users: Path
    own: Path
    settings: Sequence[str] = ()
    """Files are copied at each launch, and folders are linked. The tool sees nothing else."""
    login: str | None = None
    """This file is a JSON object."""
    sessions: Sequence[str] = ()
    """These hold a session that was begun outside. `{id}` is its id, and `{short}` the start."""
    edit: Callable[[str, bytes], bytes] = lambda name, data: data
    """Returns what the copy of a file of settings is to hold."""


@dataclass(frozen=True)
class ToolFiles:
    folder: Path
    """This has the user's login and sessions, so it is hidden from every sandbox."""
    mirrors: Sequence[Mirror]
    variables: Mapping[str, str] = field(default_factory=dict)
    """These send the tool to its own home, and keep it from trying to update itself."""
    readable: Sequence[Path] = ()
    """The tool reads these where they are, if they exist."""
    first_run: Mapping[Path, bytes] = field(default_factory=dict)
    """The tool fails if it can neither find nor make these, in those folders that exist."""
