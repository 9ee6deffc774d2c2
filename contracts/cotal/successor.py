"""The manager that takes a running one's place: the same command line, in another installation.

Two releases meet here, so these three things may only ever be added to:

- The request that `cotal upgrade` sends to `run/manager.sock`. It is one line of JSON, with an `op`
  (`check` or `upgrade`) and an `Installation`. The answer is `{}`, or an error's document.
- `manager run --check --json`, which prints `{"build"}` or an error's document.
- The variable that names the descriptor of the manager's lock, which is held across `exec`.
"""

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self

from cotal import build
from cotal.errors import Code, CotalError
from cotal.head_start import MANAGER_MODULE
from cotal.text import format_duration

LOCK_VARIABLE = "COTAL_MANAGER_LOCK"

_CHECK_S = 60
TRY_AGAIN = "correct that, or install another release, and repeat `cotal upgrade`"


@dataclass(frozen=True)
class Installation:
    python: str
    python_path: str
    """This is the value of PYTHONPATH, which is empty if that is not set."""
    build: str

    @classmethod
    def own(cls) -> Self:
        given = os.environ.get("PYTHONPATH")
        # The manager has another working directory.
        folders = map(os.path.abspath, given.split(os.pathsep) if given else ())
        return cls(sys.executable, os.pathsep.join(folders), build.running())


@dataclass(frozen=True, repr=False)
class Successor:
    installation: Installation
    options: Sequence[str]
    """These are the words that followed `manager run`."""
    variables: Mapping[str, str]

    def argv(self, *more: str) -> list[str]:
        return [self.installation.python, *MANAGER_MODULE, "run", *more, *self.options]

    async def check(self, cwd: str | None = None) -> None:
        """Raise unless a child proves that this manager could start. Nothing is changed."""
        try:
            async with asyncio.timeout(_CHECK_S):
                report = await self._run_check(cwd)
        except TimeoutError:
            raise self._unfit(f"its check took more than {format_duration(_CHECK_S)}") from None
        except OSError as error:
            raise self._unfit(str(error)) from None
        if "error" in report:
            raise self._unfit(report["error"]["message"], report["error"]["remedy"])
        if report["build"] != self.installation.build:
            raise self._unfit(f"in the manager's environment, its Python loads {report['build']}")

    def become(self, lock: int) -> NoReturn:
        """Replace this process, which holds the manager's `lock`, and keep holding it."""
        os.set_inheritable(lock, True)
        variables = self._environment() | {LOCK_VARIABLE: str(lock)}
        os.execve(self.installation.python, self.argv(), variables)

    def _environment(self) -> dict[str, str]:
        variables = {**self.variables, "PYTHONPATH": self.installation.python_path}
        if not self.installation.python_path:
            del variables["PYTHONPATH"]
        return variables

    async def _run_check(self, cwd: str | None) -> dict[str, Any]:
        pipe, argv = asyncio.subprocess.PIPE, self.argv("--check", "--json")
        # It gets the descriptors that `exec` would keep, since an option may name one.
        child = await asyncio.create_subprocess_exec(
            *argv, env=self._environment(), cwd=cwd, stdout=pipe, stderr=pipe, close_fds=False
        )
        try:
            stdout, stderr = await child.communicate()
        finally:
            with contextlib.suppress(ProcessLookupError):
                child.kill()
        with contextlib.suppress(ValueError, TypeError):
            return dict(json.loads(_last_line(stdout)))
        raise self._unfit(_last_line(stderr) or f"its check exited with code {child.returncode}")

    def _unfit(self, why: str, remedy: str = TRY_AGAIN) -> CotalError:
        what = f"the manager stays as it is, because {self.installation.build} cannot start: {why}"
        return CotalError(Code.REFUSED, what, remedy)


def _last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2]
