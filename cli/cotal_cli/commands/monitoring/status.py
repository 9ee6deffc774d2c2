"""`cotal status` and `cotal reconcile`."""

import contextlib
from typing import TYPE_CHECKING, Annotated

from cotal import commands, waiting
from cotal.errors import ExitCode
from cotal.models import messages
from cotal.models.status import Status
from cotal.text import format_duration, printable
from cotal_cli import offline
from cotal_cli.agent_names import OptionalAgentName
from cotal_cli.commands.monitoring import builds
from cotal_cli.display import phrases, render, status_lines
from cotal_cli.invocation import Invocation, invalid_flag, option
from cotal_keeper import client as keeper

if TYPE_CHECKING:
    from cotal.models.hosts import Host

_KEEPER_PATIENCE_S = 0.5


async def status(
    cli: Invocation,
    each: Annotated[
        bool,
        option(
            "--components",
            "Check this host's manager, broker (its NATS server) and keeper (the agents' parent "
            "process) one by one. Exits with the highest of 0 serving, 1 absent, 2 not serving and "
            "3 refused; or 4 if all serve, but the manager reports a failure or a problem.",
        ),
    ] = False,
    fleet: Annotated[
        bool, option("--fleet", "Show every host's status. Exits 4 if one does not answer.")
    ] = False,
) -> int:
    """Show whether the manager is healthy, and what is failing.

    Example:
      cotal status --components
    """
    if each and fleet:
        raise invalid_flag("--fleet", "cannot be used with --components, which checks one host")
    if each:
        cli.require_home("status --components")
        await waiting.event_loop()
        from cotal_cli.commands.monitoring import components

        return await components.report(cli)
    if fleet:
        found = await cli.call(commands.HOSTS, messages.Empty())
        cli.show(found.document(), lambda: _print_fleet(found.hosts))
        return ExitCode.DONE if found.complete else ExitCode.PARTIAL
    answer = await cli.call(commands.STATUS, messages.Empty())
    if not cli.remote:
        answer = _with_other_builds(cli, answer)
    cli.show(answer.document(), lambda: _print_status(answer))
    return 0


def _with_other_builds(cli: Invocation, answer: Status) -> Status:
    """Add a warning for each process of this host that does not run the installed code."""
    warnings = [*(answer.warnings or ()), *builds.of_manager(answer)]
    with contextlib.suppress(*offline.keeper_errors()):
        warnings += builds.of_keeper(keeper.hello(cli.home, _KEEPER_PATIENCE_S, seats=False))
    return answer.model_copy(update={"warnings": warnings or None})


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
        "store": answer.store_loss and phrases.store_loss(answer.store_loss),
        "connectors": _connectors(answer),
    }
    first, *rest = status_lines.of_reconciliation(answer.static_reconciliation)
    shown = [(label, value) for label, value in rows.items() if value]
    shown += [("problem", fact) for fact in status_lines.of_problems(answer)]
    rest += status_lines.of_controllers(answer.controllers)
    render.table([*shown, ("reconciliation", first.partition("=")[2]), *(("", f) for f in rest)])


def _print_fleet(hosts: list["Host"]) -> None:
    rows = []
    for host in hosts:
        found = host.static_reconciliation
        facts = status_lines.of_reconciliation(found) if found else ["reconciliation=unknown"]
        facts += status_lines.of_controllers(host.controllers)
        rows.append((host.name, str(host.state), f"revision={host.revision} {facts[0]}"))
        rows.extend(("", "", fact) for fact in filter(None, [*facts[1:], host.note]))
    render.table(rows, 1)


def _connectors(answer: Status) -> str:
    installed = ", ".join(c.agent for c in answer.connectors if c.state == "available")
    broken = {c.reason for c in answer.connectors if c.reason and c.misconfigured}
    return "; ".join(broken) or installed or "none installed"


async def reconcile(
    cli: Invocation,
    name: OptionalAgentName = None,
    skip_cleanup: Annotated[
        bool, option("--skip-cleanup", "Finish stopping NAME without running its cleanup command.")
    ] = False,
    discard_unreadable: Annotated[
        bool,
        option(
            "--discard-unreadable",
            "Delete NAME's stored records that cannot be read. Without NAME, delete those that "
            "belong to the fleet as a whole.",
        ),
    ] = False,
) -> None:
    """Try again now to start or stop the agents that are stuck.

    Without NAME, every host checks all of its agents now. With NAME, that agent is tried now, even
    if the manager had given up on it. Exits 1 if an agent is still failing or stuck.

    Examples:
      cotal reconcile
      cotal reconcile web --skip-cleanup
    """
    request = messages.ReconcileInput(
        name=name, skip_cleanup=skip_cleanup, discard_unreadable=discard_unreadable
    )
    names = await cli.resolve([name]) if name else []
    requests = [request.model_copy(update={"name": each}) for each in names] or [request]
    answer = (await cli.call_each(commands.RECONCILE, requests))[-1]
    facts = status_lines.of_reconciliation(answer.static_reconciliation)
    lines = [f"{name}: reconciled"] if name else map(printable, facts)
    cli.show(answer.document(), lambda: print(*lines, sep="\n"))
