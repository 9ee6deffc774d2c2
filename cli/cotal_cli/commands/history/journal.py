"""`cotal journal ...`."""

from typing import Annotated

from cotal.errors import ExitCode
from cotal.models.history import JournalStatus
from cotal.text import printable
from cotal_cli.display import render
from cotal_cli.invocation import Invocation, invalid_flag, option, warn

On = Annotated[str | None, option("--on HOST", "The host to ask.  [default: this one]")]


def _host(cli: Invocation, on: str | None) -> str | None:
    """Named, since another manager answers for a home whose own is down."""
    return on if on is not None or cli.remote else cli.client.identity().host


async def status(cli: Invocation, on: On = None) -> None:
    """Show how many of a host's events have reached the history."""
    found = await cli.client.journal_status(_host(cli, on), timeout_s=cli.timeout_s)
    cli.show(found.document(), lambda: _show(found))


def _show(found: JournalStatus) -> None:
    rows = {
        "host": found.host,
        "lineage": found.lineage or "none",
        "cursor": found.cursor,
        "pending": found.pending,
        "prepared only": found.prepared_only,
        "revision": found.revision,
        "problem": found.problem,
    }
    render.table([(label, str(value)) for label, value in rows.items() if value is not None])


async def drain(
    cli: Invocation,
    most: Annotated[int | None, option("--max N", "Send at most N events.")] = None,
    on: On = None,
) -> ExitCode:
    """Send a host's pending events to the history now.

    The manager also does this by itself.
    """
    if most is not None and most < 1:
        raise invalid_flag("--max", "must be at least 1")
    done = await cli.client.journal_drain(_host(cli, on), max=most, timeout_s=cli.timeout_s)
    facts = (
        "deferred to another drain" if done.deferred else f"delivered {done.delivered}",
        done.replayed and f"{done.replayed} had been delivered before",
        f"{done.pending} pending",
        done.prepared_only and f"{done.prepared_only} of them only prepared",
        f"cursor {done.cursor}",
    )
    cli.show(done.document(), lambda: print(", ".join(fact for fact in facts if fact)))
    return ExitCode.DONE


async def verify(cli: Invocation) -> ExitCode:
    """Check that the history agrees with each agent's stored state.

    Exits 1 if it does not, or 4 if events that a host has yet to send may explain the difference.
    """
    found = await cli.client.journal_verify(timeout_s=cli.timeout_s)

    def as_text() -> None:
        for drift in found.drift:
            print(printable(f"{drift.alias}: {drift.why}"))
        if found.parity:
            older = f", {found.trimmed} of them older than its events" if found.trimmed else ""
            print(f"parity: the history agrees with {found.slots} slots{older}")
        elif found.complete:
            print("a gap in `cotal history` or another writer explains that")
            print("`cotal journal bootstrap` accepts the present rows")

    cli.show(found.document(), as_text)
    if found.parity:
        return ExitCode.DONE
    if not found.complete:
        warn("a host does not answer, or has events left to send: see `cotal journal status`")
    return ExitCode.REFUSED if found.complete else ExitCode.PARTIAL


async def rollback(
    cli: Invocation,
    revision: Annotated[
        int | None, option("--revision N", "The revision that the preview printed.")
    ] = None,
    execute: Annotated[
        bool, option("--execute", "Do it. Without this, only a preview is printed.")
    ] = False,
    on: On = None,
) -> None:
    """Set a host's pending events aside, if they cannot be sent.

    They are moved to an archive in the host's home. The host then sends no events until `cotal
    journal bootstrap`.
    """
    if execute and revision is None:
        raise invalid_flag("--execute", "needs the --revision that the preview shows")
    done = await cli.client.journal_rollback(
        _host(cli, on), revision=revision, execute=execute, timeout_s=cli.timeout_s
    )
    what = f"{done.pending} pending entries of {done.host} in {done.archive}"
    again = f"--revision {done.revision} --execute{f' --on {on}' if on else ''}"
    lines = (
        (f"archived {what}", "nothing is delivered until `cotal journal bootstrap`")
        if done.executed
        else (f"would archive {what}", f"to do that: cotal journal rollback {again}")
    )
    cli.show(done.document(), lambda: print(*map(printable, lines), sep="\n"))


async def bootstrap(cli: Invocation, on: On = None) -> None:
    """Record a host's history afresh from the present state.

    Earlier events stay. Differences that `cotal journal verify` found are accepted.
    """
    done = await cli.client.journal_bootstrap(_host(cli, on), timeout_s=cli.timeout_s)
    text = f"{done.host}: lineage {done.lineage} begins from {done.rows} rows"
    cli.show(done.document(), lambda: print(printable(text)))
