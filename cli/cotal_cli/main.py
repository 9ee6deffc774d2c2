"""The command tree."""

from typing import Annotated

import typer
from typer._completion_classes import completion_init

from cotal import entry
from cotal_cli import (
    agents,
    backup,
    completion,
    contract,
    creds,
    fleet,
    host,
    hosts,
    logs,
    service,
    spawn,
    status,
    terminal,
)
from cotal_cli.importers.command import import_
from cotal_cli.invocation import register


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


def build() -> typer.Typer:
    completion_init()
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    register(app, host.up, passes_options_on=True)
    register(app, backup.restore, passes_options_on=True)
    for command in (
        host.down,
        fleet.apply,
        fleet.scale,
        spawn.spawn,
        agents.stop,
        agents.start,
        agents.restart,
        agents.rm,
        agents.ps,
        agents.inspect,
        logs.logs,
        terminal.attach,
        terminal.input_,
        terminal.screen,
        terminal.top,
        status.status,
        status.reconcile,
        agents.hold,
        agents.release,
        hosts.hosts,
        backup.backup,
        import_,
        completion.completion,
    ):
        register(app, command)
    for name, about, members in (
        ("host", "Invite, cordon, drain, evict and remove hosts.", hosts.COMMANDS),
        ("creds", "Credentials for operators.", (creds.issue, creds.list_, creds.revoke)),
        ("contract", "Show and digest the commands' schemas.", (contract.show, contract.digest)),
        ("manifest", "The fleet file's format.", (fleet.schema,)),
        ("service", "Run this home under systemd.", (service.install,)),
    ):
        group = typer.Typer(rich_markup_mode=None, help=about)
        for member in members:
            register(group, member)
        app.add_typer(group, name=name)
    return app


def main() -> None:
    entry.run(build(), "cotal")
