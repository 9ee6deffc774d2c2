"""The committed revisions: `NNNN.json` holds each command's digests, `schemas/` each shape once.

A revision that has landed is never edited. `python -m cotal.revisions` adds one.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any, TypedDict

FOLDER = Path(__file__).parent


class Digests(TypedDict):
    input: str
    output: str


Revision = dict[str, Digests]


def revision_file(number: int) -> Path:
    return FOLDER / f"{number:04}.json"


def schema_file(digest: str) -> Path:
    return FOLDER / "schemas" / f"{digest.removeprefix('sha256:')}.json"


@cache
def newest() -> int:
    return max((int(path.stem) for path in FOLDER.glob("[0-9]*.json")), default=0)


@cache
def load(number: int) -> Revision:
    revision: Revision = json.loads(revision_file(number).read_bytes())
    return revision


@cache
def load_schema(digest: str) -> dict[str, Any]:
    schema: dict[str, Any] = json.loads(schema_file(digest).read_bytes())
    return schema


def load_all() -> None:
    """Read each reply's schemas now. Nothing here calls this, but it has been released."""
    for command in load(newest()):
        for digest in output_digests(command):
            load_schema(digest)


def output_digest(command: str) -> str:
    return load(newest())[command]["output"]


@cache
def output_digests(command: str) -> frozenset[str]:
    """Return the digest of every output shape that the command has had."""
    every = (load(number) for number in range(1, newest() + 1))
    return frozenset(revision[command]["output"] for revision in every if command in revision)
