"""The command tree. A command's module is imported only if that command may be the one to run."""

import importlib
from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer._completion_classes import completion_init
from typer.core import TyperGroup

from cotal_cli.invocation import help_text, register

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
    "activity": "wait",
    "roster": "who",
    "mail": "send inbox message",
    "mcp.command": "mcp",
    "tap": "tap",
    "prompts": "prompt answer",
    "cluster": "hosts",
    "backup": "backup restore",
    "history": "history",
    "jobs.runs": "run runs gate cancel",
    "monitoring.top": "top",
    "monitoring.status": "status reconcile",
}
"""The functions of each module in `commands`. A command is named after its function."""

_PASS_OPTIONS_ON = ("up", "restore")
_GROUPS = {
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
        {"access": "issue list_ revoke"},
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

_SECTIONS = {
    "Start here": "up spawn ps logs stop down",
    "Agents": "apply scale start restart rm signal inspect history top attach input screen exec",
    "Coding agents": "prompt wait answer",
    "Working together": "who send inbox message notify mcp bucket stream tap",
    "Jobs, tasks and git branches": "run runs gate cancel queue task lane window",
    "Hosts and access": "hosts host creds backup restore service upgrade",
    "When something is stuck": "status reconcile hold release journal",
    "Tools": "import manifest contract completion",
}


_FROM_OTHER_TOOLS = {
    "update": "apply -f FILE",
    "reread": "apply -f FILE --dry-run",
    "reload": "restart NAME",
    "list": "ps",
    "tail": "logs -f NAME",
    "delete": "rm NAME",
    "remove": "rm NAME",
    "shutdown": "down --with-agents",
}
"""The nearest command to some of supervisorctl's and pm2's. A guess by spelling would mislead."""


class _RootCommand(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in _FROM_OTHER_TOOLS and not ctx.resilient_parsing:
            ctx.fail(f"No such command '{args[0]}'. Try `cotal {_FROM_OTHER_TOOLS[args[0]]}`.")
        return super().resolve_command(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        # `cotal.entry` answers --version before the parser runs, so the parser does not list it.
        with formatter.section("Options"):
            formatter.write_dl(
                [
                    ("--version", "Show the version and exit."),
                    ("-h, --help", "Show this message and exit."),
                ]
            )
        self.format_commands(ctx, formatter)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    (
                        name.ljust(width),
                        self.commands[name].get_short_help_str(formatter.width - width - 4),
                    )
                    for name in names.split()
                )


def _root(
    context: typer.Context,
    home: Annotated[str | None, typer.Option(hidden=True)] = None,
    creds_file: Annotated[str | None, typer.Option("--creds", hidden=True)] = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
    timeout: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Keep programs running, on one machine or many.

    An agent is any long-running program that cotal looks after. The fleet is all of the agents,
    and the manager is the daemon that runs them. Its state is in a directory called the home.

    Every command takes --home or --creds, --json and --timeout, and has its own --help. A duration
    is written like 30s, 5m or 7d. Exit codes: 0 done, 1 refused or failed, 2 invalid input,
    3 unreachable or outcome unknown, 4 partial answer.

    Example:
      cotal up
      cotal spawn web -- python3 -m http.server 8000
      cotal ps
    """
    context.obj = {"home": home, "creds": creds_file, "as_json": as_json, "timeout": timeout}


def build(first_word: str) -> typer.Typer:
    """Build the one command or group that `first_word` names, or else all of them."""
    completion_init()
    app = typer.Typer(
        cls=_RootCommand,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(help=help_text(_root.__doc__ or ""))(_root)
    commands = [found for found in _functions(_COMMANDS) if found[1].rstrip("_") == first_word]
    groups = {first_word: _GROUPS[first_word]} if first_word in _GROUPS else {}
    if not (commands or groups):
        commands, groups = list(_functions(_COMMANDS)), _GROUPS
    for module, function in commands:
        register(app, _load(module, function), passes_options_on=function in _PASS_OPTIONS_ON)
    for name, (members, about) in groups.items():
        group = typer.Typer(rich_markup_mode=None, help=help_text(about))
        for module, function in _functions(members):
            register(group, _load(module, function))
        app.add_typer(group, name=name)
    return app


def _functions(by_module: dict[str, str]) -> Iterator[tuple[str, str]]:
    return ((module, name) for module, names in by_module.items() for name in names.split())


def _load(module: str, function: str) -> Any:
    return getattr(importlib.import_module(f"cotal_cli.commands.{module}"), function)
