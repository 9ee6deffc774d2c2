"""`cotal backup` and `cotal restore`."""

import base64
import json
import zlib
from pathlib import Path
from typing import Annotated

from cotal import files
from cotal.errors import Code, CotalError, ExitCode
from cotal.home import BACKED_UP, Home
from cotal.models.hosts import MAX_BACKUP_BYTES, Backup
from cotal.text import printable, read_text
from cotal_cli import secret_file
from cotal_cli.commands.setup import up_down
from cotal_cli.invocation import Invocation, argument, warn

_HEADER = {"kind": "cotal-backup", "format": 1}


async def backup(
    cli: Invocation, out: secret_file.Out, force: secret_file.Force = False
) -> ExitCode:
    """Save the fleet's configuration and keys to one file.

    The file has the agents' settings, the tasks, and one host's identity and keys, so keep it
    private. It has no logs, history, jobs or lanes. Exits 4 if damaged records had to be left out.

    Example:
      cotal backup --out fleet.backup
    """
    with secret_file.reserved(out, force=force) as write:
        taken = await cli.client.backup(timeout_s=cli.timeout_s)
        # The first release refuses a file with a key that it does not know.
        stored = taken.model_copy(update={"left_out": None}).document()
        write(json.dumps(_HEADER | stored, indent=2) + "\n")
    whose = json.loads(taken.files["home.json"])["host"]
    text = printable(
        f"wrote {out}: {taken.spec_count} specs, the fleet's keys and the identity of {whose}; "
        "keep it private"
    )
    document: dict[str, object] = {"file": str(out), "specCount": taken.spec_count}
    if taken.left_out:
        document["leftOut"] = taken.left_out
        warn(f"the backup leaves out these unreadable records: {', '.join(taken.left_out)}")
    cli.show(document, lambda: print(text))
    return ExitCode.PARTIAL if taken.left_out else ExitCode.DONE


async def restore(
    cli: Invocation, file: Annotated[Path, argument("FILE", "A file that `cotal backup` wrote.")]
) -> None:
    """Bring back what a backup has and the fleet lacks.

    Nothing that exists is replaced. An empty home first becomes the host that the backup came from.
    The manager is started if it is not running, with any options of `manager run`.

    Example:
      cotal restore fleet.backup
    """
    taken = _read(file)
    if not cli.remote:
        if cli.home.identity() is None:
            _install(cli.home, taken)
        await up_down.ensure_serving(cli)
    restored = await cli.client.restore(taken, timeout_s=cli.timeout_s)
    text = f"restored {restored.written} rows; {restored.kept} were there, and stay as they are"
    if restored.lineage is not None:
        text += f"\nthe history goes on as a new lineage, {restored.lineage}"
    else:
        warn("the history does not reflect the restore yet: run `cotal journal bootstrap`")
    cli.show(restored.document(), lambda: print(text))


def _read(file: Path) -> Backup:
    text = read_text(file, 2 * MAX_BACKUP_BYTES)
    try:
        stored = json.loads(text)
        if {key: stored.pop(key) for key in _HEADER} == _HEADER:
            taken = Backup.model_validate(stored)
            zlib.decompressobj().decompress(base64.b64decode(taken.rows, validate=True), 1)
            if {"home.json", "keys/seeds.json"} <= taken.files.keys() <= set(BACKED_UP):
                return taken
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, zlib.error):
        pass
    what = f"{file} is not a backup, is damaged, or comes from a newer release"
    raise CotalError(Code.INVALID_INPUT, what, "give a file that `cotal backup` wrote")


def _install(home: Home, taken: Backup) -> None:
    """Write a backup's identity and keys into an empty home.

    `home.json` is written last, so an interrupted restore starts again from the beginning.
    """
    present = {
        str(path.relative_to(home.root)) for path in home.root.rglob("[!.]*") if path.is_file()
    }
    if any(
        name not in taken.files or (home.root / name).read_text() != taken.files[name]
        for name in present
    ):
        raise CotalError(
            Code.CONFLICT,
            f"{home.root} is neither a home nor empty",
            "give an empty directory with --home",
        )
    try:
        stored = json.loads(taken.files["home.json"])
        original = Home(Path(stored["root"]))
        in_use = original.is_in_use_as(stored["instance"])
    except (ValueError, KeyError, TypeError):
        raise CotalError(
            Code.INVALID_INPUT, "the backup's home.json is damaged", "restore another backup"
        ) from None
    if in_use:
        what = f"the host that the backup came from still runs, in {original.root}"
        raise CotalError(
            Code.CONFLICT,
            what,
            "restore there, or first stop that host: `cotal down --with-agents`",
        )
    for name in filter(taken.files.__contains__, BACKED_UP):
        for folder in (home.root, (home.root / name).parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        files.replace(home.root / name, taken.files[name].encode(), durable=True)
