"""The `cotal` command."""

import sys
from typing import TYPE_CHECKING

from cotal import collector

if TYPE_CHECKING:
    import typer


def build(first_word: str = "") -> "typer.Typer":
    """Build the command tree.

    The imports are inside, so the garbage collector is paused for them.
    """
    with collector.loading():
        from cotal_cli import tree

        return tree.build(first_word)


def main() -> None:
    app = build("".join(sys.argv[1:2]))
    from cotal import entry

    entry.run(app, "cotal")
