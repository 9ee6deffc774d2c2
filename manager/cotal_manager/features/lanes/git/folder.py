"""A lane's folder on its host: making its checkout, pushing it, merging it and landing it."""

import os
import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from cotal_manager.features.lanes.rows import LaneRow
from cotal_manager.repositories import copies, hooks, lfs, remotes, submodules, unsaved
from cotal_manager.repositories.repository import (
    QUERY_S,
    TIMEOUT_S,
    LaneError,
    MergeConflict,
    Repository,
    failure,
    remove,
    some_of,
)
from cotal_manager.repositories.unsaved import START

_DEFAULT_AUTHOR = {"user.name": "cotal", "user.email": "cotal@localhost"}
_SENT = "refs/cotal/sent"
"""The last commit that was, or was about to be, pushed to the lane's branch."""
_DRAFT = re.compile(r"draft([a-z0-9_]{8}|-removed)")
_ASK_HOOK_AGAIN_S = 60


async def branches_of(repo: str) -> tuple[str | None, list[str]]:
    """Return the repository's default branch, and all of its branches."""
    listing = "ls-remote", "--symref", "--", repo, "HEAD", "refs/heads/*"
    lines = await Repository(Path("/"), Path(os.devnull)).select(
        *listing, pick=lambda line: line.split("\t"), timeout_s=QUERY_S
    )
    head = next((what for what, ref in lines if ref == "HEAD" and what[:4] == "ref:"), None)
    names = [ref.removeprefix("refs/heads/") for _, ref in lines if ref.startswith("refs/heads/")]
    return head and head.removeprefix("ref: refs/heads/"), names


class LaneFolder:
    """`work` is the agent's checkout. `merging` and `trees` hold copies that are the host's own."""

    def __init__(
        self, lane: LaneRow, stand_in: Path | None = None, search_path: str | None = None
    ) -> None:
        """With a `stand_in`, git runs in that repository, in the place of the checkout."""
        self.work = Path(lane.checkout)
        self.root = self.work.parent
        self.brief = self.root / "brief.md"
        self.merging = self.root / "merge"
        self.trees = self.root / "trees"
        self._own_names = [p.name for p in (self.work, self.brief, self.merging, self.trees)]
        self._lane, self._url = lane, lane.spec.repo
        # Hooks and filters run the agent's tools, and git-lfs may be one of those.
        launch = lane.spec.launch
        paths = launch.env.get("PATH", launch.inherited_path), os.environ.get("PATH", os.defpath)
        usual_path = os.pathsep.join(filter(None, paths))
        variables = {"PATH": usual_path if search_path is None else search_path}
        self._work = Repository(stand_in or self.work, self.trees / "scratch", variables)
        self._pushed = self._work.path / ".git" / "cotal-pushed"
        """This file names the last head that was pushed together with its LFS objects."""
        self._refused = self._work.path / ".git" / "cotal-refused"
        """This file has the last head that the pre-push hook refused, and the hook's message."""

    @property
    def _merge(self) -> Repository:
        return self._work.at(self.merging).using(GIT_LFS_SKIP_SMUDGE="1")

    def readable(self, *, for_check: bool) -> list[str] | None:
        """Return what a sandbox must show to the agent, or to a check."""
        return None

    async def create(self, after: Mapping[str, str]) -> None:
        """Check out the base merged with `after`, or the lane's branch if a checkout was lost."""
        for folder in (self.root.parent, self.root):
            folder.mkdir(mode=0o700, exist_ok=True)
        for leftover in filter(_is_draft, list(self.root.iterdir())):
            await remove(leftover)
        draft = self._work.at(Path(tempfile.mkdtemp(prefix="draft", dir=self.root)))
        await self._fill(draft, after)
        self.brief.write_text(self._lane.spec.brief or "")
        draft.path.rename(self.work)

    async def _fill(self, draft: Repository, after: Mapping[str, str]) -> None:
        lane = self._lane
        clone = "clone", "-q", "-n", "-o", "origin", "--", self._url, str(draft.path)
        await self._work.at(self.root).git(*clone)
        start = tracking(lane.branch if lane.head else lane.base)
        await lfs.enable(draft, start)
        await copies.begin_branch(draft, lane.branch, start)
        for name, commit in () if lane.head else after.items():
            await lfs.enable(draft, commit)
            await merge_commit(draft, draft, commit, f"Start {lane.spec.name} from {name}")
        await draft.git("update-ref", START, "HEAD")

    async def first_commit(self) -> str:
        return await self._work.git("rev-parse", "--verify", START)

    async def head(self) -> str:
        return await unsaved.settled_head(self._work)

    async def has_work(self, head: str) -> bool:
        """False if `head` changes no file, or has only caught up with the base."""
        # A checkout that was lost starts again from the lane's branch, so `START` will not do.
        first, last = [await self._work.resolve(f"{c}^{{tree}}") for c in (self._lane.start, head)]
        is_changed = first != last
        return is_changed and not await self._work.contains(tracking(self._lane.base), head)

    # Pushing the lane's branch.

    def has_pushed(self, head: str) -> bool:
        """True if `head` is pushed. The row alone cannot say: the first release omitted LFS."""
        return self._lane.pushed == head == text_of(self._pushed)

    async def push(self, head: str, *, ask_hook_again: bool = True) -> None:
        """Push the head. A hook may take minutes, so its recent refusal can be reused instead."""
        refused, _, why = text_of(self._refused).partition(" ")
        if refused == head and not ask_hook_again:
            age_s = abs(time.time() - self._refused.stat().st_mtime)
            if age_s < _ASK_HOOK_AGAIN_S:
                raise LaneError(why)
        try:
            await self._push(head)
        except hooks.HookRefusal as refusal:
            self._refused.write_text(f"{head} {refusal.message}", "utf-8")
            raise
        self._refused.unlink(missing_ok=True)
        self._pushed.write_text(head)

    async def _push(self, head: str) -> None:
        work, branch = self._work, self._lane.branch
        await remove(work.scratch)
        theirs = await self._their_tip()
        tip = await self._next_tip(head, theirs)
        since = [START, tracking(self._lane.base), *text_of(self._pushed).split()]
        pointers = await self._added_pointers(tip, since)
        if tip not in (head, theirs):
            # Our merge would hide the amended commit from a hook that reads only the last one. It
            # is offered as a new branch, since a hook may forbid force, and the host uses none.
            await self._ask_hook(work, head, branch, f"{branch}-{head[:12]}")
        await self._prepare_push(work, tip, branch if tip != theirs else None, pointers)
        await work.git("update-ref", "--create-reflog", _SENT, tip)
        if tip != theirs:
            await self._send(work, tip, branch)
            await work.git("update-ref", tracking(branch), tip)

    async def _added_pointers(self, tip: str, since: Sequence[str]) -> list[lfs.Pointer]:
        return await lfs.added(self._work, tip, since, await lfs.storage_of(self._work))

    async def _ask_hook(self, source: Repository, commit: str, branch: str, to: str) -> None:
        pre_push = hooks.PrePush(self._work, self._url, self._lane.spec.launch.env)
        await pre_push.ask(source, commit, branch, to)

    def _lfs_server(self, source: Repository, commit: str) -> lfs.LfsServer:
        return lfs.LfsServer(self._url, source, commit)

    async def _their_tip(self) -> str | None:
        work, branch = self._work, self._lane.branch
        tip = await remotes.tip_of(work, self._url, branch)
        if tip is None:
            await work.git("update-ref", "-d", tracking(branch))
        elif tip != await work.resolve(tracking(branch)):
            tip = await self._fetch(work, branch, "--no-tags")
        return tip

    async def _next_tip(self, head: str, theirs: str | None) -> str:
        """Return the commit to push: `head`, or after a rewrite a merge that has `head`'s tree.

        Its other parent is what the repository has, and never a commit that we only tried to push.
        """
        work, lane = self._work, self._lane
        if theirs is None or await work.contains(head, theirs):
            return head
        if not await self._was_ours(theirs):
            what = f"{lane.branch} has commits that the checkout lacks"
            raise LaneError(f"{what}; merge origin/{lane.branch} in {self.work}")
        tree = await work.git("rev-parse", f"{head}^{{tree}}")
        their_parent = await work.resolve(f"{theirs}^")
        their_tree = await work.resolve(f"{theirs}^{{tree}}")
        if their_parent == head and their_tree == tree:
            return theirs
        signing = ["-S"] if await work.ask("config", "--bool", "commit.gpgSign") == "true" else []
        parents, why = ("-p", head, "-p", theirs), f"Follow a rewrite of {lane.spec.name}"
        authored = await _with_author(work, work)
        return await authored.git("commit-tree", *signing, *parents, "-m", why, tree)

    async def _was_ours(self, commit: str) -> bool:
        """True if the host has pushed it, or if the agent has had it and has rewritten it since."""
        if await self._work.contains(_SENT, commit):
            return True
        past = "rev-list", "--walk-reflogs", "--ignore-missing", "HEAD", _SENT, "--"
        return any(await self._work.select(*past, pick=lambda one: one == commit or None))

    async def _prepare_push(
        self, source: Repository, commit: str, branch: str | None, pointers: Sequence[lfs.Pointer]
    ) -> None:
        """Ask the hook, and only then upload the LFS objects, before any ref leads to them.

        `branch` is None if the repository has the commit already, and the hook is then not asked.
        """
        server = self._lfs_server(source, commit)
        storage = await lfs.storage_of(self._work)
        await server.download(pointers, storage)
        if branch is not None:
            await self._ask_hook(source, commit, branch, branch)
        await server.upload(pointers, storage)

    async def _send(self, source: Repository, commit: str, branch: str) -> None:
        """Push without force, so that the repository refuses if the branch has moved on."""
        refspec = f"{commit}:refs/heads/{branch}"
        await source.git("push", "-q", *hooks.ONE_REF, "--", self._url, refspec)

    async def catch_up(self) -> None:
        """Fast-forward to what others have pushed to the branch. Git spares uncommitted work."""
        theirs = await self._fetch(self._work, self._lane.branch, "--no-tags", timeout_s=QUERY_S)
        if not await self._was_ours(theirs):
            await self._fast_forward(theirs)

    async def _fast_forward(self, commit: str) -> None:
        await self._work.git("merge", "-q", "--ff-only", "--no-autostash", commit)

    async def _fetch(
        self, into: Repository, branch: str, *options: str, timeout_s: float = TIMEOUT_S
    ) -> str:
        # FETCH_HEAD is left alone, because the agent's own `git pull` reads it.
        fetch = "fetch", "-q", "--no-prune", "--no-write-fetch-head", *options, "--", self._url
        await into.git(*fetch, f"+refs/heads/{branch}:{tracking(branch)}", timeout_s=timeout_s)
        return await into.git("rev-parse", "--verify", tracking(branch))

    # Finding unsaved work.

    async def unsaved(self) -> str | None:
        """Say what deleting the folder would lose. Pushed commits first get their LFS objects."""
        ours = self._own_names
        beside = [p.name for p in self.root.glob("*") if p.name not in ours and not _is_draft(p)]
        original_brief = self._lane.spec.brief or ""
        if self.brief.exists() and self.brief.read_bytes() != original_brief.encode():
            beside.append(f"a changed {self.brief.name}")
        if beside:
            return f"{some_of(beside)} beside it"
        return await self._unsaved_in_checkout() if self.work.exists() else None

    async def _unsaved_in_checkout(self) -> str | None:
        public = await self._upload_published()
        return await unsaved.UnsavedWorkSearch(
            self._work, self._url, self.root.parent, public
        ).find()

    def _published(self) -> list[str]:
        landed = [self._lane.head] if self._lane.landed and self._lane.head else []
        return ["--ignore-missing", "--remotes=origin", *landed, f"^{START}"]

    async def _upload_published(self) -> list[lfs.Pointer]:
        work, storage = self._work, await lfs.storage_of(self._work)
        public = await lfs.held(work, *self._published())
        await self._lfs_server(work, "HEAD").upload(public, storage)
        return public

    async def uncommitted(self) -> str | None:
        return await unsaved.uncommitted(self._work)

    # Checking and landing.

    async def tree(self, name: str, commit: str, *, merged: bool) -> Path:
        """Check out the commit in a new folder, which nothing that the agent does can change."""
        source = self._merge if merged else self._work
        to = self.trees / name
        await copies.make(self._work, source, to, commit, await copies.branch_of(self._work))
        return to

    async def merge(self, head: str) -> tuple[str, str]:
        """Merge `head` onto the base, in a copy. Return the base's commit and the merge."""
        copy, onto = await self.copy_of_base(self.merging)
        return onto, await self.merge_into(copy, head)

    async def merge_into(self, copy: Repository, commit: str) -> str:
        await merge_commit(copy, self._work, commit, f"Land {self._lane.spec.name}", "--no-ff")
        return await copy.git("rev-parse", "HEAD")

    async def copy_of_base(self, to: Path) -> tuple[Repository, str]:
        """Fetch the base, and check it out beside the lane's commits. Return its commit too."""
        work, merge, base = self._work, await self._copy_to_merge_in(to), self._lane.base
        if await work.is_partial():
            await merge.git("config", "remote.origin.promisor", "true")
        onto = await self._fetch(merge, base, *["--unshallow"] * await work.is_shallow())
        await merge.git("checkout", "-q", "--detach", onto, "--")
        # A check may compare with the local branch, as well as with the one of `origin`.
        if await merge.contains(onto, f"refs/heads/{base}"):
            await merge.git("update-ref", f"refs/heads/{base}", onto)
        return merge, onto

    async def _copy_to_merge_in(self, to: Path) -> Repository:
        copy = self._merge.at(to)
        await copies.of_refs(self._work, to, self._url)
        await copies.share_lfs_objects(self._work, copy)
        await _convert_no_files(copy)
        return copy

    async def would_land(self, commit: str, head: str, onto: str) -> bool:
        """True if landing `head` would bring that commit into the base."""
        merge = self._merge
        return await merge.contains(head, commit) and not await merge.contains(onto, commit)

    async def fetch_base(self, merged: str) -> tuple[str, bool]:
        """Return the base's present commit, and whether that contains `merged`."""
        tip = await self._fetch(self._merge, self._lane.base, "--no-tags")
        return tip, await self._merge.contains(tip, merged)

    async def prepare_landing(self, onto: str, merged: str) -> None:
        """Raise unless the user could push the merge, and a fresh clone could then check it out."""
        work, merge = self._work, self._merge
        await submodules.require_published(merge, self._url, merged, onto, work, self.root.parent)
        pointers = await lfs.added(merge, merged, [onto], await lfs.storage_of(work))
        pointers += await lfs.checked_out(merge, merged)
        await self._prepare_push(merge, merged, self._lane.base, pointers)

    async def push_base(self, merged: str) -> None:
        await self._send(self._merge, merged, self._lane.base)


def tracking(branch: str) -> str:
    return f"refs/remotes/origin/{branch}"


def _is_draft(path: Path) -> bool:
    return _DRAFT.fullmatch(path.name) is not None and path.is_dir()


def text_of(file: Path) -> str:
    return file.read_text("utf-8", "replace") if file.exists() else ""


async def _with_author(repository: Repository, like: Repository) -> Repository:
    """Return the repository, set up to make commits under the name that `like` commits under."""
    author = {key: await like.ask("config", key) or value for key, value in _DEFAULT_AUTHOR.items()}
    return repository.configured(author)


async def _convert_no_files(repository: Repository) -> None:
    """Turn off conversions: a file older than its attributes would look modified to the merge."""
    renormalizes = await repository.ask("config", "--bool", "merge.renormalize") == "true"
    info = repository.path / ".git" / "info"
    info.mkdir(exist_ok=True)
    (info / "attributes").write_text("" if renormalizes else "* -text -filter -ident\n")


async def merge_commit(
    into: Repository, author: Repository, commit: str, message: str, how: str = "--ff"
) -> None:
    repository = await _with_author(into, author)
    done = await repository.run("merge", "-q", how, "-m", message, commit)
    if done.code:
        files = await repository.records("diff", "-z", "--name-only", "--diff-filter=U")
        if files:
            raise MergeConflict(f"the merge conflicts in {some_of(files)}")
        raise failure("merge", done)
