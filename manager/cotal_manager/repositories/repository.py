"""Calling git in one repository. No name or URL is ever read as an option."""

import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import anyio

from cotal.errors import Code, CotalError
from cotal_manager.removal import remove_trees
from cotal_manager.repositories import processes

TIMEOUT_S = 900
QUERY_S = 30
"""The time-out for a call that should be quick, such as listing a remote's refs."""

_SETTINGS = {
    "core.fsmonitor": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "submodule.recurse": "false",
    "fetch.recurseSubmodules": "false",
}
_VARIABLES = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",  # Or our `git status` could make the agent's `git add` fail.
    "GIT_NO_REPLACE_OBJECTS": "1",  # A push sends the real objects.
}
# Any other variable of git's, such as GIT_DIR, could point a call at another repository.
_KEPT_VARIABLES = (
    *("GIT_SSH", "GIT_SSL", "GIT_ASKPASS", "GIT_PROXY", "GIT_HTTP", "GIT_ALLOW_PROTOCOL"),
    *("GIT_CONFIG_", "GIT_TEMPLATE_DIR", "GIT_EXEC_PATH", "GIT_AUTHOR", "GIT_COMMITTER", "GIT_LFS"),
    "COTAL_SANDBOX",
)
_MAX_MESSAGE = 700
_MAX_QUOTED = 400
_MAX_NAMED = 5

T = TypeVar("T")


class LaneError(CotalError):
    """A problem that is recorded in the lane's row, and is not a failure of the manager."""

    def __init__(self, what: str) -> None:
        line = " ".join(what.split()).encode(errors="replace").decode()
        if len(line) > _MAX_MESSAGE:
            line = f"{line[: _MAX_MESSAGE // 2]} ... {line[-_MAX_MESSAGE // 2 :]}"
        super().__init__(Code.FAILED, line, "mend that on the lane's host")


class MergeConflict(LaneError):
    pass


class MissingObject(LaneError):
    """A commit refers to an LFS object, or to a submodule's commit, that cannot be had."""


@dataclass(frozen=True)
class Repository:
    path: Path
    scratch: Path
    """Where temporary repositories are made."""
    variables: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)
    hooks: bool = False

    def at(self, path: Path) -> "Repository":
        return replace(self, path=path)

    def using(self, **variables: str) -> "Repository":
        return replace(self, variables={**self.variables, **variables})

    def configured(self, settings: Mapping[str, str]) -> "Repository":
        return replace(self, settings={**self.settings, **settings})

    def on_disk(self) -> "Repository":
        """Return the repository, set up to fetch from a folder whatever the user's settings are."""
        return self.configured({"protocol.file.allow": "always", "protocol.version": "2"})

    async def run(
        self,
        *arguments: str,
        timeout_s: float = TIMEOUT_S,
        given: bytes = b"",
        take: Callable[[bytes], None] | None = None,
    ) -> processes.Finished:
        env = {name: value for name, value in os.environ.items() if _is_passed_on(name)}
        env |= {**_VARIABLES, "GIT_CEILING_DIRECTORIES": str(self.path.parent), **self.variables}
        settings = {**_SETTINGS, **self.settings}
        if not self.hooks:
            settings["core.hooksPath"] = "/dev/null"
            env["LC_ALL"] = "C"
        options = [word for key, value in settings.items() for word in ("-c", f"{key}={value}")]
        argv = ["git", *options, *arguments]
        try:
            return await processes.run(argv, self.path, env, timeout_s, given=given, take=take)
        except CotalError as error:
            raise LaneError(f"git {arguments[0]}: {error.message}") from None

    async def read(
        self, *arguments: str, timeout_s: float = TIMEOUT_S, given: bytes = b""
    ) -> bytes:
        done = await self.run(*arguments, timeout_s=timeout_s, given=given)
        if done.code:
            raise failure(arguments[0], done)
        return done.out.whole()

    async def git(self, *arguments: str, timeout_s: float = TIMEOUT_S, given: bytes = b"") -> str:
        return os.fsdecode(await self.read(*arguments, timeout_s=timeout_s, given=given)).strip()

    async def ask(self, *arguments: str) -> str | None:
        """Return None if git's answer is no, which it gives as the exit code 1."""
        done = await self.run(*arguments)
        if done.code not in (0, 1):
            raise failure(arguments[0], done)
        return None if done.code else os.fsdecode(done.out.whole()).strip()

    async def select(
        self,
        *arguments: str,
        pick: Callable[[str], T | None],
        timeout_s: float = TIMEOUT_S,
        given: bytes = b"",
    ) -> list[T]:
        """Return what `pick` makes of each record of a listing, however long that listing is."""
        separator = b"\0" if "-z" in arguments else b"\n"
        picked: list[T] = []
        unfinished = b""

        def take(data: bytes) -> None:
            nonlocal unfinished
            *records, unfinished = (unfinished + data).split(separator)
            found = (pick(os.fsdecode(record)) for record in records)
            picked.extend(one for one in found if one is not None)

        done = await self.run(*arguments, timeout_s=timeout_s, given=given, take=take)
        if done.code:
            raise failure(arguments[0], done)
        return picked

    async def records(self, *arguments: str, given: bytes = b"") -> list[str]:
        return await self.select(*arguments, pick=str, given=given)

    async def resolve(self, name: str) -> str | None:
        return await self.ask("rev-parse", "-q", "--verify", name)

    async def has(self, commit: str) -> bool:
        return await self.resolve(f"{commit}^{{commit}}") is not None

    async def contains(self, tip: str, commit: str) -> bool:
        if not (await self.has(tip) and await self.has(commit)):
            return False
        return await self.ask("merge-base", "--is-ancestor", commit, tip) is not None

    async def fetch_commit(self, source: Path, commit: str, *options: str) -> None:
        """Copy the commit and its history, and change no ref."""
        fetch = "fetch", "-q", "--no-tags", "--no-prune", "--no-write-fetch-head", *options
        await self.on_disk().git(*fetch, "--", str(source), commit)

    async def git_dir(self) -> Path:
        """Return the folder with its objects and its configuration, which worktrees share."""
        return self.path / await self.git("rev-parse", "--git-common-dir")

    async def is_shallow(self) -> bool:
        return await self.git("rev-parse", "--is-shallow-repository") == "true"

    async def is_partial(self) -> bool:
        return await self.ask("config", "--get-regexp", r"^remote\..*\.promisor$") is not None

    async def create(self, path: Path, origin: str | None = None) -> "Repository":
        """Make an empty repository there that could hold this one's objects."""
        await remove(path)
        path.mkdir(parents=True, exist_ok=True)  # A sandbox's mount point is only emptied.
        variables = {k: v for k, v in self.variables.items() if not k.startswith("GIT_")}
        made = Repository(path, self.scratch, variables)
        hashing = f"--object-format={await self.git('rev-parse', '--show-object-format')}"
        await made.using(GIT_DEFAULT_REF_FORMAT="files").git("init", "-q", "--template=", hashing)
        if origin is not None:
            # The URL may hold a secret, so it is no argument of `git config`.
            url = origin.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            fetch = "+refs/heads/*:refs/remotes/origin/*"
            with (path / ".git" / "config").open("ab") as config:
                config.write(os.fsencode(f'[remote "origin"]\nurl = "{url}"\nfetch = {fetch}\n'))
        return made

    async def borrow_from(self, lender: "Repository") -> None:
        """Let this repository read the lender's objects."""
        theirs, ours = await lender.git_dir(), self.path / ".git"
        objects = theirs.resolve() / "objects"
        # Unlike git, git-lfs does not follow a chain, so the lender's own lenders are listed too.
        further = objects / "info" / "alternates"
        lenders = os.fsdecode(further.read_bytes()).splitlines() if further.exists() else []
        folders = (str(objects / name) for name in ("", *lenders))
        (ours / "objects" / "info" / "alternates").write_bytes(as_input(folders))
        if (theirs / "shallow").exists():
            shutil.copyfile(theirs / "shallow", ours / "shallow")

    @asynccontextmanager
    async def temporary_folder(self) -> AsyncIterator[Path]:
        self.scratch.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        try:
            yield folder
        finally:
            await remove(folder)


def _is_passed_on(variable: str) -> bool:
    return not variable.startswith(("GIT_", "COTAL_")) or variable.startswith(_KEPT_VARIABLES)


def output_summary(*outputs: processes.CapturedOutput) -> str:
    said = (line.strip() for one in outputs for line in one.ending(4096).splitlines())
    return "; ".join(line for line in said if line and not line.startswith("hint:"))[-_MAX_QUOTED:]


def failure(command: str, done: processes.Finished) -> LaneError:
    return LaneError(f"git {command}: {output_summary(done.err) or 'it failed'}")


def as_input(records: Iterable[str], separator: str = "\n") -> bytes:
    return os.fsencode("".join(record + separator for record in records))


def some_of(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - _MAX_NAMED
    listed = ", ".join(distinct[:_MAX_NAMED]) + (f" and {more} more" if more > 0 else "")
    return listed.encode(errors="replace").decode()


async def remove(folder: Path) -> None:
    await anyio.to_thread.run_sync(_remove, folder, abandon_on_cancel=True)


def _remove(folder: Path) -> None:
    """Delete a folder, even with very deep folders in it, or the read-only ones of Go and Bazel."""
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():
        remove_trees([folder])
