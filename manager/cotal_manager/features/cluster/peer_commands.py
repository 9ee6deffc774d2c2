"""What this manager does for the others, and finding the one that has an agent's streams."""

import contextlib

from cotal import commands
from cotal.errors import CotalError
from cotal.models.messages import Empty, LogsInput, Name
from cotal.models.peers import DriveInput, GlanceInput
from cotal_manager.hosts.peers import PeerSilent
from cotal_manager.lifecycle.rows import Slot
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
        with (
            contextlib.nullcontext()
            if request.grant is None
            else scheduler.granted(alias, request.grant)
        ):
            await self._changes.drive_here(alias, request.until, request.rearm)
        if self._reconciler.gate.closed:
            raise Fenced
        return Empty()

    async def refresh(self, _: Empty) -> Empty:
        """A host asks for this once it serves, so one that did not answer may do so now."""
        for instance in list(self._directory.hosts.peers):
            self._directory.note_answered(instance)
        await self._directory.refresh()
        return Empty()

    async def sync(self, _: Empty) -> Empty:
        return Empty()

    async def host_of(self, request: Name) -> str | None:
        """The other instance that has, or last had, the agent's terminal and log."""
        hosts, ports = self._directory.hosts, self._reconciler.ports
        if hosts.alone:
            return None
        try:
            slot = (await ports.store.slots.read(request.name)).row
        except CotalError:
            if request.name in ports.seats.known:
                return None
            raise
        if (
            not isinstance(slot, Slot)
            or (owner := slot.left_on or slot.instance) not in hosts.peers
        ):
            return None
        if owner not in self._reconciler.peers.worth_asking():
            raise PeerSilent(hosts.peers[owner].name)
        # A request that is passed to a dead host is just never answered. Keys cannot spare the
        # time to ask first, but for logs the caller must know whose silence it is.
        if isinstance(request, LogsInput) or not hosts.peers[owner].answers:
            await self._reconciler.peers.call(owner, commands.GLANCE, GlanceInput(aliases=[]))
        return owner
