"""Prints a lane's diff. An agent wrote its text, so a terminal gets none of its controls."""

import os
import sys
from collections.abc import Iterator

from cotal.models.lanes import Diff
from cotal.text import printable
from cotal_cli.display import render

_KINDS = {"+": "added", "-": "deleted", "@": "hunk"}
_COLOURS = {"header": "1", "added": "32", "deleted": "31", "hunk": "36"}


def lines(diff: Diff) -> Iterator[tuple[str, str]]:
    """Yield the kind and the text of each line of the patch."""
    in_header = False
    for line in (diff.patch or "").split("\n")[:-1]:
        in_header = line.startswith("diff ") or (in_header and not line.startswith("@@"))
        yield "header" if in_header else _KINDS.get(line[:1], "same"), line


def patch(diff: Diff) -> None:
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(diff.patch_bytes)
        return
    for kind, line in lines(diff):
        colour = _COLOURS.get(kind)
        text = "\t".join(map(printable, line.split("\t")))
        print(f"\x1b[{colour}m{text}\x1b[0m" if colour and not os.environ.get("NO_COLOR") else text)


def stat(diff: Diff) -> None:
    if not diff.files:
        return
    rows = [
        (
            f"{file.renamed_from} => {file.path}" if file.renamed_from else file.path,
            "binary" if file.added is None else f"+{file.added} -{file.deleted}",
        )
        for file in diff.files
    ]
    render.table(rows)
    added = sum(file.added or 0 for file in diff.files)
    deleted = sum(file.deleted or 0 for file in diff.files)
    print(f"{len(rows)} file{'s' * (len(rows) > 1)} changed, +{added} -{deleted}")


def caveats(diff: Diff, *, of_some_paths: bool) -> Iterator[str]:
    """Say what a reader could not tell from the patch."""
    if not diff.files:
        where = "in those paths, counted from the repository's top" if of_some_paths else "to show"
        yield f"{diff.name} has no committed changes {where}"
    if diff.conflict:
        since = f"this is its work since {diff.base_commit[:12]}"
        yield f"{diff.name} cannot land on {diff.base}: {diff.conflict}; {since}"
    if diff.after:
        yield f"this leaves out the work of {', '.join(diff.after)}, which must land first"
    if diff.uncommitted:
        yield f"this leaves out the {diff.uncommitted} of {diff.name}, which would not land"
