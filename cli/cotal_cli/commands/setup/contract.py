"""`cotal contract`: this release's API revisions, and schemas' digests. It needs no manager."""

import json
from pathlib import Path
from typing import Annotated, Any

from cotal import revisions, schema
from cotal.errors import Code, CotalError
from cotal.text import quoted, read_text
from cotal_cli.display import render
from cotal_cli.invocation import Invocation, argument, option

MAX_SCHEMA_BYTES = 1024 * 1024


async def show(
    cli: Invocation,
    command: Annotated[
        str | None, argument("COMMAND", "Print this API command's input and output schemas.")
    ] = None,
    revision: Annotated[
        int | None, option("--revision N", "The API revision to show.  [default: the newest]")
    ] = None,
) -> None:
    """List the digests of the API's schemas, or print one command's."""
    number = revisions.newest() if revision is None else revision
    if not 1 <= number <= revisions.newest():
        raise CotalError(
            Code.INVALID_INPUT, f"there is no revision {number}", f"give 1 to {revisions.newest()}"
        )
    entries = {
        name: {"command": name, "inputDigest": digests["input"], "outputDigest": digests["output"]}
        for name, digests in revisions.load(number).items()
    }
    if command is None:
        rows = [
            (f"revision {number}", "INPUT", "OUTPUT"),
            *(tuple(e.values()) for e in entries.values()),
        ]
        cli.show(
            {"revision": number, "commands": list(entries.values())}, lambda: render.table(rows)
        )
        return
    if command not in entries:
        raise CotalError(
            Code.INVALID_INPUT,
            f"revision {number} has no command {quoted(command)}",
            f"give one of: {', '.join(entries)}",
        )
    document = {
        "revision": number,
        **entries[command],
        "inputSchema": revisions.load_schema(entries[command]["inputDigest"]),
        "outputSchema": revisions.load_schema(entries[command]["outputDigest"]),
    }
    cli.show(document, lambda: print(json.dumps(document, indent=2)))


async def digest(
    cli: Invocation,
    file: Annotated[Path, argument("SCHEMA.json", "The file that holds the schema.")],
) -> None:
    """Print the digest of the JSON Schema in a file."""
    text = read_text(file, MAX_SCHEMA_BYTES)
    try:
        parsed = json.loads(text, object_pairs_hook=_without_duplicates)
        if not isinstance(parsed, dict | bool):
            raise ValueError("a schema is a JSON object")
        found = schema.digest(parsed)
    except (ValueError, RecursionError) as error:
        why = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise CotalError(
            Code.INVALID_INPUT, f"{file}: {why}", "give a JSON Schema in plain JSON"
        ) from None
    cli.show({"digest": found}, lambda: print(found))


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {quoted(key)} appears twice in one object")
        members[key] = value
    return members
