"""Asking whether the user's own `git push` would go through, by a dry run with their hooks on.

A pre-push hook may read the files and `HEAD`, and some hooks stash or reset them. The agent is
still changing its checkout, so the hook runs in a copy that holds exactly the commit in question.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from cotal_manager.features.lanes.git import copies
from cotal_manager.features.lanes.git.repository import (
    LaneError,
    Repository,
    failure,
    output_summary,
)

ONE_REF = "--no-follow-tags", "--recurse-submodules=no"
"""Whatever the user's settings say, the host pushes neither tags nor submodules."""

_LFS_HOOK = re.compile(rb'#!/bin/sh\ncommand -v git-lfs [^\n]*\ngit lfs pre-push "\$@"\n')
"""The hook that git-lfs installs reads only its input, so it needs no copy."""


class HookRefusal(LaneError):
    """The user's pre-push hook has refused a commit."""


@dataclass(frozen=True)
class PrePush:
    work: Repository
    url: str
    variables: Mapping[str, str]
    """The lane's environment variables, which its hooks may need."""

    async def require_consent(self, source: Repository, commit: str, branch: str) -> None:
        """Raise unless that commit of `source` may be pushed to the branch."""
        await self._ask(source, commit, branch, branch)

    async def require_consent_to_rewrite(self, commit: str, branch: str) -> None:
        """Show the hook an amended commit, which the host's merge would hide from some hooks.

        Those read only the last commit. It is offered as a new branch, since a hook may forbid
        force, and the host uses none.
        """
        await self._ask(self.work, commit, branch, f"{branch}-{commit[:12]}")

    async def _ask(self, source: Repository, commit: str, branch: str, to: str) -> None:
        hooks = self.work.path / await _hooks_folder(self.work)
        if not await self._needs_copy(source, hooks):
            await self._dry_run(source, hooks, commit, branch, to)
            return
        async with self.work.temporary_folder() as folder:
            copy = await copies.make(self.work, source, folder, commit, branch)
            await copies.add_ignored(self.work, copy)
            # The copy lacks the LFS objects of earlier commits. The host uploads those itself.
            await copy.git("config", "lfs.allowIncompletePush", "true")
            # A hook that is kept in the repository is taken as the commit has it.
            own = copy.path / await _hooks_folder(copy)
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


async def _hooks_folder(repository: Repository) -> str:
    return await replace(repository, hooks=True).git("rev-parse", "--git-path", "hooks")
