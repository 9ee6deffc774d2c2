"""The `cotal import` command itself. It needs no manager."""

import os
import sys
from pathlib import Path
from typing import Annotated

from cotal_cli.commands.apply.importers.detect import Format
from cotal_cli.invocation import Invocation, argument, option, warn


async def import_(
    cli: Invocation,
    file: Annotated[Path, argument("FILE", "The file to convert.")],
    format: Annotated[
        Format | None,
        option("--format", "The file's format.  [default: told from its name and content]"),
    ] = None,
    env: Annotated[
        str | None, option("--env NAME", "For pm2: also use the variables under env_NAME.")
    ] = None,
) -> None:
    """Convert another tool's file to a fleet file.

    It reads a Procfile, and the files of supervisord, pm2 and process-compose.

    It prints the fleet file and starts nothing. Each setting that is not carried over is listed on
    stderr.

    Examples:
      cotal import supervisord.conf > fleet.yaml
      cotal import ecosystem.json --env production > fleet.yaml
      cotal import process-compose.yaml > fleet.yaml
    """
    # Imported here, so that no other command waits for the parsers to load.
    from cotal_cli.commands.apply.importers.convert import convert

    text, notes = convert(file, format, env, os.environ, cli.home.root)

    def as_text() -> None:
        # A fleet file is UTF-8, whatever the locale is.
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()

    cli.show({"fleet": text, "notCarried": [note.document() for note in notes]}, as_text)
    for note in notes:
        warn(str(note))
