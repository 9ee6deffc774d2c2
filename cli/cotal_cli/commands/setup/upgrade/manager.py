"""Moving the manager, and waiting until the new one serves."""

import asyncio
import contextlib
import json
import shlex
import subprocess
from dataclasses import asdict

from cotal import commands
from cotal.detach import last_words
from cotal.errors import Code, CotalError
from cotal.models.messages import Empty
from cotal.models.status import Status
from cotal.successor import Installation
from cotal_cli import offline
from cotal_cli.commands.setup import units
from cotal_cli.commands.setup.upgrade import first_release
from cotal_cli.commands.setup.upgrade.steps import (
    Deadline,
    Move,
    Outcome,
    check_imports,
    is_running,
    runs,
)
from cotal_cli.invocation import Invocation
from cotal_keeper.framing import short_address


class ManagerUpgrade:
    def __init__(
        self, cli: Invocation, wanted: Installation, deadline: Deadline, turn: int
    ) -> None:
        self._cli, self._home = cli, cli.home
        self._wanted, self._deadline, self._turn = wanted, deadline, turn
        self._before: Status | None = None
        """This is the status of the manager that has to move, if one has to."""
        self._replacement: subprocess.Popen[bytes] | None = None

    async def check(self) -> None:
        """Raise if a manager runs that could not be moved. This changes nothing."""
        while (status := await self._status()) and not self._is_current(status):
            self._before = status
            if status.build is None:
                return await self._check_first_release(status.pid)
            if await self._ask("check"):
                return None
            await self._deadline.pause("the manager to check the new code")
        if status is None and is_running(self._home, "keeper"):
            check_imports("cotal_manager.app.commands", self._deadline)
        return None

    async def move(self) -> Move:
        while status := await self._status():
            if self._is_current(status):
                if self._before is None:
                    return Move("manager", Outcome.CURRENT, status.pid, after=status.build)
                if not (why := self._why_not_ready(status)):
                    before = self._before.build or self._before.version
                    return Move("manager", Outcome.MOVED, status.pid, before, status.build)
                await self._deadline.pause(f"the new manager to serve ({why})")
            else:
                await self._begin(status)
                await self._deadline.pause("the manager to move")
        if self._before is None:
            return Move("manager", Outcome.ABSENT)
        raise self._exited()

    async def _begin(self, status: Status) -> None:
        self._before = self._before or status
        if status.build is not None:
            await self._ask("upgrade")
        elif self._replacement is None:
            await self._check_first_release(status.pid)
            self._replacement = first_release.start_replacing(self._home, status.pid, self._turn)

    def _is_current(self, status: Status) -> bool:
        return runs(self._wanted, status.pid, status.build)

    def _why_not_ready(self, status: Status) -> str | None:
        has_keeper = is_running(self._home, "keeper")
        return status.not_serving or (status.keeper_problem if has_keeper else None)

    async def _status(self) -> Status | None:
        """Wait for the manager's status. Return None once there is no manager."""
        while self._is_being_replaced() or is_running(self._home, "manager"):
            try:
                timeout_s = min(self._deadline.left_s, offline.PROBE_TIMEOUT_S)
                return await self._cli.client.call(commands.STATUS, Empty(), timeout_s=timeout_s)
            except CotalError as error:
                if not offline.manager_is_silent(error):
                    raise
                await self._deadline.pause(f"the manager to answer ({error.message})")
        return None

    def _is_being_replaced(self) -> bool:
        return self._replacement is not None and self._replacement.poll() is None

    async def _ask(self, op: str) -> bool:
        """Return True if the manager agrees, and False if it gives no answer. Raise its refusal."""
        answer = b""
        with contextlib.suppress(TimeoutError, ConnectionError, FileNotFoundError):
            async with asyncio.timeout(self._deadline.left_s):
                with short_address(self._home.manager_socket) as address:
                    reader, writer = await asyncio.open_unix_connection(address)
                with contextlib.closing(writer):
                    writer.write(json.dumps({"op": op, **asdict(self._wanted)}).encode() + b"\n")
                    answer = await reader.readline()
        if answer and "error" in (document := json.loads(answer)):
            raise CotalError.from_document(document)
        return bool(answer)

    async def _check_first_release(self, pid: int) -> None:
        """Check a manager that cannot replace itself. Only one from `cotal up` can be restarted."""
        successor = first_release.successor_of(pid, self._wanted)
        try:
            async with asyncio.timeout(self._deadline.left_s):
                await successor.check(cwd=f"/proc/{pid}/cwd")
        except TimeoutError:
            raise self._deadline.expired("the check of the new manager") from None
        if "--detached" in successor.options:
            return
        remedy = (
            f"run `kill {pid}`, and unless something starts it again, "
            f"`{shlex.join(successor.argv())}` with the same variables"
        )
        installed = units.find(self._home)
        if installed is not None and installed.runs(self._home, "manager"):
            remedy = f"run `{installed.systemctl('restart', 'manager')}`"
        raise CotalError(
            Code.REFUSED,
            "the manager is of the first release, which cannot replace itself, "
            "and `cotal up` did not start it",
            f"{remedy}; that ends no agent; then repeat this command",
        )

    def _exited(self) -> CotalError:
        log = self._home.own_log("manager")
        said = f" ({log} ends with: {last_words(log)})" if log.exists() else ""
        remedy = "its agents keep running; run `cotal up`, from the old release if this one fails"
        return CotalError(Code.FAILED, f"the manager exited during the upgrade{said}", remedy)
