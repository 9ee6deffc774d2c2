"""The command tree. A command's module is imported only if that command may be the one to run."""

import importlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from cotal import light, waiting

if TYPE_CHECKING:
    from cotal_cli.invocation import Function

_COMMANDS = {
    "setup.up_down": "up down",
    "setup.upgrade.command": "upgrade",
    "setup.completion": "completion",
    "agents.spawn": "spawn",
    "agents.control": "stop start restart rm signal ps inspect hold release",
    "agents.logs": "logs",
    "apply.fleet": "apply scale",
    "apply.importers.command": "import_",
    "terminals.terminal": "attach input_ screen",
    "terminals.exec": "exec_",
    "activity.wait": "wait",
    "activity.who": "who",
    "mail": "send inbox message",
    "mcp.command": "mcp",
    "access.tap": "tap",
    "prompts": "prompt answer",
    "cluster": "hosts",
    "backup": "backup restore",
    "history": "history",
    "jobs.runs": "run runs gate cancel",
    "monitoring.top": "top",
    "web.command": "web",
    "monitoring.status": "status reconcile",
}
"""The functions of each module in `commands`. A command is named after its function."""

COMMON_WITH_A_VALUE = ("--home", "--creds", "--timeout")
PASS_OPTIONS_ON = ("up", "restore")
GROUPS = {
    "host": (
        {
            "invitations": "invite invitations uninvite",
            "cluster": "cordon uncordon drain evict remove",
            "lanes": "doctor",
        },
        """Add, check, empty and remove the fleet's hosts.

        Examples:
          cotal host invite laptop --out laptop.join
          cotal host drain laptop
        """,
    ),
    "task": (
        {
            "tasks": "add ls show why block defer reopen cancel claim renew release transfer done "
            "approve return_"
        },
        """Keep a backlog of tasks that agents claim and finish.

        Examples:
          cotal task add 'Port the parser' --brief parser.md --needs rust
          cotal task claim --next --wait
        """,
    ),
    "lane": (
        {"lanes": "add board wait diff signal land rm"},
        """Run agents on git branches, and merge the ones that pass.

        A lane is an agent with its own branch and checkout, and checks that its work must pass.

        Examples:
          cotal lane add fix --repo /srv/app.git --check 'make test' -- ./agent.sh
          cotal lane wait fix && cotal lane land fix
        """,
    ),
    "window": (
        {"lanes": "open_ close"},
        """Pause and resume the merging of lanes.

        A lane that was added with --window is merged only while that window is open.

        Example:
          cotal window close release
        """,
    ),
    "queue": (
        {"jobs.queues": "set_ ls show rm"},
        """Limit how many jobs run at once.

        Example:
          cotal queue set tests --limit 2
        """,
    ),
    "notify": (
        {"notifications": "add ls rm test"},
        """Tell a person when the fleet needs one.

        A receiver is a URL or a command. It gets a notice when an agent is blocked or has failed, a
        host is lost, or something else needs a person.

        Examples:
          cotal notify add phone --url -
          cotal notify test phone
        """,
    ),
    "bucket": (
        {"streams.buckets": "ls rm"},
        """List and delete agents' key-value buckets.

        A fleet file declares them, under `buckets`.

        Example:
          cotal bucket ls
        """,
    ),
    "stream": (
        {"streams.streams": "ls rm"},
        """List and delete agents' streams and work queues.

        A fleet file declares them, under `streams`.

        Example:
          cotal stream ls
        """,
    ),
    "journal": (
        {"history": "status drain verify rollback bootstrap"},
        """Check and repair the recording of the history.

        Each host writes events to a journal on its own disk, and sends them on to the history.

        Example:
          cotal journal status --on laptop
        """,
    ),
    "creds": (
        {"access.creds": "issue list_ revoke"},
        """Give people access to the fleet, and take it away.

        Example:
          cotal creds issue viewer --role read-only --out viewer.creds
        """,
    ),
    "contract": (
        {"setup.contract": "show digest"},
        """Show the JSON Schemas of the manager's API.

        Example:
          cotal contract show status
        """,
    ),
    "manifest": (
        {"apply.fleet": "schema"},
        """Describe the format of a fleet file.

        Example:
          cotal manifest schema > fleet.schema.json
        """,
    ),
    "service": (
        {"setup.service": "install"},
        """Run the manager under systemd, so that it starts at boot.

        Example:
          cotal service install --user
        """,
    ),
}
"""Each group's commands, in the form of `_COMMANDS`, and its help."""

SECTIONS = {
    "Start here": "up spawn ps logs stop down",
    "Agents": "apply scale start restart rm signal inspect history attach input screen exec",
    "Watching the fleet": "top web",
    "Coding agents": "prompt wait answer",
    "Working together": "who send inbox message notify mcp bucket stream tap",
    "Jobs, tasks and git branches": "run runs gate cancel queue task lane window",
    "Hosts and access": "hosts host creds backup restore service upgrade",
    "When something is stuck": "status reconcile hold release journal",
    "Tools": "import manifest contract completion",
}


_LIGHT = {
    "ps stop start rm signal hold release logs status": "listings",
    "inspect": "listings chronicle",
    "wait who": "activity",
    "send inbox message": "mail",
    "prompt answer": "prompts",
    "input screen": "terminals",
    "task": "tasks",
}
"""The commands and groups that take the light path, and the modules with their client's methods."""

_CLIENT_PARTS = {
    "listings": "Listings",
    "chronicle": "Chronicle",
    "activity": "Activities",
    "mail": "Mail",
    "prompts": "Prompts",
    "tasks": "Tasks",
    "terminals": "Terminals",
}


class Leaf(NamedTuple):
    """One command, which has not been imported yet."""

    group: str | None
    module: str
    function: str

    @property
    def name(self) -> str:
        return self.function.rstrip("_")

    @property
    def path(self) -> list[str]:
        return [self.group, self.name] if self.group else [self.name]

    @property
    def is_light(self) -> bool:
        return bool(self._client_parts())

    def load(self) -> "Function":
        module = importlib.import_module(f"cotal_cli.commands.{self.module}")
        function: Function = getattr(module, self.function)
        return function

    def run(self, given: dict[str, Any], passed_on: list[str]) -> int:
        """Run the command with its own and the common options, and return its exit code."""
        from cotal_cli.invocation import COMMON_OPTIONS, invoke

        own = {name: value for name, value in given.items() if name not in COMMON_OPTIONS}
        common = {name: value for name, value in given.items() if name in COMMON_OPTIONS}
        is_light = self.is_light and light.is_chosen()
        invoked = invoke(self.load(), self._client_class(is_light), own, passed_on, **common)
        return waiting.run(invoked, blocking=is_light) or 0

    def _client_parts(self) -> list[str]:
        word = self.path[0]
        return next((parts.split() for words, parts in _LIGHT.items() if word in words.split()), [])

    def _client_class(self, is_light: bool) -> Any:
        """Return `Client`, or on the light path a class with only the parts that are needed."""
        if not is_light:
            return importlib.import_module("cotal.client").Client
        parts = (
            getattr(importlib.import_module(f"cotal.{module}"), _CLIENT_PARTS[module])
            for module in self._client_parts()
        )
        return type("Client", tuple(parts), {})


def leaves(first_word: str = "") -> list[Leaf]:
    """Return the one command, or those of the one group, that `first_word` names, or else all."""
    every = list(_leaves(None, _COMMANDS))
    for group, (members, _) in GROUPS.items():
        every += _leaves(group, members)
    return [leaf for leaf in every if leaf.path[0] == first_word] or every


def find(words: list[str]) -> Leaf | None:
    """Return the command with whose name the words begin."""
    return next((leaf for leaf in leaves() if words[: len(leaf.path)] == leaf.path), None)


def split_common(words: list[str]) -> tuple[list[str], list[str]]:
    """Return the common options that stand before the command's name, and the rest."""
    count = 0
    while count < len(words):
        if words[count] in COMMON_WITH_A_VALUE:
            count += 2
        elif words[count] == "--json" or words[count].partition("=")[0] in COMMON_WITH_A_VALUE:
            count += 1
        else:
            break
    return words[:count], words[count:]


def _leaves(group: str | None, by_module: dict[str, str]) -> Iterator[Leaf]:
    for module, functions in by_module.items():
        yield from (Leaf(group, module, function) for function in functions.split())
