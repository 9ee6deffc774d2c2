"""What a remote has now. A remote-tracking ref only says what it had once, so none is trusted."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from pathlib import Path

from cotal_manager.repositories.repository import QUERY_S, Repository, as_input

_CLONED = "+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*"


def leads_into(url: str, folder: Path) -> bool:
    """Return True if the URL is a path on this host that, with its links followed, is in there."""
    path = Path(url.removeprefix("file://"))
    return path.is_absolute() and path.resolve().is_relative_to(folder.resolve())


async def tip_of(repository: Repository, url: str, branch: str) -> str | None:
    def pick(line: str) -> str | None:
        commit, _, name = line.partition("\t")
        return commit if name == ref else None

    ref = f"refs/heads/{branch}"
    found = await repository.select("ls-remote", "--", url, ref, pick=pick, timeout_s=QUERY_S)
    return found[0] if found else None


async def absent_from(url: str, repository: Repository, objects: Collection[str]) -> set[str]:
    """Return those of the repository's objects that no ref of the remote leads to."""
    async with repository.temporary_folder() as folder:
        asking = await repository.create(folder, url)
        tips = await asking.select(
            "ls-remote", "origin", pick=lambda line: line.split()[0], timeout_s=QUERY_S
        )
    absent = await _unreachable(repository, objects, await _present(repository, tips))
    if not absent:
        return absent
    # The remote's branches may have moved on to commits that this repository lacks.
    async with fetched(url, repository, lender=repository) as clone:
        there = await _present(clone, absent)
        return (absent - there) | await _unreachable(clone, there, await _present(clone, tips))


@asynccontextmanager
async def fetched(
    url: str, like: Repository, lender: Repository | None
) -> AsyncIterator[Repository]:
    """Yield a repository with the remote's branches and tags. A lender spares it the download."""
    async with like.temporary_folder() as folder:
        clone = await like.create(folder, url)
        if lender is not None and not (await lender.is_shallow() or await lender.is_partial()):
            await clone.borrow_from(lender)
        # As for a submodule, the URL is not the user's own, and may name no helper program.
        wary = clone.using(GIT_PROTOCOL_FROM_USER="0").configured({"protocol.file.allow": "always"})
        await wary.git("fetch", "-q", "--update-shallow", "origin", *_CLONED)
        yield clone


async def _present(repository: Repository, objects: Collection[str]) -> set[str]:
    wanted = set(objects)
    listing = "cat-file", "--batch-check=%(objectname)"
    if await repository.is_partial():
        # Asking about an object would fetch it.
        everything = *listing, "--batch-all-objects", "--unordered"
        return set(await repository.select(*everything, pick=lambda o: o if o in wanted else None))
    return wanted & set(await repository.records(*listing, given=as_input(objects)))


async def _unreachable(
    repository: Repository, objects: Collection[str], tips: Collection[str]
) -> set[str]:
    wanted = set(objects)
    walk = "rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--stdin"
    given = as_input([*wanted, *(f"^{tip}" for tip in tips)])
    found = await repository.select(*walk, given=given, pick=lambda o: o if o in wanted else None)
    return set(found)
