"""All that the host does with a sandboxed agent's checkout. This program runs in the sandbox.

It reads one request as JSON, and prints one answer. The checkout's hooks, settings and links can
make it do anything that the agent could do, so the host trusts its answers no more than the agent.
"""

import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio

from cotal.errors import CotalError
from cotal_manager.repositories import copies, hooks, lfs, unsaved
from cotal_manager.repositories.repository import LaneError, Repository


@dataclass(frozen=True)
class Checkout:
    work: Repository
    own: Path
    """This is the host's repository. It can only be read, as can the mirror."""
    mirror: Path
    url: str
    branch: str

    async def check_out(self, commit: str) -> None:
        await self._take(commit)
        await lfs.enable(self.work, commit)
        await copies.begin_branch(self.work, self.branch, commit)
        await self.work.git("update-ref", unsaved.START, "HEAD")

    async def head(self) -> str:
        return await unsaved.settled_head(self.work)

    async def uncommitted(self) -> str | None:
        return await unsaved.uncommitted(self.work)

    async def unsaved(self, uploaded: list[tuple[str, int, str]]) -> str | None:
        pointers = [lfs.Pointer(*one) for one in uploaded]
        lanes, mirror = self.work.path.parents[1], self.mirror.as_uri()
        return await unsaved.UnsavedWorkSearch(self.work, self.url, lanes, pointers, mirror).find()

    async def track(self, commit: str | None) -> None:
        """Note what the repository has on the lane's branch, as a push or a fetch would."""
        tracking = f"refs/remotes/origin/{self.branch}"
        if commit is None:
            await self.work.git("update-ref", "-d", tracking)
        else:
            await self._take(commit)
            await self.work.git("update-ref", tracking, commit)

    async def fast_forward(self, commit: str) -> None:
        await self.track(commit)
        await self.work.git("merge", "-q", "--ff-only", "--no-autostash", commit)

    async def tree(self, source: str | None, to: str, commit: str) -> None:
        holder = self.work.at(Path(source)) if source else self.work
        await copies.make(self.work, holder, Path(to), commit, await copies.branch_of(self.work))

    async def ask_hook(
        self, source: str | None, commit: str, branch: str, to: str, theirs: str | None
    ) -> None:
        await self.track(theirs)
        if source is None:
            await self._take(commit)
        await hooks.require_visible(self.work)
        holder = self.work.at(Path(source)) if source else self.work
        await hooks.PrePush(self.work, self.url, {}, self.mirror).ask(holder, commit, branch, to)

    async def print_lfs_objects(self, wanted: list[tuple[str, int, str]]) -> None:
        """Print `+` and the content of each object, or `-` if the checkout lacks it."""
        storage, out = await lfs.storage_of(self.work), sys.stdout.buffer
        for pointer in (lfs.Pointer(*one) for one in wanted):
            out.write(b"+" if (is_here := pointer.is_in(storage)) else b"-")
            if is_here:
                with pointer.file_in(storage).open("rb") as content:
                    shutil.copyfileobj(content, out)

    async def _take(self, commit: str) -> None:
        if not await self.work.has(commit):
            await self.work.fetch_commit(self.own, commit)


async def _answer(request: dict[str, Any]) -> dict[str, object]:
    work = Repository(Path(request["work"]), Path(request["scratch"]))
    places = Path(request["own"]), Path(request["mirror"])
    checkout = Checkout(work, *places, request["url"], request["branch"])
    try:
        return {"value": await getattr(checkout, request["method"])(*request["arguments"])}
    except CotalError as error:
        return {"error": type(error).__name__, "message": error.message}
    except OSError as error:
        return {"error": LaneError.__name__, "message": str(error)}


def main() -> None:
    print(json.dumps(anyio.run(_answer, json.load(sys.stdin))))
