"""The command tree."""

from typing import Annotated

import typer
from typer._completion_classes import completion_init

from cotal import entry
from cotal_cli import (
    agents,
    completion,
    contract,
    fleet,
    host,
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
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
    timeout: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Operate a fleet of long-running agents.

    Every command takes --home, --json and --timeout. Exit codes: 0 done, 1 refused or failed,
    2 invalid input, 3 unreachable or outcome unknown, 4 partial answer.
    """
    context.obj = {"home": home, "as_json": as_json, "timeout": timeout}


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
        import_,
        completion.completion,
    ):
        register(app, command)
    contracts = typer.Typer(rich_markup_mode=None, help="Show and digest the commands' schemas.")
    register(contracts, contract.show)
    register(contracts, contract.digest)
    app.add_typer(contracts, name="contract")
    manifests = typer.Typer(rich_markup_mode=None, help="The fleet file's format.")
    register(manifests, fleet.schema)
    app.add_typer(manifests, name="manifest")
    services = typer.Typer(rich_markup_mode=None, help="Run this home under systemd.")
    register(services, service.install)
    app.add_typer(services, name="service")
    return app


def main() -> None:
    entry.run(build(), "cotal")
