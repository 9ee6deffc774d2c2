"""`cotal history` and `cotal journal ...`."""

import asyncio
import contextlib
import math
import sys
import time
from collections.abc import Sequence
from typing import Annotated

from pydantic import ValidationError

from cotal.chronicle import events_in, in_order, is_about
from cotal.errors import Code, CotalError, ExitCode
from cotal.models.history import Event, History, HistoryInput, JournalStatus
from cotal.text import MAX_DURATION_S, printable
from cotal_cli import offline
from cotal_cli.agent_names import OptionalAgentName
from cotal_cli.display import phrases, render
from cotal_cli.invocation import Invocation, duration, invalid_flag, option, warn
from cotal_keeper.outbox import EntryState, Outbox

_FOLLOWED_LINES = 20
_RETRY_S = 1.0
_KIND_WIDTH = len("terminalizing")


async def history(
    cli: Invocation,
    name: OptionalAgentName = None,
    since: Annotated[
        str | None, option("--since DURATION", "Show only this far back, such as 12h or 7d.")
    ] = None,
    follow: Annotated[bool, option("--follow -f", "Keep printing new events.")] = False,
    lines: Annotated[int | None, option("--lines -n N", "Show only the last N events.")] = None,
) -> ExitCode:
    """Show starts, exits and stops, and who asked for them.

    It covers every host. Exits 4 if some events may be missing.

    Example:
      cotal history web --since 12h
    """
    cli.check_follow(follow)
    if lines is not None and lines < 1:
        raise invalid_flag("--lines", "must be at least 1")
    asked = HistoryInput(
        name=name,
        since_ms=None if since is None else round(duration("--since", since, MAX_DURATION_S) * 1e3),
        limit=lines or (_FOLLOWED_LINES if follow and since is None else None),
    )
    try:
        found = await cli.client.history(
            name, since_ms=asked.since_ms, limit=asked.limit, timeout_s=cli.timeout_s
        )
        if not found.complete:
            warn("a host does not answer, or has events left to send: see `cotal journal status`")
    except CotalError as error:
        if follow or cli.remote or not offline.manager_is_silent(error) or not cli.home.identity():
            raise
        warn(f"{error.message}; showing only the events that this host has yet to send")
        found = _undelivered(cli, asked)
    edge, wanted_more = found.trimmed_until, len(found.events) < (asked.limit or math.inf)
    if edge is not None and wanted_more and _since(asked) < edge.timestamp():
        warn(f"events from more than {phrases.ago(edge)} may have been dropped")
    printer = _EventPrinter()
    cli.show(found.document(), lambda: printer.write(found.events))
    if follow:
        await _follow(cli, name, found.cursor, printer)
    if not (found.events or cli.as_json):
        print(f"no events{f' for {name}' if name else ''}", file=sys.stderr)
    return ExitCode.DONE if found.complete else ExitCode.PARTIAL


async def _follow(cli: Invocation, name: str | None, cursor: str, printer: "_EventPrinter") -> None:
    """Print new events until interrupted, and wait through outages with one warning each."""
    warned = False
    while True:
        try:
            async for page in cli.client.history_after(cursor, name):
                printer.write(in_order(page.events))
                cursor, warned = page.cursor, False
        except CotalError as error:
            if error.code == Code.BAD_CREDENTIAL or not offline.manager_is_silent(error):
                raise
            if not warned:
                warn(f"{error.message}; waiting")
            warned = True
            await asyncio.sleep(_RETRY_S)


def _since(asked: HistoryInput) -> float:
    return 0 if asked.since_ms is None else time.time() - asked.since_ms / 1000


def _undelivered(cli: Invocation, asked: HistoryInput) -> History:
    """Return the matching events that are still in this host's outbox."""
    host, events = cli.client.identity().host, list[Event]()
    since, names = _since(asked), {asked.name} if asked.name else None
    for entry in Outbox(cli.home.outbox, "reader").unsent():
        fields = entry.fields() if entry.state is not EntryState.ABANDONED else None
        if fields and fields["at"] >= since and is_about(fields, names):
            with contextlib.suppress(ValidationError):
                events += [Event.model_validate(e, extra="ignore") for e in events_in(fields, host)]
    return History(events=events[-(asked.limit or 0) :], complete=False, cursor=":0")


class _EventPrinter:
    """Prints events in columns. The columns never shrink, so later lines stay aligned."""

    def __init__(self) -> None:
        self._host = self._alias = 0

    def write(self, events: Sequence[Event]) -> None:
        self._host = max([self._host, *(len(event.host) for event in events)])
        self._alias = max([self._alias, *(len(event.alias or "") for event in events)])
        for event in events:
            cells = (
                event.at.astimezone().strftime("%Y-%m-%d %H:%M:%S"),
                event.host.ljust(self._host),
                (event.alias or "-").ljust(self._alias),
                event.kind.ljust(_KIND_WIDTH),
                phrases.event_details(event),
            )
            print(printable("  ".join(cells).rstrip()))
        sys.stdout.flush()


On = Annotated[str | None, option("--on HOST", "The host to ask.  [default: this one]")]


def _host(cli: Invocation, on: str | None) -> str | None:
    """Return the host to ask about, which by default is this home's.

    It is named explicitly because another host's manager answers when this one is down.
    """
    return on if on is not None or cli.remote else cli.client.identity().host


async def status(cli: Invocation, on: On = None) -> None:
    """Show how many of a host's events have reached the history."""
    found = await cli.client.journal_status(_host(cli, on), timeout_s=cli.timeout_s)
    cli.show(found.document(), lambda: _print_journal_status(found))


def _print_journal_status(found: JournalStatus) -> None:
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
