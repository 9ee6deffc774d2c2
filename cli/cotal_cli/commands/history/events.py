"""`cotal history`."""

import asyncio
import contextlib
import math
import sys
import time
from collections.abc import Sequence
from typing import Annotated

from pydantic import ValidationError

from cotal.chronicle import in_order, names_of
from cotal.errors import Code, CotalError, ExitCode
from cotal.models.history import Event, History, HistoryInput
from cotal.text import MAX_DURATION_S, printable
from cotal_cli import local
from cotal_cli.agent_names import MaybeName
from cotal_cli.display import words
from cotal_cli.invocation import Invocation, duration, invalid_flag, option, warn
from cotal_keeper.outbox import EntryState, Outbox

_FOLLOWED_LINES = 20
_AGAIN_S = 1.0
_KIND_WIDTH = len("terminalizing")


async def history(
    cli: Invocation,
    name: MaybeName = None,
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
    if follow and cli.as_json:
        raise CotalError(
            Code.INVALID_INPUT,
            "--json cannot be used with --follow, which never ends",
            "leave out --json or --follow",
        )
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
        if follow or cli.remote or not local.manager_is_silent(error) or not cli.home.identity():
            raise
        warn(f"{error.message}; showing only the events that this host has yet to send")
        found = _undelivered(cli, asked)
    edge, wanted_more = found.trimmed_until, len(found.events) < (asked.limit or math.inf)
    if edge is not None and wanted_more and _since(asked) < edge.timestamp():
        warn(f"events from more than {words.when(edge)} may have been dropped")
    printer = _Printer()
    cli.show(found.document(), lambda: printer.write(found.events))
    if follow:
        await _follow(cli, name, found.cursor, printer)
    if not (found.events or cli.as_json):
        print(f"no events{f' for {name}' if name else ''}", file=sys.stderr)
    return ExitCode.DONE if found.complete else ExitCode.PARTIAL


async def _follow(cli: Invocation, name: str | None, cursor: str, printer: "_Printer") -> None:
    said = False
    while True:
        try:
            async for page in cli.client.history_after(cursor, name):
                printer.write(in_order(page.events))
                cursor, said = page.cursor, False
        except CotalError as error:
            if error.code == Code.BAD_CREDENTIAL or not local.manager_is_silent(error):
                raise
            if not said:
                warn(f"{error.message}; waiting")
            said = True
            await asyncio.sleep(_AGAIN_S)


def _since(asked: HistoryInput) -> float:
    return 0 if asked.since_ms is None else time.time() - asked.since_ms / 1000


def _undelivered(cli: Invocation, asked: HistoryInput) -> History:
    host, events = cli.client.identity().host, list[Event]()
    since = _since(asked)
    for entry in Outbox(cli.home.outbox, "reader").unsent():
        fields = entry.fields() if entry.state is not EntryState.ABANDONED else None
        if fields and fields["at"] >= since and ("alias" in fields or fields["kind"] == "gap"):
            with contextlib.suppress(ValidationError):
                event = Event.model_validate(fields | {"host": host}, extra="ignore")
                if None in (asked.name, event.alias) or asked.name in names_of(event.alias or ""):
                    events.append(event)
    return History(events=events[-(asked.limit or 0) :], complete=False, cursor=":0")


class _Printer:
    """Columns only ever widen, so that lines which come later stay in them."""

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
                words.about(event),
            )
            print(printable("  ".join(cells).rstrip()))
        sys.stdout.flush()
