"""`cotal import`. No manager is asked."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from cotal_cli.commands.apply.importers.detect import Format
from cotal_cli.invocation import Invocation, warn


async def import_(
    cli: Invocation,
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    format: Annotated[
        Format | None, typer.Option(help="[default: told from the file's name and content]")
    ] = None,
    env: Annotated[
        str | None, typer.Option(metavar="NAME", help="For pm2: also take env_NAME.")
    ] = None,
) -> None:
    """Print a Procfile, a supervisord.conf or a pm2 file as a fleet file.

    Each setting that is not carried over is listed on stderr.
    """
    # Imported here, so that no other command waits for the parsers to load.
    from cotal_cli.commands.apply.importers.convert import convert

    text, notes = convert(file, format, env, os.environ)

    def as_text() -> None:
        # A fleet file is UTF-8, whatever the locale is.
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()

    cli.show({"fleet": text, "notCarried": [note.document() for note in notes]}, as_text)
    for note in notes:
        warn(str(note))
