"""Listing and deleting, for buckets and streams alike."""

from typing import Annotated

from cotal.models.streams import Kind, Stored
from cotal.text import format_size
from cotal_cli.display import render
from cotal_cli.invocation import Invocation, option

Force = Annotated[bool, option("--force", "Delete it even if it holds data, or agents name it.")]


async def show(cli: Invocation, kind: Kind) -> None:
    listed = await cli.client.list_streams(timeout_s=cli.timeout_s)
    found = listed.buckets if kind is Kind.BUCKET else listed.streams
    counted = "ENTRIES" if kind is Kind.BUCKET else "MESSAGES"
    header = ("NAME", "USED", "MAX SIZE", counted, "CONSUMERS", "AGENTS", "FLEET")
    document = {f"{kind}s": [each.document() for each in found]}
    cli.show(document, lambda: render.table([header, *map(_row, found)]))


def _row(stored: Stored) -> tuple[str, ...]:
    return (
        stored.name,
        format_size(stored.size_bytes),
        format_size(stored.max_size_bytes),
        f"{stored.messages}/{stored.max_messages}" if stored.max_messages else str(stored.messages),
        str(stored.consumers),
        ", ".join(stored.agents) or "-",
        stored.fleet or "-",
    )


async def remove(cli: Invocation, kind: Kind, name: str, *, force: bool) -> None:
    await cli.client.remove_stream(kind, name, force=force, timeout_s=cli.timeout_s)
    cli.show({"name": name, "outcome": "removed"}, lambda: print(f"{name}: removed"))
