"""The commands that only another manager sends."""

import math
from collections.abc import Awaitable, Callable
from contextlib import nullcontext

import anyio

from cotal.errors import Code, CotalError
from cotal.models.messages import Empty
from cotal.models.peers import DriveInput, Driven
from cotal_manager.pipeline import pipelined
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.redrive.gate import Fenced
from cotal_manager.service.changes import Changes, leaving_time_to_answer

_STRAGGLERS_S = 1.0
"""A slow alias holds up the answer for the others this long. Its caller then asks again."""


class PeerCommands:
    def __init__(self, reconciler: Reconciler) -> None:
        self._reconciler = reconciler
        self._directory = reconciler.ports.directory
        self._changes = Changes(reconciler)

    async def drive(self, request: DriveInput) -> Driven:
        grants = {each.alias: each.grant for each in (request, *(request.others or ()))}
        if request.until == "triggered":
            for alias in grants:
                self._reconciler.engine.trigger(alias)
            return Driven()
        if self._directory.hosts.alone:
            await self._directory.refresh()
        until, scheduler = request.until, self._reconciler.scheduler

        async def drive(alias: str) -> None:
            run = grants[alias]
            with nullcontext() if run is None else scheduler.granted(alias, run):
                await self._changes.drive_here(alias, until, request.rearm)

        errors = {}
        if request.others is None:
            await drive(request.alias)
        else:
            # A grant reserves room, and nobody sends it again, so it is not given up early.
            patience_s = _STRAGGLERS_S if request.grant is None else math.inf
            errors = await _each_outcome(list(grants), drive, patience_s)
        if self._reconciler.gate.closed:
            raise Fenced
        return Driven(errors={a: e.document()["error"] for a, e in errors.items()} or None)

    async def refresh(self, _: Empty) -> Empty:
        """Read the hosts again. The caller has begun to serve, so a silent host may answer now."""
        for instance in list(self._directory.hosts.peers):
            self._directory.note_answered(instance)
        await self._directory.refresh()
        return Empty()

    async def sync(self, _: Empty) -> Empty:
        return Empty()


async def _each_outcome(
    aliases: list[str], drive: Callable[[str], Awaitable[None]], patience_s: float
) -> dict[str, CotalError]:
    """Return the drives' errors. Those not done `patience_s` after the first have timed out.

    That time runs only once all have begun, since a caller that asks again leaves out `rearm`.
    """
    late = CotalError(Code.TIMEOUT, "`peer-drive` did not finish in time", "ask again")
    errors = dict.fromkeys(aliases, late)
    begun = ended = 0

    def limit_the_wait() -> None:
        if ended and begun == len(aliases):
            waiting.deadline = min(waiting.deadline, anyio.current_time() + patience_s)

    async def one(alias: str) -> None:
        nonlocal begun, ended
        begun += 1
        limit_the_wait()
        try:
            await drive(alias)
        except CotalError as error:
            errors[alias] = error
        else:
            del errors[alias]
        ended += 1
        limit_the_wait()

    with leaving_time_to_answer(math.inf) as waiting:
        await pipelined(aliases, one)
    return errors
