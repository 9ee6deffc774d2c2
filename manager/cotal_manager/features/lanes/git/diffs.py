"""What landing a lane would change. It is found by making the same merge, in a scratch copy."""

import base64
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import anyio

from cotal.errors import Code, CotalError
from cotal.models.lanes import ChangedFile, Diff, DiffInput
from cotal_manager.features.lanes.git.folder import LaneFolder
from cotal_manager.features.lanes.rows import LaneRow
from cotal_manager.repositories.processes import MAX_OUTPUT_BYTES
from cotal_manager.repositories.repository import MergeConflict, Repository, failure, remove

# `diff-tree` runs no external driver, and reads none of the user's settings for diffs but these.
_SETTINGS = {
    "core.quotePath": "false",
    "diff.suppressBlankEmpty": "false",
    "diff.renameLimit": "1000",
    "commit.gpgSign": "false",
    "merge.verifySignatures": "false",
}
_DIFF = "diff-tree", "-r", "--find-renames", "--ignore-submodules=none"


class _Range(NamedTuple):
    base_commit: str
    old: str
    new: str
    conflict: str | None = None


async def of_lane(
    lane: LaneRow, folder: LaneFolder, unlanded: Sequence[LaneRow], request: DiffInput
) -> Diff:
    """Compare the base with the merge. The `unlanded` lanes land first, so they count as base."""
    head = lane.head if lane.landed and lane.head else await folder.head()
    folder.trees.mkdir(exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix="diff-", dir=folder.trees))
    try:
        copy, onto = await folder.copy_of_base(scratch / "copy")
        copy = copy.configured(_SETTINGS).using(GIT_LITERAL_PATHSPECS="1")
        earlier = await _commits_from(unlanded, lane, copy, head)
        if lane.landed:
            found = await _as_landed(copy, lane.landed, head)
        else:
            found = await _as_merged(folder, copy, onto, [*earlier.values()], head)
        # Neither the lane's attributes nor the user's may pass a text file off as binary.
        (copy.path / ".git" / "info" / "attributes").write_text("* !diff\n")
        compared = found.old, found.new, "--", *request.paths
        files = _files(await _output(copy, lane, "--numstat", "-z", *compared))
        patch, exact = None, None
        if not request.stat:
            data = await _output(copy, lane, "--binary" if request.binary else "-p", *compared)
            patch = _text(data)
            exact = None if patch.encode() == data else base64.b64encode(data).decode()
    finally:
        with anyio.CancelScope(shield=True):
            await remove(scratch)
    return Diff(
        name=lane.spec.name,
        base=lane.base,
        base_commit=found.base_commit,
        commit=head,
        after=[*earlier],
        conflict=found.conflict,
        uncommitted=await folder.uncommitted(),
        files=files,
        patch=patch,
        patch_base64=exact,
    )


async def _commits_from(
    others: Sequence[LaneRow], lane: LaneRow, copy: Repository, head: str
) -> dict[str, str]:
    """Return the commit that `head` has of each other lane: its latest, or the one it began on."""
    found = {}
    for other in others:
        for commit in filter(None, (lane.starts_from.get(other.spec.name), other.head)):
            if await copy.contains(head, commit):
                found[other.spec.name] = commit
    return found


async def _as_landed(copy: Repository, landed: str, head: str) -> _Range:
    # If the base had all of the lane's commits already, landing made no merge.
    is_our_merge = await copy.resolve(f"{landed}^2") == head
    before = await copy.git("rev-parse", f"{landed}^") if is_our_merge else landed
    return _Range(before, before, landed)


async def _as_merged(
    folder: LaneFolder, copy: Repository, onto: str, earlier: Sequence[str], head: str
) -> _Range:
    before = onto
    try:
        for commit in earlier:
            before = await folder.merge_into(copy, commit)
        return _Range(onto, before, await folder.merge_into(copy, head))
    except MergeConflict as conflict:
        fork = await copy.git("merge-base", head, onto, *earlier)
        return _Range(fork, fork, head, conflict.message)


async def _output(copy: Repository, lane: LaneRow, *arguments: str) -> bytes:
    done = await copy.run(*_DIFF, *arguments)
    if done.code:
        raise failure("diff-tree", done)
    if done.out.is_cut:
        name = lane.spec.name
        raise CotalError(
            Code.TOO_LARGE,
            f"the diff of {name} is larger than the limit of {MAX_OUTPUT_BYTES >> 20} MiB",
            f"see `cotal lane diff {name} --stat` and name some paths, or fetch {lane.branch}",
        )
    return done.out.whole()


def _files(numstat: bytes) -> list[ChangedFile]:
    files = []
    records = iter(numstat.split(b"\0")[:-1])
    for record in records:
        added, deleted, path = record.split(b"\t", 2)
        # A rename has no name here, and its two names follow as records of their own.
        renamed_from = None if path else _text(next(records))
        is_binary = added == b"-"
        files.append(
            ChangedFile(
                path=_text(path or next(records)),
                renamed_from=renamed_from,
                added=None if is_binary else int(added),
                deleted=None if is_binary else int(deleted),
            )
        )
    return files


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")
