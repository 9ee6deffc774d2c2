"""The command tree. A command's module is imported only if that command may be the one to run."""

import importlib
from typing import Annotated, Any

import typer
from typer._completion_classes import completion_init
from typer.core import TyperGroup

from cotal_cli.invocation import register

_COMMANDS = (
    "host.up", "backup.restore", "host.down", "fleet.apply", "fleet.scale", "spawn.spawn",
    "agents.stop", "agents.start", "agents.restart", "agents.rm", "agents.ps", "agents.inspect",
    "logs.logs", "history.history",
    "jobs.run", "jobs.runs", "jobs.gate", "jobs.cancel",
    "terminal.attach", "terminal.input_", "terminal.screen", "terminal.top",
    "status.status", "status.reconcile", "agents.hold", "agents.release", "hosts.hosts",
    "backup.backup", "importers.command.import_", "completion.completion",
)  # fmt: skip
_PASS_OPTIONS_ON = ("host.up", "backup.restore")
_GROUPS = {
    "host": (
        "Invite, cordon, drain, evict, remove and probe hosts.",
        (
            "hosts.invite",
            "hosts.cordon",
            "hosts.uncordon",
            "hosts.drain",
            "hosts.evict",
            "hosts.remove",
            "lane.doctor",
        ),
    ),
    "task": (
        "A backlog that agents claim work from.",
        (
            "task.add", "task.ls", "task.show", "task.why", "task.block", "task.defer",
            "task.reopen", "task.cancel", "task.claim", "task.renew", "task.release",
            "task.transfer", "task.done",
        ),
    ),
    "lane": (
        "Agents on branches of their own; land what passes.",
        ("lane.add", "lane.board", "lane.wait", "lane.signal", "lane.land", "lane.rm"),
    ),
    "window": ("Hold back the landing of lanes.", ("lane.open_", "lane.close")),
    "queue": (
        "Queues, which bound how many jobs run at once.",
        ("queue.set_", "queue.ls", "queue.show", "queue.rm"),
    ),
    "journal": (
        "Each host's outbox, and whether the history agrees with the slots.",
        tuple(f"journal.{n}" for n in ("status", "drain", "verify", "rollback", "bootstrap")),
    ),
    "creds": ("Credentials for operators.", ("creds.issue", "creds.list_", "creds.revoke")),
    "contract": ("Show and digest the commands' schemas.", ("contract.show", "contract.digest")),
    "manifest": ("The fleet file's format.", ("fleet.schema",)),
    "service": ("Run this home under systemd.", ("service.install",)),
}  # fmt: skip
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
    return getattr(importlib.import_module(f"cotal_cli.{module}"), function)
