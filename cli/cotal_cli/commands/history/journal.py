"""`cotal journal ...`."""

from typing import Annotated

import typer

from cotal.errors import ExitCode
from cotal.models.history import JournalStatus
from cotal.text import printable
from cotal_cli.display import render
from cotal_cli.invocation import Invocation, invalid_flag, warn

On = Annotated[str | None, typer.Option(metavar="HOST", help="Whose.  [default: this home's]")]


def _host(cli: Invocation, on: str | None) -> str | None:
    """Named, since another manager answers for a home whose own is down."""
    return on if on is not None or cli.remote else cli.client.identity().host


async def status(cli: Invocation, on: On = None) -> None:
    """Show how far a host's outbox has been delivered to the history."""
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
    most: Annotated[int | None, typer.Option("--max", metavar="N", help="At most so many.")] = None,
    on: On = None,
) -> ExitCode:
    """Deliver a host's pending entries now. The manager also does that by itself."""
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
    """Compare the history with the slots. Exits 1 on drift, or 4 if events may yet explain it."""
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
        warn("a host is silent, or has not delivered all: see `cotal journal status`")
    return ExitCode.REFUSED if found.complete else ExitCode.PARTIAL


async def rollback(
    cli: Invocation,
    revision: Annotated[
        int | None, typer.Option(metavar="R", help="As the preview and `journal status` show it.")
    ] = None,
    execute: Annotated[bool, typer.Option("--execute", help="Otherwise only a preview.")] = False,
    on: On = None,
) -> None:
    """End a host's lineage, and archive its outbox with the pending entries."""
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
    """Begin a new lineage from the present rows. Earlier events stay; earlier drift is accepted."""
    done = await cli.client.journal_bootstrap(_host(cli, on), timeout_s=cli.timeout_s)
    text = f"{done.host}: lineage {done.lineage} begins from {done.rows} rows"
    cli.show(done.document(), lambda: print(printable(text)))
