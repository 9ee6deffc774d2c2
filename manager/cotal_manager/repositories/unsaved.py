"""Finding what only a checkout has: in its files, its refs, and each repository within it."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from cotal_manager.repositories import lfs, remotes
from cotal_manager.repositories.repository import (
    LaneError,
    MissingObject,
    Repository,
    as_input,
    some_of,
)
from cotal_manager.repositories.submodules import GITLINK

START = "refs/cotal/start"
"""The lane's first commit. The LFS objects up to there came from the repository."""
CLONED_TAGS = "refs/remotes/origin-tags/"
"""The tags that came with the clone. They are not the lane's work, even if they move later."""

_NOT_WORK = "refs/remotes/", "refs/prefetch/", "refs/cotal/"
_UNFINISHED = {"rebase-merge": "rebase", "rebase-apply": "rebase", "MERGE_HEAD": "merge"}
_LEFT_DETACHED = re.compile(r"checkout: moving from ([0-9a-f]{40,64}) to ")


def unfinished(git_dir: Path) -> str | None:
    """Name the rebase or merge in progress. It moves `HEAD`, and may have put changes aside."""
    return next((what for mark, what in _UNFINISHED.items() if (git_dir / mark).exists()), None)


async def settled_head(checkout: Repository) -> str:
    if what := unfinished(checkout.path / ".git"):
        raise LaneError(f"a {what} is unfinished in {checkout.path}")
    return await checkout.git("rev-parse", "--verify", "HEAD^{commit}")


async def uncommitted(repository: Repository) -> str | None:
    options = "--porcelain", "-z", "--no-renames", "--untracked-files=normal"
    entries = await repository.records("status", *options, "--ignore-submodules=none")
    same = await _untouched(repository) if any(entry[:2] == " M" for entry in entries) else ()
    names = [entry[3:] for entry in entries if entry[:2] != " M" or entry[3:] not in same]
    names += await _hidden_changes(repository)
    return f"uncommitted changes ({some_of(names)})" if names else None


async def _untouched(repository: Repository) -> set[str]:
    """Return the files that git calls modified, though they have the very bytes that it stores.

    That is so in any clone, for a file that was committed before its `text` or `filter` attribute.
    """
    records = await repository.records("diff-files", "-z", "--raw", "--no-abbrev", "--no-renames")
    stored = {}
    for change, name in zip(records[::2], records[1::2], strict=True):
        old_mode, new_mode, blob = change.removeprefix(":").split()[:3]
        if old_mode == new_mode and new_mode.startswith("100"):
            stored[name] = blob
    # Git reads a quoted name as C would, so any byte can be given in octal.
    quoted = ('"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(name)) + '"' for name in stored)
    hashing = "hash-object", "--no-filters", "--stdin-paths"
    try:
        found = await repository.records(*hashing, given=as_input(quoted))
    except LaneError:
        return set()  # One cannot be read, or the agent has just deleted it.
    return {name for name, blob in zip(stored, found, strict=True) if stored[name] == blob}


async def _hidden_changes(repository: Repository) -> list[str]:
    """Return the changed files that `git status` skips: assume-unchanged and skip-worktree ones."""

    def if_marked(entry: str) -> str | None:
        is_marked = entry[0] == "S" or entry[0].islower()
        is_there = is_marked and os.path.lexists(repository.path / entry.partition("\t")[2])
        return entry[2:] if is_there else None

    marked = await repository.select("ls-files", "-z", "-v", "--stage", pick=if_marked)
    if not marked:
        return []
    async with repository.temporary_folder() as folder:
        keys = "core.ignoreStat", "core.sparseCheckout", "core.splitIndex"
        plain = dict.fromkeys(keys, "false")
        unmarked = repository.using(GIT_INDEX_FILE=str(folder / "index")).configured(plain)
        await unmarked.git("update-index", "-z", "--index-info", given=as_input(marked, "\0"))
        await unmarked.git("update-index", "-q", "--refresh")
        return await unmarked.records("diff-files", "-z", "--name-only")


@dataclass(frozen=True)
class UnsavedWorkSearch:
    work: Repository
    url: str
    lanes: Path
    """The folder of all lanes. A remote within it does not count as a safe copy."""
    uploaded: Collection[lfs.Pointer]
    mirror: str | None = None
    """This is asked in the place of `url`, which a sandbox has no credentials for."""

    async def find(self) -> str | None:
        seen: set[Path] = set()
        checkouts = [self.work]
        for checkout in checkouts:
            inner, strays = await _within(checkout)
            checkouts += inner
            found = await uncommitted(checkout)
            if strays and not found:
                found = f"files in the unused submodule {some_of(strays)}"
            if found := found or await self._in_history(checkout):
                return found + self._where(checkout.path)
            seen.add((await checkout.git_dir()).resolve())
        # Git keeps the repository of a submodule after its files have been taken out.
        for git_dir in {module for outer in seen for module in _modules(outer)} - seen:
            module = self.work.at(git_dir).using(GIT_DIR=str(git_dir), GIT_WORK_TREE=str(git_dir))
            if found := await self._in_history(module):
                return found + self._where(git_dir)
        return None

    def _where(self, path: Path) -> str:
        name = os.path.relpath(path.resolve(), self.work.path.resolve())
        return "" if name == "." else f" in {name}"

    async def _in_history(self, repository: Repository) -> str | None:
        git_dir = await repository.git_dir()
        if what := unfinished(git_dir):
            return f"an unfinished {what}"
        worktrees = await repository.records("worktree", "list", "--porcelain")
        paths = [line.removeprefix("worktree ") for line in worktrees if line[:9] == "worktree "]
        if others := [path for path in paths[1:] if os.path.exists(path)]:
            return f"other worktrees ({some_of(others)})"
        tips = await _tips(repository)
        urls = await self._remotes(repository)
        absent = set(tips)
        for url in urls:
            absent = absent and await remotes.absent_from(url, repository, absent)
        if absent:
            names = some_of(name for tip, name in tips.items() if tip in absent)
            return f"unpushed commits or stashes ({names})"
        return await self._lfs_objects(repository, urls)

    async def _lfs_objects(self, repository: Repository, urls: list[str]) -> str | None:
        """Name the LFS objects that no remote has. A commit can be pushed without them."""
        is_outermost = repository == self.work
        since = [f"^{START}"] if is_outermost else []
        safe = {pointer.oid for pointer in self.uploaded if is_outermost}
        held = await lfs.held(repository, "--exclude=refs/cotal/*", "--all", *since)
        doubted = [pointer for pointer in held if pointer.oid not in safe]
        async with repository.temporary_folder() as downloaded:  # Only a download proves it.
            for url in urls:
                with contextlib.suppress(MissingObject):
                    await lfs.LfsServer(url, repository, "HEAD").download(doubted, downloaded)
            names = some_of(pointer.path for pointer in doubted if not pointer.is_in(downloaded))
        return f"LFS objects that no remote has ({names})" if names else None

    async def _remotes(self, repository: Repository) -> list[str]:
        urls = [self.url] if repository == self.work else []
        for name in sorted(await repository.records("remote"), key=lambda name: name != "origin"):
            if url := await repository.ask("config", f"remote.{name}.url"):
                urls.append(url if ":" in url else str(repository.path / os.path.expanduser(url)))
        safe = [url for url in dict.fromkeys(urls) if not remotes.leads_into(url, self.lanes)]
        return [self.mirror or url if url == self.url else url for url in safe]


async def _within(checkout: Repository) -> tuple[list[Repository], list[str]]:
    """Return the repositories in tracked folders, and the gitlinks with files but no repository.

    `git status` shows neither.
    """
    folders: set[str] = set()

    def if_gitlink(entry: str) -> str | None:
        path = entry.partition("\t")[2]
        folder = os.path.dirname(path)
        while folder and folder not in folders:
            folders.add(folder)
            folder = os.path.dirname(folder)
        return path if entry.startswith(GITLINK) else None

    links = await checkout.select("ls-files", "-z", "--stage", pick=if_gitlink)
    inner = [name for name in (*links, *folders) if (checkout.path / name / ".git").exists()]
    strays = [name for name in links if name not in inner and any((checkout.path / name).glob("*"))]
    return [checkout.at(checkout.path / name) for name in inner], strays


def _modules(git_dir: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(git_dir / "modules"):
        if "HEAD" in files and "objects" in subfolders:
            subfolders[:] = ["modules"]
            yield Path(folder).resolve()


async def _tips(repository: Repository) -> dict[str, str]:
    """Return each object that has to be saved, with a name for it.

    What the agent threw away by an amend, a reset or a deletion is not among them.
    """
    listing = await repository.records("for-each-ref", "--format=%(refname) %(objectname)")
    refs = {name: tip for name, _, tip in (line.partition(" ") for line in listing)}
    tips = {}
    if head := await repository.resolve("HEAD"):
        subjects = "log", "--walk-reflogs", "--no-show-signature", "--format=%gs", "HEAD", "--"
        for left in await repository.select(*subjects, pick=_LEFT_DETACHED.match):
            if await repository.has(left[1]):
                tips[left[1]] = f"{left[1][:12]}, left behind on a detached HEAD"
        tips[head] = "HEAD"
    if "refs/stash" in refs:
        stashes = await repository.records("rev-list", "--walk-reflogs", "refs/stash", "--")
        tips |= dict.fromkeys(stashes, "stash")
    for name, tip in refs.items():
        is_cloned = name[:10] == "refs/tags/" and refs.get(CLONED_TAGS + name[10:]) == tip
        if not (is_cloned or name.startswith(_NOT_WORK)):
            tips[tip] = name.removeprefix("refs/").removeprefix("heads/")
    return tips
