"""`cotal hosts` and `cotal host ...`."""

from typing import Annotated

from cotal.commands import ROLLOUT_TIMEOUT_S
from cotal.errors import Code, CotalError, ExitCode
from cotal.models.hosts import Host, Moved
from cotal.text import format_duration, format_size, printable
from cotal_cli.display import render
from cotal_cli.invocation import Invocation, argument, option
from cotal_cli.progress import warn_if_interrupted

HostName = Annotated[str, argument("HOST", "The host's name, as in `cotal hosts`.")]


async def hosts(cli: Invocation) -> ExitCode:
    """List the fleet's hosts, with their state and load.

    Exits 4 if a host does not answer.

    Example:
      cotal hosts
    """
    found = await cli.client.hosts(timeout_s=cli.timeout_s)
    header = ("NAME", "STATE", "AGENTS", "LOAD", "FREE MEMORY", "VERSION", "LABELS", "NOTE")
    cli.show(found.document(), lambda: render.table([header, *map(_row, found.hosts)], 1))
    return ExitCode.DONE if found.complete else ExitCode.PARTIAL


def _row(host: Host) -> tuple[str, ...]:
    reconciliation = host.static_reconciliation
    notes = (
        "cordoned" if host.cordoned else None,
        f"silent for {format_duration(host.silent_for_ms // 1000)}" if host.silent_for_ms else None,
        "reconciliation has failed"
        if reconciliation and reconciliation.state == "failed"
        else None,
        *(f"its {c.name} have failed" for c in host.controllers or () if c.state == "failed"),
        host.note,
    )
    return (
        host.name,
        host.state,
        f"{host.agent_count}/{host.max_agents}",
        "-" if host.load_average is None else f"{host.load_average:.2f}",
        "-" if host.free_memory_bytes is None else format_size(host.free_memory_bytes),
        host.version,
        ",".join(f"{key}={value}" for key, value in host.labels.items()) or "-",
        "; ".join(filter(None, notes)),
    )


async def cordon(cli: Invocation, host: HostName) -> None:
    """Start no new agents on a host, but keep those that it has."""
    await cli.client.cordon(host, timeout_s=cli.timeout_s)
    _show_result(cli, host, "cordoned")


async def uncordon(cli: Invocation, host: HostName) -> None:
    """Let a cordoned host take new agents again."""
    await cli.client.uncordon(host, timeout_s=cli.timeout_s)
    _show_result(cli, host, "uncordoned")


async def drain(cli: Invocation, host: HostName) -> None:
    """Move a host's agents to other hosts, and cordon it.

    They are restarted one at a time. Agents that cannot move stay, and are named.
    """
    with warn_if_interrupted():
        moved = await cli.client.drain(host, timeout_s=cli.given_timeout_s or ROLLOUT_TIMEOUT_S)
    _show_moved(cli, moved, "drained")


async def evict(
    cli: Invocation,
    host: HostName,
    yes: Annotated[bool, option("--yes", "Accept that its agents may run twice.")] = False,
) -> None:
    """Give up on a host that is down, and take over its agents.

    The host must show as `expired` in `cotal hosts`. If it is only cut off, its agents run twice
    until it is back.
    """
    if not yes:
        raise CotalError(
            Code.INVALID_INPUT,
            printable(f"if {host} is only cut off, its agents will run twice until it is back"),
            "pass --yes to accept that",
        )
    with warn_if_interrupted():
        _show_moved(cli, await cli.client.evict(host, timeout_s=cli.timeout_s), "evicted")


async def remove(cli: Invocation, host: HostName) -> None:
    """Remove a host that has no agents from the fleet."""
    await cli.client.remove_host(host, timeout_s=cli.timeout_s)
    _show_result(cli, host, "removed")


def _show_result(cli: Invocation, host: str, done: str) -> None:
    cli.show({"host": host, "outcome": done}, lambda: print(printable(f"{host}: {done}")))


def _show_moved(cli: Invocation, moved: Moved, done: str) -> None:
    def as_text() -> None:
        render.outcome(moved.agents, with_hosts=True)
        print(printable(f"{moved.host}: {done}"))

    cli.show(moved.document(), as_text)
