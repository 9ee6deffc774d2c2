"""The commands that only another manager sends."""

from contextlib import nullcontext

from cotal.models.messages import Empty
from cotal.models.peers import DriveInput
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.redrive.gate import Fenced
from cotal_manager.service.changes import Changes


class PeerCommands:
    def __init__(self, reconciler: Reconciler) -> None:
        self._reconciler = reconciler
        self._directory = reconciler.ports.directory
        self._changes = Changes(reconciler)

    async def drive(self, request: DriveInput) -> Empty:
        alias, scheduler = request.alias, self._reconciler.scheduler
        if request.until == "triggered":
            self._reconciler.engine.trigger(alias)
            return Empty()
        if self._directory.hosts.alone:
            await self._directory.refresh()
        with nullcontext() if request.grant is None else scheduler.granted(alias, request.grant):
            await self._changes.drive_here(alias, request.until, request.rearm)
        if self._reconciler.gate.closed:
            raise Fenced
        return Empty()

    async def refresh(self, _: Empty) -> Empty:
        """Read the hosts again. The caller has begun to serve, so a silent host may answer now."""
        for instance in list(self._directory.hosts.peers):
            self._directory.note_answered(instance)
        await self._directory.refresh()
        return Empty()

    async def sync(self, _: Empty) -> Empty:
        return Empty()
