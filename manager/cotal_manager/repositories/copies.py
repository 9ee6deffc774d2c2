"""Copies of the agent's repository at one commit, for checks, for hooks and for the merge.

A clone would not do: its `origin` is the checkout, and it has neither the checkout's
remote-tracking refs nor its settings. A copy has all of those, and borrows the objects.
"""

import re
import shutil
from functools import partial
from pathlib import Path

import anyio

from cotal_manager.repositories import lfs, submodules, unsaved
from cotal_manager.repositories.repository import (
    LaneError,
    MissingObject,
    Repository,
    as_input,
)

_COPIED = "info", "hooks", "git-crypt"
"""Folders in `.git` that the configuration relies on."""
_NOT_COPIED = "core.worktree", "extensions.worktreeConfig", "extensions.refStorage"
_PRIVATE_REFS = "refs/cotal/", "refs/stash", "refs/bisect/", "refs/worktree/"
_MAX_COPIED_BYTES = 1024 * 1024


async def branch_of(repository: Repository) -> str | None:
    ref = await repository.ask("symbolic-ref", "-q", "HEAD")
    return ref and ref.removeprefix("refs/heads/")


async def begin_branch(clone: Repository, branch: str, start: str) -> None:
    """Check out a new clone, and note which tags came with it."""
    await clone.git("checkout", "-q", "--no-track", "-B", branch, start, "--")
    await clone.git("fetch", "-q", "--no-prune", ".", f"refs/tags/*:{unsaved.CLONED_TAGS}*")


async def of_refs(source: Repository, to: Path, origin: str | None = None) -> Repository:
    """Make a repository with the source's refs and objects, but with none of its settings."""
    copy = await source.create(to, origin)
    await copy.borrow_from(source)
    listing = await source.records("for-each-ref", "--format=%(objectname) %(refname) %(symref)")
    every_ref = (line.split(" ") for line in listing)
    refs = [ref for ref in every_ref if not ref[1].startswith(_PRIVATE_REFS)]
    plain = (f"{commit} {name}" for commit, name, target in refs if not target)
    (to / ".git" / "packed-refs").write_bytes(as_input(plain))
    for _, name, target in refs:
        if target:
            await copy.git("symbolic-ref", name, target)
    return copy


async def share_lfs_objects(work: Repository, copy: Repository) -> None:
    await copy.git("config", "lfs.storage", str(await lfs.storage_of(work)))


async def make(
    work: Repository, source: Repository, to: Path, commit: str, branch: str | None
) -> Repository:
    """Check out a commit of `source`, with the settings and the submodules that `work` has."""
    copy = await of_refs(source, to)
    await _copy_settings(work, copy)
    if not await copy.has(commit):
        await _fetch(copy, commit)
    options = ["-B", branch] if branch else ["--detach"]
    try:
        await copy.git("checkout", "-q", *options, commit, "--")
    except LaneError as error:
        raise MissingObject(error.message) if await lfs.is_used(copy, commit) else error from None
    await lfs.fill(copy)
    await _add_submodules(work, copy)
    return copy


async def _copy_settings(work: Repository, copy: Repository) -> None:
    theirs, ours = await work.git_dir(), copy.path / ".git"
    shutil.copyfile(theirs / "config", ours / "config")
    for name in _COPIED:
        if (theirs / name).is_dir():
            copy_folder = partial(shutil.copytree, theirs / name, ours / name, symlinks=True)
            await anyio.to_thread.run_sync(copy_folder)
    for key in _NOT_COPIED:
        # Git cannot even start in the copy while `core.worktree` leads elsewhere.
        if await work.ask("config", "--file", str(ours / "config"), key) is not None:
            await work.git("config", "--file", str(ours / "config"), "--unset-all", key)
    # What lands is the whole commit, however little of it the agent has checked out.
    await copy.git("config", "core.sparseCheckout", "false")
    await _lend_lfs_objects(work, copy)


async def _lend_lfs_objects(work: Repository, copy: Repository) -> None:
    """Give the copy a storage of its own, or `git lfs prune` there would empty the agent's.

    git-lfs fills it, without a download, from the `lfs` folder beside any of git's alternates.
    """
    lender = copy.path.resolve() / ".git" / "lender"
    (lender / "objects").mkdir(parents=True)
    (lender / "lfs").symlink_to(await lfs.storage_of(work))
    with (copy.path / ".git" / "objects" / "info" / "alternates").open("ab") as alternates:
        alternates.write(as_input([str(lender / "objects")]))
    await copy.git("config", "lfs.storage", "lfs")


async def _fetch(copy: Repository, commit: str) -> None:
    """Fetch a commit that the agent lacks, as when the base has moved a submodule to it."""
    await copy.run("fetch", "-q", "origin")
    if not await copy.has(commit):
        await copy.git("fetch", "-q", "origin", commit)


async def _add_submodules(work: Repository, copy: Repository) -> None:
    links = await submodules.gitlinks(copy, "HEAD")
    used = {path: inner for path in links if (inner := submodules.checkout_at(work, path))}
    # An agent that works with submodules would also have fetched one that the base has gained.
    gained = links.keys() - await submodules.gitlinks(work, "HEAD") - used.keys() if used else ()
    for path in (*used, *gained):
        try:
            if inner := used.get(path):
                await make(inner, inner, copy.path / path, links[path], await branch_of(inner))
            else:
                literal = copy.using(GIT_LITERAL_PATHSPECS="1")
                await literal.git("submodule", "update", "-q", "--init", "--recursive", "--", path)
        except LaneError as error:
            what = f"the submodule {path} cannot be checked out: {error.message}"
            raise MissingObject(what) from None


async def add_ignored(work: Repository, copy: Repository) -> None:
    """Give the copy what git ignores in the checkout, such as the tools that a hook runs."""
    listing = "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    names = [name.rstrip("/") for name in await work.records(*listing)]
    await anyio.to_thread.run_sync(_link, work.path, copy.path.resolve(), names)
    # A pattern such as `build/` does not match a link to a folder.
    (copy.path / ".git" / "info").mkdir(exist_ok=True)
    with (copy.path / ".git" / "info" / "exclude").open("ab") as patterns:
        patterns.write(as_input(["", *map(_pattern_for, names)]))


def _pattern_for(name: str) -> str:
    """Return an ignore pattern for the name. A line break, which none can hold, becomes `?`."""
    return "/" + re.sub(r"[\r\n]", "?", re.sub(r"[\\*?\[ ]", r"\\\g<0>", name))


def _link(work: Path, copy: Path, names: list[str]) -> None:
    for name in names:
        source, target = work / name, copy / name
        if target.is_symlink() or target.exists() or not target.resolve().is_relative_to(copy):
            continue
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            # A build would write through a link, into the agent's own object files.
            if source.is_file() and source.stat().st_size <= _MAX_COPIED_BYTES:
                shutil.copy2(source, target)
            else:
                target.symlink_to(source)
        except (FileNotFoundError, FileExistsError, NotADirectoryError):
            continue  # The agent has deleted it meanwhile, or the commit has a file in its way.
