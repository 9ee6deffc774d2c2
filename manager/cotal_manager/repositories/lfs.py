"""Git LFS: a commit holds only a pointer, and the content has to reach the remote by itself.

Git leaves that to a hook, which may never have been installed. So the host finds the pointers with
plain git, and moves their objects with git-lfs. It does so from an empty repository that has only
the commit's `.lfsconfig`, so that it talks to the server that a fresh clone would ask.
"""

import hashlib
import re
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from cotal_manager.repositories.repository import (
    MissingObject,
    Repository,
    as_input,
    output_summary,
    some_of,
)

_POINTER = re.compile(
    rb"version https://(?:git-lfs|hawser)\.github\.com/spec/v1\r?\n(?:ext-.*\n)*"
    rb"oid sha256:([0-9a-f]{64})\r?\nsize ([1-9][0-9]*)\s*"
)
_POINTER_SIZES = range(100, 1024)
_ATTRIBUTES = ":(glob)**/.gitattributes"
_BATCH = 1000
"""That many pointers fit into one call's output, and their ids into its arguments."""


class Pointer(NamedTuple):
    oid: str
    size: int
    path: str

    def file_in(self, storage: Path) -> Path:
        return storage / "objects" / self.oid[:2] / self.oid[2:4] / self.oid

    def is_in(self, storage: Path) -> bool:
        file = self.file_in(storage)
        return file.is_file() and file.stat().st_size == self.size


class Receiver:
    """Stores the objects that `inside` prints, if each is what its pointer says."""

    def __init__(self, wanted: Sequence[Pointer], part: Path, storage: Path) -> None:
        self._wanted, self._part, self._storage = list(reversed(wanted)), part, storage
        self._file: BinaryIO | None = None
        self._hash = hashlib.sha256()

    def take(self, data: bytes) -> None:
        while data and self._wanted:
            if self._file is None:
                sign, data = data[:1], data[1:]
                if sign == b"+":
                    self._file, self._hash = self._part.open("wb"), hashlib.sha256()
                else:
                    self._wanted.pop()
                continue
            lacking = self._wanted[-1].size - self._file.tell()
            piece, data = data[:lacking], data[lacking:]
            self._file.write(piece)
            self._hash.update(piece)
            if len(piece) == lacking:
                self._store(self._wanted.pop())

    def _store(self, pointer: Pointer) -> None:
        self.close()
        if self._hash.hexdigest() == pointer.oid:
            file = pointer.file_in(self._storage)
            file.parent.mkdir(parents=True, exist_ok=True)
            self._part.replace(file)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file = None


async def storage_of(repository: Repository) -> Path:
    configured = await repository.ask("config", "lfs.storage")
    return (await repository.git_dir() / (configured or "lfs")).resolve()


async def is_installed(repository: Repository) -> bool:
    return (await repository.run("lfs", "version")).code == 0


async def is_used(repository: Repository, commit: str) -> bool:
    found = await repository.ask("grep", "-q", "-F", "filter=lfs", commit, "--", _ATTRIBUTES)
    return found is not None


async def enable(repository: Repository, commit: str) -> None:
    """Set up the filter in this repository, if it is needed and the user has not done that."""
    if await _filter(repository) is None and await _is_workable(repository, commit):
        await repository.git("lfs", "install", "--local", "--skip-repo")


async def fill(repository: Repository) -> None:
    """If the user's filter downloads nothing, put in the content that the agent has fetched."""
    if "--skip" in (await _filter(repository) or "") and await _is_workable(repository, "HEAD"):
        await repository.git("lfs", "checkout")


async def _filter(repository: Repository) -> str | None:
    return await repository.ask("config", "--get-regexp", r"^filter\.lfs\.(process|smudge)$")


async def _is_workable(repository: Repository, commit: str) -> bool:
    return await is_used(repository, commit) and await is_installed(repository)


async def added(
    repository: Repository, commit: str, since: Sequence[str], storage: Path
) -> list[Pointer]:
    """Return the pointers in the history of `commit` that the commits in `since` do not have."""
    span = "--ignore-missing", commit, "--not", *since
    pointers = await pointers_in(repository, *span)
    if not pointers or await is_used(repository, commit):
        return pointers
    if await repository.git("log", "-1", "--format=%H", "-Gfilter=lfs", *span, "--", _ATTRIBUTES):
        return pointers
    # Where LFS is not used, a file may well be an example of a pointer.
    return [pointer for pointer in pointers if pointer.is_in(storage)]


async def checked_out(repository: Repository, commit: str) -> list[Pointer]:
    """Return the pointers in that commit's tree, unless this user does not download them all."""
    if not await _is_workable(repository, commit) or "--skip" in (await _filter(repository) or ""):
        return []
    limits = "--get-regexp", r"^lfs\.fetch(in|ex)clude$"
    for place in ((), ("--blob", f"{commit}:.lfsconfig")):
        if (await repository.run("config", *place, *limits)).code == 0:
            return []
    return await pointers_in(repository, f"{commit}^{{tree}}")


async def held(repository: Repository, *revisions: str) -> list[Pointer]:
    """Return the pointers in those revisions whose objects this repository has."""
    storage = await storage_of(repository)
    if not any(storage.glob("objects/*/*/*")):
        return []
    return [one for one in await pointers_in(repository, *revisions) if one.is_in(storage)]


async def pointers_in(repository: Repository, *revisions: str) -> list[Pointer]:
    def if_small(line: str) -> tuple[str, str] | None:
        name, kind, size, path = [*line.split(" ", 3), "", ""][:4]
        return (name, path) if kind == "blob" and int(size) in _POINTER_SIZES else None

    only_small = f"--filter=blob:limit={_POINTER_SIZES.stop}"
    walk = "rev-list", "--objects", "--missing=allow-any", only_small
    objects = await repository.records(*walk, *revisions, "--")
    sizes = "--batch-check=%(objectname) %(objecttype) %(objectsize) %(rest)"
    small = await repository.select("cat-file", sizes, given=as_input(objects), pick=if_small)
    pointers = []
    for start in range(0, len(small), _BATCH):
        paths = dict(small[start : start + _BATCH])
        blobs = await repository.read("cat-file", "--batch=%(objectsize)", given=as_input(paths))
        position = 0
        for path in paths.values():
            begin = blobs.index(b"\n", position) + 1
            end = begin + int(blobs[position:begin])
            if match := _POINTER.fullmatch(blobs, begin, end):
                pointers.append(Pointer(match[1].decode(), int(match[2]), path))
            position = end + 1
    return pointers


class LfsServer(NamedTuple):
    """The LFS server that a fresh clone of `url` would ask, when it checks out `commit`."""

    url: str
    repository: Repository
    commit: str

    async def download(self, pointers: Collection[Pointer], storage: Path) -> None:
        """Fetch the objects that the storage lacks, or raise `MissingObject`."""
        lacking = [pointer for pointer in pointers if not pointer.is_in(storage)]
        if not lacking:
            return
        async with self._client(lacking, storage) as client:
            await client.git("fast-import", "--quiet", given=_commit_of(lacking))
            done = await client.run("lfs", "fetch", "--include=", "--exclude=", "origin", "wanted")
        if names := some_of(pointer.path for pointer in lacking if not pointer.is_in(storage)):
            what = f"the LFS object of {names} cannot be fetched from the repository"
            raise MissingObject(f"{what} ({output_summary(done.err)[-200:]})")

    async def download_tree(self, commit: str, storage: Path) -> None:
        """Try to fetch the objects that the user's own checkout of the commit would."""
        if await _is_workable(self.repository, commit):
            async with self._client([], storage) as client:
                await client.borrow_from(self.repository)
                await client.run("lfs", "fetch", "origin", commit)

    async def require(self, pointers: Collection[Pointer]) -> None:
        """Raise `MissingObject` unless the server has every object. It needs no write access."""
        async with self.repository.temporary_folder() as storage:
            await self.download(pointers, storage)

    async def upload(self, pointers: Collection[Pointer], storage: Path) -> None:
        """Upload the objects. The server takes only those that it lacks."""
        if not pointers:
            return
        oids = list({pointer.oid for pointer in pointers})
        async with self._client(pointers, storage) as client:
            for start in range(0, len(oids), _BATCH):
                batch = oids[start : start + _BATCH]
                await client.git("lfs", "push", "--object-id", "origin", *batch)

    @asynccontextmanager
    async def _client(
        self, pointers: Collection[Pointer], storage: Path
    ) -> AsyncIterator[Repository]:
        if not await is_installed(self.repository):
            names = some_of(pointer.path for pointer in pointers)
            raise MissingObject(f"git-lfs is not installed, and is needed for {names}")
        async with self.repository.temporary_folder() as folder:
            client = await self.repository.create(folder, self.url)
            # With `-c`, git-lfs would take this for the storage of a remote on disk as well.
            await client.git("config", "lfs.storage", str(storage))
            if blob := await self.repository.resolve(f"{self.commit}:.lfsconfig"):
                settings = await self.repository.read("cat-file", "blob", blob)
                (folder / ".lfsconfig").write_bytes(settings)
            yield client


def _commit_of(pointers: Collection[Pointer]) -> bytes:
    """Describe a commit with just these pointers, since git-lfs fetches by commit and not by id."""
    lines = ["commit refs/heads/wanted", "committer cotal <cotal@localhost> 0 +0000", "data 0"]
    for oid, size, _ in pointers:
        text = f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {size}\n"
        lines += [f"M 100644 inline {oid}", f"data {len(text)}", text]
    return as_input(lines)
