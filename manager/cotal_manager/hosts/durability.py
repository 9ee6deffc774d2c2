"""Putting acknowledged writes on the disk of the host that runs the fleet's only server.

A cluster's copies stand in for the disk, and somebody else's server is not ours to sync.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence

from cotal import commands
from cotal.errors import Code, CotalError, Reason
from cotal.models.messages import Empty
from cotal_manager.hosts.directory import HostDirectory
from cotal_manager.hosts.peers import PeerTransport


class Durability:
    def __init__(
        self,
        servers: Sequence[str],
        flush: Callable[[], Awaitable[None]],
        directory: HostDirectory,
        transport: PeerTransport,
    ) -> None:
        """`flush` syncs the files of this home's own server."""
        self._only_server = servers[0] if len(servers) == 1 else None
        self._flush = flush
        self._directory = directory
        self._transport = transport
        self._failure: CotalError | None = None

    async def sync(self) -> str | None:
        """Raise if the sync fails. Return a warning if nobody is there to make it."""
        instance = self._brokers_instance()
        if instance is not None:
            await self._sync_there(instance)
        elif self._only_server is not None:
            await self._sync_here()
        return unsynced.message if (unsynced := self._unsynced()) else None

    async def retry(self) -> None:
        """Sync again if the last sync here has failed."""
        if self._failure is not None:
            await self._sync_here()

    async def _sync_here(self) -> None:
        try:
            await self._flush()
        except OSError as error:
            self._failure = _not_durable(f"the broker's files cannot be synced: {error.strerror}")
            raise self._failure from None
        self._failure = None

    async def _sync_there(self, instance: str) -> None:
        if not self._directory.hosts.peers[instance].live:
            return
        try:
            await self._transport.call(instance, commands.SYNC, Empty(), None)
        except TimeoutError:
            self._directory.note_unanswered(instance)
        except CotalError as error:
            if error.code == Code.STOPPING:
                self._directory.note_unanswered(instance)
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
        if instance is None or (peer := self._directory.hosts.peers[instance]).live:
            return None
        what = (
            f"no manager answers on {peer.name}, which runs the broker, "
            "so a power cut there may lose the last two minutes of changes"
        )
        return CotalError(Code.FAILED, what, f"run `cotal up` on {peer.name}", Reason.NOT_DURABLE)

    def _brokers_instance(self) -> str | None:
        """None unless another host runs the only server."""
        peers, server = self._directory.hosts.peers, self._only_server
        return next((i for i, peer in peers.items() if server and peer.server == server), None)


def _not_durable(why: str) -> CotalError:
    return CotalError(
        Code.UNREACHABLE,
        f"the change was made, but a power cut may undo it: {why}",
        "check the disk of the broker's host, then repeat the command",
        Reason.NOT_DURABLE,
    )
