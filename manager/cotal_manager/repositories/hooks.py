"""Asking whether the user's own `git push` would go through, by a dry run with their hooks on.

A pre-push hook may read the files and `HEAD`, and some hooks stash or reset them. The agent is
still changing its checkout, so the hook runs in a copy that holds exactly the commit in question.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from cotal_manager.repositories import copies
from cotal_manager.repositories.repository import (
    LaneError,
    Repository,
    failure,
    output_summary,
)

ONE_REF = "--no-follow-tags", "--recurse-submodules=no"
"""Whatever the user's settings say, the host pushes neither tags nor submodules."""

_LFS_HOOK = re.compile(rb'#!/bin/sh\ncommand -v git-lfs [^\n]*\ngit lfs pre-push "\$@"\n')
"""The hook that git-lfs installs reads only its input, so it needs no copy."""


_REMOTE_HELPER = """#!/bin/sh
read _ && printf 'connect\\n\\n' && read _ service && echo || exit 0
exec git "${service#git-}" "$COTAL_MIRROR"
"""


class HookRefusal(LaneError):
    """The user's pre-push hook has refused a commit."""


@dataclass(frozen=True)
class PrePush:
    work: Repository
    url: str
    variables: Mapping[str, str]
    """The lane's environment variables, which its hooks may need."""
    mirror: Path | None = None
    """The dry run asks this in the place of `url`, which a sandbox has no credentials for."""

    async def ask(self, source: Repository, commit: str, branch: str, to: str) -> None:
        """Raise unless that commit of `source`, which is on `branch`, may be pushed to `to`."""
        hooks = await folder_of(self.work)
        if not await self._needs_copy(source, hooks):
            await self._dry_run(source, hooks, commit, branch, to)
            return
        async with self.work.temporary_folder() as folder:
            copy = await copies.make(self.work, source, folder, commit, branch)
            await copies.add_ignored(self.work, copy)
            # The copy lacks the LFS objects of earlier commits. The host uploads those itself.
            await copy.git("config", "lfs.allowIncompletePush", "true")
            # A hook that is kept in the repository is taken as the commit has it.
            own = await folder_of(copy)
            chosen = own if os.access(own / "pre-push", os.X_OK) else hooks
            await self._dry_run(copy, chosen, f"refs/heads/{branch}", branch, to)

    async def _needs_copy(self, source: Repository, hooks: Path) -> bool:
        hook = hooks / "pre-push"
        if os.access(hook, os.X_OK) and not _LFS_HOOK.fullmatch(hook.read_bytes()):
            return True
        # If the hooks are among the repository's files, a merge can bring one in from the base.
        is_tracked = hooks.is_relative_to(self.work.path) and hooks.parent.name != ".git"
        if is_tracked and source != self.work:
            return True
        # A newer git also takes hooks as settings.
        return await self.work.ask("config", "--get-regexp", r"^hook\..*\.event$") is not None

    async def _dry_run(
        self, where: Repository, hooks: Path, local: str, branch: str, to: str
    ) -> None:
        # Hooks expect the name `origin`, and look up what has been pushed under that name.
        remote, settings = "origin", {"core.hooksPath": str(hooks), "remote.origin.mirror": "false"}
        if await where.ask("config", "remote.origin.url") != self.url:
            remote, settings["remote.lane.url"] = "lane", self.url
        unset = {k: v for k, v in self.variables.items() if k not in os.environ and k[:4] != "GIT_"}
        pushing = replace(where, hooks=True).configured(settings).using(**unset)
        if self.mirror is not None:
            pushing = _by_way_of(self.mirror, pushing, remote)
        options = "--dry-run", "--porcelain", "--verify", *ONE_REF, await self._submodule_rule()
        done = await pushing.run("push", *options, remote, f"{local}:refs/heads/{to}")
        # Git exits 128 if it fails itself, and lists a ref that it rejects with a `!`.
        rejected = f"\n!\t{local}:" in done.out.ending(4096)
        if done.code == 1 and not rejected:
            said = output_summary(done.out, done.err)
            raise HookRefusal(f"the pre-push hook refuses the push to {branch}: {said}")
        if done.code:
            raise failure("push", done)

    async def _submodule_rule(self) -> str:
        """Return the option that makes our push require pushed submodules, if the user's does."""
        keys = r"^(push\.recursesubmodules|submodule\.recurse)$"
        found = await self.work.ask("config", "--show-scope", "--get-regexp", keys) or ""
        # The last one wins. Those in the scope `command` are the host's own.
        theirs = [line for line in found.lower().splitlines() if not line.startswith("command")]
        is_off = not theirs or theirs[-1].split()[-1] in ("no", "false", "off", "0")
        return f"--recurse-submodules={'no' if is_off else 'check'}"


def _by_way_of(mirror: Path, repository: Repository, remote: str) -> Repository:
    """Have git talk to the mirror. With a remote helper, the hook is still told the real URL."""
    helper = repository.scratch / "git-remote-mirror"
    helper.write_text(_REMOTE_HELPER)
    helper.chmod(0o700)
    settings = {f"remote.{remote}.vcs": "mirror", "protocol.mirror.allow": "always"}
    return repository.configured(settings).using(
        PATH=f"{os.environ['PATH']}:{helper.parent}",
        COTAL_MIRROR=str(mirror),
        GIT_LFS_SKIP_PUSH="1",  # The host uploads the objects, once the hook has agreed.
    )


async def folder_of(repository: Repository) -> Path:
    named = await replace(repository, hooks=True).git("rev-parse", "--git-path", "hooks")
    return repository.path / named


async def require_visible(repository: Repository) -> None:
    """Raise if the hook is a link to a file that a sandbox hides. Git would just skip it."""
    hook = await folder_of(repository) / "pre-push"
    if hook.is_symlink() and not hook.exists():
        what = f"the pre-push hook leads to {hook.readlink()}, which is not in the sandbox"
        raise LaneError(f"{what}; put the file itself at {hook}, or give a lane --readable for it")
