"""`cotal status` and `cotal reconcile`."""

from typing import Annotated

import typer

from cotal import commands
from cotal.errors import ExitCode
from cotal.models import messages
from cotal.models.hosts import Host
from cotal.models.status import Status
from cotal.text import format_duration, printable
from cotal_cli.agent_names import MaybeName
from cotal_cli.commands.monitoring import components
from cotal_cli.display import render, words
from cotal_cli.invocation import Invocation, invalid_flag


async def status(
    cli: Invocation,
    each: Annotated[
        bool,
        typer.Option(
            "--components",
            help="Probe broker, manager and keeper. Exits with the highest of 0 serving, "
            "1 absent, 2 not serving and 3 refused; or 4 if reconciliation has failed, "
            "or the manager reports a problem.",
        ),
    ] = False,
    fleet: Annotated[
        bool, typer.Option("--fleet", help="Every host's reconciliation. Exits 4 if one is silent.")
    ] = False,
) -> int:
    """Show the manager's status, and the state of reconciliation."""
    if each and fleet:
        raise invalid_flag("--fleet", "it does not go with --components, which is about one host")
    if each:
        cli.require_home("status --components")
        return await components.report(cli)
    if fleet:
        found = await cli.client.hosts(timeout_s=cli.timeout_s)
        cli.show(found.document(), lambda: _print_fleet(found.hosts))
        return ExitCode.DONE if found.complete else ExitCode.PARTIAL
    answer = await cli.call(commands.STATUS, messages.Empty())
    cli.show(answer.document(), lambda: _print_status(answer))
    return 0


def _print_status(answer: Status) -> None:
    rows = {
        "instance": f"{answer.instance_id} on {answer.host}",
        "manager": f"pid {answer.pid}, version {answer.version}, epoch {answer.epoch}, "
        f"up {format_duration(answer.uptime_ms // 1000)}",
        "not serving": answer.not_serving,
        "no keeper": answer.keeper_problem,
        "agents": str(answer.agent_count),
        "hosts": answer.host_count
        and f"{answer.host_count}; this is one of them, and --fleet shows all",
        "store": answer.store_loss and words.loss(answer.store_loss),
        "connectors": _connectors(answer),
    }
    first, *rest = components.reconciliation_facts(answer.static_reconciliation)
    shown = [(label, value) for label, value in rows.items() if value]
    shown += [("problem", fact) for fact in components.problem_facts(answer)]
    rest += components.controller_facts(answer.controllers)
    render.table([*shown, ("reconciliation", first.partition("=")[2]), *(("", f) for f in rest)])


def _print_fleet(hosts: list[Host]) -> None:
    rows = []
    for host in hosts:
        found = host.static_reconciliation
        facts = components.reconciliation_facts(found) if found else ["reconciliation=unknown"]
        facts += components.controller_facts(host.controllers)
        rows.append((host.name, str(host.state), f"revision={host.revision} {facts[0]}"))
        rows.extend(("", "", fact) for fact in filter(None, [*facts[1:], host.note]))
    render.table(rows, 1)


def _connectors(answer: Status) -> str:
    installed = ", ".join(c.agent for c in answer.connectors if c.state == "available")
    broken = {c.reason for c in answer.connectors if c.reason and c.misconfigured}
    return "; ".join(broken) or installed or "none installed"


async def reconcile(
    cli: Invocation,
    name: MaybeName = None,
    skip_cleanup: Annotated[
        bool, typer.Option("--skip-cleanup", help="Finish NAME's retirement without its cleanup.")
    ] = False,
    discard_unreadable: Annotated[
        bool,
        typer.Option(
            "--discard-unreadable",
            help="Delete NAME's unreadable rows; with no NAME, those of the fleet as a whole.",
        ),
    ] = False,
) -> None:
    """Sweep now. With NAME, try that alias now, with a fresh budget."""
    request = messages.ReconcileInput(
        name=name, skip_cleanup=skip_cleanup, discard_unreadable=discard_unreadable
    )
    names = await cli.resolve([name]) if name else []
    requests = [request.model_copy(update={"name": each}) for each in names] or [request]
    answer = (await cli.call_each(commands.RECONCILE, requests))[-1]
    facts = components.reconciliation_facts(answer.static_reconciliation)
    lines = [f"{name}: reconciled"] if name else map(printable, facts)
    cli.show(answer.document(), lambda: print(*lines, sep="\n"))
