"""Mending the torn blocks of a home's store before nats-server 2.9 opens it.

Later servers do that themselves. The caller holds the broker's lock. Each file is copied before it
is changed, and a repair that is cut short is finished by the next.
"""

import contextlib
import time
from pathlib import Path

from cotal import files
from cotal.home import Home
from cotal_manager.log import log
from cotal_manager.store.blocks import Block, read_index

_RECENT_BLOCKS = 16
"""For each stream. A power cut tears only what was written in its last minutes."""


def blocks_of(home: Home) -> list[list[Path]]:
    """Return each stream's blocks, oldest first."""
    folders = home.broker.glob("store/jetstream/*/streams/*/msgs")
    numbered = ([p for p in folder.glob("*.blk") if p.stem.isdecimal()] for folder in folders)
    return [sorted(paths, key=lambda path: int(path.stem)) for paths in numbered if paths]


def repair(home: Home, agents_folder: Path | None = None) -> None:
    """Mend every stream. Those in `agents_folder` are the agents' own, and hold no rows."""
    for blocks in blocks_of(home):
        stream = blocks[0].parents[1]
        has_rows = stream.name.startswith("KV_") and agents_folder not in stream.parents
        for path in sorted(blocks, key=lambda path: path.stat().st_mtime)[-_RECENT_BLOCKS:]:
            _repair_block(home, path, is_newest=path == blocks[-1], has_rows=has_rows)


def rows_may_be_lost(home: Home) -> Path:
    """Return the marker that a hole in the bucket leaves until a manager has told the fleet."""
    return _copies(home) / "unreported"


def end_was_torn(home: Home) -> Path:
    """Return the marker for a repair that lost only the last writes, perhaps all unsynced."""
    return _copies(home) / "unreported-end"


def _copies(home: Home) -> Path:
    # Not below `broker/`, all of which is synced for each command.
    return home.root / "damaged"


def _repair_block(home: Home, path: Path, *, is_newest: bool, has_rows: bool) -> None:
    stream, index = path.parents[1].name, None
    with contextlib.suppress(FileNotFoundError):
        index = read_index(path.with_suffix(".idx").read_bytes())
    block = Block(stream, int(path.stem), path.read_bytes(), index)
    mended = block.mended(is_newest=is_newest)
    if mended is None:
        return
    derived = [file for file in map(path.with_suffix, (".idx", ".fss")) if file.exists()]
    copies = _keep_copies(home, stream, [path, *derived])
    if has_rows:
        marker = rows_may_be_lost if block.has_hole(is_newest=is_newest) else end_was_torn
        files.replace(marker(home), b"", durable=True)
    for file in derived:
        file.unlink()
    files.sync(path.parent)
    if mended:
        files.replace(path, mended, durable=True)
    else:
        path.unlink()
    log.warning("repaired a torn block", stream=stream, block=path.name, copy=str(copies))


def _keep_copies(home: Home, stream: str, originals: list[Path]) -> Path:
    folder = _copies(home) / f"{time.time_ns()}-{stream}"
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    folder.mkdir(mode=0o700)
    try:
        for original in originals:
            files.replace(folder / original.name, original.read_bytes(), durable=True)
    except OSError:
        # Half a set would take the little room that there is, at every try.
        for copy in folder.iterdir():
            copy.unlink()
        folder.rmdir()
        raise
    for parent in (folder.parent, home.root):
        files.sync(parent)
    return folder
