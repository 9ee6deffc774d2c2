"""What the keeper's and the manager's steps share: the deadline, a look at a process, a result."""

import asyncio
import contextlib
import fcntl
import os
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, assert_never

from cotal import files
from cotal.errors import Code, CotalError
from cotal.home import Component, Home
from cotal.successor import TRY_AGAIN, Installation

_POLL_S = 0.05


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._at = time.monotonic() + seconds

    @property
    def left_s(self) -> float:
        return max(_POLL_S, self._at - time.monotonic())

    async def pause(self, waiting_for: str) -> None:
        """Pause before the next look, or raise if the time is up."""
        if time.monotonic() > self._at:
            raise self.expired(waiting_for)
        await asyncio.sleep(_POLL_S)

    def expired(self, waiting_for: str) -> CotalError:
        remedy = "what has begun carries on; see `cotal status --components`, and repeat this"
        return CotalError(Code.TIMEOUT, f"timed out waiting for {waiting_for}", remedy)


@contextlib.asynccontextmanager
async def take_turn(home: Home, deadline: Deadline) -> AsyncIterator[int]:
    """Wait until no other `cotal upgrade` is under way. Yield the lock's descriptor."""
    # The folder itself is locked, because a file that root had made would shut the owner out.
    turn = os.open(home.run, os.O_RDONLY)
    try:
        while not _try_lock(turn):
            await deadline.pause("a running `cotal upgrade` to finish")
        yield turn
    finally:
        os.close(turn)


def _try_lock(descriptor: int) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


class Outcome(StrEnum):
    MOVED = "moved"
    CURRENT = "current"
    ABSENT = "absent"
    KEPT = "kept"
    """It is a keeper of the first release, which cannot hand its agents over."""


@dataclass(frozen=True)
class Move:
    name: str
    outcome: Outcome
    pid: int | None = None
    before: str | None = None
    after: str | None = None
    agents: int | None = None
    """This many agents would restart if a kept keeper were replaced, by the `commands`."""
    commands: list[str] = field(default_factory=list)

    def document(self) -> dict[str, Any]:
        stated = {
            "name": self.name,
            "outcome": self.outcome,
            "pid": self.pid,
            "from": self.before,
            "to": self.after,
            "agents": self.agents,
            "next": self.commands or None,
        }
        return {key: value for key, value in stated.items() if value is not None}

    def lines(self) -> list[str]:
        match self.outcome:
            case Outcome.MOVED if self.before == self.after:
                return [f"{self.name}: moved to {self.after} in {sys.prefix} (pid {self.pid})"]
            case Outcome.MOVED:
                return [f"{self.name}: moved from {self.before} to {self.after} (pid {self.pid})"]
            case Outcome.CURRENT:
                return [f"{self.name}: already runs {self.after} (pid {self.pid})"]
            case Outcome.ABSENT:
                return [f"{self.name}: not running"]
            case Outcome.KEPT:
                agents = f"{self.agents} agent{'s' * (self.agents != 1)}"
                return [
                    f"{self.name}: stays on the first release, which cannot hand its agents over "
                    f"(pid {self.pid})",
                    "  It keeps working, but has no standby. "
                    f"Replacing it restarts {agents}, this one time:",
                    *(f"    {command}" for command in self.commands),
                ]
            case _:
                assert_never(self.outcome)


def check_imports(module: str, deadline: Deadline) -> None:
    """Refuse a broken installation, even though this part of it will only be started later."""
    argv = [sys.executable, "-P", "-c", f"import {module}"]
    try:
        done = subprocess.run(argv, capture_output=True, errors="replace", timeout=deadline.left_s)
    except subprocess.TimeoutExpired:
        raise deadline.expired("the check of the new code") from None
    if done.returncode != 0:
        why = done.stderr.strip().rpartition("\n")[2]
        what = f"nothing was moved, because {module} cannot be imported: {why}"
        raise CotalError(Code.REFUSED, what, TRY_AGAIN)


def is_running(home: Home, component: Component) -> bool:
    pid = files.lock_holder(home.lock(component))
    if pid == 0:
        what = f"the {component} runs in another pid namespace"
        raise CotalError(Code.REFUSED, what, "run this command there")
    return pid is not None


def runs(wanted: Installation, pid: int | None, build: str | None) -> bool:
    """True if the process runs this build, and is not tied to a venv that may now be deleted."""
    words = strings_of(pid, "cmdline")
    return build == wanted.build and bool(words) and in_same_folder(words[0], wanted.python)


def options_of(manager: int | None) -> list[str]:
    """Return the words after `run` in a manager's command line."""
    words = strings_of(manager, "cmdline")
    return words[words.index("run") + 1 :] if "run" in words else []


def strings_of(pid: int | None, file: Literal["cmdline", "environ"]) -> list[str]:
    """Return a process's arguments or variables, or none if it is gone."""
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{file}").read_bytes()).split("\0")[:-1]
    except (FileNotFoundError, ProcessLookupError):
        return []


def in_same_folder(program: str, other: str) -> bool:
    """True for two programs of one installation, such as its `python` and its `python3`."""
    return Path(program).parent.resolve() == Path(other).parent.resolve()
