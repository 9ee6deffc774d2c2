"""The command tree. A command's module is imported only if that command may be the one to run."""

import importlib
from typing import Annotated, Any

import typer
from typer._completion_classes import completion_init
from typer.core import TyperGroup

from cotal_cli.invocation import register

_COMMANDS = (
    "setup.up_down.up",
    "backup.restore",
    "setup.up_down.down",
    "apply.fleet.apply",
    "apply.fleet.scale",
    "agents.spawn.spawn",
    "agents.control.stop",
    "agents.control.start",
    "agents.control.restart",
    "agents.control.rm",
    "agents.control.ps",
    "agents.control.inspect",
    "agents.logs.logs",
    "history.events.history",
    "jobs.runs.run",
    "jobs.runs.runs",
    "jobs.runs.gate",
    "jobs.runs.cancel",
    "terminals.terminal.attach",
    "terminals.terminal.input_",
    "terminals.terminal.screen",
    "terminals.terminal.top",
    "monitoring.status.status",
    "monitoring.status.reconcile",
    "agents.control.hold",
    "agents.control.release",
    "cluster.hosts",
    "backup.backup",
    "apply.importers.command.import_",
    "setup.completion.completion",
)
_PASS_OPTIONS_ON = ("setup.up_down.up", "backup.restore")
_GROUPS = {
    "host": (
        "Invite, cordon, drain, evict, remove and probe hosts.",
        (
            "cluster.invite",
            "cluster.cordon",
            "cluster.uncordon",
            "cluster.drain",
            "cluster.evict",
            "cluster.remove",
            "lanes.doctor",
        ),
    ),
    "task": (
        "A backlog that agents claim work from.",
        (
            "tasks.add",
            "tasks.ls",
            "tasks.show",
            "tasks.why",
            "tasks.block",
            "tasks.defer",
            "tasks.reopen",
            "tasks.cancel",
            "tasks.claim",
            "tasks.renew",
            "tasks.release",
            "tasks.transfer",
            "tasks.done",
        ),
    ),
    "lane": (
        "Agents on branches of their own; land what passes.",
        ("lanes.add", "lanes.board", "lanes.wait", "lanes.signal", "lanes.land", "lanes.rm"),
    ),
    "window": ("Hold back the landing of lanes.", ("lanes.open_", "lanes.close")),
    "queue": (
        "Queues, which bound how many jobs run at once.",
        ("jobs.queues.set_", "jobs.queues.ls", "jobs.queues.show", "jobs.queues.rm"),
    ),
    "journal": (
        "Each host's outbox, and whether the history agrees with the slots.",
        tuple(
            f"history.journal.{n}" for n in ("status", "drain", "verify", "rollback", "bootstrap")
        ),
    ),
    "creds": ("Credentials for operators.", ("access.issue", "access.list_", "access.revoke")),
    "contract": (
        "Show and digest the commands' schemas.",
        ("setup.contract.show", "setup.contract.digest"),
    ),
    "manifest": ("The fleet file's format.", ("apply.fleet.schema",)),
    "service": ("Run this home under systemd.", ("setup.service.install",)),
}
_SECTIONS = {
    "Start here": "up spawn ps logs stop down",
    "Agents": "apply scale start restart rm inspect history top attach input screen",
    "Shared work": "run runs gate cancel queue task lane window",
    "Hosts and access": "hosts host creds backup restore service",
    "When something is stuck": "status reconcile hold release journal",
    "Tools": "import manifest contract completion",
}


class _Sectioned(TyperGroup):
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
    """Operate a fleet of long-running agents.

    Every command takes --home or --creds, --json and --timeout. Exit codes: 0 done, 1 refused or
    failed, 2 invalid input, 3 unreachable or outcome unknown, 4 partial answer.
    """
    context.obj = {"home": home, "creds": creds_file, "as_json": as_json, "timeout": timeout}


def build(first_word: str) -> typer.Typer:
    """The whole tree, unless `first_word` names a command or a group."""
    completion_init()
    app = typer.Typer(
        cls=_Sectioned,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    named = [path for path in _COMMANDS if path.rpartition(".")[2].rstrip("_") == first_word]
    groups = {first_word: _GROUPS[first_word]} if first_word in _GROUPS else {}
    if not (named or groups):
        named, groups = list(_COMMANDS), _GROUPS
    for path in named:
        register(app, _load(path), passes_options_on=path in _PASS_OPTIONS_ON)
    for name, (about, members) in groups.items():
        group = typer.Typer(rich_markup_mode=None, help=about)
        for path in members:
            register(group, _load(path))
        app.add_typer(group, name=name)
    return app


def _load(path: str) -> Any:
    module, _, function = path.rpartition(".")
    return getattr(importlib.import_module(f"cotal_cli.commands.{module}"), function)
