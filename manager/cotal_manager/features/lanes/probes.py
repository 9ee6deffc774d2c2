"""Asking a host's tools for their versions."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cotal.errors import Code, CotalError
from cotal.models.lanes import HostLimits, Probed, ProbeInput, Probes, Requirement
from cotal.models.launch import Launch
from cotal_keeper import limits
from cotal_keeper.sandbox import once
from cotal_manager.concurrency import side_by_side
from cotal_manager.features.lanes.confinement import beside
from cotal_manager.features.lanes.git.folder import branches_of
from cotal_manager.reconcile.launching.environment import Environment
from cotal_manager.repositories import processes
from cotal_manager.repositories.remotes import leads_into
from cotal_manager.seats.link import KeeperLink

GIT = Requirement(command="git --version", text="git version")

_TIMEOUT_S = 15
_MAX_RECENT = 32


def has_version(output: str, text: str) -> bool:
    """Look for `text` as a whole number: 1.2 is in 1.2.3, but not in 1.23, 1.2rc1 or 3.1.2."""
    before = r"(?<![0-9])(?<![0-9]\.)" if text[0].isdigit() else ""
    after = "(?![0-9A-Za-z])" if text[-1].isdigit() else ""
    return re.search(before + re.escape(text) + after, output) is not None


def mismatch(probes: Sequence[Probed]) -> str | None:
    unmet = (f"`{p.command}` gives {p.found!r}, not {p.text!r}" for p in probes if not p.met)
    return "; ".join(unmet) or None


def _grant_that_opens(repo: str, launch: Launch) -> str | None:
    """Name a `writable` path by which an agent could change a repository on this host's disk."""
    for grant in launch.writable or ():
        folder = Path(grant).expanduser()
        path = Path(repo.removeprefix("file://"))
        if leads_into(repo, folder) or (path.is_absolute() and leads_into(str(folder), path)):
            return grant
    return None


class ToolProber:
    def __init__(
        self, environment: Environment, keeper: KeeperLink, folder: Path, time_scale: float
    ) -> None:
        self._keeper = keeper
        self._environment = environment
        self._folder = folder
        self._timeout_s = _TIMEOUT_S * time_scale
        self._recent: dict[Requirement, Launch] = {}

    async def probe(self, request: ProbeInput) -> Probes:
        if request.repo and (grant := _grant_that_opens(request.repo, request.launch)):
            what = f"by writing {grant}, the agent could have a push run its code unconfined"
            raise CotalError(Code.REFUSED, what, "leave that grant out: the host pushes for it")
        asked = dict.fromkeys(request.requires, request.launch)
        self._recent = dict([*(self._recent | asked).items()][-_MAX_RECENT:])
        wanted = self._recent | asked if request.recent else asked
        probes = await side_by_side(wanted, lambda one: self._ask(one, wanted[one]))
        default, branches = await branches_of(request.repo) if request.repo else (None, [])
        return Probes(
            probes=[*probes.values()],
            limits=self._limits(),
            default_branch=default,
            branches=branches,
            folder=str(self._folder),
            empties_input=True,
            prompts_tool=await self._waits_for_prompts(request.launch) or None,
        )

    def _limits(self) -> HostLimits | None:
        if not self._keeper.adopted:
            return None
        support = self._keeper.cgroups
        return HostLimits(controllers=support.controllers, detail=limits.describe(support))

    async def _waits_for_prompts(self, launch: Launch) -> bool:
        adapter = await self._environment.adapter(launch)
        if adapter is None or not launch.tty or launch.prompt is not None:
            return False
        arguments = *adapter.recipe.command, *adapter.recipe.start, *launch.command
        is_told_of_brief = any("COTAL_BRIEF" in argument for argument in arguments)
        return not (is_told_of_brief or adapter.is_headless(launch.command))

    async def _ask(self, wanted: Requirement, launch: Launch) -> Probed:
        try:
            argv = ["/bin/sh", "-c", wanted.command]
            if launch.sandbox:  # The command may run a program that the agent can write.
                program = once.wrapped(await self._environment.program(beside(launch, argv, "/")))
            else:
                program = replace(await self._environment.program(launch), argv=argv)
            done = await processes.run(program.argv, Path("/"), program.env, self._timeout_s)
            printed = done.out.whole().strip() + b"\n" + done.err.whole()
            output = printed.decode(errors="replace").strip()
            met = done.code == 0 and has_version(output, wanted.text)
            found = output + (f" (exit code {done.code})" if done.code else "")
        except CotalError as error:
            met, found = False, error.message
        return Probed(**dict(wanted), found=" ".join(found.split())[:200], met=met)
