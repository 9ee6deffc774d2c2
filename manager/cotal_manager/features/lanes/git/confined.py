"""Calling `inside`, and git itself, in a sandbox like that of the lane's agent."""

import json
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cotal.errors import CotalError
from cotal_keeper.protocol import ProcessConfig
from cotal_keeper.sandbox import once
from cotal_manager.features.lanes.confinement import beside
from cotal_manager.features.lanes.rows import LaneRow
from cotal_manager.reconcile.launching.environment import Environment
from cotal_manager.repositories import hooks, processes
from cotal_manager.repositories.repository import (
    TIMEOUT_S,
    LaneError,
    MissingObject,
    Repository,
    output_summary,
)

_ERRORS = {kind.__name__: kind for kind in (hooks.HookRefusal, MissingObject)}
# The lane's variables are meant for its own programs, and must not steer this Python.
_RUN_INSIDE = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from cotal_manager.repositories.inside import main; main()"
)


@dataclass(frozen=True)
class ConfinedCheckout:
    lane: LaneRow
    environment: Environment
    work: Path
    own: Repository
    mirror: Path
    writable: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    """These are shown if they exist, as is the folder that holds the host's repositories."""

    async def call(self, method: str, *arguments: object) -> str | None:
        """Return the answer of that method of `inside.Checkout`, or raise its error."""
        done = await self._run(method, arguments, None)
        try:
            answer = json.loads(done.out.whole())
        except (ValueError, RecursionError):
            answer = None
        match answer:
            case {"value": str() | None as value}:
                return value and LaneError(value).message
            case {"error": str(kind), "message": str(message)}:
                raise _ERRORS.get(kind, LaneError)(message)
        raise LaneError(f"git gave no answer in the sandbox: {output_summary(done.err)}")

    async def stream(self, method: str, *arguments: object, take: Callable[[bytes], None]) -> None:
        await self._run(method, arguments, take)

    async def fetch(self, commit: str) -> None:
        """Copy a commit to the host's repository, as from a server that nobody vouches for."""
        server = await self._wrapped(["env", "GIT_PROTOCOL=version=2", "git", "upload-pack"], [])
        client = self.own.using(**server.env).configured({"fetch.fsckObjects": "true"})
        await client.fetch_commit(self.work, commit, f"--upload-pack={shlex.join(server.argv)}")

    async def _run(
        self, method: str, arguments: Sequence[object], take: Callable[[bytes], None] | None
    ) -> processes.Finished:
        argv = [sys.executable, "-I", "-c", _RUN_INSIDE, *filter(os.path.isabs, sys.path)]
        async with self.own.temporary_folder() as scratch:
            places = {"work": self.work, "own": self.own.path, "mirror": self.mirror}
            request = places | {"scratch": scratch, "method": method, "arguments": arguments}
            lane = {"url": self.lane.spec.repo, "branch": self.lane.branch}
            given = json.dumps(request | lane, default=str).encode()
            program = await self._wrapped(argv, [scratch])
            try:
                done = await processes.run(
                    program.argv, Path(program.cwd), program.env, TIMEOUT_S, given=given, take=take
                )
            except CotalError as error:
                raise LaneError(f"in the sandbox, {error.message}") from None
        if done.code:
            raise LaneError(f"git has failed in the sandbox: {output_summary(done.err)}")
        return done

    async def _wrapped(self, argv: list[str], scratch: list[Path]) -> ProcessConfig:
        program = await self.environment.program(
            beside(self.lane.spec.launch, argv, str(self.work))
        )
        if (sandbox := program.sandbox) is None:
            raise ValueError("the lane has no sandbox")
        sandbox = replace(
            sandbox,
            writable=[*sandbox.writable, *map(str, (*self.writable, *scratch))],
            own=[*sandbox.own, *map(str, (self.mirror.parent, *self.readable))],
        )
        return once.wrapped(replace(program, sandbox=sandbox))
