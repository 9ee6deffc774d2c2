"""Submodules: a commit holds only a gitlink, which is the id of a commit in another repository."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cotal_manager.repositories import lfs, remotes
from cotal_manager.repositories.repository import (
    LaneError,
    MissingObject,
    Repository,
    as_input,
)

GITLINK = "160000"


class Gitlink(NamedTuple):
    path: str
    commit: str
    url: str | None


async def gitlinks(repository: Repository, commit: str) -> dict[str, str]:
    """Return the commit that each path refers to."""

    def pick(entry: str) -> tuple[str, str] | None:
        facts, _, path = entry.partition("\t")
        return (path, facts.split()[2]) if facts.startswith(GITLINK) else None

    return dict(await repository.select("ls-tree", "-r", "-z", commit, pick=pick))


def checkout_at(parent: Repository | None, path: str) -> Repository | None:
    """Return the repository at that path within another's checkout, if there is one."""
    if parent is None or not (parent.path / path / ".git").exists():
        return None
    return parent.at(parent.path / path)


async def require_published(
    repository: Repository, url: str, commit: str, since: str, work: Repository, lanes: Path
) -> None:
    """Raise unless a clone of `url` can follow each gitlink that came after the commit `since`."""
    earlier = await _links_between(repository, since, commit)
    await _require(repository, url, commit, since, earlier, work, lanes)


async def with_new_url(repository: Repository, commit: str, since: str) -> str | None:
    """Name a submodule for which `require_published` would ask a URL that `since` does not have."""
    known = None, *(await _urls(repository, since)).values()
    links = *await _links(repository, commit), *await _links_between(repository, since, commit)
    return next((link.path for link in links if link.url not in known), None)


async def _links_between(repository: Repository, since: str, commit: str) -> list[Gitlink]:
    urls = await _urls(repository, commit)
    return [
        Gitlink(path, target, urls.get(path) or (await _urls(repository, holder)).get(path))
        for holder, path, target in await _set_between(repository, since, commit)
    ]


async def _require(
    repository: Repository,
    url: str,
    commit: str,
    since: str | None,
    earlier: list[Gitlink],
    work: Repository | None,
    lanes: Path,
) -> None:
    before = await _links(repository, since) if since else []
    wanted: dict[tuple[str, str | None], list[str]] = {}
    for link in dict.fromkeys([*await _links(repository, commit), *earlier]):
        if link not in before:
            wanted.setdefault((link.path, link.url), []).append(link.commit)
    for (path, named), targets in wanted.items():
        if named is None:
            what = f"{path} is a repository of its own that .gitmodules does not name"
            raise MissingObject(f"{what}, so no clone would get its commit {targets[0][:12]}")
        inner_url, inner_work = _absolute(named, url), checkout_at(work, path)
        if remotes.leads_into(inner_url, lanes):
            raise MissingObject(f"the URL of the submodule {path} leads into a lane's folder")
        was = next((link.commit for link in before if (link.path, link.url) == (path, named)), None)
        try:
            async with remotes.fetched(inner_url, repository, lender=inner_work) as inner:
                lacking = [target for target in targets if not await _is_published(inner, target)]
                known = was if was and await inner.has(was) else None
                for target in () if lacking else targets:
                    await _require_lfs_objects(inner, inner_url, target, known)
                    await _require(inner, inner_url, target, known, [], inner_work, lanes)
        except LaneError as error:
            raise MissingObject(f"in the submodule {path}, {error.message}") from None
        if lacking:
            what = f"the repository of the submodule {path} lacks the commit {lacking[0][:12]}"
            raise MissingObject(f"{what}; push that to a branch there")


async def _is_published(clone: Repository, commit: str) -> bool:
    """True if a branch or a tag leads to the commit. The clone may have only borrowed it."""
    if not await clone.has(commit):
        return False
    return not await clone.git("rev-list", "-1", commit, "--not", "--remotes", "--tags", "--")


async def _require_lfs_objects(clone: Repository, url: str, commit: str, was: str | None) -> None:
    if await lfs.is_used(clone, commit):
        known = [f"^{was}^{{tree}}"] if was else []
        pointers = await lfs.pointers_in(clone, f"{commit}^{{tree}}", *known)
        await lfs.LfsServer(url, clone, commit).require(pointers)


async def _links(repository: Repository, commit: str) -> list[Gitlink]:
    urls = await _urls(repository, commit)
    found = await gitlinks(repository, commit)
    return [Gitlink(path, target, urls.get(path)) for path, target in found.items()]


async def _urls(repository: Repository, commit: str) -> dict[str, str]:
    """Return the URL that the commit's `.gitmodules` gives for each path."""
    blob = await repository.resolve(f"{commit}:.gitmodules")
    entries = await repository.records("config", "--blob", blob, "--list", "-z") if blob else []
    values = {key: value for key, _, value in (entry.partition("\n") for entry in entries)}
    return {
        path: values[url_key]
        for key, path in values.items()
        if key.endswith(".path") and (url_key := key.removesuffix("path") + "url") in values
    }


async def _set_between(
    repository: Repository, since: str, commit: str
) -> list[tuple[str, str, str]]:
    """Return the commit, the path and the target of each gitlink that is set in that range."""
    commits = await repository.records("rev-list", commit, f"^{since}", "--")
    diff = "diff-tree", "--stdin", "-r", "-z", "-c", "--raw", "--root", "--ignore-submodules=none"
    return list(_gitlinks_in(iter(await repository.records(*diff, given=as_input(commits)))))


def _gitlinks_in(diff: Iterator[str]) -> Iterator[tuple[str, str, str]]:
    holder = ""
    for record in diff:
        if not record.startswith(":"):
            holder = record
            continue
        # A change has one colon for each parent. Its modes and its ids each end with the new one.
        parents, fields, path = record.count(":"), record.lstrip(":").split(), next(diff)
        if fields[parents] == GITLINK:
            yield holder, path, fields[2 * parents + 1]


def _absolute(url: str, parent: str) -> str:
    """Resolve a URL that starts with `./` or `../` against that of the parent repository."""
    if not url.startswith(("./", "../")):
        return url
    parent, separator = parent.rstrip("/"), "/"
    while url.startswith(("./", "../")):
        step, _, url = url.partition("/")
        if step == "..":
            separator = "/" if "/" in parent else ":"
            parent = parent.rpartition(separator)[0]
    return parent + separator + url
