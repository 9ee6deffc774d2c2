"""What the manager must know about one coding tool."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from cotal.models.launch import Launch, Recipe
from cotal_manager.connectors.folders import LaunchFolder
from cotal_manager.connectors.keys import Keys
from cotal_manager.connectors.tool_homes.plan import Places, ToolFiles

PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
NODE_VARIABLES = (*PROXY_VARIABLES, "NODE_EXTRA_CA_CERTS")


@dataclass(frozen=True)
class LaunchContext:
    """The launch for which a tool is set up."""

    launch: Launch
    env: Mapping[str, str]
    """These are the variables that the tool would get without its adapter."""
    ids: Sequence[int] | None
    """If it runs as another account, these are its uid, its gid and its groups."""
    folder: LaunchFolder
    """This is new and empty for each lifecycle, and is removed with its seat."""
    adapter: "Adapter"
    """Its recipe is the user's, if their own connector names this adapter."""

    @property
    def is_interactive(self) -> bool:
        return self.launch.tty and not self.adapter.is_headless(self.launch.command)


@dataclass(frozen=True)
class Additions:
    """What an adapter adds to each process of one launch."""

    arguments: Sequence[str] = ()
    """These follow the arguments that begin or resume a session, and precede the user's own."""
    env: Mapping[str, str] = field(default_factory=dict)


class TitleRule(NamedTuple):
    """A terminal title that matches the regular expression counts as a report of this state."""

    pattern: str
    state: str
    kind: str = ""


@dataclass(frozen=True)
class Adapter:
    recipe: Recipe
    prepare: Callable[[LaunchContext], Additions] = lambda context: Additions()
    """Sets the tool up for a launch. It runs in a thread, and may raise `CANNOT_START`."""
    titles: Sequence[TitleRule] = ()
    messages: Mapping[str, str] | None = None
    """These are for status records that the tool sends without a message, by the record's id."""
    headless: Sequence[str] = ()
    """With any of these arguments, the tool does one piece of work and exits."""
    options_with_names: Sequence[str] = ()
    """The value of each of these is a name, and never one of the `headless` arguments."""
    unknown_session: str | None = None
    """The tool's last output matches this regular expression if it has no `{session}` to resume."""
    resume_without_id: list[str] | None = None
    """A keeper of an earlier release hears of no id, and restarts the tool with these instead."""
    keys: Keys | None = None
    files: Callable[[Places], ToolFiles] | None = None
    """Says where the tool has its settings, login and sessions, for a sandbox."""

    def is_headless(self, arguments: Sequence[str]) -> bool:
        return any(
            argument.partition("=")[0] in self.headless and before not in self.options_with_names
            for before, argument in pairwise([*self.recipe.command, *self.recipe.start, *arguments])
        )
