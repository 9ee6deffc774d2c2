"""A lane's folder on its host, and every call of git. No name or URL is ever read as an option."""

import os
import shutil
import tempfile
import textwrap
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import anyio

from cotal.errors import Code, CotalError
from cotal_manager.lanes import processes
from cotal_manager.lifecycle.lanes import LaneRow

TIMEOUT_S = 900
ASKING_S = 30

_NO_HOOKS = ("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "gc.auto=0")
_KEPT_VARIABLES = ("GIT_SSH", "GIT_CONFIG", "GIT_SSL", "GIT_ASKPASS", "GIT_AUTHOR", "GIT_COMMITTER")
_NOBODY = ("-c", "user.name=cotal", "-c", "user.email=cotal@localhost")
_START = "refs/cotal/start"
_SENT = "refs/cotal/sent"
"""The last commit that was, or was about to be, pushed to the lane's branch."""
_MAX_NAMED = 5


class Snag(CotalError):
    """It is noted in the lane's row, and is no failure of the manager's."""

    def __init__(self, what: str) -> None:
        super().__init__(
            Code.FAILED,
            textwrap.shorten(what, 400, placeholder=" ..."),
            "mend that on the lane's host",
        )


async def _run(cwd: Path, *arguments: str, timeout_s: float = TIMEOUT_S) -> processes.Finished:
    # GIT_DIR and its like would point every call at another repository.
    env = {k: v for k, v in os.environ.items() if k[:4] != "GIT_" or k.startswith(_KEPT_VARIABLES)}
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_CEILING_DIRECTORIES": str(cwd.parent), "LC_ALL": "C"}
    return await processes.run(["git", *_NO_HOOKS, *arguments], cwd, env, timeout_s)


async def git(cwd: Path, *arguments: str, timeout_s: float = TIMEOUT_S) -> str:
    done = await _run(cwd, *arguments, timeout_s=timeout_s)
    if done.code:
        said = [line.strip() for line in done.err.splitlines() if not line.startswith("hint")]
        raise Snag(f"git {arguments[0]}: {'; '.join(filter(None, said)) or 'it failed'}")
    return done.out


async def branches_of(repo: str) -> tuple[str | None, list[str]]:
    """Its default branch, and all that it has."""
    patterns = "HEAD", "refs/heads/*"
    text = await git(Path("/"), "ls-remote", "--symref", "--", repo, *patterns, timeout_s=ASKING_S)
    lines = [line.split("\t") for line in text.splitlines()]
    head = next((what for what, ref in lines if ref == "HEAD" and what[:4] == "ref:"), None)
    names = [ref.removeprefix("refs/heads/") for _, ref in lines if ref.startswith("refs/heads/")]
    return head and head.removeprefix("ref: refs/heads/"), names


class Folder:
    """`work` is the agent's. `merge` and those in `trees` are clones that only we touch."""

    def __init__(self, lane: LaneRow) -> None:
        self.work = Path(lane.checkout)
        self.root = self.work.parent
        self.brief = self.root / "brief.md"
        self.merging = self.root / "merge"
        self._lane = lane

    async def create(self, after: Mapping[str, str]) -> None:
        """From the base and those lanes' commits; or from its own, if the checkout was lost."""
        lane = self._lane
        for folder in (self.root.parent, self.root):
            folder.mkdir(mode=0o700, exist_ok=True)
        for leftover in list(self.root.glob("draft*")):
            await remove(leftover)
        draft = Path(tempfile.mkdtemp(prefix="draft", dir=self.root))
        await git(self.root, "clone", "-q", "-n", "-o", "origin", "--", lane.spec.repo, str(draft))
        start = _tracking(lane.branch if lane.head else lane.base)
        await git(draft, "checkout", "-q", "--no-track", "-B", lane.branch, start, "--")
        # So that the repository's own tags do not pass for work that was never pushed.
        await git(draft, "fetch", "-q", ".", "refs/tags/*:refs/remotes/origin-tags/*")
        for name, commit in () if lane.head else after.items():
            await _merge(draft, commit, f"Start {lane.spec.name} from {name}", "--ff")
        await git(draft, "update-ref", _START, "HEAD")
        self.brief.write_text(lane.spec.brief or "")
        draft.rename(self.work)

    async def first_commit(self) -> str:
        return await git(self.work, "rev-parse", "--verify", _START)

    async def head(self) -> str:
        if what := self._halfway():
            raise Snag(f"a {what} is unfinished in {self.work}")
        return await git(self.work, "rev-parse", "--verify", "HEAD^{commit}")

    async def push(self, head: str) -> None:
        try:
            await self._send(head)
        except Snag as refusal:
            try:
                theirs = await self._fetch(self.work, self._lane.branch, ASKING_S)
            except Snag:
                raise refusal from None
            if await _contains(self.work, _SENT, theirs):
                raise
            if theirs not in await git(self.work, "rev-list", "--walk-reflogs", "HEAD"):
                what = f"{self._lane.branch} has commits that the checkout lacks"
                raise Snag(f"{what}; merge origin/{self._lane.branch} in {self.work}") from None
            # The agent has pushed that itself, and then rewritten it.
            await git(self.work, "update-ref", _SENT, theirs)
            await self._send(head)

    async def _send(self, head: str) -> None:
        """After an amend or a rebase, the branch gets a merge that has the new tree alone."""
        tip = (await _run(self.work, "rev-parse", "-q", "--verify", _SENT)).out or head
        if await _contains(self.work, head, tip):
            tip = head
        elif (await _run(self.work, "rev-parse", "-q", "--verify", f"{tip}^")).out != head or (
            await _run(self.work, "diff", "--quiet", head, tip, "--")
        ).code:
            parents, why = ("-p", head, "-p", tip), f"Follow a rewrite of {self._lane.spec.name}"
            tip = await git(
                self.work, *_NOBODY, "commit-tree", *parents, "-m", why, f"{head}^{{tree}}"
            )
        await git(self.work, "update-ref", _SENT, tip)
        await _push(self.work, self._lane.spec.repo, tip, self._lane.branch)
        await git(self.work, "update-ref", _tracking(self._lane.branch), tip)

    async def catch_up(self) -> None:
        """With what others have pushed to its branch. Git itself spares uncommitted work."""
        theirs = await self._fetch(self.work, self._lane.branch, ASKING_S)
        if not await _contains(self.work, _SENT, theirs):
            await git(self.work, "merge", "-q", "--ff-only", theirs)

    async def _fetch(self, into: Path, branch: str, timeout_s: float = TIMEOUT_S) -> str:
        fetch = partial(git, into, "fetch", "-q", "--no-tags", timeout_s=timeout_s)
        await fetch("--", self._lane.spec.repo, f"+refs/heads/{branch}:{_tracking(branch)}")
        return await git(into, "rev-parse", "--verify", _tracking(branch))

    async def unsaved(self) -> str | None:
        """What deleting the folder would lose."""
        if not self.work.exists():
            return None
        ours = (self.work.name, self.brief.name, self.merging.name, "trees")
        if others := [
            p.name for p in self.root.iterdir() if p.name not in ours and p.name[:5] != "draft"
        ]:
            return f"{', '.join(others[:_MAX_NAMED])} beside it"
        if (await git(self.work, "worktree", "list", "--porcelain")).count("\nworktree "):
            return "other worktrees"
        return await _unsaved(self.work, self._lane.landed and self._lane.head)

    async def uncommitted(self) -> str | None:
        return await _uncommitted(self.work)

    def _halfway(self) -> str | None:
        """Meanwhile `HEAD` is not the agent's work."""
        marks = {"rebase-merge": "rebase", "rebase-apply": "rebase", "MERGE_HEAD": "merge"}
        return next(
            (what for mark, what in marks.items() if (self.work / ".git" / mark).exists()), None
        )

    async def brings(self, commit: str, head: str, onto: str) -> bool:
        """Whether landing `head` would bring that commit into the base."""
        where = self.merging
        return await _contains(where, head, commit) and not await _contains(where, onto, commit)

    async def tree(self, name: str, commit: str, *, merged: bool) -> Path:
        """Exactly that commit, whatever the agent does meanwhile."""
        await self._clone(self.merging if merged else self.work, tree := self.root / "trees" / name)
        await git(tree, "checkout", "-q", "--detach", commit, "--")
        return tree

    async def _clone(self, source: Path, to: Path) -> None:
        await remove(to)
        await git(self.root, "clone", "-q", "-n", "--shared", "--", str(source), str(to))

    async def merge(self, head: str) -> tuple[str, str]:
        """The base's present commit, and the merge of `head` onto that."""
        await self._clone(self.work, self.merging)
        onto = await self._fetch(self.merging, self._lane.base)
        await git(self.merging, "checkout", "-q", "--detach", onto, "--")
        await _merge(self.merging, head, f"Land {self._lane.spec.name}", "--no-ff")
        return onto, await git(self.merging, "rev-parse", "HEAD")

    async def base_now(self, merged: str) -> tuple[str, bool]:
        """The base's present commit, and whether that has `merged`."""
        tip = await self._fetch(self.merging, self._lane.base)
        return tip, await _contains(self.merging, tip, merged)

    async def push_base(self, merged: str) -> None:
        await _push(self.merging, self._lane.spec.repo, merged, self._lane.base)


async def _uncommitted(work: Path) -> str | None:
    changed = await git(work, "status", "--porcelain", "--untracked-files=normal")
    names = [line.split(None, 1)[1] for line in changed.splitlines()]
    return f"uncommitted changes ({', '.join(names[:_MAX_NAMED])})" if names else None


async def _unsaved(work: Path, landed: str | None) -> str | None:
    if found := await _uncommitted(work):
        return found
    kept = ["--remotes", *filter(None, [landed])]
    if (
        count := await git(
            work, "rev-list", "--count", f"--exclude={_START}", "--all", "HEAD", "--not", *kept
        )
    ) != "0":
        return f"{count} unpushed commits or stashes"
    # Of a repository within it, a commit holds only an id.
    for entry in (await git(work, "ls-files", "--stage", "-z")).split("\0"):
        inner = work / entry.partition("\t")[2]
        is_repository = entry.startswith("160000") and (inner / ".git").exists()
        if is_repository and (found := await _unsaved(inner, None)):
            return f"{found} in {inner.name}"
    return None


def _tracking(branch: str) -> str:
    return f"refs/remotes/origin/{branch}"


async def _push(cwd: Path, repo: str, commit: str, branch: str) -> None:
    """Never forced. If the branch has moved on, the other side refuses it."""
    await git(cwd, "push", "-q", "--", repo, f"{commit}:refs/heads/{branch}")


async def _contains(cwd: Path, tip: str, commit: str) -> bool:
    return (await _run(cwd, "merge-base", "--is-ancestor", commit, tip)).code == 0


async def _merge(cwd: Path, commit: str, message: str, how: str) -> None:
    named = (await _run(cwd, "config", "user.email")).out
    author = () if named else _NOBODY
    if (done := await _run(cwd, *author, "merge", "-q", how, "-m", message, commit)).code:
        files = (await git(cwd, "diff", "--name-only", "--diff-filter=U")).splitlines()
        conflict = f"the merge conflicts in {', '.join(files[:_MAX_NAMED])}"
        raise Snag(conflict if files else f"git merge: {done.err}")


async def remove(folder: Path) -> None:
    await anyio.to_thread.run_sync(shutil.rmtree, folder, True, abandon_on_cancel=True)
