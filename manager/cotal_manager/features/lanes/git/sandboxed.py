"""The folder of a sandboxed lane, where the host runs nothing that the agent has written.

The host never runs git in the checkout, and opens no file there. `confined` does that for it, in a
sandbox like the agent's, which has none of the user's credentials. So the host has repositories of
its own, which the sandbox can only read:

- `own` stands in for the checkout. Its `HEAD` follows the agent's, and `LaneFolder` pushes, merges
  and lands from it. Commits reach it by a fetch, and LFS objects as bytes that must fit their hash.
- `mirror` stands in for the remote. The agent fetches from it, and a hook's dry run pushes to it.

A commit can steer git too, by three files. So the host's merges use no filter or driver that
`.gitattributes` asks for, and it follows `.lfsconfig` and `.gitmodules` only as the base has them.
"""

import contextlib
import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cotal_keeper.sandbox.paths import is_within
from cotal_manager.features.lanes.git.confined import ConfinedCheckout
from cotal_manager.features.lanes.git.folder import LaneFolder, merge_commit, text_of, tracking
from cotal_manager.features.lanes.rows import LaneRow
from cotal_manager.reconcile.launching.environment import Environment
from cotal_manager.repositories import hooks, lfs, submodules
from cotal_manager.repositories.repository import QUERY_S, TIMEOUT_S, LaneError, Repository, remove
from cotal_manager.repositories.unsaved import START

MAX_OWN_GRANTS = 3
"""A lane adds at most this many paths to `readable`, for its agent or for a check."""

_MIRRORED = [f"+refs/{kind}/*:refs/{kind}/*" for kind in ("heads", "tags", "notes")]
_HANDED_ON = "user.name", "user.email", "core.hooksPath"
"""The user may have these in a file that the sandbox hides."""
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_PLAIN_MERGE = "git merge-file --marker-size=%L %A %O %B"
_LOOK_AGAIN_S = 60


def folder_of(lane: LaneRow, environment: Environment) -> LaneFolder:
    return SandboxedFolder(lane, environment) if lane.spec.launch.sandbox else LaneFolder(lane)


class SandboxedFolder(LaneFolder):
    def __init__(self, lane: LaneRow, environment: Environment) -> None:
        self._shared = Path(lane.checkout).with_name("shared")
        super().__init__(lane, self._shared / "own", _trusted_search_path(lane))
        self._storage = self.root / "lfs"
        """Only the objects are shared, since git-lfs logs the manager's variables beside them."""
        self.merging = self._shared / "merge"
        self._own_names += self._shared.name, self._storage.name
        self._mirror = self._work.at(self._shared / "mirror.git")
        self._inside = ConfinedCheckout(lane, environment, self.work, self._work, self._mirror.path)
        self._seen = self._work.path / ".git" / "cotal-seen"
        """This file has the `_stamp` of the checkout from before its head was last read."""

    def readable(self, *, for_check: bool) -> list[str] | None:
        paths = [self.brief, self._shared, *[self.work] * for_check]
        return [*(self._lane.spec.launch.readable or ()), *map(str, paths)]

    # Making the checkout.

    async def _fill(self, draft: Repository, after: Mapping[str, str]) -> None:
        await self._make_own_repositories()
        lane, own = self._lane, self._work
        start = await own.git("rev-parse", tracking(lane.branch if lane.head else lane.base))
        if after and not lane.head:
            copy = await self._copy_to_merge_in(self.merging)
            await copy.git("checkout", "-q", "--detach", start, "--")
            for name, commit in after.items():
                await merge_commit(copy, own, commit, f"Start {lane.spec.name} from {name}")
            start = await copy.git("rev-parse", "HEAD")
            await own.fetch_commit(copy.path, start)
        await own.git("update-ref", START, start)
        await own.git("update-ref", "--no-deref", "--create-reflog", "HEAD", start)
        await self._supply_lfs_objects(start)
        # Through a hard link, the agent could write to the mirror's files.
        await self._clone(self._mirror.path, draft.path, "--no-hardlinks")
        for key, value in (await self._checkouts_settings()).items():
            await draft.git("config", key, value)
        await replace(self._inside, work=draft.path).call("check_out", start)

    async def _make_own_repositories(self) -> None:
        own, mirror = self._work, self._mirror
        for folder in (self._shared, self._storage):
            await remove(folder)
            folder.mkdir()
        clone = "clone", "-q", "--bare", "--template=", "--", self._url, str(mirror.path)
        await own.at(self.root).git(*clone)
        await self._clone(mirror.path, own.path, "--shared", "--template=")
        await own.git("config", "remote.origin.url", self._url)
        await own.git("config", "lfs.storage", str(self._storage))
        await own.git("config", "core.filesRefLockTimeout", "5000")  # A diff also moves `HEAD`.
        (mirror.path / "lfs" / "objects").mkdir(parents=True)
        (self._storage / "objects").symlink_to(mirror.path / "lfs" / "objects")

    async def _clone(self, source: Path, to: Path, *options: str) -> None:
        clone = "clone", "-q", "-n", "-o", "origin", *options, "--", str(source), str(to)
        await self._work.at(self.root).on_disk().git(*clone)

    async def _checkouts_settings(self) -> dict[str, str]:
        users = replace(self._work, hooks=True)
        handed_on = {key: value for key in _HANDED_ON if (value := await users.ask("config", key))}
        mirror = self._mirror.path.as_uri()
        return handed_on | {
            "remote.origin.url": self._url,
            f"url.{mirror}.insteadOf": self._url,
            f"url.{self._url}.pushInsteadOf": self._url,
            "lfs.url": mirror,
            # The user's keys are hidden, so a commit that had to be signed could not be made.
            "commit.gpgSign": "false",
            "tag.gpgSign": "false",
        }

    # Bringing the agent's work out.

    async def head(self) -> str:
        own, stamp = self._work, self._stamp()
        if stamp is not None and stamp == text_of(self._seen):
            return await super().head()
        head = await self._inside.call("head") or ""
        if not _COMMIT.fullmatch(head):
            raise LaneError(f"git names no commit as the head of {self.work}")
        if head != await own.resolve("HEAD"):
            await self._inside.fetch(head)
            await own.git("update-ref", "--no-deref", "HEAD", head)
        self._seen.write_text(stamp or "")
        return head

    def _stamp(self) -> str | None:
        """Return a text that changes when the head may have, so that an idle lane costs little.

        To move the head, git makes a lock file in one of these folders. The time of a change is
        coarse, so one that is very recent tells nothing.
        """
        git_dir, now = self.work / ".git", time.time()
        if os.path.islink(git_dir):
            return None
        folders = [each for each in (git_dir, git_dir / "reftable") if os.path.isdir(each)]
        times = [os.lstat(folder).st_ctime for folder in folders]
        return f"{times} {now // _LOOK_AGAIN_S}" if times and now - max(times) > 1 else None

    async def _added_pointers(self, tip: str, since: Sequence[str]) -> list[lfs.Pointer]:
        await self._take_lfs_objects("--ignore-missing", tip, "--not", *since)
        return await super()._added_pointers(tip, since)

    async def _take_lfs_objects(self, *revisions: str) -> None:
        pointers = await lfs.pointers_in(self._work, *revisions)
        if not (wanted := [pointer for pointer in pointers if not pointer.is_in(self._storage)]):
            return
        async with self._work.temporary_folder() as folder:
            with contextlib.closing(lfs.Receiver(wanted, folder / "part", self._storage)) as into:
                await self._inside.stream("print_lfs_objects", wanted, take=into.take)

    async def _push(self, head: str) -> None:
        await super()._push(head)
        await self._refresh_mirror()
        await self._inside.call("track", await self._work.resolve(tracking(self._lane.branch)))

    async def _ask_hook(self, source: Repository, commit: str, branch: str, to: str) -> None:
        await self._refresh_mirror()
        is_merge = source.path != self._work.path
        users_hooks = await hooks.folder_of(self._work)
        inside = replace(self._inside, readable=[users_hooks])
        theirs = await self._work.resolve(tracking(self._lane.branch))
        await inside.call("ask_hook", source.path if is_merge else None, commit, branch, to, theirs)

    async def uncommitted(self) -> str | None:
        return await self._inside.call("uncommitted")

    async def _unsaved_in_checkout(self) -> str | None:
        await self._refresh_mirror()
        await self._take_lfs_objects(*self._published())
        return await self._inside.call("unsaved", await self._upload_published())

    # Bringing the work of others in.

    async def _refresh_mirror(self, timeout_s: float = TIMEOUT_S) -> None:
        own, mirror, base = self._work, self._mirror, self._lane.base
        fetch = "fetch", "-q", "--prune", "--no-write-fetch-head", "--", self._url, *_MIRRORED
        # The user's git may refuse to find a bare repository by itself.
        mirror = mirror.using(GIT_DIR=str(mirror.path))
        await mirror.git(*fetch, timeout_s=timeout_s)
        tip = await mirror.resolve(f"refs/heads/{base}")
        if tip is not None and tip != await own.resolve(tracking(base)):
            await self._supply_lfs_objects(tip, settings=tip)
            await own.git("update-ref", tracking(base), tip)

    async def _supply_lfs_objects(self, commit: str, settings: str | None = None) -> None:
        """Download what a checkout of the commit needs. That checkout tells what is missing."""
        server = lfs.LfsServer(self._url, self._work, settings or tracking(self._lane.base))
        await server.download_tree(commit, self._storage)

    async def catch_up(self) -> None:
        await self._refresh_mirror(QUERY_S)
        await super().catch_up()

    async def _fast_forward(self, commit: str) -> None:
        await self._supply_lfs_objects(commit)
        await self._inside.call("fast_forward", commit)

    # Checking and landing.

    async def tree(self, name: str, commit: str, *, merged: bool) -> Path:
        to = self.trees / name
        await remove(to)
        to.mkdir(parents=True)
        if merged:
            await self._refresh_mirror()
        inside = replace(self._inside, writable=[to])
        await inside.call("tree", self.merging if merged else None, to, commit)
        return to

    async def _copy_to_merge_in(self, to: Path) -> Repository:
        copy = await super()._copy_to_merge_in(to)
        with (to / ".git" / "info" / "attributes").open("a") as attributes:
            attributes.write("* -filter !diff\n")
        drivers = await copy.ask("config", "--name-only", "--get-regexp", r"^merge\..*\.driver$")
        return copy.configured(dict.fromkeys((drivers or "").splitlines(), _PLAIN_MERGE))

    def _lfs_server(self, source: Repository, commit: str) -> lfs.LfsServer:
        return lfs.LfsServer(self._url, self._work, tracking(self._lane.base))

    async def prepare_landing(self, onto: str, merged: str) -> None:
        copy, remedy = self._merge, f"review {self._lane.branch}, and merge it yourself"
        if await copy.resolve(f"{onto}:.lfsconfig") != await copy.resolve(f"{merged}:.lfsconfig"):
            raise LaneError(f"a sandboxed lane may not change .lfsconfig; {remedy}")
        if path := await submodules.with_new_url(copy, merged, onto):
            raise LaneError(f"a sandboxed lane may not give the submodule {path} a URL; {remedy}")
        await super().prepare_landing(onto, merged)


def _trusted_search_path(lane: LaneRow) -> str:
    """Return where the host looks for git and git-lfs: in no folder that the agent can write."""
    launch = lane.spec.launch
    granted = [os.path.expanduser(path) for path in launch.writable or ()]
    writable = [*granted, *map(os.path.realpath, granted), str(Path(lane.checkout).parents[1])]
    folders = f"{launch.inherited_path or ''}:{os.environ.get('PATH', os.defpath)}".split(":")
    return ":".join(
        folder
        for folder in filter(os.path.isabs, folders)
        if not (is_within(folder, writable) or is_within(os.path.realpath(folder), writable))
    )
