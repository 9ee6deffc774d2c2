"""Converts another tool's file to the text of a fleet file, and checks that the text loads."""

from collections.abc import Mapping
from pathlib import Path
from typing import assert_never

from cotal.errors import Code, CotalError
from cotal.manifest.load import MAX_FILE_BYTES
from cotal.text import read_text
from cotal_cli.commands.apply.importers import (
    compose,
    fleet_text,
    names,
    order,
    pm2,
    procfile,
    supervisord,
)
from cotal_cli.commands.apply.importers.detect import Format, detect
from cotal_cli.commands.apply.importers.result import ImportResult, Location, Note


def convert(
    path: Path, asked: Format | None, pm2_env: str | None, environ: Mapping[str, str], home: Path
) -> tuple[str, list[Note]]:
    text = read_text(path, MAX_FILE_BYTES)
    found = detect(path, text, asked)
    if pm2_env is not None and found is not Format.PM2:
        message = f"--env is for pm2 files, and {path} is read as {found}"
        raise CotalError(Code.INVALID_INPUT, message, "leave out --env")
    result = ImportResult()
    match found:
        case Format.PROCFILE:
            procfile.read(path, text, result)
        case Format.SUPERVISORD:
            supervisord.read(path, text, environ, result)
        case Format.PM2:
            pm2.read(path, text, pm2.Options(pm2_env, environ, home), result)
        case Format.PROCESS_COMPOSE:
            compose.read(path, text, environ, result)
        case _:
            assert_never(found)
    if not result.agents:
        why = "".join(f"\n{note}" for note in result.notes[:20])
        raise Location(path, 1).error(
            f"read as {found}, it has no process to carry over{why}",
            "check that this is the right file, or give --format",
        )
    agents = order.resolve(names.assign(result), result)
    return fleet_text.fleet_file(agents), result.notes
