"""Putting acknowledged writes on the disk of the host that runs the fleet's only server.

A cluster's copies stand in for the disk, and somebody else's server is not ours to sync. Each
sync is marked all the same, so that a later loss of data can be weighed (`store/losses.py`).
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass

import anyio

from cotal import commands
from cotal.errors import Code, CotalError, Reason
from cotal.models.messages import Empty
from cotal_manager.concurrency import Broadcast, SharedCall
from cotal_manager.hosts.directory import HostDirectory
from cotal_manager.hosts.peers import PeerTransport
from cotal_manager.store.lease import LeaseHolder
from cotal_manager.store.losses import SyncMarks

_UNHURRIED_S = 0.05


@dataclass(eq=False)
class Durability:
    servers: Sequence[str]
    flush: Callable[[], Awaitable[None]]
    """Syncs the files of this home's own server."""
    directory: HostDirectory
    transport: PeerTransport
    marks: SyncMarks
    lease: LeaseHolder
    _failure: CotalError | None = None

    def __post_init__(self) -> None:
        self._shared_sync = SharedCall(self._sync_and_mark)
        self._begun = self._ended = self._last_good = 0
        """The numbers of the latest syncs that have begun, ended and worked."""
        self._progress = Broadcast()

    async def sync(self) -> str | None:
        """Sync the broker's files, or raise. Return a warning if no manager is there to do it."""
        return await self._shared_sync()

    async def sync_unhurried(self) -> None:
        """Do what `sync` does, but first wait a moment for one that somebody else asks for.

        A sync begins only after the last has ended, so one that nobody waits for would delay the
        next job's start.
        """
        wanted = self._begun + 1
        with anyio.move_on_after(_UNHURRIED_S):
            await self._progress.wait_until(lambda: self._begun >= wanted)
        if self._begun >= wanted:
            await self._progress.wait_until(lambda: self._ended >= wanted)
        if self._last_good < wanted:
            await self.sync()

    async def _sync_and_mark(self) -> str | None:
        self._begun += 1
        self._progress.notify()
        try:
            async with self.marks.around_sync():
                await self.sync_unmarked()
            self._last_good = self._begun
        finally:
            self._ended = self._begun
            self._progress.notify()
        return unsynced.message if (unsynced := self._unsynced()) else None

    async def sync_unmarked(self) -> None:
        """Sync for a command that has failed, and so acknowledges nothing."""
        instance = self._brokers_instance()
        if instance is not None:
            await self._sync_there(instance)
        elif len(self.servers) == 1:
            await self._sync_here()

    async def retry(self) -> None:
        """Sync again if the last sync here has failed, or this home has no mark."""
        if self._failure is not None:
            await self._sync_here()
        if self.marks.saved is None and self.lease.held:
            await self.sync()

    async def _sync_here(self) -> None:
        try:
            await self.flush()
        except OSError as error:
            self._failure = _not_durable(f"the broker's files cannot be synced: {error.strerror}")
            raise self._failure from None
        self._failure = None

    async def _sync_there(self, instance: str) -> None:
        if not self.directory.hosts.peers[instance].live:
            return
        try:
            await self.transport.call(instance, commands.SYNC, Empty(), None)
        except TimeoutError:
            self.directory.note_unanswered(instance)
        except CotalError as error:
            if error.code == Code.STOPPING:
                self.directory.note_unanswered(instance)
            elif error.reason == Reason.NOT_DURABLE:
                raise
            else:
                raise _not_durable(error.message) from None

    def problems(self) -> Iterator[CotalError]:
        if self._failure is not None:
            yield self._failure

    def warnings(self) -> Iterator[CotalError]:
        if unsynced := self._unsynced():
            yield unsynced

    def _unsynced(self) -> CotalError | None:
        """Return why writes are not synced now, if the manager on the broker's host is away."""
        instance = self._brokers_instance()
        peer = None if instance is None else self.directory.hosts.peers[instance]
        if peer is None or peer.live:
            return None
        what = (
            f"no manager answers on {peer.name}, which runs the broker, "
            "so a power cut there may lose the last two minutes of changes"
        )
        return CotalError(Code.FAILED, what, f"run `cotal up` on {peer.name}", Reason.NOT_DURABLE)

    def _brokers_instance(self) -> str | None:
        """Return the instance of the other host that runs the only server, if there is one."""
        peers = self.directory.hosts.peers
        server = self.servers[0] if len(self.servers) == 1 else None
        return next((i for i, peer in peers.items() if server and peer.server == server), None)


def _not_durable(why: str) -> CotalError:
    what = f"the change was made, but a power cut may undo it: {why}"
    remedy = "check the disk of the broker's host, then repeat the command"
    return CotalError(Code.UNREACHABLE, what, remedy, Reason.NOT_DURABLE)
